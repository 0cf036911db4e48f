"""Thins a data set's classes to a long tail, by the exponential profile of Cui et al. (2019)."""

import numpy as np

from ..config import InputError
from ..runtime.seeding import stable_random
from .examples import Side

_UNEQUAL = 2  # from this ratio of largest to smallest, a data set's own order of sizes is kept


def tail_sizes(sizes: np.ndarray, order: np.ndarray, ratio: float) -> np.ndarray:
    """Returns how many images each class keeps. They fall geometrically along `order`, by `ratio` in all.

    No class is given more than it has, and the first is thinned too if another is too small for the ratio.
    """
    order = order[sizes[order] > 0]
    largest = min(sizes[order[0]], sizes[order].min() * ratio)
    if largest < ratio:
        raise InputError(
            f"data.long_tail: a ratio of {ratio:g} needs that many training images of the first class, "
            f"which has {largest:g}"
        )
    kept = np.zeros_like(sizes)
    kept[order] = np.floor(largest / ratio ** np.linspace(0, 1, len(order)) + 1e-6)
    return np.minimum(kept, sizes)


def thinned(
    sides: np.ndarray, labels: np.ndarray, ratio: float, digests: np.ndarray | None = None
) -> np.ndarray:
    """Returns the sides with a long tail in training and in validation. Test images all stay.

    `labels` are the data's own, before any noise. With `digests`, each image's content decides its turn to
    be dropped. A longer tail keeps a subset of what a shorter one keeps.
    """
    totals = np.bincount(labels)
    is_unequal = totals.max() >= _UNEQUAL * totals[totals > 0].min()
    order = np.argsort(-totals, kind="stable") if is_unequal else np.arange(len(totals))
    turns = stable_random("long tail").permutation(len(labels)) if digests is None else digests % 2**16
    train, validation = (np.flatnonzero(sides == side) for side in (Side.TRAIN, Side.VALIDATION))
    trained, validated = (np.bincount(labels[each], minlength=len(totals)) for each in (train, validation))
    if not trained.any():
        return sides
    kept = tail_sizes(trained, order, ratio)
    shares = np.where(trained > 0, kept / trained.clip(min=1), 1)

    sides = sides.copy()
    # Rounded up, so that validation loses no class.
    for positions, counts in ((train, kept), (validation, np.ceil(shares * validated))):
        by_class = positions[np.lexsort((turns[positions], labels[positions]))]
        own = labels[by_class]
        sides[by_class[np.arange(len(own)) - own.searchsorted(own) >= counts[own]]] = Side.UNUSED
    return sides
