"""Finds images that belong to no class.

The distance to the nearest neighbours would miss most of them. Foreign images seldom come alone, and a few
scanned pages among photographs are closer to each other than any two photographs are.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .wrong_labels import Verdicts

LIMIT = 2.25
"""The strangeness above which an image is listed."""

_LEAST_IMAGES = 20
_RIDGE = 0.1  # of the mean variance, added in every direction
_ROWS_AT_ONCE = 256
_VOTERS, _POOLED = 16, 8  # the neighbours whose labels are counted, and those whose counts are averaged
_MIXED_WEIGHT = 2.0  # for neighbours none of whose labels fit
_HUDDLE_WEIGHT, _LARGEST_HUDDLE = 0.75, 5.0
_TEXTURE_SIDE = 32
_TEXTURE_WEIGHT = 0.45  # textures have long tails, so they must be five deviations out


def strangeness(verdicts: Verdicts, labels: Tensor, teaches: Tensor, texture: Tensor | None = None) -> Tensor:
    """Returns how foreign each image is, roughly in standard deviations above an ordinary one.

    Three signs add up: the rest of the data does not vary in the image's direction, its neighbours' labels
    are mixed, and it huddles with a few others. `texture` has the pictures' `textures`.
    """
    leaders, groups, space, (rows, distances) = verdicts.places
    if len(leaders) < _LEAST_IMAGES:
        return torch.zeros(len(labels))
    labels, teaches, predicted = labels[leaders], teaches[leaders], verdicts.predicted[leaders]
    voters = rows[:, :_VOTERS]
    fitting = (labels[voters] == predicted[:, None]) & teaches[voters]
    agreement = (fitting.sum(1) / teaches[voters].sum(1).clamp(min=1))[rows[:, :_POOLED]].mean(1)
    agreement /= agreement.median().clamp(min=1e-6)
    remoteness = _remoteness(space.points, rows, is_ordinary=agreement >= 0.5)
    huddle = -_deviations(distances[:, 2], least=0.05 * float(distances[:, 2].median()) + 1e-6)
    signs = (
        _deviations((remoteness + 1e-9).log(), least=0.1)
        + _MIXED_WEIGHT * (1 - agreement)
        + _HUDDLE_WEIGHT * huddle.clamp(0, _LARGEST_HUDDLE)
    )
    scores = _deviations(signs, least=1.0)
    # An unusual style within a class still lies among that class, beyond its own few look-alikes.
    outer = rows[:, rows.shape[1] // 2 :]
    alike = ((labels[outer] == labels[:, None]) & teaches[outer]).sum(1) / teaches[outer].sum(1).clamp(min=1)
    scores -= (alike / alike.median().clamp(min=1e-6)).clamp(max=1)
    if texture is not None:
        scores = torch.maximum(scores, _TEXTURE_WEIGHT * _odd_texture(*texture[leaders].T))
    # A whole class may be rare and unlike the others. Its images are then measured against each other.
    for members in labels.argsort().split(labels.bincount().tolist()):
        if teaches[members].any():
            scores[members] -= scores[members[teaches[members]]].quantile(0.25).clamp(min=0)
    return scores[groups]


def _remoteness(points: Tensor, neighbours: Tensor, is_ordinary: Tensor) -> Tensor:
    """Returns each point's squared Mahalanobis distance to the ordinary points outside its neighbourhood.

    With whitened points w, and the rows B to be left out, that is |w|² + (Bw)ᵀ(I − BBᵀ)⁻¹Bw (Woodbury).
    """
    ordinary = points[is_ordinary] if is_ordinary.any() else points
    centre = ordinary.mean(0)
    ordinary = ordinary - centre
    variances, axes = torch.linalg.eigh(ordinary.T @ ordinary)
    del ordinary
    whitened = (points - centre) @ (
        axes * (variances.clamp(min=0) + _RIDGE * variances.mean() + 1e-6).rsqrt()
    )
    found = whitened.square().sum(1)
    for rows in torch.arange(len(points)).split(_ROWS_AT_ONCE):
        around = torch.cat([rows[:, None], neighbours[rows]], 1)
        left_out = F.embedding(around, whitened).mul_(is_ordinary[around, None])
        overlaps = left_out @ whitened[rows, :, None]
        rest = (1 + 1e-4) * torch.eye(around.shape[1]) - left_out @ left_out.mT
        found[rows] += (overlaps * torch.linalg.solve(rest, overlaps)).sum((1, 2))
    return found


def textures(pixels: Tensor) -> Tensor:
    """Returns the contrast and the graininess of each of the uint8 images (N, H, W, C), as (N, 2)."""
    grey = pixels.permute(0, 3, 1, 2).float().mean(1, keepdim=True)
    if grey.shape[2] > _TEXTURE_SIDE:
        grey = F.interpolate(grey, (_TEXTURE_SIDE, _TEXTURE_SIDE), mode="bilinear", antialias=True)
    contrasts = grey.std((1, 2, 3), correction=0) + 1
    steps = grey.diff(dim=2).square().sum((1, 2, 3)) + grey.diff(dim=3).square().sum((1, 2, 3))
    return torch.stack([contrasts, (steps / grey[0].numel()).sqrt() / contrasts], 1)


def _odd_texture(contrasts: Tensor, grains: Tensor) -> Tensor:
    """Returns how unusually blank or grainy each picture is, which features often fail to show."""
    return torch.maximum(-_deviations(contrasts.log(), least=0.25), _deviations(grains, least=0.1))


def _deviations(values: Tensor, least: float) -> Tensor:
    """Returns the distances from the median, in robust standard deviations of at least `least`."""
    low, middle, high = (values.kthvalue(1 + quarter * (len(values) - 1) // 4)[0] for quarter in (1, 2, 3))
    return (values - middle) / ((high - low) / 1.349).clamp(min=least)
