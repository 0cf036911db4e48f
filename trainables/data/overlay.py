"""Tells how unlike two grey thumbnails are, as they lie, and in their grain once one is laid over the other.

An overlay compares only the middle of the first, which the second covers even if it is shifted by an eighth.
Whatever is summed is a whole number, so that every machine gets the same result.
"""

import numpy as np

_PAIRS_AT_ONCE = 128
_STEPS_IN_A_PIXEL = 16  # to which a move is rounded
_LARGEST_MOVE = 0.3  # of the stretch and the shift, in half sides
_FAINT = 6  # grain of this strength counts half, so that rounding is not taken for grain


def differences(pictures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns, for each pair of rows, 1 less the correlation of their pixels as they lie."""
    found = np.ones(len(pairs))
    for rows in _batches(np.arange(len(pairs))):
        found[rows] = _unlikeness(*pictures[pairs[rows].T])
    return found


def mismatches(pictures: np.ndarray, pairs: np.ndarray, blurred_limit: float) -> np.ndarray:
    """Returns, for each pair of rows, 1 less the correlation of their grain at the best overlay.

    It is 1 for a pair that is more unlike than `blurred_limit` even when blurred.
    """
    found, moves = np.ones(len(pairs)), np.zeros((len(pairs), 2, 2))
    for rows in _batches(np.arange(len(pairs))):
        first, second = np.rint(8 * averaged(pictures[pairs[rows].T], np.arange(0.5, 32, 2), 4))
        moves[rows] = _aligned(first, second, moves[rows], steps=3)
        found[rows] = _unlikeness(_middle(first), _moved(second, moves[rows]))
    hopeful, found = np.flatnonzero(found < blurred_limit), np.ones(len(pairs))
    for rows in _batches(hopeful):
        both = pictures[pairs[rows].T].astype(np.float32)
        first, second = 4 * both + _blurred(8 * both)  # resizing and JPEG alter the finest detail most
        moved = _moved(second, _aligned(first, second, moves[rows], steps=2))
        found[rows] = _unlikeness(_grain(_middle(first)), _grain(moved))
    return found


def averaged(images: np.ndarray, centres: np.ndarray, reach: float) -> np.ndarray:
    """Returns weighted means of the uint8 pixels within `reach` of each point of a square grid."""
    weights = np.rint(32 - 32 / reach * abs(centres[:, None] - np.arange(32))).clip(0).astype(np.float32)
    return np.asarray(
        (weights @ images).astype(float) @ weights.T / np.outer(weights.sum(1), weights.sum(1)), "f4"
    )


def _aligned(fixed: np.ndarray, moving: np.ndarray, moves: np.ndarray, steps: int) -> np.ndarray:
    """Improves `moves`, a stretch and a shift along each axis, by Gauss-Newton steps (Lucas and Kanade)."""
    count, side, _ = fixed.shape
    downward = _middle(fixed, 1, 0) - _middle(fixed, -1, 0)
    rightward = _middle(fixed, 0, 1) - _middle(fixed, 0, -1)
    fixed = _middle(fixed)
    places = np.arange(1 - fixed.shape[1], fixed.shape[1], 2, dtype=np.float32)
    effects = [downward * places[:, None], downward, rightward * places, rightward]
    effects += [fixed, np.ones_like(fixed)]  # of a change of contrast and of brightness
    slopes = np.stack(effects, 1, dtype=float).reshape(count, 6, -1)
    inverse = np.linalg.inv(slopes @ slopes.mT + np.eye(6))[:, :4]
    for _ in range(steps):
        step = inverse @ (slopes @ (fixed - _moved(moving, moves)).reshape(count, -1, 1))
        moves = (moves + step.reshape(-1, 2, 2) * [4, 4 / side]).clip(-_LARGEST_MOVE, _LARGEST_MOVE)
        moves = np.rint(moves * 1024) / 1024  # which hides how this machine has rounded the inverse
    return moves


def _moved(images: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Returns the middle of the images, after a stretch and a shift."""
    side, unit = images.shape[1], _STEPS_IN_A_PIXEL
    pixels, centre = np.arange(side), (side - 1) / 2
    middle = pixels[side // 8 : -side // 8]
    sources = middle + moves[..., :1] * (middle - centre) + moves[..., 1:] * side / 2
    # The weights of bilinear interpolation, for each place that a pixel may come from.
    weights = (unit - abs(np.arange(unit * (side - 1) + 1)[:, None] - unit * pixels)).clip(0).astype("f4")
    down, across = weights.take(np.rint(unit * sources).astype(int).swapaxes(0, 1), 0, mode="clip")
    return np.rint(down @ images @ across.mT / unit**2)


def _grain(images: np.ndarray) -> np.ndarray:
    """Returns the detail that changes both across and down, at the same strength everywhere.

    Things of one kind share their shading and their strong, straight edges, but not this.
    """
    grain = np.diff(np.diff(images, axis=1), axis=2)
    return np.rint(64 * grain / (_blurred(abs(grain)) + _FAINT))


def _unlikeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = np.stack([first, second], 1, dtype=float).reshape(len(first), 2, -1)
    sums = both.sum(2, keepdims=True)
    products = both @ both.mT - sums * sums.mT / both.shape[2]
    return 1 - products[:, 0, 1] / (np.sqrt(products[:, 0, 0] * products[:, 1, 1]) + 1)


def _middle(images: np.ndarray, down: int = 0, right: int = 0) -> np.ndarray:
    margin = images.shape[1] // 8
    return images[:, margin + down : down - margin, margin + right : right - margin]


def _blurred(images: np.ndarray) -> np.ndarray:
    """Returns the rounded mean of the 3x3 square around each pixel."""
    places = np.arange(images.shape[-1])
    band = (abs(places[:, None] - places) <= 1).astype(np.float32)
    return np.rint(band @ images @ band / np.outer(band.sum(0), band.sum(0)))


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _PAIRS_AT_ONCE] for start in range(0, len(rows), _PAIRS_AT_ONCE)]
