"""Differences between cells, with an interval that covers both the seeds and the choice of test rows.

Each of the two gives a Student's interval of its own. Their reaches add in squares, which errs on the wide
side (Banerjee's rule).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np
from scipy.special import ndtri, stdtrit

from .outcomes import Outcomes, Scores

LEVEL = 0.95
ROUNDING = 1e-9  # a difference below this comes from floating point

Pair = tuple[Outcomes, Outcomes]
"""A cell and its reference."""


@dataclass(frozen=True)
class Difference:
    """A mean difference over `n` seeds, and the ends of its interval, which are NaN if it has none."""

    n: int
    difference: float
    low: float
    high: float
    by_test: float = 0  # how far the interval would reach to each side, if only the test rows were in doubt


@cache
def critical_value(degrees: int, level: float = LEVEL) -> float:
    """Returns how many standard errors Student's interval reaches to each side."""
    return float(stdtrit(degrees, (1 + level) / 2))


def paired(scores: Scores, reference: Scores, level: float = LEVEL) -> Difference:
    """Returns the gain over `reference` for plain numbers, with Student's interval over the seeds."""
    return mean_gain([(Outcomes(scores), Outcomes(reference))], level)


def mean_gain(pairs: Sequence[Pair], level: float = LEVEL) -> Difference:
    """Returns the mean of the pairs' gains, each on the seeds that both of its cells have.

    `n` is the least count of those seeds. There is no interval from one seed, from seeds that repeat one
    computation, or where it would have no width.
    """
    pairs = [(cell.at(reference.scores), reference.at(cell.scores)) for cell, reference in pairs]
    gains = [{seed: one.scores[seed] - other.scores[seed] for seed in one.scores} for one, other in pairs]
    n = min(map(len, gains))
    mean = fmean(fmean(each.values()) for each in gains) if n else math.nan
    cells = [cell for pair in pairs for cell in pair]
    if n < 2 or all(cell.is_repeated for cell in cells):
        return Difference(n, mean, math.nan, math.nan)

    rows, steps = zip(*map(_finest, cells), strict=True)
    row, step = max(rows), max(steps)
    # Scores are whole rows, so gains tie by chance. Rounding two scores has a variance of step² / 6.
    by_seeds = critical_value(n - 1, level) * math.sqrt(_variance_over_seeds(gains) + step**2 / 6 / n)
    # Cells that are k rows apart differ on k rows at least, and a further row could always differ.
    least = ndtri((1 + level) / 2) * math.sqrt(row * abs(mean) * max(1 - abs(mean) / 100, 0) + step**2)
    by_test = max(float(least), _reach_over_rows(pairs, level))
    reach = math.hypot(by_seeds, by_test)
    if reach < ROUNDING:
        return Difference(n, mean, math.nan, math.nan)
    return Difference(n, mean, mean - reach, mean + reach, by_test)


def _finest(cell: Outcomes) -> tuple[float, float]:
    """Returns the least `row` and `step` that are known of the cell's runs, or 0."""
    rows, steps, *_ = zip(*cell.evidence_at(cell.scores), strict=True)
    return min(filter(None, rows), default=0), min(filter(None, steps), default=0)


def _variance_over_seeds(gains: list[dict[int, float]]) -> float:
    """Returns the variance of the mean of the pairs' mean gains. A seed moves every pair that has it."""
    pulls: dict[int, float] = {}
    for each in gains:
        mean, weight = fmean(each.values()), len(gains) * math.sqrt(len(each) * (len(each) - 1))
        for seed, gain in each.items():
            pulls[seed] = pulls.get(seed, 0) + (gain - mean) / weight
    return math.fsum(pull**2 for pull in pulls.values())


def _reach_over_rows(pairs: list[Pair], level: float) -> float:
    """Returns the reach that the runs' swings give, from the seeds that have them on both sides."""
    by_pair = []
    for cell, reference in pairs:
        runs = zip(cell.evidence_at(cell.scores), reference.evidence_at(cell.scores), strict=True)
        gaps = [swings_of_gap(one.swings, other.swings) for one, other in runs if one.swings]
        if gaps := list(filter(len, gaps)):
            by_pair.append(_mean_swings(gaps))
    return reach_of(_mean_swings(by_pair), level) if by_pair else 0


def _mean_swings(swings: list[np.ndarray]) -> np.ndarray:
    parts = max(map(len, swings))  # a very small test set has fewer
    mean: np.ndarray = np.mean([np.append(each, np.zeros(parts - len(each))) for each in swings], axis=0)
    return mean


def swings_of_gap(one: Sequence[float], other: Sequence[float]) -> np.ndarray:
    """Returns the swings of the difference of two scores, or none if their parts are not the same."""
    return np.subtract(one, other) if len(one) == len(other) > 0 else np.empty(0)


def reach_of(swings: np.ndarray, level: float = LEVEL) -> float:
    """Returns how far the choice of rows can move a number that has these swings, to each side."""
    return critical_value(len(swings) - 1, level) * math.hypot(*swings)


def resolution(accuracy: float, images: int) -> float:
    """Returns the least gap, in points, that tells apart two independent accuracies near this one."""
    return 1.96 * math.sqrt(2 * accuracy * (100 - accuracy) / images)
