"""The operations of AugMix and RandAugment, with torchvision's definitions and an amount per image."""

import torch
from torch import Tensor

from .colour import luminance
from .geometry import look_up, resample, turned


def _each(amounts: Tensor) -> Tensor:
    return amounts[:, None, None, None]


def autocontrast(images: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low), images)


def equalize(images: Tensor) -> Tensor:
    from torchvision.transforms.v2 import functional  # slow to import, and most methods never need it

    return functional.equalize(images.clamp(0, 1))


def posterize(images: Tensor, bits: int | Tensor) -> Tensor:
    step = 2 ** (8 - (_each(bits) if isinstance(bits, Tensor) else bits))
    return (images * 255).round_().div_(step).floor_().mul_(step / 255)


def solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    return torch.where(images >= _each(thresholds), 1 - images, images)


def _blend(plain: Tensor, images: Tensor, factors: Tensor) -> Tensor:
    return (images - plain).mul_(_each(factors)).add_(plain).clamp_(0, 1)


def brightness(images: Tensor, factors: Tensor) -> Tensor:
    return (images * _each(factors)).clamp_(0, 1)


def contrast(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(luminance(images).mean((2, 3), keepdim=True), images, factors)


def saturation(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(luminance(images), images, factors)


def sharpness(images: Tensor, factors: Tensor) -> Tensor:
    """Blends with the image smoothed by [[1, 1, 1], [1, 5, 1], [1, 1, 1]] / 13. The border stays."""
    smooth = images.clone()
    rows = (images[..., :-2, :] + images[..., 1:-1, :]).add_(images[..., 2:, :])
    smooth[..., 1:-1, 1:-1].mul_(4).add_(rows[..., :-2]).add_(rows[..., 1:-1]).add_(rows[..., 2:]).div_(13)
    return _blend(smooth, images, factors)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    return look_up(images, *turned(*_pixel_centres(images), degrees.deg2rad()))


def shear(images: Tensor, slopes: Tensor, axis: int) -> Tensor:
    """Shears along x (`axis` 0) or y, about the top left corner."""
    points = list(_pixel_centres(images))
    points[axis] = points[axis] + slopes[:, None, None] * (points[1 - axis] + images.shape[2 + axis] / 2)
    return look_up(images, *points)


def translate(images: Tensor, pixels: Tensor, axis: int) -> Tensor:
    return resample(images, _pixel_centres(images)[axis].flatten() - pixels[:, None], axis)


def _pixel_centres(images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the pixels' x and y, measured from the middle of the image."""
    ys, xs = (torch.arange(size, device=images.device) - (size - 1) / 2 for size in images.shape[2:])
    return xs[None, None, :], ys[None, :, None]
