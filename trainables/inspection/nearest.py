"""Each point's nearest neighbours, in time and memory that grow about linearly with their number.

A large set is cut into cells by k-means. Each point offers itself to the few cells that are nearest to it,
and a cell's members search only those offers. So a few true neighbours are missed.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..runtime.kernels import product
from .space import ROWS_AT_ONCE

_PLACES = 2**12  # no point searches among more
_EXACT_UP_TO = _PLACES
_CELL = 256  # members, on average
_OFFERS = 4  # the cells to which a point offers itself
_MOST_OFFERS = 3 * _OFFERS * _CELL  # that a cell takes up
_QUERIES_AT_ONCE = 512
_KMEANS_ROUNDS, _KMEANS_SAMPLE = 3, 24  # the sample is in points for each cell


class Neighbours(NamedTuple):
    """For each point, others in ascending order of distance."""

    rows: Tensor  # (n, k)
    distances: Tensor  # (n, k), Euclidean


def nearest(points: Tensor, k: int) -> Neighbours:
    """Returns the k nearest other points of each, or all the others if there are fewer."""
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
