"""The small records that the store holds as JSON, the names of their files, and the texts in them."""

import hashlib
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NotRequired, Self, TypedDict

from pydantic import BaseModel

from search_spaces.paths import Tree

from .facts import Status

FORMAT = 2

RESULT_FILE = "result.json"
CHECKPOINT_FILE = "checkpoint.pt"
ERROR_FILE = "error.txt"
DEADLINE_FILE = ".deadline"  # in the folder of a job with a time limit
MANIFEST_FILE = "manifest.json"
RESOLVED_FILE = "resolved.json"
VERSIONS_FILE = "plugin-versions.json"  # by absolute name, as they were when the study last ran
SUSPECTS_FILE = "suspects.json"
BUNDLE_FILE = "bundle.json"  # at the root of a bundle
PLUGINS_FILE = "plugins.json"  # each plug-in's files in base64: by its path as typed, then by their suffix

Row = dict[str, Any]
"""One epoch of a run's curves. It equals the loop's `Row`, which cannot be imported without torch."""

_PLUGIN = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d]\w*")


def short_hash(content: bytes) -> str:
    """Returns 16 hexadecimal digits, as a key has."""
    return hashlib.sha256(content).hexdigest()[:16]


def weights_file(prediction: str = "") -> str:
    """Returns the file with a job's weights at the epoch that validation chose for this prediction."""
    return f"weights.{prediction}.pt" if prediction else "weights.pt"


def texts_in(tree: object) -> Iterator[str]:
    """Yields each value that is text, at any depth."""
    if isinstance(tree, dict | list):
        for value in tree.values() if isinstance(tree, dict) else tree:
            yield from texts_in(value)
    elif isinstance(tree, str):
        yield tree


def plugins_named(tree: object) -> Iterator[str]:
    """Yields each value of the form `file.py:name` or `package.module:name`, at any depth."""
    return filter(_PLUGIN.fullmatch, texts_in(tree))


class JobKind(StrEnum):
    """The folders of the built-in kinds of job, for readers that may not load `study.jobs` and so torch."""

    ENCODER = "encoders"
    FEATURES = "features"
    RUN = "runs"
    SCORES = "scores"
    THEORY = "theory"


class Accuracies(BaseModel):
    """One prediction's accuracies in per cent, at the epoch that validation chose unless named `last`."""

    selected_epoch: int | None = None
    val_acc: float | None = None
    val_score: float | None = None  # what chose the epoch, if the run's `select` made that another number
    test_acc: float | None = None
    test_acc_last: float | None = None
    test_acc_knn: float | None = None
    knn_acc: float | None = None  # of an encoder, at its last epoch


class Result(Accuracies, extra="allow"):
    """result.json, which ends a job. The job's facts, such as `noise_realised`, are further fields."""

    format: int = FORMAT
    status: Status
    epochs_run: int = 0
    seconds: float = 0.0
    error: str | None = None
    is_doubtful: bool = False  # its status is reported, but the next `run` trains it again
    ensemble: Accuracies | None = None  # of two networks together, which choose an epoch of their own

    @property
    def score(self) -> float | None:
        """The noisy validation score that chose the epoch, by which runs are ranked."""
        return self.val_acc if self.val_score is None else self.val_score

    def as_json(self) -> dict[str, object]:
        """Returns the fields that were given, and no others."""
        return self.model_dump(mode="json", exclude_unset=True)

    def of_ensemble(self) -> Self:
        """Returns this result with the ensemble's accuracies in place of the single network's."""
        return self.model_copy(update=self.ensemble.model_dump(exclude_unset=True) if self.ensemble else {})


class ResolvedCell(TypedDict):
    """An entry of resolved.json: every setting of one cell's final runs."""

    labels: dict[str, str]
    config: Tree
    still_searched: NotRequired[list[str]]  # paths for which a search has yet to choose the value
