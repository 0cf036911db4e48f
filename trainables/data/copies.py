"""Finds near copies: pairs that are far more alike than either is to its other neighbours."""

import numpy as np

from .nearby import nearby, random_signs
from .overlay import blurred, halved, mismatches

VERSION = 1
"""Raise it when other pairs are found, so that cached ones are not used."""

_VALUES_AT_ONCE = 2**18
_NEIGHBOURS = 24
_LEAST_SIDE = 16  # smaller pictures have too little detail to be overlaid, and are compared as vectors
_CANDIDATES = 5
_STANDS_OUT = 0.7
_LARGEST_MISMATCH = 0.15
_MISMATCH_RATIO = 0.2  # of a copy's mismatch to that of ordinary neighbours
_COLUMNS = 64  # wider vectors are projected at random, which keeps their distances
_GAP = 0.4  # a lone copy is at most this share as far away as the next neighbour
_CHANCE = 1e-6  # that unrelated vectors come close enough


def near_pictures(thumbnails: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Returns the pairs of rows that show one thing, perhaps shifted, cropped, brightened or saved again.

    `thumbnails` are uint8 (n, 32, 32, 3), and `sides` has each picture's own shorter side.
    """
    grey = np.empty(thumbnails.shape[:3], np.uint8)
    for rows in _batches(thumbnails):
        grey[rows] = thumbnails[rows] @ np.float32([77, 150, 29]) / 256 + 0.5  # JPEG keeps little else
    small, large = np.flatnonzero(sides < _LEAST_SIDE), np.flatnonzero(sides >= _LEAST_SIDE)
    vectors = halved(grey[small]).reshape(-1, 256)
    vectors -= np.rint(vectors.mean(1, keepdims=True))
    return np.vstack([small[near_vectors(vectors)], large[_overlaid(grey[large] if len(small) else grey)]])


def near_vectors(vectors: np.ndarray) -> np.ndarray:
    """Returns the pairs of rows that are set apart from all others by a wide gap."""
    if len(vectors) < 4:
        return np.empty((0, 2), np.int64)
    neighbours, squares = nearby(_points(vectors), _NEIGHBOURS, trees=6)
    distances, k = np.sqrt(squares + 1), neighbours.shape[1]
    ranks = np.arange(1, k)
    gaps = np.log(distances[:, 1:] / distances[:, :-1])
    # Among unrelated points, rank * gap is exponentially distributed with the mean 1 / dimension.
    dimension = np.round(1 / max(np.median((ranks * gaps)[:, k // 4 :].mean(1)), 1e-3) + 0.5)
    is_gap = (gaps > np.log(ranks / _GAP)) & (ranks * gaps * dimension > -np.log(_CHANCE))
    rows, last = is_gap.nonzero()
    differing = np.zeros(len(rows))
    for each in _batches(vectors, len(rows)):
        differing[each] = (vectors[rows[each]] != vectors[neighbours[rows[each], last[each]]]).sum(1)
    is_gap[rows, last] = (last + 1) * gaps[rows, last] * differing > -np.log(_CHANCE)
    rows, rank = np.logical_or.accumulate(is_gap[:, ::-1], 1)[:, ::-1].nonzero()
    return _distinct(rows, neighbours[rows, rank])


def _overlaid(grey: np.ndarray) -> np.ndarray:
    if len(grey) < 2:
        return np.empty((0, 2), np.int64)
    outlines = np.vstack([_outlines(grey[rows]) for rows in _batches(grey)])
    neighbours, squares = nearby(outlines, _NEIGHBOURS, trees=12)
    rows, rank = (squares[:, :_CANDIDATES] <= _STANDS_OUT * squares[:, :12].max(1, keepdims=True)).nonzero()
    pairs = _distinct(rows, neighbours[rows, rank])
    found = mismatches(grey, pairs)
    pairs, found = pairs[found < _LARGEST_MISMATCH], found[found < _LARGEST_MISMATCH]
    # Digits, or parts on a conveyor belt, all look alike. So a copy must also beat ordinary neighbours.
    rows, places = np.unique(pairs, return_inverse=True)
    ordinary = neighbours[rows][:, np.minimum([7, 12, 23], neighbours.shape[1] - 1)]
    usual = mismatches(grey, np.column_stack([rows.repeat(3), ordinary.ravel()])).reshape(-1, 3).min(1)
    return pairs[found < _MISMATCH_RATIO * usual[places.reshape(-1, 2)].min(1)]


def _outlines(grey: np.ndarray) -> np.ndarray:
    coarse = halved(blurred(halved(grey), 3))
    coarse = (coarse - np.rint(0.8 * blurred(coarse, 5))).reshape(len(grey), -1).astype(float)
    coarse -= np.rint(coarse.mean(1, keepdims=True))
    return np.rint(coarse * 1024 / np.sqrt(np.square(coarse).sum(1, keepdims=True) + 1)).astype(np.int16)


def _points(vectors: np.ndarray) -> np.ndarray:
    """Returns at most _COLUMNS whole numbers for each row, in which all columns count about equally."""
    (count, columns), origin = vectors.shape, vectors[0].astype(float)
    shift, square = np.zeros((2, columns))
    for rows in _batches(vectors):
        distances = vectors[rows] - origin
        shift += distances.sum(0) / count
        square += np.square(distances).sum(0) / count
    # A power of two seldom changes with a new row, and scales without rounding.
    unit = 2.0 ** np.frexp(np.sqrt(2 * (square - shift**2).clip(0)))[1]
    centre = np.rint((origin + shift) / unit)
    signs = random_signs(columns, _COLUMNS, 0) if columns > _COLUMNS else np.eye(columns)
    points = np.empty((count, signs.shape[1]), np.float32)
    for rows in _batches(vectors):
        whole = np.rint((vectors[rows] / unit - centre) * 2**12) @ signs
        points[rows] = np.rint(whole / np.sqrt(abs(signs[:, 0]).sum())).clip(-(2**15), 2**15)
    return points


def _distinct(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.unique(np.sort(np.column_stack([rows, others])), axis=0)


def _batches(array: np.ndarray, count: int | None = None) -> list[slice]:
    step = 1 + _VALUES_AT_ONCE // int(np.prod(array.shape[1:]))
    return [slice(start, start + step) for start in range(0, len(array) if count is None else count, step)]
