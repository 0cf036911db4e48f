"""The rule that gives a contrast its verdict, and so decides whether its two cells get more seeds.

A contrast is a cell's difference from another, paired by seed. It is judged at a few planned looks. The
chance of a false verdict is shared equally among them, so it stays below `ALPHA` wherever the study stops.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from scipy.special import nctdtr, ndtri

from .outcomes import Outcomes
from .statistics import LEVEL, ROUNDING, Difference, critical_value, mean_gain

ALPHA = 1 - LEVEL
POWER = 0.8
_MANY_SEEDS = 1000  # beyond these, the normal distribution stands in for Student's


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    EQUIVALENT = "equivalent"  # the interval holds 0, and lies within the margin
    UNDECIDED = "undecided"  # none of those, and no more seeds are planned
    OPEN = "open"  # a seed that the verdict needs is missing or has failed


@dataclass(frozen=True, kw_only=True)
class Contrast(Difference):
    """A cell less its reference, on the `n` seeds that both have a score for, with its verdict."""

    level: float  # of the interval
    verdict: Verdict
    seeds: int  # of the look that gave the verdict, or that it waits for
    margin: float | None = None
    withheld: bool = False  # undecided only because the cell that the interval favours lost seeds

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def is_too_fine(self) -> bool:
        """Whether the test set alone leaves too much doubt for a verdict, if the difference is as seen."""
        return self.by_test > 0 and self.by_test >= self._distance

    @property
    def seeds_needed(self) -> int | None:
        """The seeds with which a new study would decide this, if its mean and spread are as seen."""
        if self.verdict != Verdict.UNDECIDED or self.withheld or not self.has_interval or self.is_too_fine:
            return None
        room = math.sqrt(self._distance**2 - self.by_test**2)
        by_seeds = math.sqrt(max((self.high - self.difference) ** 2 - self.by_test**2, 0))
        if min(room, by_seeds) < ROUNDING:
            return None
        deviation = by_seeds * math.sqrt(self.n) / critical_value(self.n - 1, self.level)
        return max(self.n + 1, seeds_for_power(room / deviation, self.level))

    @property
    def _distance(self) -> float:
        """How far the interval may reach: to 0, or else to the margin, whichever lies farther away."""
        return max(abs(self.difference), (self.margin or 0) - abs(self.difference))


def seeds_for_power(effect: float, level: float = LEVEL) -> int:
    """Returns the fewest seeds with which a gain of `effect` deviations is found 80% of the time."""
    seeds = max(2, math.floor(((ndtri((1 + level) / 2) + ndtri(POWER)) / effect) ** 2))
    while seeds < _MANY_SEEDS:
        missed = nctdtr(seeds - 1, effect * math.sqrt(seeds), critical_value(seeds - 1, level))
        if not missed > 1 - POWER:  # it is NaN far out in the tail
            break
        seeds += 1
    return seeds


def level_for(looks: int, contrasts: int = 1) -> float:
    """Returns the level of each interval, so that all of them hold together at `LEVEL` (Bonferroni)."""
    return 1 - ALPHA / (looks * contrasts)


def verdict_on(gain: Difference, margin: float | None = None, lower_is_better: bool = False) -> Verdict:
    """Returns what an interval shows."""
    is_higher, is_lower = gain.low > ROUNDING, gain.high < -ROUNDING
    if is_higher or is_lower:
        return Verdict.BETTER if is_lower == lower_is_better else Verdict.WORSE
    return Verdict.EQUIVALENT if margin and -margin <= gain.low and gain.high <= margin else Verdict.UNDECIDED


def judge(
    cell: Outcomes,
    reference: Outcomes,
    seeds: Collection[int],
    level: float = LEVEL,
    margin: float | None = None,
    lower_is_better: bool = False,
) -> Contrast:
    """Returns the verdict of one look at these seeds."""
    gain = mean_gain([(cell.at(seeds), reference)], level)
    has_ended = cell.have_ended(seeds) and reference.have_ended(seeds)
    verdict = verdict_on(gain, margin, lower_is_better) if has_ended else Verdict.OPEN
    contrast = Contrast(**vars(gain), level=level, verdict=verdict, seeds=len(seeds), margin=margin)

    # No cell may win or draw by losing its worst seeds.
    flattered = {
        Verdict.BETTER: cell.diverged - reference.diverged,
        Verdict.WORSE: reference.diverged - cell.diverged,
        Verdict.EQUIVALENT: cell.diverged ^ reference.diverged,
    }
    if any(seed in seeds for seed in flattered.get(verdict, ())):
        return replace(contrast, verdict=Verdict.UNDECIDED, withheld=True)
    return contrast


def decide(
    cell: Outcomes,
    reference: Outcomes,
    looks: Sequence[int],
    margin: float | None = None,
    contrasts: int = 1,
    lower_is_better: bool = False,
) -> Contrast:
    """Takes the looks in turn, each at the seeds 0, 1, 2, ... up to its count, until one closes the contrast.

    Seeds beyond that look play no part. `contrasts` is the number that share the chance of a false verdict.
    """
    level = level_for(len(looks), contrasts)
    for count in looks:
        contrast = judge(cell, reference, range(count), level, margin, lower_is_better)
        if contrast.verdict != Verdict.UNDECIDED or contrast.withheld or not contrast.n:
            break
        if not contrast.has_interval and all(each.at(range(count)).is_repeated for each in (cell, reference)):
            break  # more seeds would only repeat these
    return contrast
