"""A data set whose images are ready to be mapped into memory."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .catalog import DataConfig, DatasetInfo
from .formats import Arrays


class Part(NamedTuple):
    """One split, as rows of a uint8 (N, H, W, C) array."""

    pixels: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    truth: np.ndarray | None


@dataclass(frozen=True)
class Decoded:
    folder: Path
    images: int
    images_fingerprint: str  # the training images alone: all that an encoder depends on
    fingerprint: str  # images and labels, training and test
    mean: list[float]
    std: list[float]
    _: KW_ONLY
    info: DatasetInfo
    second_test: "Decoded | None" = None
    outlier_count: int = 0  # foreign images after the last training image
    given_validation: int = 0  # images in a validation split of its own
    has_test: bool = True
    has_truth: bool = True  # of the training images
    test_is_true: bool = True
    notes: tuple[str, ...] = ()

    def arrays(self) -> Arrays:
        # Copy-on-write, because torch refuses to wrap a read-only array.
        return Arrays(*(np.load(self.folder / f"{name}.npy", mmap_mode="c") for name in Arrays._fields))

    def parts(self) -> dict[str, Part]:
        """By split: train, and any of val, test and second."""
        train, train_labels, test, test_labels = self.arrays()
        return {
            "train": Part(train, np.arange(len(train_labels)), train_labels, train_labels),
            "test": Part(test, np.arange(len(test_labels)), test_labels, test_labels),
        }

    def names(self, positions: np.ndarray) -> list[str]:
        """What a user knows these training images by."""
        return [f"train/{position}" for position in positions.tolist()]

    def split_sizes(self, config: DataConfig) -> tuple[int, int, int]:
        """How many of the training images are trained on, held out for validation, and held out as a test."""
        return config.split_sizes(self.images, not self.given_validation, not self.has_test)
