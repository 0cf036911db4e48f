"""The weights of a network plug-in, whether it loads them itself or is given them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from study import load_study
from study.errors import StudyError
from study.planning.plan import Plan
from study.store.folders import Store
from trainables.networks.config import NetworkConfig
from trainables.networks.weights import loaded_by_plugin

PLUGIN = """
import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

def build(channels, size):
    layers = nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, 16), nn.BatchNorm1d(16))
    {}
    return layers
"""
LOADS = {
    "pickle": "layers[1].load_state_dict(torch.load('w.pt'))",
    "compiled reader": "layers[1].load_state_dict(load_file('w.safetensors'))",
    "one buffer": "layers[2].running_mean.copy_(torch.tensor(np.memmap('mean.bin', 'float32')))",
}
SIDE = 12


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(24):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def write_weights(seed, side=SIDE):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        state = nn.Linear(3 * side * side, 16).state_dict()
    torch.save(state, "w.pt")
    save_file(state, "w.safetensors")
    state["bias"].numpy().tofile("mean.bin")
    whole = {f"1.{name}": value for name, value in state.items()}
    torch.save(whole | nn.BatchNorm1d(16).state_dict(prefix="2."), "whole.pt")


def keys_of(network, **base):
    base |= {"data": {"dataset": "folder", "root": "photos"}, "network": network, "batch_size": 4}
    study = load_study({"name": "s", "seeds": [0], "base": base})
    [job] = Plan(study, Store(Path("out")), download=True).cells[0].finals
    return job.key, job.features


@pytest.mark.parametrize("how", LOADS)
def test_other_weights_make_another_run_and_the_same_weights_do_not(how):
    Path("mine.py").write_text(PLUGIN.format(LOADS[how]))
    found = []
    for seed in (0, 1, 0):
        write_weights(seed)
        found.append(keys_of("mine.py:build", features={}))
    assert found[0] == found[2] and not set(found[0]) & set(found[1])


def test_fixed_starting_values_and_a_file_that_it_writes_are_not_in_the_key():
    Path("mine.py").write_text(PLUGIN.format("nn.init.eye_(layers[1].weight); open('log', 'a').write('.')"))
    config = NetworkConfig.read({"name": f"{Path.cwd()}/mine.py:build"})
    assert loaded_by_plugin(config, (3, SIDE, SIDE)) is None


def test_a_weights_file_is_fitted_to_the_size_that_the_images_have():
    Path("mine.py").write_text(PLUGIN.format(""))
    write_weights(0)
    assert keys_of({"name": "mine.py:build", "weights": "whole.pt"})
    write_weights(0, side=32)
    with pytest.raises(StudyError, match=r"1.weight is \(16, 3072\), not \(16, 432\)"):
        keys_of({"name": "mine.py:build", "weights": "whole.pt"})
