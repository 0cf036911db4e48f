"""Crops, flips and rotations. Each takes its parameters per image, and the whole batch at once."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_ASPECT = math.log(4 / 3)
_ATTEMPTS = 10
_SMALL = 64  # up to this size resampling one axis at a time is quicker than `grid_sample`


def sample_boxes(uniform: Callable[..., Tensor], height: int, width: int, min_area: float) -> Tensor:
    """Draws boxes (top, left, height, width) by torchvision's RandomResizedCrop rule, without rounding.

    `uniform(low, high, n)` draws a row of n numbers for each image.
    """
    area = uniform(min_area, 1, _ATTEMPTS) * (height * width)
    aspect = uniform(-_ASPECT, _ASPECT, _ATTEMPTS).exp()
    # One more attempt, which always fits: the whole image.
    heights = F.pad((area / aspect).sqrt(), (0, 1), value=height)
    widths = F.pad((area * aspect).sqrt(), (0, 1), value=width)
    first_fit = ((heights <= height) & (widths <= width)).byte().argmax(1, keepdim=True)
    heights, widths = heights.gather(1, first_fit), widths.gather(1, first_fit)
    tops, lefts = uniform(0, 1, 1) * (height - heights), uniform(0, 1, 1) * (width - widths)
    return torch.cat([tops, lefts, heights, widths], 1)


def resized_crop(images: Tensor, boxes: Tensor, flips: Tensor, angles: Tensor | None = None) -> Tensor:
    """Rotates anticlockwise by `angles` (radians), crops, resizes back and flips, interpolating once."""
    height, width = images.shape[2:]
    top, left, box_height, box_width = boxes[:, :, None].unbind(1)
    ys, xs = _sample_points(top, box_height, height), _sample_points(left, box_width, width)
    xs = torch.where(flips[:, None], xs.flip(1), xs)
    if angles is None and max(height, width) <= _SMALL:
        return resample(_blend_rows(images, ys).contiguous(), xs, axis=0)
    xs, ys = xs[:, None, :], ys[:, :, None]
    return look_up(images, *((xs, ys) if angles is None else turned(xs, ys, angles)))


def turned(xs: Tensor, ys: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the points (B, H, W) that an image's pixels read when it is rotated by its angle."""
    cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
    return xs * cos - ys * sin, xs * sin + ys * cos


def look_up(images: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Reads each image at these points, measured from its centre. Outside it is black."""
    height, width = images.shape[2:]
    grid = torch.stack(torch.broadcast_tensors(xs * (2 / width), ys * (2 / height)), -1)
    return F.grid_sample(images, grid, align_corners=False)


def resample(images: Tensor, points: Tensor, axis: int) -> Tensor:
    """Reads along x (`axis` 0) or y at each image's `points`, from its centre. Outside it is black."""
    size = points.shape[1]
    centres = torch.arange(size, device=images.device) - (size - 1) / 2
    weights = (points[:, :, None] - centres).abs_().neg_().add_(1).clamp_(min=0)
    if axis:
        return weights[:, None] @ images
    return (images.flatten(1, 2) @ weights.mT).view(images.shape)


def _blend_rows(images: Tensor, points: Tensor) -> Tensor:
    """Does what `resample` does along y. Fetching each point's two rows is quicker than a matrix product."""
    count, channels, height, width = images.shape
    rows = images.permute(0, 2, 3, 1).reshape(count * height, -1)
    places = (points + (height - 1) / 2)[..., None]
    nearest = places.floor() + torch.arange(2, device=images.device)
    inside = nearest.clamp(0, height - 1)
    weights = (1 - (places - nearest).abs()) * (inside == nearest)
    pairs = inside.long() + torch.arange(count, device=images.device)[:, None, None] * height
    blended = F.embedding_bag(pairs.view(-1, 2), rows, mode="sum", per_sample_weights=weights.view(-1, 2))
    return blended.view(count, height, width, channels).permute(0, 3, 1, 2)


def _sample_points(start: Tensor, length: Tensor, size: int) -> Tensor:
    """Returns where each output pixel reads, in pixels from the image's centre and never outside its box."""
    points = (torch.arange(size, device=start.device) + 0.5) * (length / size)
    return torch.minimum(points.clamp(min=0.5), length - 0.5) + (start - size / 2)


def pad_and_crop(images: Tensor, pad: int, offsets: Tensor, flips: Tensor) -> Tensor:
    """Pads with black, crops to the old size at `offsets` (top, left), and flips, in one gather."""
    count, channels, height, width = images.shape
    rows = offsets[:, :1] + torch.arange(height, device=images.device)
    columns = offsets[:, 1:] + torch.arange(width, device=images.device)
    columns = torch.where(flips[:, None], columns.flip(1), columns)
    positions = (rows[:, :, None] * (width + 2 * pad) + columns[:, None, :]).view(count, -1, 1)
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, pad, pad, pad, pad)).flatten(1, 2)
    cropped = padded.gather(1, positions.expand(-1, -1, channels))
    return cropped.view(count, height, width, channels).permute(0, 3, 1, 2)
