"""Splits a data set into what training may see and what may be used only for measuring."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .config import DataConfig
from .examples import STREAMED_BYTES, Examples, Side
from .labelling import Fold, for_run, in_fold, scored, validating
from .noise.config import NoiseConfig
from .resident import on_device
from .split import Split, StreamedSplit, VectorSplit

Features = Sequence[np.ndarray]
"""The frozen features of the data and of any second test set: float32 (rows, 1 + views, d), indexed like
their inputs."""


class Given(NamedTuple):
    """All that methods, searches and the choice of epoch can see. Both splits carry noisy labels."""

    train: Split
    validation: Split


class Truth(NamedTuple):
    """The true labels and the test sets, which only the code that records measures may see."""

    train_labels: Tensor | None  # NO_CLASS for an outlier, and UNKNOWN for a blank
    test: Split
    second_test: Split | None = None
    wrong_in_validation: Tensor | None = None  # for real noise, whose rate includes the held-out labels
    is_mended: bool = False  # whether corrections have undone some of the synthetic noise


def load(
    examples: Examples,
    config: DataConfig,
    noise: NoiseConfig,
    seed: int,
    device: torch.device,
    features: Features | None = None,
    fold: Fold | None = None,
) -> tuple[Given, Truth]:
    """Returns a run's data on its device. The seed draws the label noise, and the split if it follows."""
    run, other = for_run(examples, config, noise, seed), examples.second_test
    run = in_fold(run, fold) if fold else run
    train, validation = run.on(Side.TRAIN, Side.ADDED), run.on(Side.VALIDATION)
    parts = [train, validating(run, config), scored(run)]
    *given, test = _splits(parts, features[0] if features else run.inputs, device)
    true = wrong = second = None
    if run.knows_truth(Side.TRAIN):
        true = torch.from_numpy(train.true).to(device)
    if noise.kind in ("none", "file") and not noise.added_images:
        wrong = torch.from_numpy((validation.labels != validation.true)[validation.true >= 0]).to(device)
    if other:
        [second] = _splits([scored(other)], features[1] if features else other.inputs, device)
    is_mended = noise.is_synthetic and bool(run.checked[run.side == Side.TRAIN].any())
    return Given(*given), Truth(true, test, second, wrong, is_mended)


def _splits(parts: list[Examples], inputs: np.ndarray, device: torch.device) -> Iterator[Split]:
    """Yields each part's rows of `inputs`. They share one copy of those on the device."""
    is_streamed = isinstance(inputs, np.memmap) and inputs.nbytes > STREAMED_BYTES
    resident = on_device(inputs, torch.device("cpu") if is_streamed else device)
    for part in parts:
        rows, labels = (torch.from_numpy(each).to(device) for each in (part.row, part.labels))
        soft = None if part.soft is None else torch.from_numpy(part.soft).to(device)
        if inputs.dtype != np.uint8:
            yield VectorSplit(resident if inputs.ndim == 3 else resident[:, None], rows, labels, soft)
        elif is_streamed and isinstance(inputs, np.memmap):
            yield StreamedSplit(inputs, rows, labels, soft)
        else:
            yield Split(resident, rows, labels, soft)
