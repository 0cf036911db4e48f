"""Finds near copies: pairs that are far more alike than either is to its other neighbours.

It needs no model and no labels, and computes with whole numbers, so every machine finds the same pairs.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

VERSION = 3
"""Raise it when other pairs are found, so that cached ones are not used."""

_VALUES_AT_ONCE = 2**18
_NEIGHBOURS = 24
_LARGEST_PART = 256  # of the points, in which each searches for its neighbours
_LEAST_SIDE = 16  # smaller pictures have too little detail to be overlaid, and are compared as vectors
_LUMA = np.array([77, 150, 29], np.float32) / 256
_CANDIDATES = 4  # for each picture
_ORDINARY = (15, 23)  # the ranks of the neighbours that are taken for other things, counted from 0
_STANDS_OUT = 0.8  # a candidate's squared distance is at most this share of an ordinary neighbour's
_COLUMNS = 64  # wider vectors are projected at random, which keeps their distances
_GAP = 0.55  # a vector's only copy is at most this share as far away as its next neighbour
_SURPRISE = 11  # in nats: unrelated vectors come close enough about once in 60,000
_STEPS_IN_A_PIXEL = 16  # to which a move is rounded
_LARGEST_MOVE = 0.3  # of the stretch and the shift, in half sides
_FAINT = 6  # grain of this strength counts half, so that rounding is not taken for grain


def near_pictures(
    thumbnails: np.ndarray, sides: np.ndarray, proposed: np.ndarray | None = None
) -> np.ndarray:
    """Returns pairs of rows that show one thing, perhaps shifted, cropped, brightened or saved again.

    `thumbnails` are uint8 (n, 32, 32, 3), and `sides` has each picture's own shorter side. The pairs link up
    each group of copies, but may leave out some within it. `proposed` are further pairs to test.
    """
    small, large = np.flatnonzero(sides < _LEAST_SIDE), np.flatnonzero(sides >= _LEAST_SIDE)
    coarse = _grey(thumbnails, small)[:, ::2, ::2].reshape(-1, 256)
    vectors = coarse - coarse.mean(1, keepdims=True).astype(np.int16)
    proposed = np.empty((0, 2), int) if proposed is None else proposed[np.isin(proposed, large).all(1)]
    in_detail = _near_in_detail(_grey(thumbnails, large), large.searchsorted(proposed))
    return np.vstack([small[near_vectors(vectors)], large[in_detail]])


def near_vectors(vectors: np.ndarray, trees: int = 6) -> np.ndarray:
    """Returns the pairs of rows that a wide gap sets apart from all others.

    The more rows lie within a gap, the wider it must be, or a small, tight class would pass for copies.
    """
    if len(vectors) < 4:
        return np.empty((0, 2), np.int64)
    units, centre = _units_and_centre(vectors)
    neighbours, squares = nearby(_points(vectors, units, centre), _NEIGHBOURS, trees)
    ranks = np.arange(1, neighbours.shape[1])
    gaps = np.diff(np.log(squares + 1)) / 2
    # Among unrelated points, rank * gap * dimension is exponentially distributed, with a mean of 1.
    dimension = np.ceil(1 / max(np.median((ranks * gaps)[:, len(ranks) // 4 :].mean(1)), 1e-3))
    rows, last = (gaps > np.log(ranks**1.25 / _GAP)).nonzero()
    # Rows of a table that differ mainly in a few columns come close by chance, as in few dimensions.
    dimensions = np.zeros(len(rows))
    for each in _batches(len(rows), vectors.shape[1]):
        steps = abs(vectors[rows[each]] / units - vectors[neighbours[rows[each], last[each]]] / units) + 1e-30
        dimensions[each] = steps.sum(1) ** 2 / np.square(steps).sum(1)
    is_gap = ranks[last] * gaps[rows, last] * dimensions.clip(max=dimension) > _SURPRISE
    copies = np.zeros(len(vectors), int)
    np.maximum.at(copies, rows[is_gap], ranks[last[is_gap]])
    rows, rank = (ranks <= copies[:, None]).nonzero()
    return np.unique(np.sort(np.column_stack([rows, neighbours[rows, rank]])), axis=0)


def linked(pairs: np.ndarray, count: int) -> np.ndarray:
    """Returns a number for each of so many rows, which is the same for rows that `pairs` link up."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_in_detail(grey: np.ndarray, proposed: np.ndarray) -> np.ndarray:
    """Returns the pairs, among those `proposed` and those with near outlines, that pass one of the _TESTS."""
    found = np.empty((0, 2), np.int64)
    if len(grey) < 3:
        return found
    neighbours, squares = nearby(_outlines(grey), _NEIGHBOURS, trees=10)
    ranks = np.minimum(_ORDINARY, neighbours.shape[1] - 1)
    reach, others = squares[:, ranks[0]], neighbours[:, :_CANDIDATES]
    stands_out = squares[:, :_CANDIDATES] <= _STANDS_OUT * np.minimum(reach[:, None], reach[others])
    rank, rows = stands_out.T.nonzero()
    candidates = np.sort(np.vstack([np.column_stack([rows, others[rows, rank]]), proposed]))
    candidates = candidates[np.sort(np.unique(candidates @ [len(grey), 1], return_index=True)[1])]
    for test in _TESTS:
        usual = np.full((len(ranks), len(grey)), np.nan)
        # The nearest come first. Most later ones are linked by then, and need no test.
        for pairs in np.array_split(candidates, _CANDIDATES):
            pairs = pairs[np.not_equal(*linked(found, len(grey))[pairs.T])]
            own = test.of_candidates(grey, pairs)
            pairs, own = pairs[own < test.limit], own[own < test.limit]
            # Digits, or parts on a conveyor belt, all look alike. So a copy must beat ordinary neighbours.
            for ordinary, known in zip(neighbours[:, ranks].T, usual, strict=True):
                rows = np.unique(pairs[np.isnan(known[pairs])])
                known[rows] = test.of_ordinary(grey, np.column_stack([rows, ordinary[rows]]))
                least = known[pairs].min(1).clip(max=1)
                beats = own * (1 - least) < test.odds_limit * least * (1 - own)
                pairs, own = pairs[beats], own[beats]
            found = np.vstack([found, pairs])
    return found


