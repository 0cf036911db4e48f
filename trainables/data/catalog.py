"""The data sets on offer, and the defaults that each brings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..config import Config, InputError
from ..plugins.settings import Interface, Pluggable
from ..runtime.own_seeds import OwnSeed, as_number

LISTED = ("folder", "csv", "webvision", "clothing1m")
"""The data sets that are lists of image files. They are never downloaded."""
OWN_LABELS = (*LISTED, "arrays")
"""The data sets whose own labels may be wrong."""
TEST_SHARE = 0.1  # of data that has no test split
_ONLY_FOR = {
    **dict.fromkeys(["size", "resample", "skip_unreadable", "allow_truncated", "pixel_range"], LISTED),
    **dict.fromkeys(["path_column", "label_column", "true_label_column", "split_column"], ("csv",)),
    "path": ("csv", "arrays"),
    "labels_are_true": ("folder", "arrays"),
    "no_label": ("folder", "csv", "arrays"),
}
_FOR_PLUGINS_TOO = ("size", "resample", "labels_are_true", "no_label")


class SecondTest(Config):
    """Another data set with the same classes, whose test images are scored too."""

    dataset: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "imagenet"]
    """The data set's name. `imagenet` is for `webvision` only."""
    root: str | None = None
    """A folder with its files."""


