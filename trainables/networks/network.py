"""Builds an encoder by name and puts a head on it."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from ..config import Config
from . import encoders

_RESNETS = {
    "resnet32": (encoders.PaddingBlock, (16, 32, 64), (5, 5, 5)),
    "resnet34": (encoders.Block, (64, 128, 256, 512), (3, 4, 6, 3)),
    "preact_resnet18": (encoders.PreActBlock, (64, 128, 256, 512), (2, 2, 2, 2)),
}


class NetworkConfig(Config):
    name: Literal["convnet4", "resnet32", "resnet34", "preact_resnet18"]
    width: float = Field(1.0, ge=1 / 16, le=16)


class Encoder(nn.Module):
    """Images in [0, 1] to float32 features. Normalisation, memory layout and autocast stay in here."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, config: NetworkConfig, image_size: int, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        if config.name == "convnet4":
            widths = [round(width * config.width) for width in (16, 32, 64, 128)]
            layers = encoders.convnet4(len(mean), image_size, widths)
        else:
            block, unscaled, depths = _RESNETS[config.name]
            widths = [round(width * config.width) for width in unscaled]
            layers = encoders.resnet(block, len(mean), widths, depths)
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.features = widths[-1]

    def forward(self, images: Tensor) -> Tensor:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        # bfloat16 needs no loss scaling. GPUs before Ampere only emulate it, so they stay in float32.
        if images.is_cuda and torch.cuda.get_device_capability(images.device)[0] >= 8:
            with torch.autocast("cuda", torch.bfloat16):
                return self.layers(images).mean((2, 3), dtype=torch.float32)
        return self.layers(images).mean((2, 3))


class Network(nn.Module):
    """An encoder and a linear classifier. A frozen encoder keeps its BatchNorm statistics as well."""

    def __init__(self, encoder: Encoder, classes: int, frozen: bool = False) -> None:
        super().__init__()
        self.encoder = encoder.requires_grad_(not frozen)
        self.classifier = nn.Linear(encoder.features, classes)
        self.frozen = frozen

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))
