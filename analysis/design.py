"""What a report needs to know about a study, beyond its runs."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from .facts import CellFacts, Looks, TableLayout
from .sequential import level_for

Labels = tuple[str, ...]
"""Names a cell by its label on each axis, in the order of the axes."""

Pair = tuple[Labels, Labels]
"""A contrast: a cell, and the cell that it is set against."""

Step = tuple[str, str, str]
"""An axis, one of its labels, and a reference: one that a contrast sets it against, or else the first."""

ABLATION = "ablation"  # the axis that `ablate` makes

NO_LABEL = "–"
"""In a table over several studies, the label of a cell whose study lacks that axis."""

PLAN = "seeds/plan"
"""The column of runs.csv from which `Design.of` reads how the verdicts are reached."""
_PLANNED = ("metric", "measure", "lower_is_better", "compare", "ours", "family", "plan_changes")


@dataclass(frozen=True, kw_only=True)
class Design(TableLayout):
    """A study's axes and cells, and the layout of its table."""

    axes: dict[str, list[str]]  # each axis's labels, in order
    cells: Sequence[CellFacts]  # a combination of labels that is not among them is left blank
    configs: Mapping[Labels, Mapping[str, object]] = field(default_factory=dict)  # for the page
    name: str = ""
    published_source: str = ""
    plan_changes: list[str] = field(default_factory=list)  # made after verdicts could be read, in words
    studies: dict[Labels, str] = field(default_factory=dict)  # of each cell, in a table over several
    study_axis: str = ""  # the axis that names them, if one is needed

    @classmethod
    def of(cls, runs: pd.DataFrame, rows: list[str], columns: list[str], **rest: Any) -> "Design":
        """Returns the design of a frame such as runs.csv. `rows` and `columns` name its axes."""
        axes = {axis: runs[axis].astype(str).unique().tolist() for axis in rows + columns}
        recorded: dict[str, Any] = {}
        looks = {}
        if PLAN in runs:
            for *cell, text in runs[[*axes, PLAN]].dropna().drop_duplicates().to_numpy(object):
                plan = json.loads(text)
                looks[tuple(map(str, cell))] = plan.pop("looks", None)
                recorded |= plan
        if rest.get("measure", recorded.get("measure")) != recorded.get("measure"):
            recorded.pop("lower_is_better", None)
        recorded["cells"] = [
            CellFacts(labels=dict(zip(axes, cell, strict=True)), looks=looks.get(cell))
            for cell in dict.fromkeys(tuple(map(str, each)) for each in runs[list(axes)].to_numpy(object))
        ]
        return cls(axes=axes, rows=rows, columns=columns, **recorded | rest)

    def recorded_in(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Returns the runs with the column that lets `of` reach this design's verdicts."""
        shared = {name: value for name in _PLANNED if (value := getattr(self, name))}
        texts = {
            cell: json.dumps(shared | ({"looks": facts.looks.model_dump()} if facts.looks else {}))
            for cell, facts in self.facts.items()
        }
        plans = pd.Series([texts[cell] for cell in self.cells_of(runs)], runs.index, object)
        return runs.assign(**{PLAN: plans.where(runs["role"] == "final")})

    def cell(self, labels: dict[str, str]) -> Labels:
        return tuple(labels[axis] for axis in self.axes)

    def combinations(self, axes: list[str]) -> list[Labels]:
        """Returns the labels that the cells have on these axes, in the order of the table."""
        found = {tuple(cell.labels[axis] for axis in axes) for cell in self.cells}
        return sorted(
            found, key=lambda labels: [self.axes[a].index(b) for a, b in zip(axes, labels, strict=True)]
        )

    @cached_property
    def facts(self) -> dict[Labels, CellFacts]:
        """Every cell, in the order of the axes."""
        found = {self.cell(each.labels): each for each in self.cells}
        return {cell: found[cell] for cell in self.combinations(list(self.axes))}

    @property
    def described(self) -> list[CellFacts]:
        """The cells whose settings are known. From runs.csv alone, none are."""
        return [cell for cell in self.cells if cell.noise]

    @cached_property
    def table_rows(self) -> dict[Labels, list[Labels]]:
        """The labels of each row of the table, with its entries from left to right. Some may be no cell."""
        axes, columns = self.rows + self.columns, self.combinations(self.columns)
        return {
            row: [self.cell(dict(zip(axes, row + column, strict=True))) for column in columns]
            for row in self.combinations(self.rows)
        }

    @property
    def column_titles(self) -> list[Labels]:
        return [tuple(map(self.label, self.columns, each)) for each in self.combinations(self.columns)]

    def cells_of(self, frame: pd.DataFrame) -> list[Labels]:
        """Returns the cell of each of the frame's rows."""
        return [tuple(map(str, labels)) for labels in frame[list(self.axes)].to_numpy(object)]

    def by_cell(self, frame: pd.DataFrame) -> dict[Labels, pd.DataFrame]:
        """Returns the frame's rows for every cell. A cell may have none."""
        places = defaultdict(list)
        for place, cell in enumerate(self.cells_of(frame)):
            places[cell].append(place)
        return {cell: frame.take(places[cell]) for cell in self.facts}

    # Which cells are compared, and how strictly

    @cached_property
    def pairs(self) -> dict[Pair, int]:
        """Every contrast, with how many share its chance of a false verdict. The looks read this too."""
        named = [
            (cell, self._with_labels(cell, other), 1)
            for row, other in [({}, self.baseline), *self.compare]
            for cell in self.cells_with(row)
        ]
        named += [(cell, each, len(others)) for cell, others in self.against_ours.items() for each in others]
        found: dict[Pair, int] = {}
        for cell, other, sharing in named:
            found.pop((other, cell), None)  # the same contrast, the other way round
            if cell != other:
                found[cell, other] = sharing
        return dict.fromkeys(found, len(found)) if self.family else found

    @cached_property
    def against_ours(self) -> dict[Labels, list[Labels]]:
        """For each cell of the row `ours`, the cells that differ from it only on the axes that name it."""
        found = {}
        for cell in self.cells_with(self.ours) if self.ours else []:
            rows = (dict(zip(self.ours, each, strict=True)) for each in self.combinations(list(self.ours)))
            found[cell] = [other for row in rows if (other := self._with_labels(cell, row)) != cell]
        return {cell: others for cell, others in found.items() if others}

    @cached_property
    def steps(self) -> dict[Step, dict[Labels, Labels]]:
        """Where axes are crossed, each cell with a step's label, and the cell with its reference instead."""
        in_use = {axis: [label for (label,) in self.combinations([axis])] for axis in self.axes}
        crossed = [axis for axis, labels in in_use.items() if len(labels) > 1]
        changes = [(self.differing(other, cell), self.differing(cell, other)) for cell, other in self.pairs]
        found = {}
        # The axes of several studies are not crossed, and their seeds may not be paired.
        for axis in crossed if len(crossed) > 1 and not self.studies else []:
            named = dict.fromkeys((one[axis], other[axis]) for one, other in changes if list(one) == [axis])
            for label, reference in named or [(each, in_use[axis][0]) for each in in_use[axis]]:
                cells = self.cells_with({axis: label})
                others = ((cell, self._with_labels(cell, {axis: reference})) for cell in cells)
                found[axis, label, reference] = {cell: other for cell, other in others if cell != other}
        return {step: cells for step, cells in found.items() if cells}

    def baseline_of(self, cell: Labels) -> Labels:
        """Returns the cell from which the table gives this one's difference, or itself if there is none."""
        return self._with_labels(cell, self.baseline)

    def cells_with(self, labels: dict[str, str]) -> list[Labels]:
        return [cell for cell, facts in self.facts.items() if labels.items() <= facts.labels.items()]

    def _with_labels(self, cell: Labels, changed: dict[str, str]) -> Labels:
        """Returns the cell that has these labels in place of this one's, or itself if there is none."""
        labels = self.facts[cell].labels | changed
        # Its own study's comes first.
        elsewhere = [labels | {self.study_axis: name} for name in self.axes.get(self.study_axis, [])]
        candidates = (each for each in map(self.cell, [labels, *elsewhere]) if each in self.facts)
        return next((each for each in candidates if self.may_pair(cell, each)), cell)

    def may_pair(self, cell: Labels, other: Labels) -> bool:
        """Returns whether the two are of one study, or a seed gives both the same data and noise."""
        is_alike = "" != self.facts[cell].task == self.facts[other].task
        return is_alike or self.studies.get(cell) == self.studies.get(other)

    @cached_property
    def rivals(self) -> tuple[str, list[list[Labels]]]:
        """Either "column" or "row", and the groups of cells that are ranked against each other.

        A group is the cells of one column that have equal data and noise. If no column has two such cells,
        the groups are taken from the rows.
        """
        for word, axes in {"column": self.columns, "row": self.rows}.items():
            groups = defaultdict(list)
            for cell, facts in self.facts.items():
                task = facts.task, facts.dataset, facts.noise, facts.noise_rate
                groups[task, *(facts.labels[axis] for axis in axes)].append(cell)
            if contests := [cells for cells in groups.values() if len(cells) > 1]:
                return word, contests
        return "", []

    @property
    def looks(self) -> list[Looks]:
        """The plan of each cell whose seeds came in stages."""
        return [cell.looks for cell in self.cells if cell.looks]

    def shows_what_was_planned(self, looks: Looks) -> bool:
        return (looks.metric, looks.measure) == (self.metric, self.measure)

    def planned_looks(self, cell: Labels, other: Labels) -> Looks | None:
        """Returns the looks of this contrast, if a study planned it either way, on what the table shows."""
        own, theirs = self.facts[cell].looks, self.facts[other].looks
        if own and theirs and (theirs.key in own.against or own.key in theirs.against):
            return own if self.shows_what_was_planned(own) else None
        return None

    def sharing(self, *cells: Labels) -> int:
        """Returns how many contrasts share the chance of a false verdict on these cells, or on all."""
        planned = [looks.contrasts for cell in cells or self.facts if (looks := self.facts[cell].looks)]
        named = [self.pairs.get(pair, 1) for pair in itertools.permutations(cells, 2)]
        return max([1, len(self.pairs) if self.family else 1, *planned, *named])

    def level(self, *cells: Labels) -> float:
        """Returns the level for an interval on these cells, or on all. It allows for each of their looks."""
        plans = [looks for cell in cells or self.facts if (looks := self.facts[cell].looks)]
        counts = {count for each in plans for count in each.counts}
        return level_for(len(counts) or 1, self.sharing(*cells))

    # Names for sentences, headings and legends

    @property
    def chosen_by(self) -> str:
        """What picks the cells' epochs and their searches' winners, for the middle of a sentence."""
        rules = dict.fromkeys(cell.chosen_by for cell in self.cells if cell.validation)
        return " or, by cell, ".join(rules) or CellFacts().chosen_by

    @cached_property
    def has_published(self) -> bool:
        """Whether there are published figures to compare with. They are accuracies."""
        return self.measure == "accuracy" and any(cell.published for cell in self.cells)

    @property
    def shows_last(self) -> bool:
        """Whether the table has the last epoch's scores beside its own."""
        return "last" in self.extras and self.metric != "last"

    def named(self, accuracy: str) -> str:
        """Returns an accuracy's name, with "held-out noisy" for "test" if a cell has no test set."""
        if any(cell.tested_on == "held out" for cell in self.cells):
            return re.sub(r"(?<![\w-])test ", "held-out noisy ", accuracy.replace("Test ", "Held-out noisy "))
        return accuracy

    @property
    def baseline_name(self) -> str:
        return ", ".join(self.label(*each) for each in self.baseline.items())

    def label(self, axis: str, label: str) -> str:
        """Returns a label that can stand alone. One that is only a number or a flag gets its axis's name."""
        labels = [each for each in self.axes[axis] if each != NO_LABEL]
        is_bare = any(not any(map(str.isalpha, each)) or each in ("true", "false") for each in labels)
        return f"{axis} = {label}" if is_bare else label

    def short_title(self, cell: Labels, axes: Collection[str] | None = None) -> str:
        """Returns a cell's labels on these axes, by default on all that have several."""
        chosen = [axis for axis, labels in self.axes.items() if len(labels) > 1] if axes is None else axes
        labels = zip(self.axes, cell, strict=True)
        return ", ".join(self.label(*each) for each in labels if each[0] in chosen and each[1] != NO_LABEL)

    def differing(self, cell: Labels, other: Labels) -> dict[str, str]:
        """Returns the other cell's labels where they are not this one's, by axis."""
        return {axis: two for axis, one, two in zip(self.axes, cell, other, strict=True) if one != two}

    def place_of(self, cell: Labels, but: Collection[str]) -> str:
        """Returns the cell's labels on the other axes. An ablation's would not read as a place alone."""
        shared = [axis for axis, labels in self.axes.items() if axis not in but and len(labels) > 1]
        place, prefix = self.short_title(cell, shared), f"{ABLATION} = " * (shared[:1] == [ABLATION])
        return prefix + place.removeprefix(prefix)

    def sides(self, pair: Pair) -> tuple[str, str, str]:
        """Returns the place of a contrast, and the names that set its two cells apart."""
        axes = self.differing(*pair)
        one, other = (self.short_title(cell, axes) or self.title(cell) for cell in pair)
        return self.place_of(pair[0], axes), one, other

    def title(self, cell: Labels) -> str:
        return ", ".join(map("{} = {}".format, self.axes, cell)) or "the study's one cell"

    def subject(self, cells: list[dict[str, str]]) -> str:
        """Returns a sentence's subject that names these cells by the axes that set them apart."""
        telling = list(self.axes)
        for axis in reversed(self.axes):
            rest = [name for name in telling if name != axis]
            chosen = {tuple(cell[name] for name in rest) for cell in cells}
            if sum(tuple(cell.labels[name] for name in rest) in chosen for cell in self.cells) == len(cells):
                telling = rest
        names = list(dict.fromkeys(", ".join(f"{axis} = {cell[axis]}" for axis in telling) for cell in cells))
        if len(names) > 1:
            return "Each of " + "; ".join(names)
        if not telling:
            return "Every cell"
        return f"{'Each' if len(cells) > 1 else 'The'} cell with {names[0]}"
