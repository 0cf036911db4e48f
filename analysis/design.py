"""What a report needs to know about a study, beyond its runs."""

import itertools
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict

import pandas as pd

from .metrics import Shown, shown

Labels = tuple[str, ...]
"""Names a cell by its label on each axis, in the order of the axes."""

NO_LABEL = "–"
"""In a table over several studies, the label of a cell whose study lacks that axis."""

PLAN = "seeds/plan"
"""The column of runs.csv from which `Design.of` reads how the verdicts are reached."""
_PLANNED = ("metric", "measure", "lower_is_better", "family", "plan_changes")


@dataclass(frozen=True)
class PublishedNote:
    """A remark on a published figure. If the figure is not `comparable`, no difference from it is given."""

    text: str
    comparable: bool = True


class Looks(TypedDict):
    """The plan by which a cell was given its seeds."""

    counts: list[int]  # of seeds, at each look
    margin: float | None
    contrasts: int  # that share the chance of a false verdict
    metric: str  # with `measure`, what the looks judged
    measure: str
    group: str  # equal for a baseline and the cells that the study compared with it
    is_baseline: bool


class Tuning(TypedDict, total=False):
    """How a cell's settings are chosen."""

    sampler: str
    origins: dict[str, list[str]]  # of each stage's first trials: "kept" or "start"; the rest are drawn
    limits: dict[str, list[float]]  # by path, the ends of its range that cannot be widened
    tuned_in: dict[str, str]  # the labels of the cell whose winner this one takes, if it does not search
    borrowed: list[str]  # the paths that it takes


class TunedBefore(TypedDict):
    """What the search of an earlier study spent on a cell's settings."""

    trials: int
    tuned_in: str  # the cell that was searched, if this one only took its winner


@dataclass(frozen=True)
class CellFacts:
    """What the report says about one cell, which is one combination of the axes' labels."""

    labels: dict[str, str]
    dataset: str
    noise: str  # its kind and convention, in words
    noise_rate: float
    validation: int  # images held out
    ensemble: bool = False
    footnotes: list[str] = field(default_factory=list)  # each ends a sentence that the row's name begins
    published: tuple[float, float | None] | None = None  # mean and deviation
    classes: int = 0
    tested_on: str = "true"  # the test labels; or "given", which are unverified; or "held out" from training
    has_truth: bool = True  # whether the true training labels are known
    notes: list[str] = field(default_factory=list)  # from the check of the data
    task: str = ""  # equal for cells with the same data and noise
    space: dict[str, tuple[str, list[Any]]] = field(default_factory=dict)  # each range's kind and values
    config: dict[str, Any] = field(default_factory=dict)  # every setting, for the page
    published_notes: list[PublishedNote] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    imbalance: str = ""  # a warning about unequal classes
    chosen_by: str = "noisy validation accuracy"  # what picks its epoch and its search's winner
    follows_seed: list[str] = field(default_factory=list)  # "encoder", and "validation" or "test" images
    tuning: Tuning = field(default_factory=lambda: Tuning())
    tuned_before: TunedBefore | None = None

    @property
    def is_comparable(self) -> bool:
        """Whether a difference from the published figure would mean anything."""
        return all(note.comparable for note in self.published_notes)


