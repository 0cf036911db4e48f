"""Counts the arithmetic of a network."""

from functools import cache
from typing import NamedTuple

import torch
from torch import nn

from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder

# A head's time goes into the overhead of its steps. For each vector that is like this much arithmetic.
HEAD_FLOP = 2e5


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
    channels, height, width = shape
    counts = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: torch.Tensor) -> None:
        counts.append(output.numel() * layer.weight[0].numel())

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        encoder = Encoder(network, height, [0.0] * channels, [1.0] * channels).eval()
        for layer in encoder.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(count)
        encoder(torch.zeros(1, channels, height, width))
    return EncoderFacts(max(1, sum(counts)), encoder.features)  # a plug-in may have no such layer
