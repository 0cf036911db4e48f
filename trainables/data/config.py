"""The settings that every source of examples has, and what a source must do."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..config import Config, InputError, Settings
from ..plugins.settings import Interface, Pluggable
from ..runtime.seeding import PartSeed, as_number
from .cache import cached, command_stamp
from .catalog import DATASETS, USER_DATA, DatasetInfo
from .examples import Examples

TEST_SHARE = 0.1  # of data that has no test split
# These only divide the examples up or relabel them, so cells that differ in them share a table.
_AFTER_READING = {"validation", "limit", "long_tail", "split_seed", "corrections", "trusted_validation"}


class SecondTest(Config):
    """Another data set with the same classes, whose test images are scored too."""

    dataset: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "imagenet"]
    """The data set's name. `imagenet` is for `webvision` only."""
    root: str | None = None
    """A folder with its files."""


class DataConfig(Pluggable):
    """A source extends this with its own settings, and writes `read_examples`."""

    interface: ClassVar[Interface] = Interface("dataset", "load", ("split",), ("root",))
    may_be_mislabelled: ClassVar[bool] = True  # whether its own labels may be wrong
    can_be_downloaded: ClassVar[bool] = False
    needed_setting: ClassVar[str] = ""  # the one that says where its input is, unless that has a default

    dataset: str
    """A built-in set, `folder`, `csv`, `arrays`, or a plug-in as `"file.py:function"`. It also decides the
    default network, epochs and augmentation."""
    root: str | None = None
    """The folder that holds the files. By default it is in the cache, or is the CSV file's folder."""
    validation: float = Field(0.1, ge=0, le=0.9)
    """The share of images held out, with noisy labels. At 0 the last epoch counts, and no search can run."""
    split_by: Literal["position", "content"] = "position"
    """How held-out images are chosen. Your own data takes `content`, by which copies and near copies stay
    together, and each image keeps its side when files are added or moved."""
    split_seed: PartSeed = 0
    """Draws which images are held out, and which `limit` keeps. With `run`, each seed draws its own."""
    limit: int | None = Field(None, ge=2)
    """Keeps a fixed random subset of the training images, validation included."""
    long_tail: float | None = Field(None, ge=1, le=1_000_000)
    """Thins the classes of training and validation to this ratio of largest to smallest, before any noise."""
    second_test: SecondTest | None = None
    """Another data set with the same classes, whose test images are resized and scored too."""
    corrections: str | None = None
    """A CSV file of `path`, `label` and perhaps `content`, in which a person has kept, relabelled or dropped
    (`-`) images."""
    trusted_validation: bool = False
    """Validates on those validation images alone whose rows in `corrections` have the source `random`."""

    @model_validator(mode="after")
    def _settings_go_together(self) -> Self:
        if self.needed_setting and not getattr(self, self.needed_setting):
            raise InputError(f"{self.dataset} needs a {self.needed_setting}")
        if self.trusted_validation and not self.corrections:
            raise InputError("trusted_validation needs data.corrections, the file with the checked labels")
        if self.second_test and self.second_test.dataset == "imagenet" and self.dataset != "webvision":
            raise InputError("imagenet is the second test set of webvision only")
        return self

    def read_examples(self, folder: Path) -> Examples:
        """Reads the data. `folder` is its own in the cache, for the file of inputs."""
        raise NotImplementedError

    def input_stamp(self) -> str | None:
        """Returns something cheap that changes with the input, or None if that is not on this machine."""
        return command_stamp()

    def download_files(self) -> None:
        """Brings the input onto this machine, or raises InputError with what the user can do."""

    def find_examples(self) -> Examples | None:
        """Returns the data's table, or None if its files are not on this machine."""
        stamp, name = self.input_stamp(), self.model_dump_json(exclude=_AFTER_READING)
        return None if stamp is None else cached(name, stamp, self.read_examples)

    def fetch_examples(self) -> Examples:
        """Returns the data's table, and first downloads the data if it is missing."""
        if self.input_stamp() is None:
            self.download_files()
        if examples := self.find_examples():
            return examples
        raise InputError(f"{self.dataset} is not on this machine, or its files are incomplete")

    def file_of(self, name: str) -> Path | None:
        """Returns where the example of this name has a file of its own, if examples have any."""
        return None

    @classmethod
    def info_of(cls, section: Settings, folder: Path) -> DatasetInfo:
        """Returns what decides the defaults, from the section as it was typed in a file in `folder`."""
        return DATASETS.get(section["dataset"], USER_DATA)

    @property
    def info(self) -> DatasetInfo:
        """What is known of the data set without its files. A user's own has 0 classes until it is read."""
        return DATASETS.get(self.dataset, USER_DATA)

    @property
    def has_real_noise(self) -> bool:
        """Whether its labels may be wrong, and no one has said otherwise."""
        return self.may_be_mislabelled

    def for_seed(self, seed: int) -> Self:
        """Returns the data of the run with this seed, in which `split_seed` is a number."""
        return self.model_copy(update={"split_seed": as_number(self.split_seed, seed)})

    def split_sizes(
        self, available: int, validates: bool = True, tests: bool = False
    ) -> tuple[int, int, int]:
        """Returns how many of `available` images are for training, validation and test, by position."""
        kept = min(available, self.limit or available)
        tested = max(1, round(kept * TEST_SHARE)) if tests else 0
        validated = min(round(kept * self.validation), kept - tested) if validates else 0
        return kept - validated - tested, validated, tested


class Pictures(DataConfig):
    """A source whose pictures may have any shape."""

    fit: Literal["whole", "crop"] = "whole"
    """How a picture becomes a square: `whole` squashes all of it, and `crop` keeps its central square."""


class Resized(Pictures):
    """A source whose pictures are resized as they are read."""

    size: int | None = Field(None, ge=8, le=1024)
    """The side of the square that pictures are stored as; by default their usual side, from 8 to 64."""
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] | None = None
    """Resizes pictures as timm and transformers do, with this filter; by default a Hub model's own."""

    @property
    def info(self) -> DatasetInfo:
        return replace(super().info, shape=(3, self.size, self.size)) if self.size else super().info


class Labelled(DataConfig):
    """A source whose labels are the user's own."""

    no_label: tuple[str, ...] | None = None
    """The labels of images to leave out; by default `-1`, `#N/A`, `NaN`, `unlabeled` and the like."""

    @field_validator("no_label", mode="before")
    @classmethod
    def _labels_as_text(cls, typed: Any) -> Any:
        if typed is None:
            return None
        labels = typed if isinstance(typed, list | tuple) else [typed]
        if not all(type(label) in (str, int, float) for label in labels):
            raise InputError('expected a list of labels, with words in quotes, as in [-1, "null"]')
        return tuple(sorted(map(str, labels)))


class Vouched(Labelled):
    """A source whose labels the user may vouch for."""

    labels_are_true: bool = False
    """Says that no label is wrong, so that added noise can be measured."""

    @property
    def has_real_noise(self) -> bool:
        return not self.labels_are_true