@dataclass(frozen=True)
class Design:
    """A study's axes and cells, and the layout of its table."""

    axes: dict[str, list[str]]  # each axis's labels, in order
    rows: list[str]
    columns: list[str]
    baseline: dict[str, str] = field(default_factory=dict)
    cells: list[CellFacts] = field(default_factory=list)
    published_source: str = ""
    metric: str = "selected"
    extras: list[str] = field(default_factory=list)  # "published", "compute", "last"
    name: str = ""
    measure: str = "accuracy"
    lower_is_better: bool = False  # for a measure of the user's own
    components: dict[str, list[str]] = field(default_factory=dict)  # the labels of `ablation` that have each
    maths: dict[str, str] = field(default_factory=dict)  # LaTeX in place of a label, or of a word in one
    # In a table over several studies, the one that each cell comes from. No other cell exists then.
    studies: dict[Labels, str] = field(default_factory=dict)
    study_axis: str = ""  # the axis that names them, if one is needed
    looks: dict[Labels, Looks] = field(default_factory=dict)  # of the cells whose seeds came in stages
    family: bool = False  # whether all contrasts with the baseline share one chance of a false verdict
    plan_changes: list[str] = field(default_factory=list)  # made after verdicts could be read, in words

    @classmethod
    def of(cls, runs: pd.DataFrame, rows: list[str], columns: list[str], **rest: Any) -> "Design":
        """Returns the design of a frame such as runs.csv. `rows` and `columns` name its axes."""
        axes = {axis: runs[axis].astype(str).unique().tolist() for axis in rows + columns}
        recorded: dict[str, Any] = {"looks": {}}
        if PLAN in runs:
            for *cell, text in runs[[*axes, PLAN]].dropna().drop_duplicates().to_numpy(object):
                plan = json.loads(text)
                if looks := plan.pop("looks", None):
                    recorded["looks"][tuple(map(str, cell))] = looks
                recorded |= plan
        if rest.get("measure", recorded.get("measure")) != recorded.get("measure"):
            recorded.pop("lower_is_better", None)
        return cls(axes, rows, columns, **recorded | rest)

    def recorded_in(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Returns the runs with the column that lets `of` reach this design's verdicts."""
        shared = {name: value for name in _PLANNED if (value := getattr(self, name))}
        texts = {cell: json.dumps(shared | {"looks": looks}) for cell, looks in self.looks.items()}
        plain, cells = json.dumps(shared), runs[list(self.axes)].astype(str).to_numpy()
        plans = pd.Series([texts.get(tuple(cell), plain) for cell in cells], runs.index, object)
        return runs.assign(**{PLAN: plans.where(runs["role"] == "final")})

    @cached_property
    def compared(self) -> list[Labels]:
        """The cells that have a baseline other than themselves."""
        return [cell for cell in self.combinations(list(self.axes)) if self.baseline_of(cell) != cell]

    @cached_property
    def facts(self) -> dict[Labels, CellFacts]:
        return {self.cell(each.labels): each for each in self.cells}

    @property
    def chosen_by(self) -> str:
        """What picks the cells' epochs and their searches' winners, for the middle of a sentence."""
        rules = dict.fromkeys(cell.chosen_by for cell in self.cells if cell.validation)
        return " or, by cell, ".join(rules) or CellFacts.chosen_by

    @property
    def shown(self) -> Shown:
        """What the table's numbers are."""
        return shown(self.metric, self.measure, self.lower_is_better)

    @property
    def shows_published(self) -> bool:
        """Whether the table has a column for the published figures, which are accuracies."""
        return "published" in self.extras and self.measure == "accuracy"

    @cached_property
    def note_marks(self) -> dict[str, str]:
        """A mark, such as `[1]`, for the text of each note on a published figure."""
        notes = (note for cell in self.cells if cell.published for note in cell.published_notes)
        texts = dict.fromkeys(note.text for note in notes)
        return {text: f"[{number}]" for number, text in enumerate(texts, 1)}

    def named(self, accuracy: str) -> str:
        """Returns an accuracy's name, with "held-out noisy" for "test" if a cell has no test set."""
        if any(cell.tested_on == "held out" for cell in self.cells):
            return re.sub(r"(?<![\w-])test ", "held-out noisy ", accuracy.replace("Test ", "Held-out noisy "))
        return accuracy

    @property
    def baseline_name(self) -> str:
        """The baseline's name for the report.

        A label without letters gets its axis in front, as in `noise.rate = 0.2`, so that no one reads it
        as a difference.
        """
        return ", ".join(
            label if any(map(str.isalpha, label)) else f"{axis} = {label}"
            for axis, label in self.baseline.items()
        )

    def baseline_of(self, cell: Labels) -> Labels:
        """Returns the cell that this one is compared with. A cell without one is its own baseline."""
        labels = dict(zip(self.axes, cell, strict=True)) | self.baseline
        if not self.studies:
            return self.cell(labels)
        # Its own study's comes first. Another's serves only if a seed gives both the same data and noise.
        elsewhere = [labels | {self.study_axis: name} for name in self.axes.get(self.study_axis, [])]
        candidates = (each for each in map(self.cell, [labels, *elsewhere]) if each in self.studies)
        return next((each for each in candidates if self._may_pair(cell, each)), cell)

    def _may_pair(self, cell: Labels, other: Labels) -> bool:
        task = self.facts[cell].task
        return self.studies[cell] == self.studies[other] or bool(task and task == self.facts[other].task)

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

    def combinations(self, axes: list[str]) -> list[Labels]:
        """Returns the labels that the cells have on these axes, in the order of the table."""
        if self.studies:
            found = {tuple(cell.labels[axis] for axis in axes) for cell in self.cells}
            return sorted(
                found, key=lambda labels: [self.axes[a].index(b) for a, b in zip(axes, labels, strict=True)]
            )
        return list(itertools.product(*(self.axes[axis] for axis in axes)))

    def cell(self, labels: dict[str, str]) -> Labels:
        return tuple(labels[axis] for axis in self.axes)


def by_cell(frame: pd.DataFrame, design: Design) -> dict[Labels, pd.DataFrame]:
    """Returns the frame's rows for every cell, in the order of the axes. A cell may have none."""
    axes = list(design.axes)
    groups: dict[Any, pd.DataFrame] = {(): frame}
    if axes:
        groups = dict(iter(frame.astype(dict.fromkeys(axes, str)).groupby(axes)))
    return {cell: groups.get(cell, frame.iloc[:0]) for cell in design.combinations(axes)}
