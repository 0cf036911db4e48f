"""Builds an encoder by name and puts a head on it."""

from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import InputError
from ..plugins.tracebacks import blaming
from ..runtime.compute import note_batch_size, uses_bfloat16
from ..runtime.replay import fused, replayed
from ..runtime.seeding import seeded, seeded_libraries
from . import builders, hub_models, timm_models
from .config import MLP, NetworkConfig, hub_model

_MAX_FEATURES = 1_000_000


class Encoder(nn.Module):
    """Maps images in [0, 1] to float32 features. It resizes and normalises them, and sets the precision."""

    mean: Tensor
    std: Tensor
    autocast = True

    def __init__(
        self, config: NetworkConfig, image_size: int, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        size, self._published = config.size or image_size, None
        if config.hub_name:
            model = hub_model(config)
            self._published = model.preprocessing
            size, mean, std = config.size or self._published.size, self._published.mean, self._published.std
            self.features = hub_models.feature_count(model, size)
            self.layers = hub_models.blank_layers(model, size)
        elif config.timm_name:
            named = timm_models.NamedModel(config.timm_name, len(mean), image_size, config.size)
            size, self.features, self.layers = named.size, named.features, named.build()
        elif config.plugin:
            self.layers, self.features = plugin_layers(config, len(mean), size)
        else:
            widths = config.hidden if config.name == MLP else config.width
            self.layers = builders.builder(config.name)(len(mean), size, widths)
            # Read off the last layer with weights, which spares a pass through the network.
            weighted = [each for each in self.layers.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
            self.features = len(weighted[-1].weight)
        self.register_buffer("mean", torch.tensor(config.mean or mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(config.std or std).view(-1, 1, 1))
        if not config.plugin:
            self.layers.to(memory_format=torch.channels_last)
        self.is_plugin = bool(config.plugin)
        self._resize = size if size != image_size or self._published else None

    def _prepared(self, images: Tensor) -> Tensor:
        """Returns the images at the layers' size, normalised, and with the channels that those expect."""
        published = self._published
        if published is None:
            if self._resize:
                shrinks = self._resize < images.shape[-1]
                images = F.interpolate(images, self._resize, mode="bilinear", antialias=shrinks)
            return (images - self.mean) / self.std
        if images.shape[-2:] != (self._resize, self._resize):
            # With antialiasing, torch's filters are Pillow's, which the model was trained with.
            mode = "bilinear" if published.resample == "bilinear" else "bicubic"
            images = F.interpolate(images, self._resize, mode=mode, antialias=True).clamp(0, 1)
        images = ((images - self.mean) / self.std).expand(-1, 3, -1, -1)
        if len(published.mean) == 1:
            red, green, blue = images.split(1, dim=1)
            return 0.299 * red + 0.587 * green + 0.114 * blue
        return images.flip(1) if published.is_bgr else images

    def forward(self, images: Tensor) -> Tensor:
        return replayed(self._pass, images, module=self)

    def _pass(self, images: Tensor) -> Tensor:
        if images.is_cuda and not torch.compiler.is_compiling():
            note_batch_size(len(images))
        return fused(Encoder._features, self, images)

    def _features(self, images: Tensor) -> Tensor:
        images = self._prepared(images)
        if self.is_plugin:  # it may call `view`, which fails on channels-last strides, even for one channel
            images = images.clone(memory_format=torch.contiguous_format)
        else:
            images = images.contiguous(memory_format=torch.channels_last)
        if self.autocast and uses_bfloat16(images.device):  # bfloat16 needs no loss scaling
            with torch.autocast(images.device.type, torch.bfloat16):
                return self.layers(images).float()
        return self.layers(images)


def plugin_layers(config: NetworkConfig, channels: int, size: int) -> tuple[nn.Module, int]:
    """Returns a plug-in network's layers, and the number of features that they give."""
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


def blank_encoder(config: NetworkConfig, shape: Sequence[int], seed: int = 0) -> Encoder:
    """Returns an encoder for images of this shape, without any starting weights or the data's statistics."""
    with seeded(torch.device("cpu"), "blank encoder", seed):
        return Encoder(config, shape[1], [0.5] * shape[0], [0.25] * shape[0])


class Network(nn.Module):
    """An encoder and a linear classifier. A frozen encoder keeps its BatchNorm statistics as well."""

    def __init__(self, encoder: Encoder, classes: int, frozen: bool = False) -> None:
        super().__init__()
        self.encoder = encoder
        if frozen or not getattr(encoder, "is_plugin", False):  # a plug-in may freeze some layers
            encoder.requires_grad_(not frozen)
        self.classifier = nn.Linear(encoder.features, classes)
        self.frozen = frozen

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))
