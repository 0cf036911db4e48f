"""A study's list of cells and runs. With the store it is all that `report` and `status` need."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from search_spaces.paths import Values
from search_spaces.ranges import in_words

from ..errors import StudyError
from .facts import CellFacts, Stage, Status, TableLayout
from .folders import Store
from .records import BUNDLE_FILE, FORMAT, MANIFEST_FILE, JobKind, Result


class RunEntry(BaseModel):
    """One planned run: a trial, a stopped one that is trained in full, a varied setting, or a final seed."""

    role: Literal["search", "audit", "sensitivity", "final"]
    stage: Stage = Stage.FINETUNE  # what a trial tunes
    seed: int
    trial: int | None = None  # or the number of a step of `sensitivity`
    varied: str | None = None  # the setting of that step
    key: str | None = None  # unknown until the search has got that far
    encoder: str | None = None
    features: str | None = None  # the key of the stored features that it trains on
    values: Values = {}  # of the searched settings
    epochs: int | None = None  # how many it runs if it is not stopped
    rungs: list[int] = []  # the epochs after which ASHA judges a trial
    passes: float | None = None  # how often it trains on an example, over all epochs, views and networks
    pass_flop: float | None = None  # the arithmetic of one of those; None for a head, where its size decides
    encoder_flop: float | None = None  # of pretraining its encoder


class CellEntry(CellFacts):
    """One combination of the axes' labels, with its runs."""

    title: str
    theory: str | None = None  # the key of its encoder's measures
    searches: list[str] = Field(default_factory=list)  # the keys of its searches, as far as they are known
    jobs: list[str] = Field(default_factory=list)  # the keys of its further jobs
    runs: list[RunEntry]
    later: list[RunEntry] = Field(default_factory=list)  # the seeds that it may yet get, outside the table


class PastTrial(BaseModel):
    """A trial of one of the study's earlier searches."""

    key: str
    search: str | None  # the key of the search that trained it, if that is known
    stage: Stage
    task: str  # see `keys.task_key`
    values: Values  # of its own stage
    again: bool = False  # ASHA stopped it on grounds that the search which keeps it no longer has
    is_extra: bool = False  # the search which keeps it does not count it among `search.trials`
    cell: str = ""  # the title of the first cell that had it
    is_start: bool = False  # it had other settings, so the search that keeps it only starts from its values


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
        store.folder("studies", self.name).write(MANIFEST_FILE, self.model_dump_json().encode())


def open_study(study_dir: str | Path) -> tuple[Store, Manifest]:
    """Returns the store that holds a study's folder, and its manifest. A bundle stands for its study."""
    typed = Store(study_dir)
    out, parent, name = typed.ancestry()
    if parent == "studies" and (manifest := typed.root.load(MANIFEST_FILE, Manifest)):
        return Store(out), manifest.model_copy(update={"name": name})
    if bundle := typed.root.read_json(BUNDLE_FILE):
        if not bundle["is_whole"]:
            raise StudyError(f"{study_dir} is an unfinished bundle; run the same `bundle` command again")
        return open_study(typed.folder("studies", bundle["name"]).path)
    folder = Path(typed.root.path)
    places = (folder, folder / "studies", folder.parent) if typed.is_local else ()
    nearby = [found for at in places for found in at.glob(f"*/{MANIFEST_FILE}")]
    hint = f"; did you mean {nearby[0].parent}?" if nearby else ""
    raise StudyError(f"{study_dir} is not a study folder, which looks like results/studies/NAME{hint}")


def result_of(store: Store, run: RunEntry) -> Result:
    """Returns a run's result. Its status is `missing` if the run has not ended."""
    result = store.folder(JobKind.RUN, run.key).result() if run.key else None
    return result or Result(status=Status.MISSING)


def best_trial(results: Sequence[Result | None]) -> int | None:
    """Returns the number of the best trial that ran to its end, if one did. The earliest wins a tie."""
    scores = {
        number: each.score or 0.0
        for number, each in enumerate(results)
        if each and each.status == Status.DONE
    }
    return max(scores, key=scores.__getitem__, default=None)


def score_in_words(result: Result | None) -> str:
    """Returns the score by which a search compares this trial, or nothing if it has none."""
    score = result.score if result and result.status.is_scored else None
    return "" if score is None else f"{score:.1f}%"


def epochs_in_words(epochs: int) -> str:
    return "1 epoch" if epochs == 1 else f"{epochs:,} epochs"


def trial_in_words(stage: Stage, number: int, values: Values) -> str:
    """Returns what the lines of progress and `status` call a trial. `values` may hold other stages' too."""
    own = {path: value for path, value in values.items() if Stage.of(path) == stage}
    return (
        f"{'pretraining ' if stage == Stage.PRETRAIN else ''}trial {number} ({in_words(own) or 'defaults'})"
    )
