"""The published data sets, and the defaults that each brings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..config import Settings


@dataclass(frozen=True)
class DatasetInfo:
    """The facts of a data set that a network and the noise are built from."""

    classes: int
    images: int  # in the training split
    shape: tuple[int, int, int]  # channels, height, width
    class_map: str | None  # for asymmetric noise
    defaults: Settings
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


def _small(epochs: int, augment: Settings, pretrain_epochs: int, views: Settings) -> Settings:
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


def _large(name: str, crop_area: float) -> Settings:
    network, augment = {"name": name}, {"crop_area": crop_area, "flip": True}
    settings = {"network": network, "batch_size": 32, "augment": augment, "pretrain": {"views": _PHOTO_VIEWS}}
    return settings | {"data": {"fit": "crop"}}


_WEBVISION_DEFAULTS = _large("timm:inception_resnet_v2", 0.5)
_CLOTHING_DEFAULTS = _large("timm:resnet50", 0.75) | {"balanced_batches": 1000}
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
_USER_DEFAULTS = _small(20, {"pad": 2}, 30, {"crop_area": 0.3, "jitter": 0.8, "greyscale": 0.2})
_USER_DEFAULTS["data"] = {"split_by": "content"}

DATASETS = {
    "digits": DatasetInfo(10, 1347, (1, 8, 8), "mnist", _small(30, {}, 100, _DIGIT_VIEWS), "small"),
    "mnist": DatasetInfo(10, 60_000, (1, 28, 28), "mnist", _small(20, {"pad": 2}, 30, _DIGIT_VIEWS), "small"),
    "fashion_mnist": DatasetInfo(
        10, 60_000, (1, 28, 28), "fashion_mnist", _FASHION_DEFAULTS, "small", _FASHION_NAMES
    ),
    "cifar10": DatasetInfo(10, 50_000, (3, 32, 32), "cifar10", _CIFAR_DEFAULTS, names=_CIFAR10_NAMES),
    "cifar100": DatasetInfo(100, 50_000, (3, 32, 32), "superclasses", _CIFAR_DEFAULTS),
    "webvision": DatasetInfo(50, 65_944, (3, 299, 299), None, _WEBVISION_DEFAULTS),
    "clothing1m": DatasetInfo(14, 1_000_000, (3, 224, 224), None, _CLOTHING_DEFAULTS),
}
USER_DATA = DatasetInfo(0, 0, (3, 32, 32), None, _USER_DEFAULTS, "small")
"""Stands for a user's own data set until it is read."""
