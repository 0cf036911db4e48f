"""Gives each cell as many seeds as its contrasts with the baseline call for.

Every verdict is worked out anew from the results, so it is the same in whatever order the runs ended, after
a restart, and when the store holds later seeds already.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..config.cells import Cell
from ..config.loading import Study
from ..imports import own_analysis
from ..store import keys
from ..store.facts import Looks
from ..store.records import Row

if TYPE_CHECKING:
    from analysis.sequential import Contrast


@dataclass(frozen=True)
class Look:
    """A look that has closed a contrast, or that has asked for more seeds."""

    cell: Cell
    baseline: Cell
    contrast: "Contrast"

    def __str__(self) -> str:
        if self.contrast.verdict == "open":
            return f"{self.cell.title}: no verdict yet, so it goes on to {self.contrast.seeds} seeds"
        return (
            f"{self.cell.title}: {self.contrast.verdict} against {self.baseline.title}, "
            f"after {self.contrast.seeds} seeds"
        )


class SeedCounts:
    """How many of `spec.seeds` each cell needs. With a plain list of seeds, that is all of them."""

    def __init__(self, study: Study) -> None:
        self._layout, self._name, self._plan = study.layout, study.name, study.spec.seed_plan
        self._most = len(study.spec.seeds)
        self._baselines: dict[Cell, Cell] = {}  # of each cell that is not one itself
        if self._plan:
            by_labels = {frozenset(cell.labels.items()): cell for cell in study.cells}
            for cell in study.cells:
                baseline = by_labels[frozenset((cell.labels | study.layout.baseline).items())]
                if baseline is not cell:
                    self._baselines[cell] = baseline
        self._open = dict(self._baselines)
        self._due = dict.fromkeys(study.cells, self._plan.looks[0] if self._plan else self._most)

    def due(self, cell: Cell) -> int:
        """Returns the seeds that the cell needs, however its open contrasts turn out."""
        return self._due[cell]

    def possible(self, cell: Cell) -> int:
        """Returns the most seeds that the cell can come to need."""
        return self._most if cell in self._open or cell in self._open.values() else self._due[cell]

    def take_looks(self, runs_of: Callable[[Cell], Iterable[Row]]) -> list[Look]:
        """Judges each open contrast as far as its runs have ended, and returns the looks that are new.

        `runs_of` gives a cell's final runs that have ended, as rows of runs.csv.
        """
        if not self._open:
            return []
        assert self._plan
        analysis, layout, taken = own_analysis(), self._layout, []
        shown = analysis.shown(layout.metric, layout.measure, layout.lower_is_better)
        judged = {*self._open, *self._open.values()}
        outcomes = {cell: analysis.Outcomes.of(runs_of(cell), shown) for cell in judged}
        for cell, baseline in list(self._open.items()):
            contrast: Contrast = analysis.decide(
                outcomes[cell],
                outcomes[baseline],
                self._plan.looks,
                self._plan.margin,
                self._sharing(),
                shown.lower_is_better,
            )
            if contrast.verdict != "open":
                del self._open[cell]
            elif contrast.seeds == self._due[cell]:
                continue
            self._due[cell] = contrast.seeds
            self._due[baseline] = max(self._due[baseline], contrast.seeds)
            taken.append(Look(cell, baseline, contrast))
        return taken

    def record(self, cell: Cell) -> Looks | None:
        """Returns what a report needs to reach the same verdicts."""
        if not self._plan:
            return None
        return Looks(
            counts=self._plan.looks,
            margin=self._plan.margin,
            contrasts=self._sharing(),
            metric=self._layout.metric,
            measure=self._layout.measure,
            group=keys.digest(self._name, self._baselines.get(cell, cell).labels),
            is_baseline=cell not in self._baselines,
        )

    def _sharing(self) -> int:
        """Returns the number of contrasts that share the chance of a false verdict."""
        return len(self._baselines) if self._layout.family or (self._plan and self._plan.family) else 1
