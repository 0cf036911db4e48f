"""Moved to `builders`."""

from collections.abc import Sequence

from torch import nn

from . import builders


def mlp(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    return builders.mlp(inputs, 1, widths)
