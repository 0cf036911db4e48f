"""Builds an encoder by name and puts a head on it."""

from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..runtime.compute import note_batch_size, uses_bfloat16
from . import builders, hub_models, timm_models
from .config import NetworkConfig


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
        if name := config.hub_name:
            self._published = hub_models.preprocessing(name)
            size, mean, std = config.size or self._published.size, self._published.mean, self._published.std
            self.layers, self.features = hub_models.build(name, config.pooling, size)
        elif name := config.timm_name:
            size, self.features = timm_models.sizes(name, len(mean), size, may_resize=not config.size)
            self.layers = timm_models.build(name, len(mean), size)
        else:
            self.layers, self.features = builders.build(config, len(mean), size)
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
        images = self._prepared(images)
        if self.is_plugin:  # it may call `view`, which fails on channels-last strides, even for one channel
            images = images.clone(memory_format=torch.contiguous_format)
        else:
            images = images.contiguous(memory_format=torch.channels_last)
        if images.is_cuda and not torch.compiler.is_compiling():
            note_batch_size(len(images))
        if self.autocast and uses_bfloat16(images.device):  # bfloat16 needs no loss scaling
            with torch.autocast(images.device.type, torch.bfloat16):
                return self.layers(images).float()
        return self.layers(images)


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
