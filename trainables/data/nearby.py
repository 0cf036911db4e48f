"""Each point's near neighbours, found alike on every machine, in time that grows about linearly.

The points are whole numbers, so no sum is rounded and its order cannot matter. They are halved again and
again along random directions, and each searches only its own small part. Several such trees make up for the
neighbours that one of them parts. A new point changes only a few parts of each tree.
"""

from collections.abc import Iterator

import numpy as np

_LARGEST_PART = 256


def nearby(points: np.ndarray, k: int, trees: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of k other points for each, the nearest first, and their squared distances.

    The points' squared lengths must be below 2**60 / n. If there are too few, all the others are returned.
    """
    count, k = len(points), min(k, len(points) - 1)
    # A neighbour is one number, its squared distance above its row, so that even ties sort in one way.
    bits, none = count.bit_length(), np.iinfo(np.int64).max
    best = np.full((count, k), none)
    for tree in range(trees if count > _LARGEST_PART else 1):
        for rows in _parts(points, tree):
            part = points[rows].astype(float)
            products = (part @ part.T).astype(np.int64)
            lengths = products.diagonal() << bits
            found = products * -(2 << bits)
            found += lengths[:, None]
            found += lengths + rows
            np.fill_diagonal(found, none)
            found.partition(k - 1)
            merged = np.sort(np.hstack([best[rows], found[:, :k]]))
            merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = none
            best[rows] = np.sort(merged)[:, :k]
    return best & (2**bits - 1), best >> bits


def random_signs(rows: int, columns: int, seed: int) -> np.ndarray:
    """Returns a table of 1 and -1. NumPy never changes what `RandomState` draws."""
    return 2.0 * np.random.RandomState(seed).randint(2, size=(rows, columns), dtype=np.int8) - 1


def _parts(points: np.ndarray, tree: int) -> Iterator[np.ndarray]:
    parts = [np.arange(len(points))]
    directions = random_signs(((len(points) - 1) // _LARGEST_PART).bit_length(), points.shape[1], tree)
    places = np.hstack([directions @ each.T for each in np.array_split(points, 1 + len(points) // 4096)])
    for along in places:
        parts = [half for rows in parts for half in np.array_split(rows[along[rows].argsort(stable=True)], 2)]
    yield from parts
