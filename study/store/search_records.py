"""What a study's manifest records about its searches, which trial is the best, and words for it."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from search_spaces.paths import Values
from search_spaces.points import in_words

from .records import Result, Stage, Status

Origin = Literal["kept", "start"]
"""Where a trial came from that no sampler of its search drew."""


class Tuning(BaseModel):
    """How a cell's settings are chosen."""

    sampler: str = "tpe"
    origins: dict[str, list[Origin]] = {}  # of each stage's first trials; the rest are drawn
    limits: dict[str, list[float]] = {}  # by path, the ends of its range that cannot be widened
    tuned_in: dict[str, str] = {}  # the labels of the cell whose winner this one takes, if it does not search
    borrowed: list[str] = []  # the paths that it takes


class PastTrial(BaseModel):
    """A trial of one of the study's earlier searches."""

    key: str
    search: str | None  # the key of the search that trained it, if that is known
    stage: Stage
    task: str  # see `keys.task_key`
    values: Values  # of its own stage
    again: bool = False  # ASHA stopped it on grounds that the search which keeps it no longer has
    is_extra: bool = False  # the search which keeps it does not count it among `search.trials`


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