def _grey(thumbnails: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Returns these rows' luma, since JPEG keeps little else."""
    grey = np.empty((len(rows), 32, 32), np.uint8)
    for each in _batches(len(rows), 3 * 32**2):
        grey[each] = (thumbnails[rows[each]].reshape(-1, 3) @ _LUMA).reshape(-1, 32, 32)
    return grey


def _outlines(grey: np.ndarray) -> np.ndarray:
    """Returns 8x8 blurred values for each picture, without its brightness, contrast and broad shading."""
    centres = np.linspace(3.25, 27.75, 8)
    outlines = np.empty((len(grey), 64), np.int16)
    for rows in _batches(len(grey), 32**2):
        near, far = (_averaged(grey[rows], centres, reach) for reach in (6, 12))
        values = np.rint(64 * (near - 0.9 * far)).reshape(-1, 64).astype(float)
        values -= np.rint(values.mean(1, keepdims=True))
        outlines[rows] = np.rint(1024 * values / np.sqrt(np.square(values).sum(1, keepdims=True) + 1))
    return outlines


def _units_and_centre(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each column a power of two near its deviation, and its mean in whole such units.

    Unlike the moments themselves, these seldom change with a new row, and scale without rounding.
    """
    origin, (shift, square) = vectors[0].astype(float), np.zeros((2, vectors.shape[1]))
    for rows in _batches(*vectors.shape):
        distances = vectors[rows] - origin
        shift += distances.sum(0) / len(vectors)
        square += np.square(distances).sum(0) / len(vectors)
    # The factor keeps standardised columns, whose deviation is 1, away from a step.
    units = np.ldexp(1.0, np.frexp(np.sqrt(2 * (square - shift**2).clip(0)))[1])
    return units, np.rint((origin + shift) / units)


def _points(vectors: np.ndarray, units: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Returns at most _COLUMNS whole numbers for each row, in which all columns count about equally."""
    count, columns = vectors.shape
    signs = _random_signs(columns, _COLUMNS, 0) if columns > _COLUMNS else np.eye(columns)
    points, summed = np.empty((count, signs.shape[1]), np.int16), abs(signs[:, 0]).sum()
    for rows in _batches(count, columns):
        whole = np.rint((vectors[rows] / units - centre) * 2**12) @ signs
        points[rows] = np.rint(whole / np.sqrt(summed)).clip(-(2**15), 2**15 - 1)
    return points


def nearby(points: np.ndarray, k: int, trees: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of k other points for each, the nearest first, and their squared distances.

    The points are int16, in at most 64 columns, so no sum is rounded. They are halved again and again along
    random directions, and each searches only its own small part, which takes about linear time. Several such
    trees make up for the neighbours that one of them separates. A new point changes only a few parts of each.
    If there are too few points, all the others are returned.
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


def _random_signs(rows: int, columns: int, seed: int) -> np.ndarray:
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
    depth = ((count - 1) // _LARGEST_PART).bit_length()
    directions = _random_signs(depth, points.shape[1], tree).astype(np.float32)
    parts = [np.arange(count)]
    for along in np.hstack([directions @ points[each].T for each in _batches(*points.shape)]):
        places = along.astype(np.int64) * count + np.arange(count)  # no two are equal
        ordered = [rows[places[rows].argpartition(len(rows) // 2)] for rows in parts]
        parts = [half for rows in ordered for half in np.split(rows, [len(rows) // 2])]
    return [np.sort(rows) for rows in parts]


def _differences(pictures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Returns, for each pair of rows, 1 less the correlation of their pixels as they lie."""
    found = np.ones(len(pairs))
    for rows in _batches(len(pairs), 2 * 32**2):
        found[rows] = _unlikeness(*pictures[pairs[rows].T])
    return found


def _mismatches(pictures: np.ndarray, pairs: np.ndarray, blurred_limit: float) -> np.ndarray:
    """Returns, for each pair of rows, 1 less the correlation of their grain at the best overlay.

    It is 1 for a pair that is more unlike than `blurred_limit` even when blurred. An overlay compares only
    the middle of the first picture, which the second covers even if it is shifted by an eighth.
    """
    found, moves = np.ones(len(pairs)), np.zeros((len(pairs), 2, 2))
    for rows in _batches(len(pairs), 2 * 32**2):
        first, second = np.rint(8 * _averaged(pictures[pairs[rows].T], np.arange(0.5, 32, 2), 4))
        moves[rows] = _aligned(first, second, moves[rows], steps=3)
        found[rows] = _unlikeness(_middle(first), _moved(second, moves[rows]))
    hopeful, found = np.flatnonzero(found < blurred_limit), np.ones(len(pairs))
    for each in _batches(len(hopeful), 2 * 32**2):
        chosen = hopeful[each]
        both = pictures[pairs[chosen].T].astype(np.float32)
        first, second = 4 * both + _blurred(8 * both)  # resizing and JPEG alter the finest detail most
        moved = _moved(second, _aligned(first, second, moves[chosen], steps=2))
        found[chosen] = _unlikeness(_grain(_middle(first)), _grain(moved))
    return found


class _Test(NamedTuple):
    """A way to tell copies by an unlikeness u, which is 0 for equal pictures and 1 for unrelated ones."""

    of_candidates: Callable[[np.ndarray, np.ndarray], np.ndarray]
    of_ordinary: Callable[[np.ndarray, np.ndarray], np.ndarray]
    limit: float
    odds_limit: float  # of u / (1 - u), as a share of that of ordinary neighbours


_TESTS = [
    _Test(_differences, _differences, 0.01, 0.05),
    _Test(partial(_mismatches, blurred_limit=0.01), partial(_mismatches, blurred_limit=0.3), 0.45, 0.07),
]


def _averaged(images: np.ndarray, centres: np.ndarray, reach: float) -> np.ndarray:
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


def _batches(count: int, width: int) -> list[slice]:
    step = 8 + _VALUES_AT_ONCE // width
    return [slice(start, start + step) for start in range(0, count, step)]
