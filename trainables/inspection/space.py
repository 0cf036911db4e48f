"""Brings any vectors to one scale and to their principal axes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..columns import column_weights
from ..runtime.kernels import product

ROWS_AT_ONCE = 1024
_MOST_COLUMNS = 1536  # wider vectors are projected at random, which keeps their distances
_MOST_AXES = 512
_LARGEST_VALUE = 8.0  # in standard deviations, so that no rare column decides all distances
_EMBEDDING_COLUMNS = 32  # in fewer, a vector's length says too much to be dropped


class Space(NamedTuple):
    """Centred points with uncorrelated columns, the widest first, and a mean squared length of about 1."""

    points: Tensor  # (n, d), float32
    energies: Tensor  # each column's sum of squares

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor | None = None) -> "Space":
        """Standardises the columns, scales embeddings to unit length, and rotates.

        `labels` serve only to damp small columns that hold noise, as `column_weights` says.
        """
        points = _standardised(vectors, labels)
        points -= points.mean(0)
        is_wide = len(points) < points.shape[1]  # the rows' products then give the same, and are fewer
        tall = points.T if is_wide else points
        gram = torch.zeros(tall.shape[1], tall.shape[1], dtype=torch.float64)
        for rows in tall.split(ROWS_AT_ONCE):
            gram += torch.from_numpy(rows.numpy().T @ rows.numpy())  # NumPy computes only one triangle
        energies, axes = (each.flip(-1)[..., :_MOST_AXES].float() for each in torch.linalg.eigh(gram))
        energies = energies.clamp(min=0)
        if is_wide:
            return cls(axes * energies.sqrt(), energies)
        for rows in points.split(ROWS_AT_ONCE):
            rows[:, : len(energies)] = product(rows, axes.T)
        return cls(points[:, : len(energies)].contiguous(), energies)


def _standardised(vectors: Tensor, labels: Tensor | None) -> Tensor:
    count, columns = vectors.shape
    # Distances from the first row keep a column's small spread from drowning in its large mean.
    origin, batches = vectors[0].float(), vectors.split(ROWS_AT_ONCE)
    shift, variance = torch.zeros(2, columns, dtype=torch.float64)
    for rows in batches:
        distances = rows - origin
        shift += distances.sum(0) / count
        variance += distances.div_(math.sqrt(count)).square_().sum(0)
    mean = origin + shift.float()
    deviation = (variance - shift.square()).clamp(min=0).sqrt().float()
    scale = deviation.reciprocal().nan_to_num(posinf=0)

    def scaled() -> Iterator[Tensor]:
        return ((rows - mean).mul_(scale).clamp_(-_LARGEST_VALUE, _LARGEST_VALUE) for rows in batches)

    weights = torch.ones(columns) if labels is None else column_weights(scaled(), deviation, labels)
    is_embedding, projection = weights.square().sum() >= _EMBEDDING_COLUMNS, None
    if columns > _MOST_COLUMNS:
        projection = torch.randn(columns, _MOST_COLUMNS, generator=torch.Generator().manual_seed(0))
    points = torch.empty(count, min(columns, _MOST_COLUMNS))
    for rows, target in zip(scaled(), points.split(ROWS_AT_ONCE), strict=True):
        rows = rows.mul_(weights) if projection is None else rows.mul_(weights) @ projection
        target.copy_(F.normalize(rows) if is_embedding else rows / weights.norm())
    return points
