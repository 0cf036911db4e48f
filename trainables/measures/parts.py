"""Shows how far a measure depends on which rows were drawn, by a jackknife over fixed parts of a split.

A measure's *swings* are its changes when each part in turn is left out. They are scaled so that their squares
sum to its variance. Every run has the same parts, so two runs' swings subtract as their measures do.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ..runtime.seeding import stable_random

PARTS = 20

Swings = dict[str, list[float]]
"""By the name of a measure, a number for each part."""


def swings(rows: int, measure: Callable[[np.ndarray], Mapping[str, float]]) -> Swings:
    """Returns the swings of each measure that has a value without every part. `measure` takes row numbers."""
    count = min(PARTS, rows)
    if count < 2:
        return {}
    parts = stable_random("parts").permutation(rows) % count
    taken = [measure(np.flatnonzero(parts != part)) for part in range(count)]
    found = {}
    for name in taken[0]:
        if all(name in each for each in taken):
            values = np.array([each[name] for each in taken])
            scaled = (values - values.mean()) * math.sqrt((count - 1) / count)
            found[name] = [float(f"{each:.4g}") for each in scaled]
    return found
