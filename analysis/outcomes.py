"""What a cell's final runs offer to a comparison. The looks and the report read it alike."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from .columns import Shown
from .facts import Status

Scores = Mapping[int, float]
"""A cell's score by seed."""


class Evidence(NamedTuple):
    """What a run says of its score, beside the number. Each default stands for "not known"."""

    row: float = 0  # the points that one test row is worth, on average
    step: float = 0  # the most by which one test row can move the score
    swings: Sequence[float] = ()  # a jackknife over parts of the test set; the squares sum to the variance
    digest: str = ""  # equal for runs in which every number is equal

    @classmethod
    def of(cls, run: Mapping[str, Any], shown: Shown) -> Self:
        split = shown.column.partition("_")[0]
        rows, classes, rarest = (_given(run, f"{split}/{name}") for name in ("rows", "classes", "rarest"))
        row = step = 100 / rows if rows and shown.in_percent else 0
        if rarest and shown.measure in ("balanced", "macro_f1", "worst_class"):
            step = 100 / rarest / (1 if shown.measure == "worst_class" else classes)
        return cls(row, step, swings_of(run, shown.column), _given(run, "curves/digest") or "")


class Outcomes(NamedTuple):
    """How a cell's final runs ended, by seed. A run that failed has not ended: it will be tried again."""

    scores: Scores
    diverged: Set[int] = frozenset()
    unmeasured: Set[int] = frozenset()  # finished, but without the table's measure
    evidence: Mapping[int, Evidence] = MappingProxyType({})

    @classmethod
    def of(cls, runs: Iterable[Mapping[str, Any]], shown: Shown) -> Self:
        """Reads a cell's final runs, each given as a row of runs.csv."""
        scores, diverged, unmeasured, evidence = {}, set(), set(), {}
        for run in runs:
            seed, score = run["seed"], _given(run, shown.column)
            if run["status"] == Status.DIVERGED:
                diverged.add(seed)
            elif run["status"] == Status.DONE and score is None:
                unmeasured.add(seed)
            elif run["status"] == Status.DONE:
                scores[seed], evidence[seed] = score, Evidence.of(run, shown)
        return cls(scores, diverged, unmeasured, evidence)

    def have_ended(self, seeds: Collection[int]) -> bool:
        return all(seed in self.scores or seed in self.diverged or seed in self.unmeasured for seed in seeds)

    def at(self, seeds: Iterable[int]) -> "Outcomes":
        """Returns the outcomes with the scores of these seeds alone."""
        return self._replace(scores={seed: self.scores[seed] for seed in seeds if seed in self.scores})

    def evidence_at(self, seeds: Iterable[int]) -> list[Evidence]:
        return [self.evidence.get(seed, _UNKNOWN) for seed in seeds]

    @property
    def is_repeated(self) -> bool:
        """Whether the seeds changed nothing, so that several scores are one computation."""
        digests = {each.digest for each in self.evidence_at(self.scores)}
        return len(self.scores) > 1 and len(digests) == 1 and all(digests)


_UNKNOWN = Evidence()


def swings_of(run: Mapping[str, Any], column: str) -> Sequence[float]:
    """Returns the swings that a row of runs.csv has for this column, or none."""
    swings: list[float] = json.loads(_given(run, f"swings/{column}") or "[]")
    return swings


def _given(run: Mapping[str, Any], column: str) -> Any:
    """Returns a row's value, or None for a blank, which a DataFrame gives as NaN."""
    value = run.get(column)
    return None if isinstance(value, float) and math.isnan(value) else value
