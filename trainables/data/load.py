"""Splits a data set into what training may see and what only the auditor may."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..seeding import stable_random
from .cache import Decoded
from .catalog import DATASETS, DataConfig
from .formats import Arrays
from .input_noise import converted
from .noise import corrupt, corrupt_by_instance, gaussian_targets
from .noise_config import NoiseConfig
from .split import Split

NO_CLASS = -1
"""The true label of an outlier."""


class Given(NamedTuple):
    """All that methods, searches and the choice of epoch can see. Both splits carry noisy labels."""

    train: Split
    validation: Split


class Truth(NamedTuple):
    train_labels: Tensor
    test: Split
    second_test: Split | None = None


def split_rows(config: DataConfig, available: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation rows. They depend on neither labels nor seed, so runs can share an encoder."""
    trained, held_out = config.split_sizes(available)
    order = stable_random("split").permutation(available)
    return np.sort(order[held_out : held_out + trained]), np.sort(order[:held_out])


def load(
    decoded: Decoded, config: DataConfig, noise: NoiseConfig, seed: int, device: torch.device
) -> tuple[Given, Truth]:
    def tensor(*parts: np.ndarray) -> Tensor:
        return torch.from_numpy(np.concatenate(parts) if parts[1:] else parts[0]).to(device)

    arrays, info = decoded.arrays(), DATASETS[config.dataset]
    pixels = tensor(arrays.train_images)

    def noisy(name: str, rows: np.ndarray, added: np.ndarray) -> Split:
        random, true = stable_random("noise", name, seed), arrays.train_labels[rows]
        guesses = stable_random("outlier labels", seed).randint(info.classes, size=len(added))
        if noise.kind == "gaussian":
            targets = tensor(gaussian_targets(np.append(true, guesses), noise.sigma, info.classes, random))
            return Split(pixels, tensor(rows, added), targets.argmax(1), targets)
        if noise.kind == "instance":
            labels = corrupt_by_instance(arrays.train_images, rows, true, noise, info.classes, seed, random)
        else:
            labels = corrupt(true, noise, info, random)
        return Split(pixels, tensor(rows, added), tensor(labels, guesses))

    def test_of(source: Arrays) -> Split:
        images = converted(source.test_images, arrays.train_images.shape[1:])
        return Split(tensor(images), tensor(np.arange(len(images))), tensor(source.test_labels))

    train, validation = split_rows(config, decoded.images)
    outliers = np.arange(decoded.images, len(pixels))
    given = Given(noisy("train", train, outliers), noisy("validation", validation, outliers[:0]))
    true = tensor(arrays.train_labels[train], np.full(len(outliers), NO_CLASS))
    second = test_of(decoded.second_test.arrays()) if decoded.second_test else None
    return given, Truth(true, test_of(arrays), second)
