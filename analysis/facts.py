"""What a study records about its cells and runs, and a report reads.

`study` loads this module and `columns` without the rest of the package, so neither may import the rest.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel

from .columns import Shown, shown


class Status(StrEnum):
    """How a job ended."""

    DONE = "done"  # it trained to its last epoch
    PRUNED = "pruned"  # ASHA stopped this trial early
    DIVERGED = "diverged"  # a loss or a weight was not finite
    FAILED = "failed"  # it raised an error
    MISSING = "missing"  # it has not ended; this status is never stored

    @property
    def is_settled(self) -> bool:
        """Whether the job needs no more work. The next `run` tries a failed job again."""
        return self in (Status.DONE, Status.PRUNED, Status.DIVERGED)

    @property
    def is_scored(self) -> bool:
        """Whether the job trained as far as intended, so that its accuracies count."""
        return self in (Status.DONE, Status.PRUNED)

    @property
    def in_optuna(self) -> str:
        """Its `TrialState`. Samplers ignore a failed trial, and avoid the settings of a pruned one."""
        return "COMPLETE" if self == Status.DONE else "PRUNED" if self.is_settled else "FAIL"


class Stage(StrEnum):
    """The part of training that a search tunes. A cell searches its pretraining first."""

    PRETRAIN = "pretrain"
    FINETUNE = "finetune"

    @classmethod
    def of(cls, path: str) -> "Stage":
        """Returns the stage whose search draws this setting."""
        return cls.PRETRAIN if path.partition(".")[0] == "pretrain" else cls.FINETUNE


Origin = Literal["kept", "start"]
"""Where a trial came from that no sampler of its search drew."""


class Tuning(BaseModel):
    """How a cell's settings are chosen."""

    sampler: str = "tpe"
    is_steady: bool = False  # `search.score`
    folds: int = 1
    labels: int = 0  # that score a trial
    winners: dict[str, int | None] = {}  # each stage's winning trial, once its search has ended
    origins: dict[str, list[Origin]] = {}  # of each stage's first trials; the rest are drawn
    limits: dict[str, list[float]] = {}  # by path, the ends of its range that cannot be widened
    tuned_in: dict[str, str] = {}  # the labels of the cell whose winner this one takes, if it does not search
    borrowed: list[str] = []  # the paths that it takes


class TunedBefore(BaseModel):
    """What the search of an earlier study spent on a cell's settings."""

    trials: int
    tuned_in: str = ""  # the cell that was searched, if this one only took its winner


class PublishedNote(BaseModel):
    """A remark on a cell's published figure."""

    text: str
    comparable: bool = True  # whether our result may be subtracted from the published one


class Looks(BaseModel):
    """The plan by which a cell is given its seeds."""

    counts: list[int]  # of seeds, at each look
    margin: float | None
    contrasts: int  # with `family`, how many share the chance of a false verdict; or else 1
    metric: str  # with `measure`, what the looks judged
    measure: str
    key: str = ""  # stands for the cell, in its study
    against: list[str] = []  # the keys of the cells that the study planned to set it against


class MeasureFacts(BaseModel):
    """A measure of the user's own."""

    version: str  # of its code and settings; stored values of another version are not reported
    lower_is_better: bool = False


class CellFacts(BaseModel):
    """What a report says about one combination of the axes' labels. From runs.csv alone, it knows little."""

    labels: dict[str, str] = {}

    # From its settings and its data
    dataset: str = ""
    noise: str = ""  # its kind and convention, in words, or "none"
    noise_rate: float = 0
    validation: int = 0  # images held out
    classes: int = 0
    class_names: list[str] = []
    shape: list[int] = []  # of an image
    pixel_range: tuple[float, float] | None = None  # black and white, if some images have more than 8 bits
    tested_on: str = "true"  # or "given": a test split's unverified labels; or "held out" from training
    has_truth: bool = True  # whether the true training labels are known
    notes: list[str] = []  # from the check of the data
    task: str = ""  # equal for cells with the same data and noise
    uncorrected_task: str = ""  # what `task` would be without corrections, if the cell names a file of them
    ensemble: bool = False
    measures: dict[str, MeasureFacts] = {}  # the plug-ins, by name
    imbalance: str = ""  # a warning, if the classes are so unequal that plain accuracy misleads
    footnotes: list[str] = []  # each ends a sentence that the row's name begins
    chosen_by: str = "noisy validation accuracy"  # what picks its epoch and its search's winner
    follows_seed: list[str] = []  # "encoder", and "validation" or "test" images

    # From the rest of the study
    published: tuple[float, float | None] | None = None  # mean and deviation
    published_notes: list[PublishedNote] = []
    space: dict[str, tuple[str, list[Any]]] = {}  # each searched path's kind of range, and its values
    tuning: Tuning = Tuning()
    tuned_before: TunedBefore | None = None
    looks: Looks | None = None  # if its seeds came in stages

    @property
    def is_comparable(self) -> bool:
        """Whether a difference from the published figure would mean anything."""
        return all(note.comparable for note in self.published_notes)


@dataclass(frozen=True, kw_only=True)
class TableLayout:
    """The study's `table` section, with every axis placed in the rows or the columns."""

    rows: list[str]
    columns: list[str]
    baseline: dict[str, str] = field(default_factory=dict)
    compare: list[tuple[dict[str, str], dict[str, str]]] = field(default_factory=list)  # row against row
    ours: dict[str, str] = field(default_factory=dict)  # the row that is set against every other
    family: bool = False  # whether all contrasts share one chance of a false verdict
    average: bool = False  # whether a last column has each row's mean over the columns
    metric: str = "selected"
    measure: str = "accuracy"
    lower_is_better: bool = False
    extras: list[str] = field(default_factory=list)  # "published", "compute", "last"
    components: dict[str, list[str]] = field(default_factory=dict)  # the labels of `ablation` that have each
    maths: dict[str, str] = field(default_factory=dict)  # by label or word: formulas between dollars

    @property
    def shown(self) -> Shown:
        """What the table's numbers are."""
        return shown(self.metric, self.measure, self.lower_is_better)
