"""A study's list of cells and runs. With the store it is all that `report` and `status` need."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from search_spaces.paths import Values

from ..errors import StudyError
from .folders import Store
from .records import BUNDLE_FILE, FORMAT, JobKind, Result, Stage, Status
from .search_records import PastTrial, Tuning


class RunEntry(BaseModel):
    """One planned run: a trial of a search, a stopped trial that is trained in full, or a final seed."""

    role: Literal["search", "audit", "final"]
    stage: Stage = Stage.FINETUNE  # what a trial tunes
    seed: int
    trial: int | None = None
    key: str | None = None  # unknown until the search has got that far
    encoder: str | None = None
    features: str | None = None  # the key of the stored features that it trains on
    values: Values = {}  # of the searched settings
    epochs: int | None = None  # how many it runs if it is not stopped
    rungs: list[int] = []  # the epochs after which ASHA judges a trial

    @property
    def may_be_pruned(self) -> bool:
        """Whether ASHA can stop this run. Final seeds, audits and trials of pretraining run in full."""
        return self.role == "search" and self.stage == Stage.FINETUNE


class PublishedNote(BaseModel):
    """A remark on a cell's published figure."""

    text: str
    comparable: bool = True  # whether our result may be subtracted from the published one


class Looks(BaseModel):
    """The plan by which a cell is given its seeds. `analysis.design.Looks` explains each field."""

    counts: list[int]
    margin: float | None
    contrasts: int
    metric: str
    measure: str
    group: str
    is_baseline: bool


class TunedBefore(BaseModel):
    """What the search of an earlier study spent on a cell's settings."""

    trials: int
    tuned_in: str = ""  # the cell that was searched, if this one only took its winner


class MeasureFacts(BaseModel):
    """A measure of the user's own."""

    version: str  # of its code and settings; stored values of another version are not reported
    lower_is_better: bool = False


class CellFacts(BaseModel):
    """What a report says about a cell that comes from its settings and its data."""

    dataset: str
    noise: str
    noise_rate: float
    validation: int  # images held out
    classes: int = 0
    class_names: list[str] = []
    shape: list[int] = []  # of an image
    pixel_range: tuple[float, float] | None = None  # black and white, if some images have more than 8 bits
    tested_on: str = "true"  # or "given": a test split's unverified labels; or "held out" from training
    has_truth: bool = True
    notes: list[str] = []
    task: str = ""  # equal for cells with the same data and noise
    uncorrected_task: str = ""  # what `task` would be without corrections, if the cell names a file of them
    ensemble: bool = False
    measures: dict[str, MeasureFacts] = {}  # the plug-ins, by name
    imbalance: str = ""  # a warning, if the classes are so unequal that plain accuracy misleads
    footnotes: list[str] = []
    chosen_by: str = "noisy validation accuracy"  # what picks its epoch and its search's winner
    follows_seed: list[str] = []  # "encoder", and "validation" or "test" images


class CellEntry(CellFacts):
    """One combination of the axes' labels, with its runs."""

    labels: dict[str, str]
    title: str
    theory: str | None = None  # the key of its encoder's measures
    published: tuple[float, float | None] | None = None
    published_notes: list[PublishedNote] = []
    searches: list[str] = []  # the keys of its searches, as far as they are known
    space: dict[str, tuple[str, list[Any]]] = {}  # each searched path's kind of range, and its values
    tuning: Tuning = Tuning()
    tuned_before: TunedBefore | None = None
    runs: list[RunEntry]
    looks: Looks | None = None
    later: list[RunEntry] = []  # the seeds that it may yet get, which are no part of the table


class TableLayout(BaseModel):
    """The study's `table` section, with every axis placed in the rows or the columns."""

    rows: list[str]
    columns: list[str]
    baseline: dict[str, str] = {}
    family: bool = False
    metric: str = "selected"
    measure: str = "accuracy"
    lower_is_better: bool = False
    extras: list[str] = []
    components: dict[str, list[str]] = {}  # for each that is ablated, the labels of `ablation` that have it
    maths: dict[str, str] = {}  # by label or word: text with formulas between dollars


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    axes: dict[str, list[str]]
    layout: TableLayout
    published_source: str = ""
    cells: list[CellEntry]
    kept_trials: dict[str, list[PastTrial]] = {}  # by the key that a search would have without `keep`
    dropped_trials: list[PastTrial] = []  # of the study's earlier searches, which it no longer uses

    def save(self, store: Store) -> None:
        store.folder("studies", self.name).write("manifest.json", self.model_dump_json().encode())


def open_study(study_dir: str | Path) -> tuple[Store, Manifest]:
    """Returns the store that holds a study's folder, and its manifest. A bundle stands for its study."""
    typed = Store(study_dir)
    out, parent, name = typed.ancestry()
    if parent == "studies" and (saved := typed.root.read_json("manifest.json")):
        return Store(out), Manifest.model_validate(saved | {"name": name})
    if bundle := typed.root.read_json(BUNDLE_FILE):
        if not bundle["is_whole"]:
            raise StudyError(f"{study_dir} is an unfinished bundle; run the same `bundle` command again")
        return open_study(typed.folder("studies", bundle["name"]).path)
    folder = Path(typed.root.path)
    places = (folder, folder / "studies", folder.parent) if typed.is_local else ()
    nearby = [found for at in places for found in at.glob("*/manifest.json")]
    hint = f"; did you mean {nearby[0].parent}?" if nearby else ""
    raise StudyError(f"{study_dir} is not a study folder, which looks like results/studies/NAME{hint}")


def result_of(store: Store, run: RunEntry) -> Result:
    """Returns a run's result. Its status is `missing` if the run has not ended."""
    result = store.folder(JobKind.RUN, run.key).result() if run.key else None
    return result or Result(status=Status.MISSING)
