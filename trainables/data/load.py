"""Splits a data set into what training may see and what only the auditor may."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..seeding import stable_random
from .cache import Decoded
from .catalog import DATASETS, DataConfig
from .noise import NoiseConfig, corrupt
from .split import Split


class Given(NamedTuple):
    """All that methods, searches and the choice of epoch can see. Both splits carry noisy labels."""

    train: Split
    validation: Split


class Truth(NamedTuple):
    train_labels: Tensor
    test: Split


def split_rows(config: DataConfig, available: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation rows. They depend on neither labels nor seed, so runs can share an encoder."""
    trained, held_out = config.split_sizes(available)
    order = stable_random("split").permutation(available)
    return np.sort(order[held_out : held_out + trained]), np.sort(order[:held_out])


def load(
    decoded: Decoded, config: DataConfig, noise: NoiseConfig, seed: int, device: torch.device
) -> tuple[Given, Truth]:
    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    arrays = decoded.arrays()
    pixels = tensor(arrays.train_images)

    def noisy(name: str, rows: np.ndarray) -> Split:
        random = stable_random("noise", name, seed)
        labels = corrupt(arrays.train_labels[rows], noise, DATASETS[config.dataset], random)
        return Split(pixels, tensor(rows), tensor(labels))

    train, validation = split_rows(config, decoded.images)
    test_rows = np.arange(len(arrays.test_labels))
    test = Split(tensor(arrays.test_images), tensor(test_rows), tensor(arrays.test_labels))
    given = Given(noisy("train", train), noisy("validation", validation))
    return given, Truth(tensor(arrays.train_labels[train]), test)
