"""The layers of the convolutional encoders."""

from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor, nn


def _conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def _conv_bn_relu(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [_conv(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def convnet4(channels: int, image_size: int, widths: Sequence[int]) -> list[nn.Module]:
    strides = [2 if image_size > 8 else 1, 2, 2, 1]
    shapes = zip([channels, *widths], widths, strides, strict=False)
    return [layer for shape in shapes for layer in _conv_bn_relu(*shape)]


class Block(nn.Module):
    """He et al.'s basic block, with a 1x1 projection where the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_conv_bn_relu(inputs, outputs, stride), _conv(outputs, outputs), nn.BatchNorm2d(outputs)
        )
        self.shortcut = nn.Identity() if stride == 1 else self._downsample(inputs, outputs)

    def _downsample(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(_conv(inputs, outputs, stride=2, size=1), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.residual(x) + self.shortcut(x), inplace=True)


class PaddingBlock(Block):
    """The block of He et al.'s CIFAR networks, whose shortcuts have no parameters."""

    def _downsample(self, inputs: int, outputs: int) -> nn.Module:
        return _SubsampleAndPad(outputs - inputs)


class _SubsampleAndPad(nn.Module):
    def __init__(self, added: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, added // 2, added - added // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], self.padding)


class PreActBlock(nn.Module):
    """As in RRL's code: every shortcut, the identity too, starts after the first BatchNorm and ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(*_conv_bn_relu(inputs, outputs, stride), _conv(outputs, outputs))
        self.shortcut = nn.Identity() if stride == 1 else _conv(inputs, outputs, stride, size=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.activate(x)
        return self.residual(x) + self.shortcut(x)


def resnet(
    block: Callable[[int, int, int], nn.Module], channels: int, widths: Sequence[int], depths: Sequence[int]
) -> list[nn.Module]:
    """A ResNet for small images: a 3x3 stem and no max-pool."""
    layers = _conv_bn_relu(channels, widths[0])
    inputs = widths[0]
    for stage, (width, depth) in enumerate(zip(widths, depths, strict=True)):
        for index in range(depth):
            layers.append(block(inputs, width, 2 if stage and not index else 1))
            inputs = width
    return layers
