"""Colour jitter, greyscale and blur, with torchvision's definitions and parameters per image."""

import torch
import torch.nn.functional as F
from torch import Tensor

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


def luminance(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def greyscale(images: Tensor, chosen: Tensor) -> Tensor:
    return torch.where(chosen[:, None, None, None], luminance(images), images)


def jitter(images: Tensor, factors: Tensor, order: Tensor) -> Tensor:
    """Applies to each image its four adjustments in its own order.

    `factors` (B, 4) holds brightness, contrast, saturation and hue; each row of `order` is a permutation of
    those columns. Hue is dear, so it runs once for all images, between the blends that precede it in an
    image's order and those that follow. Elsewhere an image gets a blend that changes nothing.
    """
    is_grey = images.shape[1] == 1
    skipped = order >= (SATURATION if is_grey else HUE)
    blends = order.gather(1, skipped.byte().argsort(dim=1, stable=True))[:, : 2 if is_grey else 3]
    strengths = factors.gather(1, blends)
    if is_grey:
        return _blend_in_turn(images, blends, strengths)
    before_hue = torch.arange(3, device=images.device) < skipped.byte().argmax(1, keepdim=True)
    images = _blend_in_turn(images, blends, torch.where(before_hue, strengths, 1))
    images = shift_hue(images, factors[:, HUE])
    return _blend_in_turn(images, blends, torch.where(before_hue, 1, strengths))


def _blend_in_turn(images: Tensor, blends: Tensor, strengths: Tensor) -> Tensor:
    """Brightness, contrast and saturation blend with black, the mean grey and the grey image."""
    own = strengths.T[..., None, None, None]
    kinds = blends.T[..., None, None, None]
    of_mean, of_grey = (1 - own) * (kinds == CONTRAST), (1 - own) * (kinds == SATURATION)
    for turn in range(len(own)):
        grey = luminance(images)
        other = torch.addcmul(of_mean[turn] * grey.mean((2, 3), keepdim=True), of_grey[turn], grey)
        images = (images * own[turn]).add_(other).clamp_(0, 1)
    return images


def shift_hue(images: Tensor, shifts: Tensor) -> Tensor:
    """Turns the HSV hue by `shifts`, in whole turns."""
    red, green, blue = images.split(1, 1)
    value = torch.maximum(torch.maximum(red, green), blue)
    chroma = value - torch.minimum(torch.minimum(red, green), blue)
    # Hue, in sixths of a turn, times chroma.
    hue = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    hue = hue.div_(chroma.clamp(min=1e-12)).add_(6 * shifts[:, None, None, None])
    # A channel falls from `value` by `chroma` as the hue moves from one to two sixths away from its own.
    turns = (hue - torch.arange(0, 6, 2, device=images.device)[:, None, None]).div_(6)
    fall = turns.sub_(turns.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(value, chroma, fall, value=-1)


def blur(images: Tensor, sigmas: Tensor, size: int) -> Tensor:
    """Gaussian blur with a `size` x `size` kernel and reflected borders."""
    count, channels, height, width = images.shape
    distances = torch.arange(size, device=images.device) - size // 2
    kernels = (-0.5 * (distances / sigmas[:, None]) ** 2).softmax(1).repeat_interleave(channels, 0)
    # Every plane of every image is a group of its own, so each can have its own kernel.
    planes = F.pad(images.reshape(1, -1, height, width), [size // 2] * 4, mode="reflect")
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=count * channels)
    return F.conv2d(planes, kernels[:, None, :, None], groups=count * channels).view(images.shape)
