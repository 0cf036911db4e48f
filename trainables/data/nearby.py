"""Each point's near neighbours, found alike on every machine, in time that grows about linearly.

The points are whole numbers, so no sum is rounded and its order cannot matter. They are halved again and
again along random directions, and each searches only its own small part. Several such trees make up for the
neighbours that one of them separates. A new point changes only a few parts of each tree.
"""

import numpy as np

_LARGEST_PART = 256
_ROWS_AT_ONCE = 4096


def nearby(points: np.ndarray, k: int, trees: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of k other points for each, the nearest first, and their squared distances.

    The points are int16, in at most 64 columns. If there are too few, all the others are returned.
    """
    count, k = len(points), min(k, len(points) - 1)
    # A neighbour is one number, with its squared distance above its row, so that even ties sort in one way.
    bits, none = count.bit_length(), np.iinfo(np.int64).max
    best = np.full((count, k), none)
    for tree in range(trees if count > _LARGEST_PART else 1):
        for rows in _parts(points, tree):
            squares, places = np.divmod(_nearest_within(points[rows].astype(float), k), _LARGEST_PART)
            merged = np.sort(np.hstack([best[rows], squares << bits | rows[places]]))
            merged[:, 1:][merged[:, 1:] == merged[:, :-1]] = none
            best[rows] = np.sort(merged)[:, :k]
    return best & (2**bits - 1), best >> bits


def random_signs(rows: int, columns: int, seed: int) -> np.ndarray:
    """Returns a table of 1 and -1. NumPy never changes what `RandomState` draws."""
    return 2.0 * np.random.RandomState(seed).randint(2, size=(rows, columns), dtype=np.int8) - 1


def _nearest_within(part: np.ndarray, k: int) -> np.ndarray:
    """Returns each point's k least values of _LARGEST_PART * squared distance + the other's place."""
    lengths, ones = _LARGEST_PART * np.square(part).sum(1), np.ones(len(part))
    others = np.column_stack([-2 * _LARGEST_PART * part, ones, lengths + np.arange(len(part))])
    found = np.column_stack([part, lengths, ones]) @ others.T
    np.fill_diagonal(found, np.inf)
    found.partition(k - 1)
    return found[:, :k].astype(np.int64)


def _parts(points: np.ndarray, tree: int) -> list[np.ndarray]:
    count = len(points)
    directions = random_signs(((count - 1) // _LARGEST_PART).bit_length(), points.shape[1], tree)
    batches = np.array_split(points, 1 + count // _ROWS_AT_ONCE)
    parts = [np.arange(count)]
    for along in np.hstack([directions.astype(np.float32) @ each.T for each in batches]):
        places = along.astype(np.int64) * count + np.arange(count)  # no two are equal
        ordered = [rows[places[rows].argpartition(len(rows) // 2)] for rows in parts]
        parts = [half for rows in ordered for half in np.split(rows, [len(rows) // 2])]
    return [np.sort(rows) for rows in parts]
