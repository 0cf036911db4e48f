"""Measures the memory that a network's training step takes. It runs on the CPU, so it needs no card."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..networks.config import NetworkConfig
from ..networks.network import Encoder
from ..runtime.compute import settings_for

_IMAGES = 2  # the fewest that BatchNorm trains on


class Footprint(NamedTuple):
    """A network's sizes, in bytes."""

    weights: int
    activations: float  # for each image: all that the forward pass keeps for the backward pass
    widest: float  # for each image: the largest of those tensors


@cache
def footprint(network: NetworkConfig, shape: tuple[int, int, int], bfloat16: bool) -> Footprint:
    """Returns the footprint of `network` on images of `shape`, from one forward pass in float32.

    In bfloat16 the floating-point activations are taken to be half as large.
    """
    channels, height, _ = shape
    kept: dict[int, Tensor] = {}  # by storage, which views and in-place results share

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor.detach()

    def bytes_per_image(tensor: Tensor) -> float:
        scale = 0.5 if bfloat16 and tensor.dtype == torch.float32 else 1
        return scale * tensor.untyped_storage().nbytes() / _IMAGES

    with torch.random.fork_rng(devices=[]), torch.enable_grad(), settings_for(torch.get_num_threads()):
        encoder = Encoder(network, height, [0.0] * channels, [1.0] * channels)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            encoder(torch.rand(_IMAGES, *shape))
    weights = {each.untyped_storage().data_ptr(): each.nbytes for each in encoder.state_dict().values()}
    sizes = [bytes_per_image(tensor) for address, tensor in kept.items() if address not in weights]
    return Footprint(sum(weights.values()), sum(sizes), max(sizes, default=0))
