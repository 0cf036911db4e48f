"""A study's frames, with every statistic that is derived from them."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, NamedTuple

import pandas as pd

from .design import Design, Labels, Pair
from .facts import CellFacts, Status
from .outcomes import Outcomes
from .phrases import sentence
from .searches import Search, searches_in
from .sequential import Contrast, decide, judge
from .statistics import Difference, mean_gain, paired
from .suspects import Suspects

_WITHOUT_RESULT = (Status.DIVERGED, Status.FAILED, Status.MISSING)
_STEP = ["axis", "label", "reference"]
_GAIN = ["n", "difference", "low", "high"]


class CellSummary(NamedTuple):
    """One entry of the table. A statistic is NaN if there are too few seeds, or they changed nothing."""

    n: int  # the seeds that have a score
    mean: float
    std: float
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
    pretraining: pd.DataFrame = field(default_factory=pd.DataFrame)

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
        outcomes, baseline = self.outcomes[cell], self.design.baseline_of(cell)
        scores, statuses = list(outcomes.scores.values()), Counter(self.finals_of[cell]["status"])
        gaps = {status.value: statuses[status] for status in _WITHOUT_RESULT}
        theirs = self.outcomes[baseline].scores if baseline != cell else {}
        return CellSummary(
            n=len(scores),
            mean=fmean(scores) if scores else math.nan,
            std=stdev(scores) if len(scores) > 1 and not outcomes.is_repeated else math.nan,
            gaps=gaps | {"unmeasured": len(outcomes.unmeasured)},
            difference=paired(outcomes.scores, theirs).difference,
        )

    @cached_property
    def last(self) -> "Findings":
        """The same runs, scored at their last epoch."""
        return Findings(self.runs, replace(self.design, metric="last"))

    def merit(self, cell: Labels) -> float:
        """Returns the cell's mean, negated where a lower one is better."""
        return -self.cells[cell].mean if self.design.shown.lower_is_better else self.cells[cell].mean

    @cached_property
    def best(self) -> set[Labels]:
        """Each group of rivals' best cell, and those that neither it nor a contrast in the group shows worse.

        A group has none if the last that its best does not beat lies in its lower half. Only cells with all
        their seeds are ranked, or a cell could win by losing its worst seed.
        """
        return {cell for group in self.design.rivals[1] for cell in self._best_of(group)}

    def _best_of(self, group: list[Labels]) -> set[Labels]:
        whole = [cell for cell in group if self.cells[cell].n > 1 and not any(self.cells[cell].gaps.values())]
        # Rounded, so that cells with equal means are treated alike, whatever their order.
        means = {cell: round(self.merit(cell), 9) for cell in whole}
        best = [cell for cell in whole if means[cell] == max(means.values())]
        beaten = {b for a in best for b in whole if b not in best and self.compare(a, b).verdict == "better"}
        lowest = min((means[cell] for cell in whole if cell not in beaten), default=0)
        if len(whole) < 2 or sum(mean >= lowest for mean in means.values()) > math.ceil(len(whole) / 2):
            return set()
        told = [(pair, each.verdict) for pair, each in self.contrasts.items() if set(pair) <= set(group)]
        return set(whole) - beaten - {{"worse": a, "better": b}.get(verdict) for (a, b), verdict in told}

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`cells` as a frame, which is table.csv."""
        design, rows = self.design, []
        for (cell, each), last in zip(self.cells.items(), self.last.cells.values(), strict=True):
            row: dict[str, object] = {**design.facts[cell].labels, "n": each.n, "mean": each.mean}
            # A measure that was added later is known at the last epoch only for the seeds that selected it.
            mean_last, std_last = (last.mean, last.std) if last.n >= each.n else (math.nan, math.nan)
            row |= {"std": each.std, "mean_last": mean_last, "std_last": std_last, **each.gaps}
            row |= {"metric": design.metric, "best": cell in self.best}
            if design.measure != "accuracy":
                row.setdefault("measure", design.measure)  # an axis may have this name
            if design.baseline:
                row["difference"] = each.difference
            if design.has_published:
                row |= _beside_published(design.facts[cell], each.mean)
            rows.append(row)
        return pd.DataFrame(rows)

    def compare(self, cell: Labels, reference: Labels) -> Contrast:
        """Returns the contrast of any two cells, by a rule that is valid for how their seeds were chosen.

        A contrast that a study planned gets the verdict of its looks. Any other is judged once, on the seeds
        that both cells were given. If looks chose their number, its interval is as wide as a look's, which
        holds wherever the study stopped. It has no margin, as that was set for something else.
        """
        design, pair = self.design, (self.outcomes[cell], self.outcomes[reference])
        if looks := design.planned_looks(cell, reference):
            sharing = design.sharing(cell, reference)
            return decide(*pair, looks.counts, looks.margin, sharing, design.shown.lower_is_better)
        seeds = set(self.finals_of[cell]["seed"]) & set(self.finals_of[reference]["seed"])
        return judge(*pair, sorted(seeds), design.level(cell, reference), None, design.shown.lower_is_better)

    @cached_property
    def contrasts(self) -> dict[Pair, Contrast]:
        """The difference of each of the design's pairs, with its verdict."""
        return {pair: self.compare(*pair) for pair in self.design.pairs}

    @cached_property
    def differences(self) -> pd.DataFrame:
        """`contrasts` as a frame. `against` has the other cell's labels, where they are not the row's."""
        design, axes = self.design, list(self.design.axes)
        fields = [*_GAIN, "verdict", "seeds_needed", *(["level"] if design.looks or design.ours else [])]
        rows = [
            [", ".join(design.differing(*pair).values()), *(getattr(each, name) for name in fields)]
            for pair, each in self.contrasts.items()
        ]
        frame = pd.DataFrame(rows, columns=["against", *fields])
        frame = frame.astype({"verdict": str, "seeds_needed": "Int64"})
        frame = frame.rename(columns={"level": "interval_level"})
        # An axis may have one of these names. No axis has a "/".
        frame = frame.rename(columns={axis: f"contrast/{axis}" for axis in axes})
        return pd.concat([pd.DataFrame([cell for cell, _ in self.contrasts], columns=axes), frame], axis=1)

    def mean_gain(self, pairs: Iterable[Pair]) -> Difference:
        """Each gain in the mean is the one that the table shows: on all seeds that its two cells share."""
        outcomes = [(self.outcomes[cell], self.outcomes[other]) for cell, other in pairs]
        return mean_gain(outcomes, self.design.level())

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Each label's gain over its reference, averaged over the other axes."""
        gains = {step: self.mean_gain(cells.items()) for step, cells in self.design.steps.items()}
        rows = [[*step, *astuple(gain)[:4]] for step, gain in gains.items()]
        return pd.DataFrame(rows, columns=[*_STEP, *_GAIN])

    @cached_property
    def interactions(self) -> pd.DataFrame:
        """How much more a label gains at a label of another axis than at that axis's reference.

        It is the same with the two axes swapped, so each two have one order. It is averaged over the rest.
        """
        rows = []
        for (step, one), (other_step, other) in itertools.combinations(self.design.steps.items(), 2):
            corners = [(cell, other[cell]) for cell in one if other.get(cell) in one]
            # The gain at the reference goes in backwards, so the mean of the two is half of what is asked.
            if pairs := [pair for at, off in corners for pair in [(at, one[at]), (one[off], off)]]:
                n, *halves = astuple(self.mean_gain(pairs))[:4]
                rows.append([*step, *other_step, n, *(2 * half for half in halves)])
        return pd.DataFrame(rows, columns=[*_STEP, *(f"other_{name}" for name in _STEP), *_GAIN])

    @cached_property
    def label_counts(self) -> dict[str, pd.DataFrame]:
        """Each noise setting's labels, by true class (rows) and given label. An extra row holds outliers."""
        settings: Iterable[Any] = self.noise.groupby("setting", sort=False) if len(self.noise) else []
        return {str(name): rows.pivot_table("count", "true", "given", "sum") for name, rows in settings}

    @cached_property
    def each_search(self) -> list[Search]:
        return searches_in(self.runs, self.curves, self.design)

    @cached_property
    def searches(self) -> pd.DataFrame:
        return pd.DataFrame([search.overview() for search in self.each_search])

    def _of_searches(self, rows_of: Callable[[Search], Iterable[Any]], names: str) -> pd.DataFrame:
        """Returns the rows that each search gives, after its cell and stage. `names` has their columns."""
        rows = [(each.title, each.stage, *row) for each in self.each_search for row in rows_of(each)]
        return pd.DataFrame(rows, columns=["cell", "stage", *names.split()])

    @cached_property
    def rungs(self) -> pd.DataFrame:
        return self._of_searches(Search.rung_correlations, "rung epoch n audited spearman")

    @cached_property
    def stops(self) -> pd.DataFrame:
        return self._of_searches(Search.stops, "trial epoch score bar reason")

    @cached_property
    def importance(self) -> pd.DataFrame:
        return self._of_searches(Search.importances, "setting importance reason")

    @cached_property
    def expected_best(self) -> pd.DataFrame:
        return self._of_searches(lambda each: enumerate(each.expected_best(), 1), "trials expected_best")


def _beside_published(facts: CellFacts, mean: float) -> dict[str, object]:
    """Returns the columns of table.csv that set a cell's mean beside its published figure."""
    theirs, deviation = facts.published or (math.nan, None)
    notes = " ".join(sentence(note.text) for note in facts.published_notes if facts.published)
    return {
        "published": theirs,
        "published_std": math.nan if deviation is None else deviation,
        "vs_published": mean - theirs if facts.is_comparable else math.nan,
    } | ({"published_note": notes} if notes else {})
