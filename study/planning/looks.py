"""Gives each cell as many seeds as its contrasts call for.

Every verdict is worked out anew from the results, so it is the same in whatever order the runs ended, after
a restart, and when the store holds later seeds already.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict

from ..config.cells import Cell
from ..config.loading import Study
from ..imports import own_analysis
from ..store import keys
from ..store.facts import CellFacts, Looks
from ..store.records import Row

_Pair = tuple[Cell, Cell]


class SeedCounts:
    """How many of `spec.seeds` each cell needs. With a plain list of seeds, that is all of them."""

    def __init__(self, study: Study) -> None:
        self._layout, self._name, self._plan = study.layout, study.name, study.spec.seed_plan
        self._most = len(study.spec.seeds)
        self._pairs = _pairs(study) if self._plan else {}
        self._open = dict.fromkeys(self._pairs, self._plan.looks[0]) if self._plan else {}  # its next look
        self._due = dict.fromkeys(study.cells, self._plan.looks[0] if self._plan else self._most)

    def due(self, cell: Cell) -> int:
        """Returns the seeds that the cell needs, however its open contrasts turn out."""
        return self._due[cell]

    def possible(self, cell: Cell) -> int:
        """Returns the most seeds that the cell can come to need."""
        return self._most if any(cell in pair for pair in self._open) else self._due[cell]

    def take_looks(self, runs_of: Callable[[Cell], Iterable[Row]]) -> dict[_Pair, str]:
        """Judges each open contrast as far as its runs have ended, and returns the new looks in words.

        A look closes its contrast or asks for more seeds. `runs_of` gives a cell's final runs that have
        ended, as rows of runs.csv.
        """
        if not self._open:
            return {}
        assert self._plan
        analysis, layout, taken = own_analysis(), self._layout, {}
        shown = analysis.shown(layout.metric, layout.measure, layout.lower_is_better)
        judged = {cell for pair in self._open for cell in pair}
        outcomes = {cell: analysis.Outcomes.of(runs_of(cell), shown) for cell in judged}
        for pair, awaited in list(self._open.items()):
            (cell, other), looks, margin = pair, self._plan.looks, self._plan.margin
            contrast = analysis.decide(
                outcomes[cell], outcomes[other], looks, margin, self._pairs[pair], shown.lower_is_better
            )
            if contrast.verdict != "open":
                del self._open[pair]
                news = f"{contrast.verdict} against {other.title}, after"
            elif contrast.seeds != awaited:
                self._open[pair] = contrast.seeds
                news = f"no verdict yet against {other.title}, so it goes on to"
            else:
                continue
            self._due |= {each: max(self._due[each], contrast.seeds) for each in pair}
            taken[pair] = f"{cell.title}: {news} {contrast.seeds} seeds"
        return taken

    def record(self, cell: Cell) -> Looks | None:
        """Returns what a report needs to reach the same verdicts."""
        if not self._plan:
            return None
        return Looks(
            counts=self._plan.looks,
            margin=self._plan.margin,
            contrasts=max(len(self._pairs), 1) if self._layout.family else 1,
            metric=self._layout.metric,
            measure=self._layout.measure,
            key=keys.digest(self._name, cell.labels),
            against=[keys.digest(self._name, other.labels) for one, other in self._pairs if one is cell],
        )


def _pairs(study: Study) -> dict[_Pair, int]:
    """Returns the contrasts that the study's report will have, as `Design.pairs` does."""
    facts = [CellFacts(labels=cell.labels) for cell in study.cells]
    design = own_analysis().Design(**asdict(study.layout), axes=study.axes.in_use, cells=facts)
    cells = {design.cell(cell.labels): cell for cell in study.cells}
    return {(cells[one], cells[other]): sharing for (one, other), sharing in design.pairs.items()}
