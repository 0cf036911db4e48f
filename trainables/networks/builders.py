"""The built-in networks, as functions `build(channels, size, **settings)` like a plug-in's.

Each returns a module that maps normalised images (n, channels, size, size) to features (n, d). A ResNet's
layers have torchvision's names, so that others' weights fit.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

_SMALL_IMAGE = 64  # up to this size a ResNet has a 3x3 stem and no max-pool
_FEW_CHANNELS = 16  # fewer than fill the widest vector register


class _SubsamplingConv(nn.Conv2d):
    """A strided 1x1 convolution that skips the pixels first, which gives the same result.

    On the CPU, torch's own backward pass corrupts memory if a channels-last input has only a few channels.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def _conv(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    kind = _SubsamplingConv if size == 1 and stride > 1 and inputs < _FEW_CHANNELS else nn.Conv2d
    return kind(inputs, outputs, size, stride, padding=size // 2, bias=False)


def _conv_bn_relu(number: int, conv: nn.Conv2d) -> dict[str, nn.Module]:
    return {
        f"conv{number}": conv,
        f"bn{number}": nn.BatchNorm2d(conv.out_channels),
        f"relu{number}": nn.ReLU(inplace=True),
    }


class _Pool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # Permuting first makes the gradient channels-last, which is the layout of the layers before.
        return x.permute(0, 2, 3, 1).mean((1, 2))


def convnet4(channels: int, size: int, width: float = 1.0) -> nn.Sequential:
    widths = [round(each * width) for each in (16, 32, 64, 128)]
    strides = [2 if size > 8 else 1, 2, 2, 1]
    layers: dict[str, nn.Module] = {}
    for number, shape in enumerate(zip([channels, *widths], widths, strides, strict=False), 1):
        layers |= _conv_bn_relu(number, _conv(*shape))
    return nn.Sequential(OrderedDict(layers, pool=_Pool()))


def mlp(channels: int, size: int, hidden: Sequence[int] = (256,)) -> nn.Sequential:
    """Returns the hidden layers of a perceptron, which takes an image's pixels as one vector."""
    layers: dict[str, nn.Module] = {"flatten": nn.Flatten()}
    for number, shape in enumerate(pairwise([channels * size * size, *hidden]), 1):
        layers |= {f"fc{number}": nn.Linear(*shape), f"relu{number}": nn.ReLU(inplace=True)}
    return nn.Sequential(OrderedDict(layers))


class Block(nn.Module):
    """He et al.'s basic block, with a 1x1 projection where the shape changes."""

    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self._add_residual(inputs, width, stride)
        outputs = width * self.expansion
        keeps_shape = stride == 1 and inputs == outputs
        self.downsample = nn.Identity() if keeps_shape else self._shortcut(inputs, outputs, stride)

    def _add_residual(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width), nn.BatchNorm2d(width)

    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(_conv(inputs, outputs, stride, size=1), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.downsample(x)).relu_()


class PaddingBlock(Block):
    """The block of He et al.'s CIFAR networks, whose shortcuts have no parameters."""

    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return _SubsampleAndPad(outputs - inputs)


class _SubsampleAndPad(nn.Module):
    def __init__(self, added: int) -> None:
        super().__init__()
        self.padding = (0, 0, 0, 0, added // 2, added - added // 2)

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x[:, :, ::2, ::2], self.padding)


class Bottleneck(Block):
    expansion = 4

    def _add_residual(self, inputs: int, width: int, stride: int) -> None:
        self.conv1, self.bn1 = _conv(inputs, width, size=1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _conv(width, width, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _conv(width, 4 * width, size=1), nn.BatchNorm2d(4 * width)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.conv3(narrow)).add_(self.downsample(x)).relu_()


class PreActBlock(Block):
    """A pre-activation block. As in RRL's code, every shortcut starts after the first BatchNorm and ReLU."""

    def _add_residual(self, inputs: int, width: int, stride: int) -> None:
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, width, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), _conv(width, width)

    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(_conv(inputs, outputs, stride, size=1))

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(x).relu_()
        return self.conv2(self.bn2(self.conv1(x)).relu_()).add_(self.downsample(x))


def _resnet(
    block: type[Block], first_width: int, depths: Sequence[int], channels: int, size: int, width: float = 1.0
) -> nn.Sequential:
    """Each stage is twice as wide as the one before."""
    widths = [round(first_width * 2**stage * width) for stage in range(len(depths))]
    inputs = widths[0]
    if size <= _SMALL_IMAGE:
        layers = _conv_bn_relu(1, _conv(channels, inputs))
    else:
        layers = _conv_bn_relu(1, _conv(channels, inputs, stride=2, size=7))
        layers["maxpool"] = nn.MaxPool2d(3, stride=2, padding=1)
    for stage, (inner, depth) in enumerate(zip(widths, depths, strict=True)):
        blocks = []
        for index in range(depth):
            blocks.append(block(inputs, inner, 2 if stage and not index else 1))
            inputs = inner * block.expansion
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    return nn.Sequential(OrderedDict(layers, pool=_Pool()))


BY_NAME: dict[str, Callable[..., nn.Sequential]] = {
    "convnet4": convnet4,
    "resnet18": partial(_resnet, Block, 64, (2, 2, 2, 2)),
    "resnet34": partial(_resnet, Block, 64, (3, 4, 6, 3)),
    "resnet50": partial(_resnet, Bottleneck, 64, (3, 4, 6, 3)),
    "preact_resnet18": partial(_resnet, PreActBlock, 64, (2, 2, 2, 2)),
    "mlp": mlp,
}


def builder(name: str) -> Callable[..., nn.Sequential]:
    """Any other name is that of a CIFAR ResNet, with its depth."""
    return BY_NAME.get(name) or partial(_resnet, PaddingBlock, 16, [int(name.split("resnet")[1]) // 6] * 3)
