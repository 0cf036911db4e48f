"""What a job takes of time and memory."""

from functools import cache
from typing import Literal, NamedTuple

import torch
from torch import nn

from trainables.data.catalog import DatasetInfo
from trainables.networks.config import NetworkConfig
from trainables.networks.network import blank_encoder

TEST_SHARE = 0.2  # of data that is yet to be downloaded
# A head's time goes into the overhead of its steps. For each vector that is like this much arithmetic.
HEAD_FLOP = 2e5


class DataSize(NamedTuple):
    """All that a job's cost needs to know of its data."""

    info: DatasetInfo
    trained: int
    validated: int
    tested: float


class Cost(NamedTuple):
    """The defaults describe a job that takes no time to speak of."""

    images: int = 0  # that it visits, summed over its epochs
    passes: float = 0  # how often it trains on each, counting every view and network
    pass_flop: float = 0
    scored: float = 0  # the images that it evaluates, summed over its epochs
    batch_size: int = 2
    # Jobs that agree in these three and in `image_flop` train at one pace.
    trains: Literal["network", "head", "nothing"] = "nothing"
    method: str = ""
    settings: tuple[object, ...] = ()
    networks: int = 1
    views_held: tuple[float, float] = (0, 0)  # the fewest and the most whose activations a step holds at once
    can_be_split: bool = False  # whether several workers can share each batch

    @property
    def image_flop(self) -> float:
        return self.passes * self.pass_flop

    @property
    def flop(self) -> float:
        return self.images * self.image_flop


class EncoderFacts(NamedTuple):
    multiply_adds: int  # in the forward pass of one image
    features: int


def training_flop(network: NetworkConfig, shape: tuple[int, int, int]) -> float:
    """Returns the floating-point operations to train on one image.

    A multiply-add counts as two, and the backward pass costs twice the forward pass.
    """
    return 6.0 * encoder_facts(network, shape).multiply_adds


@cache
def encoder_facts(network: NetworkConfig, shape: tuple[int, int, int]) -> EncoderFacts:
    counts = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: torch.Tensor) -> None:
        counts.append(output.numel() * layer.weight[0].numel())

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        encoder = blank_encoder(network, shape).eval()
        for layer in encoder.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(count)
        encoder(torch.zeros(1, *shape))
    return EncoderFacts(max(1, sum(counts)), encoder.features)  # a plug-in may have no such layer
