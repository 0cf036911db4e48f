"""Colour jitter, greyscale and blur, with torchvision's definitions and parameters per image.

They are written in plain arithmetic, in place. On the CPU, `where` on pixels is not vectorised, and neither
is an operation that broadcasts two of its inputs.
"""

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
    share = chosen[:, None, None, None].to(images.dtype)
    return (images * (1 - share)).add_(luminance(images) * share)


def jitter(images: Tensor, factors: Tensor, order: Tensor) -> Tensor:
    """Applies to each image its four adjustments in its own order.

    `factors` (B, 4) holds brightness, contrast, saturation and hue; each row of `order` is a permutation of
    those columns. Hue is dear, so it runs once for all images, between the blends that precede it in an
    image's order and those that follow.
    """
    is_grey = images.shape[1] == 1
    skipped = order >= (SATURATION if is_grey else HUE)
    blends = order.gather(1, skipped.byte().argsort(dim=1, stable=True))[:, : 2 if is_grey else 3]
    strengths = factors.gather(1, blends)
    if is_grey:
        return _blend_in_turn(images.clone(), blends, strengths)
    hue_turns = skipped.byte().argmax(1)
    if images.is_cpu and not torch.compiler.is_compiling():
        return _jitter_in_groups(images, blends, strengths, factors[:, HUE], hue_turns)
    # Shapes that depend on the draws would make a GPU wait, so out of its turn a blend has strength 1.
    before_hue = torch.arange(3, device=images.device) < hue_turns[:, None]
    images = _blend_in_turn(images.clone(), blends, torch.where(before_hue, strengths, 1))
    shift_hue(images, factors[:, HUE])
    return _blend_in_turn(images, blends, torch.where(before_hue, 1, strengths))


def _jitter_in_groups(
    images: Tensor, blends: Tensor, strengths: Tensor, shifts: Tensor, hue_turns: Tensor
) -> Tensor:
    """Sorts the images by the turn of their hue, so that each step works on just the slice that needs it."""
    is_unchanged = (strengths == 1).all(1) & (shifts == 0)
    groups, places = torch.where(is_unchanged, 4, hue_turns).sort(stable=True)
    *ends, count = groups.bincount(minlength=5).cumsum(0)[:4].tolist()
    images, blends, strengths = images.index_select(0, places), blends[places], strengths[places]
    for turn, end in enumerate(ends):
        _blend(images[end:count], blends[end:count, turn], strengths[end:count, turn])
    shift_hue(images[:count], shifts[places[:count]])
    for turn, end in enumerate(ends):
        _blend(images[:end], blends[:end, turn], strengths[:end, turn])
    return images.index_select(0, places.argsort())


def _blend_in_turn(images: Tensor, blends: Tensor, strengths: Tensor) -> Tensor:
    for turn in range(blends.shape[1]):
        _blend(images, blends[:, turn], strengths[:, turn])
    return images


def _blend(images: Tensor, kinds: Tensor, strengths: Tensor) -> None:
    """Blends in place: with black for brightness, the mean grey for contrast, and grey for saturation."""
    own, kinds, grey = strengths[:, None, None, None], kinds[:, None, None, None], luminance(images)
    of_mean, of_grey = (1 - own) * (kinds == CONTRAST), (1 - own) * (kinds == SATURATION)
    other = (grey * of_grey).add_(of_mean * grey.mean((2, 3), keepdim=True))
    images.mul_(own).add_(other).clamp_(0, 1)


def shift_hue(images: Tensor, shifts: Tensor) -> None:
    """Turns the HSV hue in place by `shifts`, from -0.5 to 0.5 of a turn."""
    red, green, blue = images[:, :1], images[:, 1:2], images[:, 2:]
    value = torch.maximum(red, green).clamp_min_(blue)
    least = torch.minimum(red, green).clamp_max_(blue)
    chroma = value - least
    # Hue, in sixths of a turn from red, either way. This one sum holds in all six sectors.
    hue = (green + blue).sub_(red).sub_(least).add_(chroma).div_(chroma.clamp(min=1e-12))
    hue = hue.copysign_(green.sub_(blue)).add_(6 * shifts[:, None, None, None])
    hue = hue.sub_((hue / 6).floor_(), alpha=6)  # from 0 to 6
    # Green and blue fall by `chroma` as the hue moves from one to two sixths away from their own, 2 and 4.
    # Red rises in the same way with the distance from its opposite, 3.
    for plane, centre, start, slope in ((red, 3, least, 1), (green, 2, value, -1), (blue, 4, value, -1)):
        plane.copy_(start).addcmul_((hue - centre).abs_().sub_(1).clamp_(0, 1), chroma, value=slope)


def blur(images: Tensor, sigmas: Tensor, size: int) -> Tensor:
    """Applies a Gaussian blur with a `size` x `size` kernel and reflected borders."""
    count, channels, height, width = images.shape
    distances = torch.arange(size, device=images.device) - size // 2
    kernels = (-0.5 * (distances / sigmas[:, None]) ** 2).softmax(1).repeat_interleave(channels, 0)
    # Every plane of every image is a group of its own, so each can have its own kernel.
    planes = F.pad(images.reshape(1, -1, height, width), [size // 2] * 4, mode="reflect")
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=count * channels)
    return F.conv2d(planes, kernels[:, None, :, None], groups=count * channels).view(images.shape)
