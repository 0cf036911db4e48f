"""Workers on several cards share their BatchNorm statistics."""

import torch
from fake_gpu import CUDA, fake_gpu
from torch import nn

from trainables import distributed
from trainables.data.catalog import DATASETS
from trainables.networks.config import NetworkConfig
from trainables.networks.factory import NetworkFactory

PLUGIN = """
from timm.layers import BatchNormAct2d
from torch import nn

def build(channels, size):
    return nn.Sequential(nn.Conv2d(channels, 4, 3), BatchNormAct2d(4), nn.Flatten())
"""


def test_a_plug_in_keeps_the_activations_that_timm_s_layers_hold(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUGIN)
    config = NetworkConfig.read({"name": f"{tmp_path}/mine.py:build"})
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    with fake_gpu():
        network = NetworkFactory(config, DATASETS["digits"], ([0.5], [0.25]), 0, CUDA)().eval()
        features = network.encoder(torch.rand(2, *DATASETS["digits"].shape, device=CUDA))
        assert isinstance(network.encoder.layers[1], nn.SyncBatchNorm)
        assert features.min() == 0
