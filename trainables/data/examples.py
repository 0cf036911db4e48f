"""The one table that every source gives: a row for each example."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .catalog import DatasetInfo

NO_CLASS = -1
"""The true label of an outlier."""
UNKNOWN = -2
"""The true label of an example whose true label no one knows."""
DROPPED = -1
"""The decision that leaves an example out."""
UNCHECKED = -2
"""The decision on an example that no person has checked."""
MAX_EXAMPLES = 5_000_000
STREAMED_BYTES = 2**31  # larger inputs stay on disk, and are read batch by batch
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Side(IntEnum):
    """Where an example stands. A table lists its rows in the order of their given sides."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    ADDED = 3  # an outlier from another data set, which is trained on under a random label
    UNUSED = 4


SPLIT_NAMES = {Side.TRAIN: "train", Side.VALIDATION: "val", Side.TEST: "test"}
"""How names of rows, label files and stored keys spell the splits."""

VOTE = np.dtype([("content", "<u8"), ("label", "<i8"), ("annotator", "<i8")])


class InputFile(NamedTuple):
    """A file of the cache that holds uint8 images (N, H, W, C), or float32 vectors (N, d)."""

    path: Path
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<f4" if len(self.shape) == 2 else "u1")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def is_whole(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size >= self.size

    def mapped(self) -> np.ndarray:
        if not self.is_whole():  # NumPy would fill it up with zeros
            raise EOFError(f"{self.path} is cut short")
        # Writable, because torch refuses a read-only array. A private map may not exceed the memory.
        return np.memmap(self.path, self.dtype, "r+" if self.size > STREAMED_BYTES else "c", shape=self.shape)


