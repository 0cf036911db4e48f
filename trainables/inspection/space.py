"""Brings any vectors to one scale and to their principal axes, and finds their nearest neighbours there."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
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

_PLACES = 2**12  # no point searches among more
_EXACT_UP_TO = _PLACES
_CELL = 256  # members, on average
_OFFERS = 4  # the cells to which a point offers itself
_MOST_OFFERS = 3 * _OFFERS * _CELL  # that a cell takes up
_QUERIES_AT_ONCE = 512
_KMEANS_ROUNDS, _KMEANS_SAMPLE = 3, 24  # the sample is in points for each cell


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


class Neighbours(NamedTuple):
    """For each point, others in ascending order of distance."""

    rows: Tensor  # (n, k)
    distances: Tensor  # (n, k), Euclidean


def nearest(points: Tensor, k: int) -> Neighbours:
    """Returns the k nearest other points of each, or all the others if there are fewer.

    Time and memory grow about linearly with their number, because a large set is cut into cells by k-means.
    Each point offers itself to the few cells that are nearest to it, and a cell's members search only those
    offers. So a few true neighbours are missed.
    """
    count, k = len(points), min(k, len(points) - 1)
    found = Neighbours(torch.empty(count, k, dtype=torch.long), torch.empty(count, k))
    everything = torch.arange(count)
    groups = [(everything, everything)] if count <= _EXACT_UP_TO else _cells(points, k)
    for members, bank in groups:
        candidates = points.index_select(0, bank)
        for start in range(0, len(members), _QUERIES_AT_ONCE):
            rows = members[start : start + _QUERIES_AT_ONCE]
            queries = candidates[start : start + len(rows)]  # a bank starts with the members themselves
            halves = _apart(queries, candidates)
            halves.diagonal(start).fill_(torch.inf)
            places = _least(halves, k)
            found.rows[rows], found.distances[rows] = bank[places], (2 * halves.gather(1, places)).sqrt_()
    return found


def _least(values: Tensor, k: int) -> Tensor:
    """Returns the places of each row's k least values, none of which is negative, in ascending order.

    Such floats sort as their bits do. With its place in each one's last bits, NumPy's partition of whole
    numbers finds them seven times as fast as `topk`. Values within 0.05% of each other may swap.
    """
    packed = values.numpy().view(np.int32) & -_PLACES
    packed |= np.arange(values.shape[1], dtype=np.int32)
    packed.partition(k - 1)
    return torch.from_numpy(np.sort(packed[:, :k]) % _PLACES).long()


def _apart(queries: Tensor, bank: Tensor) -> Tensor:
    """Returns half the squared distances."""
    return product(queries, bank, bank.square().sum(1) / -2).sub_(queries.square().sum(1)[:, None] / 2).abs_()


def _cells(points: Tensor, k: int) -> list[tuple[Tensor, Tensor]]:
    """Returns groups of points, each with the more than k points among which it searches."""
    centres = _centres(points, min(math.ceil(len(points) / _CELL), _PLACES))
    choices = torch.cat([_least(_apart(rows, centres), _OFFERS) for rows in points.split(ROWS_AT_ONCE)])
    # Sorted by cell and then by how highly a point ranks that cell, so a cell's own members come first.
    cells = choices.T.flatten()
    offers = (cells.argsort(stable=True) % len(points)).split(cells.bincount(minlength=len(centres)).tolist())
    groups = []
    for offered, size in zip(offers, choices[:, 0].bincount(minlength=len(centres)).tolist(), strict=True):
        others = offered[size:]
        if len(offered) <= k:
            spare = torch.arange(2 * k + 2)
            others = torch.cat([others, spare[~torch.isin(spare, offered)]])
        # Identical points all fall into one cell, which is cut up so that the cost stays linear.
        for members in offered[:size].tensor_split(math.ceil(size / _MOST_OFFERS)) if size else ():
            groups.append((members, torch.cat([members, others[: _MOST_OFFERS - len(members)]])))
    return groups


def _centres(points: Tensor, count: int) -> Tensor:
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    sample = points[order[: count * _KMEANS_SAMPLE]]
    centres = sample[:count].clone()
    for _ in range(_KMEANS_ROUNDS):
        cells = torch.cat([_least(_apart(rows, centres), 1)[:, 0] for rows in sample.split(ROWS_AT_ONCE)])
        sizes = cells.bincount(minlength=count)[:, None]
        means = torch.zeros_like(centres).index_add_(0, cells, sample) / sizes.clamp(min=1)
        centres = torch.where(sizes > 0, means, centres)
    return centres
