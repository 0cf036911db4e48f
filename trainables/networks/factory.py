"""Hands methods their networks, so that starting from an encoder needs no code in any method."""

import sys
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .. import distributed
from ..data.catalog import DatasetInfo
from ..runtime.seeding import seeded
from .config import NetworkConfig
from .network import Encoder, Network
from .stored_names import load_stored
from .weights import starting_weights


@dataclass(frozen=True)
class NetworkFactory:
    """Builds a run's networks, starting from its pretrained encoder or outside weights if it has either."""

    config: NetworkConfig
    info: DatasetInfo
    normalisation: tuple[list[float], list[float]]  # each channel's mean and deviation
    seed: int
    device: torch.device
    pretrained: dict[str, Tensor] | None = None
    frozen: bool = False
    is_blank: bool = False  # leaves outside weights out, so that nothing is downloaded

    def __call__(self, index: int = 0) -> Network:
        """Builds the run's network number `index`. Its weights depend only on that and on the seed."""
        with seeded(torch.device("cpu"), self.seed, "network", index):
            encoder = Encoder(self.config, self.info.shape[1], *self.normalisation)
            network = Network(encoder, self.info.classes, self.frozen)
        if self.pretrained is not None:
            load_stored(encoder, self.pretrained)
        elif not self.is_blank and (outside := starting_weights(self.config, self.info.shape)):
            encoder.load_state_dict(encoder.state_dict() | outside, strict=True)
        if self.device.type == "cuda" and distributed.world_size() > 1:
            # timm's BatchNorm layers hold an activation, which torch's converter would drop.
            if "timm" in sys.modules:  # a plug-in may use them too
                from timm.layers import convert_sync_batchnorm

                convert_sync_batchnorm(network)
            else:
                nn.SyncBatchNorm.convert_sync_batchnorm(network)
        return network.to(self.device)
