"""Strong views: AugMix and RandAugment, with each image's operations drawn for it alone.

The operations have torchvision's definitions, and take an amount per image. How many images get each one is
drawn on the host, and which ones on the device. The distribution is that of independent draws, and no step
waits for the device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.compute import slow_import
from ..runtime.replay import replayed
from .colour import luminance
from .geometry import look_up, resample, turned
from .views import has_views, stored_view

Policy = list[Callable[[Tensor], Tensor]]
Draw = Callable[..., Any]


def _each(amounts: Tensor) -> Tensor:
    return amounts[:, None, None, None]


def autocontrast(images: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low), images)


def equalize(images: Tensor) -> Tensor:
    return slow_import("torchvision.transforms.v2.functional").equalize(images.clamp(0, 1))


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


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images)).uniform_(low, high)


def _signs(images: Tensor) -> Tensor:
    return _uniform(images, -1, 1).sign()


def _level(images: Tensor) -> Tensor:
    return _uniform(images, 0.1, 1)


_STRENGTH = 9 / 30  # RandAugment's magnitude
_UNCHANGED: Policy = [lambda x: x]


def _policy(bits: Draw, threshold: Draw, degrees: Draw, slope: Draw, shift: Draw, factor: Draw) -> Policy:
    """Returns the operations that all policies have. Each argument draws their amounts for a batch."""
    return [
        autocontrast,
        equalize,
        lambda x: posterize(x, bits(x)),
        lambda x: solarize(x, threshold(x)),
        lambda x: rotate(x, degrees(x)),
        lambda x: shear(x, slope(x), axis=0),
        lambda x: shear(x, slope(x), axis=1),
        lambda x: translate(x, shift(x, x.shape[3]), axis=0),
        lambda x: translate(x, shift(x, x.shape[2]), axis=1),
        lambda x: saturation(x, factor(x)),
        lambda x: contrast(x, factor(x)),
        lambda x: brightness(x, factor(x)),
        lambda x: sharpness(x, factor(x)),
    ]


# At severity 1, as in RRL's code.
_AUGMIX = _policy(
    bits=lambda x: 4,
    threshold=lambda x: (256 - (25.6 * _level(x)).floor()) / 255,
    degrees=lambda x: _signs(x) * (3 * _level(x)).floor(),
    slope=lambda x: _signs(x) * 0.03 * _level(x),
    shift=lambda x, side: _signs(x) * (_level(x) * x.shape[-1] / 30).floor(),
    factor=lambda x: 0.1 + 0.18 * _level(x),
)
# torchvision's ranges for RandAugment.
_RAND_AUGMENT = _UNCHANGED + _policy(
    bits=lambda x: 8 - round(4 * _STRENGTH),
    threshold=lambda x: x.new_full([len(x)], 1 - _STRENGTH),
    degrees=lambda x: _signs(x) * 30 * _STRENGTH,
    slope=lambda x: _signs(x) * 0.3 * _STRENGTH,
    shift=lambda x, side: _signs(x) * int(150 / 331 * side * _STRENGTH),
    factor=lambda x: 1 + _signs(x) * 0.9 * _STRENGTH,
)
# As in ProMix's code: each image draws each operation's amount from its whole range.
_WHOLE_RANGE = _UNCHANGED + _policy(
    bits=lambda x: _uniform(x, 4, 8).floor(),
    threshold=lambda x: _uniform(x, 0, 256 / 255),
    degrees=lambda x: _uniform(x, -30, 30),
    slope=lambda x: _uniform(x, -0.3, 0.3),
    shift=lambda x, side: (_uniform(x, -0.3, 0.3) * side).round(),
    factor=lambda x: _uniform(x, 0.05, 0.95),
)
_CUTOUT_GREY = 121 / 255
_GROUP_ROWS = 8  # on a card, the groups are padded to a multiple of this
_SWAPPED = 0.3  # the share of a vector's values that its strong view takes from other rows


def strengthened(weak: Tensor, policy: Callable[..., Tensor], random: np.random.Generator) -> Tensor:
    """Applies `policy` to weak views of images. Vectors get another stored view, or else swapped values.

    A value from the same column of a random row suits a column of any scale or kind, as in SCARF.
    """
    if weak.dim() > 2:
        return policy(weak, random)
    if has_views(weak):
        return stored_view(weak)
    donors = torch.randint(len(weak), weak.shape, device=weak.device)
    return torch.where(torch.rand_like(weak) < _SWAPPED, weak.gather(0, donors), weak)


def apply_one_each(images: Tensor, rows: Tensor, policy: Policy, random: np.random.Generator) -> None:
    """Applies one random operation of the policy to each of those rows, in place."""
    counts = random.multinomial(len(rows), [1 / len(policy)] * len(policy))
    shuffled = rows[torch.randperm(len(rows), device=images.device)]
    if not images.is_cuda:
        _apply_to_groups(images, shuffled.split(counts.tolist()), policy)
        return
    # Groups of one size can be replayed as one graph. They are filled up with a spare row, after the last.
    places = np.arange(math.ceil(counts.max() / _GROUP_ROWS) * _GROUP_ROWS)
    places = np.where(places < counts[:, None], (counts.cumsum() - counts)[:, None] + places, len(rows))
    on_card = torch.from_numpy(places).to(images.device, non_blocking=True)
    groups = F.pad(shuffled, (0, 1), value=len(images))[on_card]
    images.copy_(replayed(_with_spare_row, images, groups, *policy))


def _with_spare_row(images: Tensor, groups: Tensor, *policy: Callable[[Tensor], Tensor]) -> Tensor:
    images = torch.cat([images, images[:1]])
    _apply_to_groups(images, groups.unbind(), list(policy))
    return images[:-1]


def _apply_to_groups(images: Tensor, groups: Sequence[Tensor], policy: Policy) -> None:
    for apply, group in zip(policy, groups, strict=True):
        if len(group):
            images.index_copy_(0, group, apply(images.index_select(0, group)))


def _augmix_draws(
    images: Tensor, count: int, policy: Policy, random: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns `count` chains of each image, three weights w for it that are yet to be normalised, and m."""
    chains = torch.cat([images.contiguous()] * count)
    order, depths = torch.randperm(len(chains), device=images.device), random.integers(1, 4, len(chains))
    for depth in (1, 2, 3):
        apply_one_each(chains, order[: (depths >= depth).sum()], policy, random)
    weights = images.new_empty(3, len(images), 1, 1, 1).exponential_()  # normalised, Dirichlet(1, 1, 1)
    return chains, weights, torch.rand(len(images), 1, 1, 1, device=images.device)


