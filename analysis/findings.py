"""A study's frames, with every statistic that is derived from them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

import pandas as pd

from .columns import column_of
from .design import Design, Labels
from .facts import CellFacts, Status
from .outcomes import Outcomes
from .phrases import sentence
from .searches import Search, searches_in
from .sequential import Contrast, Verdict, decide, judge
from .statistics import mean_gain, paired
from .suspects import Suspects

_WITHOUT_RESULT = (Status.DIVERGED, Status.FAILED, Status.MISSING)
_GAIN = ["n", "difference", "low", "high"]


class CellSummary(NamedTuple):
    """One entry of the table. A statistic is NaN if there are too few seeds, or they changed nothing."""

    n: int  # the seeds that have a score
    mean: float
    std: float
    mean_last: float  # of the same measure at the last epoch
    std_last: float
    gaps: dict[str, int]  # the seeds without a score, by reason: their status, or "unmeasured"
    difference: float  # the mean gain over the baseline cell, on the seeds that both finished


@dataclass(frozen=True)
class Findings:
    """All that a report shows. Each DataFrame holds what the report's CSV file of that name holds."""

    runs: pd.DataFrame
    design: Design
    curves: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["key", "role", "epoch", "val_acc"])
    )
    noise: pd.DataFrame = field(default_factory=pd.DataFrame)
    theory: pd.DataFrame = field(default_factory=pd.DataFrame)
    theory_curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    suspects: Suspects | None = None
    # Each final run's test images, by key, ensemble, true and predicted.
    confusion: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def finals(self) -> pd.DataFrame:
        """The runs that count for the table. Search trials never do."""
        return self.runs[self.runs["role"] == "final"].reset_index(drop=True)

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The final runs that trained to their end."""
        return self.finals[self.finals["status"] == Status.DONE]

    @cached_property
    def finals_of(self) -> dict[Labels, pd.DataFrame]:
        groups = self.design.by_cell(self.finals)
        if sum(rows["seed"].nunique() for rows in groups.values()) < len(self.finals):
            raise ValueError(
                "a cell has a seed twice, or a label outside the design; name every axis of the runs"
            )
        return groups

    @cached_property
    def outcomes(self) -> dict[Labels, Outcomes]:
        """Each cell's final seeds, as comparisons take them."""
        finals, shown = self.finals, self.design.shown
        read = [name for name in map(str, finals) if name in ("seed", "status", shown.column) or "/" in name]
        runs = [dict(zip(read, row, strict=True)) for row in finals[read].to_numpy(object, na_value=math.nan)]
        return {
            cell: Outcomes.of((runs[row] for row in rows.index), shown)
            for cell, rows in self.finals_of.items()
        }

    @cached_property
    def cells(self) -> dict[Labels, CellSummary]:
        return {cell: self._summary_of(cell) for cell in self.design.facts}

    def _summary_of(self, cell: Labels) -> CellSummary:
        """Returns the mean and sample deviation over seeds, and counts the seeds that have no score."""
        runs, outcomes, baseline = self.finals_of[cell], self.outcomes[cell], self.design.compared.get(cell)
        scores, last_column = list(outcomes.scores.values()), column_of("last", self.design.measure)
        statuses = runs["status"].to_numpy()
        last = runs.get(last_column, pd.Series(math.nan, runs.index))[statuses == Status.DONE]
        gaps = {status.value: int((statuses == status).sum()) for status in _WITHOUT_RESULT}
        theirs = self.outcomes[baseline].scores if baseline else {}
        return CellSummary(
            n=len(scores),
            mean=fmean(scores) if scores else math.nan,
            std=stdev(scores) if len(scores) > 1 and not outcomes.is_repeated else math.nan,
            mean_last=last.mean(),
            std_last=math.nan if outcomes.is_repeated else last.std(),
            gaps=gaps | {"unmeasured": len(last) - len(scores)},
            difference=paired(outcomes.scores, theirs).difference,
        )

    def merit(self, cell: Labels) -> float:
        """Returns the cell's mean, negated where a lower one is better."""
        return -self.cells[cell].mean if self.design.shown.lower_is_better else self.cells[cell].mean

    @cached_property
    def best(self) -> set[Labels]:
        """Each group of rivals' best cell and the next best, down to the last that it is not shown to beat.

        A group has none if those are more than half of it, rounded up. Only cells with all their seeds are
        ranked, or a cell could win by losing its worst seed.
        """
        found: set[Labels] = set()
        for group in self.design.rivals[1]:
            whole = [
                cell for cell in group if self.cells[cell].n > 1 and not any(self.cells[cell].gaps.values())
            ]
            # Rounded, so that cells with equal means are treated alike, whatever their order.
            means = {cell: round(self.merit(cell), 9) for cell in whole}
            if len(means) < 2:
                continue
            best = [cell for cell in whole if means[cell] == max(means.values())]
            unbeaten = (
                cell
                for cell in sorted(whole, key=means.__getitem__)
                if any(self.compare(each, cell).verdict != Verdict.BETTER for each in best)
            )
            lowest = means[next(unbeaten, best[0])]
            top = [cell for cell in whole if means[cell] >= lowest]
            if len(top) <= math.ceil(len(whole) / 2):
                found.update(top)
        return found

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`cells` as a frame, which is table.csv."""
        design, rows = self.design, []
        for cell, each in self.cells.items():
            row: dict[str, object] = dict(zip(design.axes, cell, strict=True))
            row |= {name: getattr(each, name) for name in ("n", "mean", "std", "mean_last", "std_last")}
            row |= {**each.gaps, "metric": design.metric, "best": cell in self.best}
            if design.measure != "accuracy":
                row.setdefault("measure", design.measure)  # an axis may have this name
            if design.baseline:
                row["difference"] = each.difference
            rows.append(
                row | _beside_published(design.facts[cell], each.mean) if design.has_published else row
            )
        frame = pd.DataFrame(rows)
        return frame if design.note_marks else frame.drop(columns="published_note", errors="ignore")

    def compare(self, cell: Labels, reference: Labels) -> Contrast:
        """Returns the contrast of any two cells, by a rule that is valid for how their seeds were chosen.

        A contrast that a study planned gets the verdict of its looks. Any other is judged once, on the seeds
        that both cells were given. If looks chose their number, its interval is as wide as a look's, which
        holds wherever the study stopped. It has no margin, as that was set for something else.
        """
        design, pair = self.design, (self.outcomes[cell], self.outcomes[reference])
        if looks := design.planned_looks(cell, reference):
            return decide(*pair, looks.counts, looks.margin, looks.contrasts, design.shown.lower_is_better)
        seeds = set(self.finals_of[cell]["seed"]) & set(self.finals_of[reference]["seed"])
        return judge(*pair, sorted(seeds), design.level(cell, reference), None, design.shown.lower_is_better)

    @cached_property
    def contrasts(self) -> dict[Labels, Contrast]:
        """Each cell's difference from its baseline, with its verdict."""
        return {cell: self.compare(cell, baseline) for cell, baseline in self.design.compared.items()}

    @cached_property
    def differences(self) -> pd.DataFrame:
        """`contrasts` as a frame."""
        axes, fields = list(self.design.axes), [*_GAIN, "verdict", "seeds_needed"]
        fields += ["level"] if self.design.looks else []
        rows = [[getattr(each, name) for name in fields] for each in self.contrasts.values()]
        frame = pd.DataFrame(rows, columns=fields).astype({"verdict": str, "seeds_needed": "Int64"})
        frame = frame.rename(columns={"level": "interval_level"})
        # An axis may have one of these names. No axis has a "/".
        frame = frame.rename(columns={axis: f"contrast/{axis}" for axis in axes})
        return pd.concat([pd.DataFrame(list(self.contrasts), columns=axes), frame], axis=1)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each label's gain over its axis's baseline or first label, averaged over the other axes.

        Each gain in that average is the one that the table shows: on all the seeds that its two cells share.
        """
        design, rows = self.design, []
        crossed = [axis for axis, labels in design.axes.items() if len(labels) > 1]

        def cells_at(axis: str, label: str) -> list[Outcomes]:
            return [
                self.outcomes[cell]
                for cell in sorted(design.facts)
                if design.facts[cell].labels[axis] == label
            ]

        # The axes of several studies are not crossed, and their seeds may not be paired.
        for axis in crossed if len(crossed) > 1 and not design.studies else []:
            reference = design.baseline.get(axis, design.axes[axis][0])
            for label in (each for each in design.axes[axis] if each != reference):
                pairs = list(zip(cells_at(axis, label), cells_at(axis, reference), strict=True))
                gain = mean_gain(pairs, design.level())
                rows.append([axis, label, reference, *(getattr(gain, name) for name in _GAIN)])
        return pd.DataFrame(rows, columns=["axis", "label", "reference", *_GAIN])

    @cached_property
    def each_search(self) -> list[Search]:
        return searches_in(self.runs, self.curves, self.design)

    @cached_property
    def searches(self) -> pd.DataFrame:
        return pd.DataFrame([search.overview() for search in self.each_search])

    @cached_property
    def rungs(self) -> pd.DataFrame:
        rows = [row for search in self.each_search for row in search.rung_correlations()]
        return pd.DataFrame(rows, columns=["cell", "rung", "epoch", "n", "audited", "spearman"])

    @cached_property
    def importance(self) -> pd.DataFrame:
        rows = [(each.title, each.stage, *row) for each in self.each_search for row in each.importances()]
        return pd.DataFrame(rows, columns=["cell", "stage", "setting", "importance", "reason"])

    @cached_property
    def expected_best(self) -> pd.DataFrame:
        rows = [
            (search.title, search.stage, *point)
            for search in self.each_search
            for point in enumerate(search.expected_best(), 1)
        ]
        return pd.DataFrame(rows, columns=["cell", "stage", "trials", "expected_best"])


def _beside_published(facts: CellFacts, mean: float) -> dict[str, object]:
    """Returns the columns of table.csv that set a cell's mean beside its published figure."""
    theirs, deviation = facts.published or (math.nan, None)
    notes = facts.published_notes if facts.published else []
    return {
        "published": theirs,
        "published_std": math.nan if deviation is None else deviation,
        "vs_published": mean - theirs if facts.is_comparable else math.nan,
        "published_note": " ".join(sentence(note.text) for note in notes) or None,
    }