class DataConfig(Pluggable):
    interface: ClassVar[Interface] = Interface(
        "dataset", "load", ("split",), ("root", *(name for name in _ONLY_FOR if name not in _FOR_PLUGINS_TOO))
    )

    dataset: Literal[
        "digits",
        "mnist",
        "fashion_mnist",
        "cifar10",
        "cifar100",
        "webvision",
        "clothing1m",
        "folder",
        "csv",
        "arrays",
    ]
    """The data set's name, or a plug-in as `"file.py:function"`. It also decides the default network,
    epochs and augmentation."""
    root: str | None = None
    """The folder that holds the files. By default it is in the cache, or is the CSV file's folder."""
    validation: float = Field(0.1, ge=0, le=0.9)
    """The share of images held out, with noisy labels. At 0 the last epoch counts, and no search can run."""
    split_by: Literal["position", "content"] = "position"
    """How held-out images are chosen. Your own data takes `content`, by which copies stay together and each
    image keeps its side when files are added or moved."""
    split_seed: OwnSeed = 0
    """Draws which images are held out, and which `limit` keeps. With `run`, each seed draws its own."""
    limit: int | None = Field(None, ge=2)
    """Keeps a fixed random subset of the training images, validation included."""
    long_tail: float | None = Field(None, ge=1, le=1_000_000)
    """Thins the classes of training and validation to this ratio of largest to smallest, before any noise."""
    second_test: SecondTest | None = None
    """Another data set with the same classes, whose test images are resized and scored too."""
    size: int | None = Field(None, ge=8, le=1024)
    """Image files are stored as their central square at this size; by default their usual side, 8 to 64."""
    resample: Literal["bilinear", "bicubic"] | None = None
    """Resizes image files as timm and transformers do, with this filter; by default a Hub model's own."""
    skip_unreadable: bool = False
    """Goes on without unreadable or missing image files."""
    allow_truncated: bool = False
    """Reads what is there of a JPEG that is cut short. For `webvision` and `clothing1m` that is the rule."""
    pixel_range: tuple[float, float] | None = None
    """Black and white in images of more than 8 bits; by default the least depth that holds all values."""
    no_label: tuple[str, ...] | None = None
    """The labels of images to leave out; by default `-1`, `#N/A`, `NaN`, `unlabeled` and the like."""
    labels_are_true: bool = False
    """Says that a `folder`, `arrays` or plug-in has no wrong labels, so that added noise can be measured."""
    path: str | None = None
    """The path of the CSV file for `csv`, or of the .npz file for `arrays`."""
    path_column: str | None = None
    """The column of image paths; by default `path`, `file`, `filename`, `image`, `id` or the like."""
    label_column: str = "label"
    """The column of labels, which are names or numbers."""
    true_label_column: str | None = None
    """The column of true labels. They are used only for measuring, never for training or choosing."""
    split_column: str | None = None
    """The column of `train`, `val` and `test`, or one like `is_valid`, or `none`; by default it is found."""
    corrections: str | None = None
    """A CSV file of `path` and `label`, in which a person has kept, relabelled or dropped (`-`) images."""
    trusted_validation: bool = False
    """Validates on those validation images alone whose rows in `corrections` have the source `random`."""

    @field_validator("no_label", mode="before")
    @classmethod
    def _labels_as_text(cls, typed: Any) -> Any:
        if typed is None:
            return None
        labels = typed if isinstance(typed, list | tuple) else [typed]
        if not all(type(label) in (str, int, float) for label in labels):
            raise InputError('expected a list of labels, with words in quotes, as in [-1, "null"]')
        return tuple(sorted(map(str, labels)))

    @field_validator("pixel_range")
    @classmethod
    def _black_is_below_white(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if cls.own_settings is None and ends and ends[0] >= ends[1]:
            raise InputError("give black and then a greater white, as in [0, 4095]")
        return ends

    @model_validator(mode="after")
    def _settings_suit_the_data_set(self) -> Self:
        for name, takers in _ONLY_FOR.items():
            if self.dataset not in takers and not self.plugin and self.is_given(name):
                raise InputError(f"{name} is for {', '.join(takers)}, not for {self.dataset}")
        needed = {"folder": "root", "csv": "path", "arrays": "path"}.get(self.dataset)
        if needed and not getattr(self, needed):
            raise InputError(f"{self.dataset} needs a {needed}")
        if self.trusted_validation and not self.corrections:
            raise InputError("trusted_validation needs data.corrections, the file with the checked labels")
        if self.dataset == "arrays" and self.root:
            raise InputError("arrays takes a path alone, and no root")
        if self.second_test and self.second_test.dataset == "imagenet" and self.dataset != "webvision":
            raise InputError("imagenet is the second test set of webvision only")
        return self

    def unused_fields(self) -> set[str]:
        """Returns the settings of other kinds of data, which keys leave out."""
        return {name for name, takers in _ONLY_FOR.items() if self.dataset not in takers and not self.plugin}

    @property
    def info(self) -> "DatasetInfo":
        """What is known of the data set without its files. A user's own has 0 classes until it is read."""
        info = DATASETS["arrays" if self.plugin else self.dataset]
        return replace(info, shape=(3, self.size, self.size)) if self.size else info

    @property
    def has_own_labels(self) -> bool:
        """Whether the data is of a kind whose labels may be wrong."""
        return bool(self.plugin) or self.dataset in OWN_LABELS

    @property
    def has_own_noise(self) -> bool:
        """Whether its labels may be wrong, and no one has said otherwise."""
        is_true_column = self.dataset == "csv" and self.label_column == self.true_label_column
        return self.has_own_labels and not (self.labels_are_true or is_true_column)

    def for_seed(self, seed: int) -> Self:
        """Returns the data of the run with this seed, in which `split_seed` is a number."""
        return self.model_copy(update={"split_seed": as_number(self.split_seed, seed)})

    def split_sizes(
        self, available: int, validates: bool = True, tests: bool = False
    ) -> tuple[int, int, int]:
        """Returns how many of `available` images are for training, validation and test, by position."""
        kept = min(available, self.limit or available)
        tested = max(1, round(kept * TEST_SHARE)) * tests
        validated = min(round(kept * self.validation) * validates, kept - tested)
        return kept - validated - tested, validated, tested


@dataclass(frozen=True)
class DatasetInfo:
    """The facts of a data set that a network and the noise are built from."""

    classes: int
    images: int  # in the training split
    shape: tuple[int, int, int]  # channels, height, width
    class_map: str | None  # for asymmetric noise
    defaults: dict[str, Any]  # a run's settings, as in a study file
    family: str = ""  # a name under which a method can give defaults for several data sets
    names: tuple[str, ...] = ()  # of the classes, where they are more than numbers
    vectors: bool = False  # whether a row is d numbers and no image; its shape is then (d, 1, 1)


_CIFAR100_SUPERCLASSES = """
    4 30 55 72 95 | 1 32 67 73 91 | 54 62 70 82 92 | 9 10 16 28 61 | 0 51 53 57 83 | 22 39 40 86 87 |
    5 20 25 84 94 | 6 7 14 18 24 | 3 42 43 88 97 | 12 17 37 68 76 | 23 33 49 60 71 | 15 19 21 31 38 |
    34 63 64 66 75 | 26 45 77 79 99 | 2 11 35 46 98 | 27 29 44 78 93 | 36 50 65 74 80 | 47 52 56 59 96 |
    8 13 48 58 90 | 41 69 81 85 89"""


def _cycles(groups: Iterable[Sequence[int]]) -> dict[int, int]:
    """Maps each class to the next one of its group, and the last to the first."""
    return {true: given for members in groups for true, given in pairwise([*members, members[0]])}


CLASS_MAPS = {  # the number of classes, and true class -> given class
    "mnist": (10, {7: 1, 2: 7, 3: 8, 5: 6, 6: 5}),
    "fashion_mnist": (10, {9: 7, 7: 5, 2: 6, 3: 4, 4: 3}),
    "cifar10": (10, {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}),
    "superclasses": (100, _cycles([*map(int, each.split())] for each in _CIFAR100_SUPERCLASSES.split("|"))),
    "blocks": (100, _cycles(range(first, first + 5) for first in range(0, 100, 5))),
}


def _small(
    epochs: int, augment: dict[str, Any], pretrain_epochs: int, views: dict[str, Any]
) -> dict[str, Any]:
    """Returns the defaults of a small data set. They suit a CPU, since no paper gives settings for these."""
    return {
        "network": {"name": "convnet4"},
        "epochs": epochs,
        "batch_size": 64,
        "augment": augment,
        "pretrain": {
            "epochs": pretrain_epochs,
            "temperature": 0.3,
            "optim": {"lr": 3e-3, "schedule": "cosine"},
            "views": views,
        },
    }


_DIGIT_VIEWS = {"crop_area": 0.6, "rotation": 15, "jitter": 0.8}
_CIFAR_DEFAULTS = {
    "network": {"name": "resnet32"},
    "augment": {"pad": 4, "flip": True},
    "pretrain": {"views": {"crop_area": 0.2, "flip": True, "jitter": 0.8, "greyscale": 0.2}},
}

_PHOTO_VIEWS = {"crop_area": 0.08, "flip": True, "jitter": 0.8, "greyscale": 0.2, "blur": 0.5}


def _large(network: dict[str, Any], crop_area: float) -> dict[str, Any]:
    augment = {"crop_area": crop_area, "flip": True}
    return {"network": network, "batch_size": 32, "augment": augment, "pretrain": {"views": _PHOTO_VIEWS}}


_FASHION_DEFAULTS = _small(20, {"pad": 2, "flip": True}, 30, {"crop_area": 0.4, "flip": True, "jitter": 0.8})
_FASHION_NAMES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
_CIFAR10_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
# A user's own images are not flipped, because a mirror image may belong to another class.
_OWN_DEFAULTS = _small(20, {"pad": 2}, 30, {"crop_area": 0.3, "jitter": 0.8, "greyscale": 0.2})
_OWN_DEFAULTS["data"] = {"split_by": "content"}

DATASETS = {
    "digits": DatasetInfo(10, 1347, (1, 8, 8), "mnist", _small(30, {}, 100, _DIGIT_VIEWS), "small"),
    "mnist": DatasetInfo(10, 60_000, (1, 28, 28), "mnist", _small(20, {"pad": 2}, 30, _DIGIT_VIEWS), "small"),
    "fashion_mnist": DatasetInfo(
        10, 60_000, (1, 28, 28), "fashion_mnist", _FASHION_DEFAULTS, "small", _FASHION_NAMES
    ),
    "cifar10": DatasetInfo(10, 50_000, (3, 32, 32), "cifar10", _CIFAR_DEFAULTS, names=_CIFAR10_NAMES),
    "cifar100": DatasetInfo(100, 50_000, (3, 32, 32), "superclasses", _CIFAR_DEFAULTS),
    "webvision": DatasetInfo(
        50, 65_944, (3, 299, 299), None, _large({"name": "timm:inception_resnet_v2"}, 0.5)
    ),
    "clothing1m": DatasetInfo(
        14,
        1_000_000,
        (3, 224, 224),
        None,
        _large({"name": "timm:resnet50"}, 0.75) | {"balanced_batches": 1000},
    ),
    **dict.fromkeys(
        ["folder", "csv", "arrays"], DatasetInfo(0, 0, (3, 32, 32), None, _OWN_DEFAULTS, "small")
    ),
}