class Survey(NamedTuple):
    """What the inputs were like when they were read. A size is a width and a height."""

    smallest: tuple[int, int]
    largest: tuple[int, int]
    least: float  # of the stored values
    greatest: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Facts:
    """What is known of a table as a whole."""

    info: DatasetInfo
    file: InputFile
    survey: Survey
    mean: list[float]
    std: list[float]
    # Stored keys depend on the way in which each source works out these two, byte for byte.
    images_fingerprint: str = ""  # of the training inputs alone, which is all that an encoder depends on
    fingerprint: str = ""  # of the inputs and labels of every split
    pixel_range: tuple[float, float] | None = None  # black and white, if some images have more than 8 bits
    has_named_groups: bool = False  # whether the user said which examples belong together
    annotators: tuple[str, ...] = ()  # their names, in the order of their numbers in `votes`
    notes: tuple[str, ...] = ()  # warnings, which the report repeats
    skipped: tuple[str, ...] = ()  # what was passed over, each with its reason

    def facts(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Facts)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples(Facts):
    """A row for each example. A source gives the first columns, and a run's steps fill in the others."""

    inputs: np.ndarray  # mapped from `file`
    row: np.ndarray  # of the example in `inputs`
    name: np.ndarray  # as the user knows it
    digest: np.ndarray  # of its stored input
    content: np.ndarray  # its identity: a digest of the whole picture, at whatever size it is stored
    group: np.ndarray  # the digest that decides its side. Copies, near copies and named groups share one
    split: np.ndarray  # the Side that the data gives it. Held-out examples are drawn from TRAIN
    given: np.ndarray  # the data's label, or in a run the noisy one
    true: np.ndarray  # only for measuring

    side: np.ndarray  # in a run; until then as `split`
    decided: np.ndarray  # the label that a person gave it, or DROPPED, or UNCHECKED
    sampled: np.ndarray  # whether it was checked in a random sample, and not by a model's ranking
    decided_in: np.ndarray  # the first row of the corrections file that names it
    soft: np.ndarray | None = None  # (N, K), under Gaussian noise only

    # The votes on examples that are listed twice, and all those of named annotators.
    votes: np.ndarray = field(default_factory=lambda: np.empty(0, VOTE))
    second_test: "Examples | None" = None
    uncorrected_fingerprint: str = ""  # if there are corrections
    memo: dict[Any, Any] = field(default_factory=dict, init=False)  # for what is worked out from this table

    @classmethod
    def of(cls, **columns: Any) -> Self:
        """Returns a source's table, with its rows in the order of their splits. It maps the inputs."""
        count = len(columns["digest"])
        columns.setdefault("row", np.arange(count))
        columns.setdefault("content", columns["digest"])
        columns.setdefault("group", columns["content"])
        columns["name"] = np.asarray(columns["name"], object)
        columns["split"] = columns["side"] = np.asarray(columns["split"], np.int8)
        table = cls(inputs=columns["file"].mapped(), **_unchecked(count), **columns)
        return table.where(np.argsort(table.split, kind="stable"))

    def __len__(self) -> int:
        return len(self.row)

    def __bool__(self) -> bool:
        return True

    def inputs_at(self, positions: np.ndarray | slice) -> np.ndarray:
        """Returns these examples' inputs, for reading only: all that are stored come without a copy."""
        stored, rows = np.asarray(self.inputs), self.row[positions]
        return stored if len(rows) == len(stored) and (rows == np.arange(len(rows))).all() else stored[rows]

    def where(self, chosen: np.ndarray | slice) -> Self:
        """Returns the rows of a mask, or at these positions."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return replace(self, **{name: each[chosen] for name, each in columns.items() if each is not None})

    def on(self, *sides: Side) -> Self:
        """Returns the examples on these sides, without those that a person dropped."""
        return self.where(np.isin(self.side, sides) & ~self.dropped)

    def count(self, split: Side) -> int:
        """Returns how many examples the data itself puts in this split."""
        return int(np.count_nonzero(self.split == split))

    def splits(self, names: dict[Side, str]) -> dict[str, Self]:
        """Returns those of the data's own splits that have examples, by these names."""
        return {name: self.where(self.split == side) for side, name in names.items() if self.count(side)}

    @property
    def has_test(self) -> bool:
        """Whether the data has a test split of its own."""
        return bool(self.count(Side.TEST))

    @property
    def class_names(self) -> list[str]:
        return list(self.info.names or map(str, range(self.info.classes)))

    @property
    def checked(self) -> np.ndarray:
        return self.decided != UNCHECKED

    @property
    def dropped(self) -> np.ndarray:
        return self.decided == DROPPED

    @property
    def labels(self) -> np.ndarray:
        """The given labels, with a person's corrections."""
        return np.where(self.decided >= 0, self.decided, self.given)

    @property
    def best_labels(self) -> np.ndarray:
        """The true labels, and the given ones where those are unknown."""
        return np.where(self.true < 0, self.given, self.true)

    def knows_truth(self, side: Side) -> bool:
        """Returns whether any example that is kept on this side has a true label."""
        return bool(((self.side == side) & ~self.dropped & (self.true >= 0)).any())

    def uncorrected(self) -> Self:
        """Returns the data as it is without its corrections file."""
        if not self.uncorrected_fingerprint:
            return self
        fingerprint = self.uncorrected_fingerprint
        return replace(self, fingerprint=fingerprint, uncorrected_fingerprint="", **_unchecked(len(self)))


READ_COLUMNS = ("row", "name", "digest", "content", "group", "split", "given", "true")
_COLUMNS = (*READ_COLUMNS, "side", "decided", "sampled", "decided_in", "soft")


def _unchecked(count: int) -> dict[str, Any]:
    return {
        "decided": np.full(count, UNCHECKED),
        "sampled": np.zeros(count, bool),
        "decided_in": np.zeros(count, np.int64),
    }


def digest_of(content: bytes) -> int:
    """Returns 64 bits that identify an input."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def hash_of(*parts: object) -> str:
    """Returns a fingerprint of plain values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def some(names: Iterable[str], most: int = 5) -> str:
    """Joins the first few names, and counts the rest."""
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def grouped(keys: Iterable[_Key], values: Iterable[_Value]) -> dict[_Key, list[_Value]]:
    """Returns the values that go with each key, in their order."""
    groups: dict[_Key, list[_Value]] = {}
    for key, value in zip(keys, values, strict=True):
        groups.setdefault(key, []).append(value)
    return groups