@torch.no_grad()
def augmix(images: Tensor, random: np.random.Generator, policy: Policy = _AUGMIX) -> Tensor:
    """Returns (1 − m)x + m Σ w_j chain_j(x), over 3 chains of 1 to 3 operations (Hendrycks et al., 2020)."""
    images = images.contiguous()
    chains, weights, share = _augmix_draws(images, 3, policy, random)
    mixed = images * (1 - share)
    for chain, weight in zip(chains.chunk(3), share * weights / weights.sum(0), strict=True):
        mixed.addcmul_(chain, weight)
    return mixed


@torch.no_grad()
def one_chain_augmix(
    images: Tensor, random: np.random.Generator, mean: Tensor, policy: Policy = _AUGMIX
) -> Tensor:
    """Returns AugMix as RRL's released code computes it, which keeps only the last of the three chains.

    That code mixes normalised pixels, so the other two chains' weight goes to the `mean` colour. The effect
    is a random loss of contrast.
    """
    chain, weights, share = _augmix_draws(images, 1, policy, random)
    return torch.lerp(images, torch.lerp(mean, chain, weights[0] / weights.sum(0)), share)


@torch.no_grad()
def rand_augment(images: Tensor, random: np.random.Generator, steps: int = 2) -> Tensor:
    """Applies `steps` random operations at a fixed magnitude (Cubuk et al., 2020)."""
    return _chain(images, _RAND_AUGMENT, steps, random)


@torch.no_grad()
def whole_range_augment(images: Tensor, random: np.random.Generator) -> Tensor:
    """Returns ProMix's strong view: three operations of random strength, then a grey square."""
    return grey_cutout(_chain(images, _WHOLE_RANGE, 3, random))


def _chain(images: Tensor, policy: Policy, steps: int, random: np.random.Generator) -> Tensor:
    """Returns a copy in which each image has gone through `steps` operations of its own."""
    images = images.clone(memory_format=torch.contiguous_format)
    rows = torch.arange(len(images), device=images.device)
    for _ in range(steps):
        apply_one_each(images, rows, policy, random)
    return images


def grey_cutout(images: Tensor) -> Tensor:
    """Greys out a square around a random point. Each image draws its side, from 0 to half of its own."""
    height, width = images.shape[2:]
    shares = _uniform(images, 0, 0.5)[:, None]

    def inside(size: int) -> Tensor:
        centres = _uniform(images, 0, size)[:, None]
        starts = (centres - shares * size / 2).clamp(min=0).floor()
        offsets = torch.arange(size, device=images.device) - starts
        return (offsets >= 0) & (offsets <= shares * size)

    return images.masked_fill(
        inside(height)[:, None, :, None] & inside(width)[:, None, None, :], _CUTOUT_GREY
    )


def cutout(images: Tensor, share: float) -> Tensor:
    """Blacks out a square, of `share` of the side, around a random pixel. A vector gets a stored view."""
    if images.dim() == 2:
        return stored_view(images)
    count, _, height, width = images.shape

    def inside(size: int) -> Tensor:
        side = round(share * size)
        start = torch.randint(size, (count, 1), device=images.device) - side // 2
        offsets = torch.arange(size, device=images.device) - start
        return (offsets >= 0) & (offsets < side)

    return images.masked_fill(inside(height)[:, None, :, None] & inside(width)[:, None, None, :], 0)


def fmix(partners: Tensor, images: Tensor, share: float) -> Tensor:
    """Pastes `share` of each image's pixels onto its partner, in smooth blobs (Harris et al., 2020)."""
    height, width = images.shape[2:]
    rows = torch.fft.fftfreq(height, device=images.device)
    columns = torch.fft.rfftfreq(width, device=images.device)
    frequencies = torch.hypot(rows[:, None], columns).clamp(min=1 / max(height, width))
    spectrum = torch.randn(frequencies.shape, dtype=torch.complex64, device=images.device) / frequencies**3
    ranks = torch.fft.irfft2(spectrum, (height, width)).flatten().argsort().argsort()
    mask = (ranks < math.floor(share * height * width + 0.5)).view(height, width)
    return torch.where(mask, images, partners)
