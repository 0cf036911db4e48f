"""Tells how unlike two grey thumbnails are in their detail, once one is laid over the other.

Whatever is summed is a whole number, so every machine gets the same result.
"""

import numpy as np

_PAIRS_AT_ONCE = 64
_STEPS_IN_A_PIXEL = 16  # to which a move is rounded
_LARGEST_MOVE = 0.3  # of the stretch and the shift, in half sides
_HOPELESS = 0.15  # a coarse mismatch above this is not looked at more closely
_LARGEST_IN_MIDDLE = 0.6


def mismatches(pictures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns, for each pair of rows, 1 less the correlation of their fine detail at the best overlay."""
    found, moves = np.ones(len(pairs)), np.zeros((len(pairs), 2, 2))
    for rows in _batches(np.arange(len(pairs))):
        first, second = blurred(halved(pictures[pairs[rows].T]), 3)
        moves[rows] = _aligned(first, second, moves[rows], steps=3)
        found[rows] = _unlikeness(first, *_moved(second, moves[rows]))
    is_hopeful = found < _HOPELESS
    found[:] = 1
    for rows in _batches(np.flatnonzero(is_hopeful)):
        both = pictures[pairs[rows].T].astype(np.float32)
        first, second = 4 * both + 8 * blurred(both, 3)  # resizing and JPEG alter the finest detail most
        moved, overlap = _moved(second, _aligned(first, second, moves[rows], steps=2))
        first, moved = first - blurred(first, 5), moved - blurred(moved, 5)
        # Two pictures in the same frame agree in their strongest edges, but not in the middle.
        middle = _unlikeness(*(each[:, 8:-8, 8:-8] for each in (first, moved, overlap)))
        found[rows] = np.where(middle > _LARGEST_IN_MIDDLE, 1, _unlikeness(first, moved, overlap))
    return found


def halved(images: np.ndarray) -> np.ndarray:
    """Returns the sums of squares of four pixels."""
    rows = images[..., ::2, :].astype(np.float32) + images[..., 1::2, :]
    return rows[..., ::2] + rows[..., 1::2]


def blurred(images: np.ndarray, width: int) -> np.ndarray:
    """Returns the rounded mean of the square around each pixel."""
    places = np.arange(images.shape[-1])
    band = (abs(places[:, None] - places) <= width // 2).astype(np.float32)
    return np.rint(band @ images @ band / np.outer(band.sum(0), band.sum(0)))


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _PAIRS_AT_ONCE] for start in range(0, len(rows), _PAIRS_AT_ONCE)]


def _aligned(fixed: np.ndarray, moving: np.ndarray, moves: np.ndarray, steps: int) -> np.ndarray:
    """Improves `moves`, a stretch and a shift along each axis, by Gauss-Newton steps (Lucas and Kanade)."""
    count, side, _ = fixed.shape
    places = 2 * np.arange(side, dtype=np.float32) + 1 - side
    downward, rightward = (4 * each for each in np.gradient(fixed, axis=(1, 2)))
    # The last two stand for a change of contrast and of brightness.
    effects = [downward * places[:, None], downward, rightward * places, rightward, fixed, fixed * 0 + 1]
    slopes = np.stack(effects, 1, dtype=float).reshape(count, 6, -1)
    for _ in range(steps):
        moved, overlap = _moved(moving, moves)
        counted = slopes * overlap.reshape(count, 1, -1)
        curvature = counted @ slopes.mT + np.eye(6)
        step = np.linalg.solve(curvature, counted @ (fixed - moved).reshape(count, -1, 1))
        moves = (moves + step[:, :4].reshape(-1, 2, 2) * [8, 8 / side]).clip(-_LARGEST_MOVE, _LARGEST_MOVE)
        moves = np.rint(moves * 1024) / 1024  # which hides how this machine has rounded the solution
    return moves


def _moved(images: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images stretched and shifted, and where they still have content."""
    side, unit = images.shape[1], _STEPS_IN_A_PIXEL
    pixels, centre = np.arange(side), (side - 1) / 2
    sources = (1 + moves[..., :1]) * (pixels - centre) + centre + moves[..., 1:] * side / 2
    inside = abs(sources - centre) < side / 2
    # The weights of bilinear interpolation, for each place that a pixel may come from.
    weights = (unit - abs(np.arange(unit * (side - 1) + 1)[:, None] - unit * pixels)).clip(0).astype("f4")
    down, across = weights[np.rint(unit * sources.clip(0, side - 1)).astype(int).swapaxes(0, 1)]
    return np.rint(down @ images @ across.mT / unit**2), inside[:, 0, :, None] & inside[:, 1, None]


def _unlikeness(first: np.ndarray, second: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    values = np.stack([first * overlap, second * overlap, overlap], 1, dtype=float).reshape(len(first), 3, -1)
    sums = values @ values.mT
    spreads = sums[:, :2, :2] - sums[:, :2, 2:] * sums[:, 2:, :2] / sums[:, 2:, 2:]
    return 1 - spreads[:, 0, 1] / (np.sqrt(spreads[:, 0, 0] * spreads[:, 1, 1]) + 1)
