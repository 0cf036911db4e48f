"""The data sets on offer, and the defaults that each brings."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from pydantic import Field

from ..config import Config


class DataConfig(Config):
    dataset: Literal["digits", "mnist", "fashion_mnist", "cifar10", "cifar100"]
    root: str | None = None
    validation: float = Field(0.1, ge=0, le=0.9)
    limit: int | None = Field(None, ge=2)

    def split_sizes(self, available: int) -> tuple[int, int]:
        """How many of `available` training images are trained on, and how many are held out."""
        kept = min(available, self.limit or available)
        held_out = round(kept * self.validation)
        return kept - held_out, held_out


@dataclass(frozen=True)
class DatasetInfo:
    classes: int
    images: int
    shape: tuple[int, int, int]  # channels, height, width
    confusions: dict[int, int]  # asymmetric noise: true class -> given class
    defaults: dict[str, Any]


_CIFAR100_SUPERCLASSES = """
    4 30 55 72 95 | 1 32 67 73 91 | 54 62 70 82 92 | 9 10 16 28 61 | 0 51 53 57 83 | 22 39 40 86 87 |
    5 20 25 84 94 | 6 7 14 18 24 | 3 42 43 88 97 | 12 17 37 68 76 | 23 33 49 60 71 | 15 19 21 31 38 |
    34 63 64 66 75 | 26 45 77 79 99 | 2 11 35 46 98 | 27 29 44 78 93 | 36 50 65 74 80 | 47 52 56 59 96 |
    8 13 48 58 90 | 41 69 81 85 89"""
_NEXT_IN_SUPERCLASS = {
    int(true): int(given)
    for members in map(str.split, _CIFAR100_SUPERCLASSES.split("|"))
    for true, given in pairwise([*members, members[0]])
}
_SIMILAR_DIGITS = {7: 1, 2: 7, 3: 8, 5: 6, 6: 5}


def _small(
    epochs: int, augment: dict[str, Any], pretrain_epochs: int, views: dict[str, Any]
) -> dict[str, Any]:
    """Neither paper covers the small grey sets, so they get settings that suit a CPU."""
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

DATASETS = {
    "digits": DatasetInfo(10, 1347, (1, 8, 8), _SIMILAR_DIGITS, _small(30, {}, 100, _DIGIT_VIEWS)),
    "mnist": DatasetInfo(10, 60_000, (1, 28, 28), _SIMILAR_DIGITS, _small(20, {"pad": 2}, 30, _DIGIT_VIEWS)),
    "fashion_mnist": DatasetInfo(
        10,
        60_000,
        (1, 28, 28),
        {9: 7, 7: 5, 2: 6, 3: 4, 4: 3},
        _small(20, {"pad": 2, "flip": True}, 30, {"crop_area": 0.4, "flip": True, "jitter": 0.8}),
    ),
    "cifar10": DatasetInfo(10, 50_000, (3, 32, 32), {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}, _CIFAR_DEFAULTS),
    "cifar100": DatasetInfo(100, 50_000, (3, 32, 32), _NEXT_IN_SUPERCLASS, _CIFAR_DEFAULTS),
}
