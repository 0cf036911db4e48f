"""Networks as functions `build(channels, size, **settings)`. The built-in ones are written like plug-ins.

Each returns a module that maps normalised images (n, channels, size, size) to features (n, d).
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from ..config import InputError
from ..plugins.tracebacks import blaming
from ..runtime.seeding import seeded_libraries
from . import encoders
from .config import MLP, NetworkConfig

_MAX_FEATURES = 1_000_000


def convnet4(channels: int, size: int, width: float = 1.0) -> nn.Module:
    return encoders.convnet4(channels, size, _scaled(width, 16, 32, 64, 128))


def mlp(channels: int, size: int, hidden: Sequence[int] = (256,)) -> nn.Module:
    return encoders.mlp(channels * size * size, hidden)


def resnet18(channels: int, size: int, width: float = 1.0) -> nn.Module:
    return encoders.resnet(encoders.Block, channels, size, _four_stages(width), (2, 2, 2, 2))


def resnet34(channels: int, size: int, width: float = 1.0) -> nn.Module:
    return encoders.resnet(encoders.Block, channels, size, _four_stages(width), (3, 4, 6, 3))


def resnet50(channels: int, size: int, width: float = 1.0) -> nn.Module:
    return encoders.resnet(encoders.Bottleneck, channels, size, _four_stages(width), (3, 4, 6, 3))


def preact_resnet18(channels: int, size: int, width: float = 1.0) -> nn.Module:
    return encoders.resnet(encoders.PreActBlock, channels, size, _four_stages(width), (2, 2, 2, 2))


def cifar_resnet(channels: int, size: int, width: float = 1.0, depth: int = 32) -> nn.Module:
    widths = _scaled(width, 16, 32, 64)
    return encoders.resnet(encoders.PaddingBlock, channels, size, widths, [depth // 6] * 3)


def _scaled(width: float, *widths: int) -> list[int]:
    return [round(each * width) for each in widths]


def _four_stages(width: float) -> list[int]:
    return _scaled(width, 64, 128, 256, 512)


_BUILT_IN: dict[str, Callable[..., nn.Module]] = {
    each.__name__: each for each in (convnet4, mlp, resnet18, resnet34, resnet50, preact_resnet18)
}


def build(config: NetworkConfig, channels: int, size: int) -> tuple[nn.Module, int]:
    """Returns a built-in or plug-in network's layers, and the number of features that they give."""
    if config.plugin:
        return _from_plugin(config, channels, size)
    builder = _BUILT_IN.get(config.name) or partial(cifar_resnet, depth=int(config.name.split("resnet")[1]))
    layers = builder(channels, size, config.hidden if config.name == MLP else config.width)
    # Read off the last layer with weights, which spares a pass through the network.
    weighted = [each for each in layers.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
    return layers, len(weighted[-1].weight)


def _from_plugin(config: NetworkConfig, channels: int, size: int) -> tuple[nn.Module, int]:
    name = f"the network {config.shown_name}"
    with seeded_libraries(torch.initial_seed()), blaming(f"{name} failed to build"):
        layers = config.call_plugin(channels, size)
    if not isinstance(layers, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not {type(layers).__name__}")
    # The first pass also gives lazy layers their weights. A lone image shows a careless `squeeze`.
    features, _ = (_feature_count(layers.cpu().eval(), (n, channels, size, size), name) for n in (2, 1))
    if not 1 <= features <= _MAX_FEATURES:
        raise InputError(f"{name} gives {features:,} features, not 1 to {_MAX_FEATURES:,}")
    return layers.train(), features


def _feature_count(layers: nn.Module, shape: tuple[int, ...], name: str) -> int:
    with torch.no_grad(), blaming(f"{name} failed on images of shape {shape}"):
        features = layers(torch.zeros(shape))
    if isinstance(features, Tensor) and features.dim() == 2 and len(features) == shape[0]:
        return features.shape[1]
    found = f"the shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
    raise InputError(
        f"{name} must map n images to one tensor of n x d features, but for {shape} it gives {found}. "
        "End it with a pooling layer and nn.Flatten(), and leave the classifier out"
    )
