"""Synthetic label noise."""

import math

import numpy as np
import torch
from numpy.random import RandomState

from ...config import InputError
from ...plugins.tracebacks import blaming
from ...runtime.seeding import derive_seed, seeded, seeded_libraries, stable_random
from ..catalog import DatasetInfo
from ..examples import Examples
from .config import NoiseConfig

_CHUNK = 1024
_TRIED_LABELS = 10_000  # made-up ones, on which a plug-in's share of wrong labels is measured


def noise_generator(config: NoiseConfig, side: str, seed: int) -> torch.Generator:
    """Returns the generator for one side's labels.

    A plug-in gets the same one for training and validation. If it first draws which classes to confuse, both
    then share one noise process.
    """
    return torch.Generator().manual_seed(derive_seed("noise", "plug-in" if config.plugin else side, seed))


def flipped(
    labels: np.ndarray, config: NoiseConfig, info: DatasetInfo, generator: torch.Generator
) -> np.ndarray:
    """Returns labels with noise that does not depend on the images.

    A rate redraws exactly round(rate * N) labels. With the same seed, a higher rate only adds errors.
    """
    if not config.changes_labels or not len(labels):
        return labels.copy()
    if config.plugin:
        return _by_plugin(config, labels, info.classes, generator)
    random = RandomState(divmod(generator.initial_seed(), 2**32))  # unlike torch's, its draws never change
    if config.kind == "matrix":
        return _drawn(np.array(config.matrix)[labels], random)
    chosen = random.permutation(len(labels)) < round(config.rate * len(labels))
    if config.kind != "symmetric":
        moves = config.moves(info)
        others = np.array([moves.get(label, label) for label in range(info.classes)])[labels]
    elif config.includes_true_class:
        others = random.randint(info.classes, size=len(labels))
    else:
        others = (labels + random.randint(1, info.classes, size=len(labels))) % info.classes
    return np.where(chosen, others, labels)


def _drawn(chances: np.ndarray, random: RandomState) -> np.ndarray:
    """Draws one class from each row of probabilities."""
    cumulative = chances.cumsum(1)
    return (cumulative <= random.random_sample((len(chances), 1)) * cumulative[:, -1:]).sum(1)


def _by_plugin(
    config: NoiseConfig, labels: np.ndarray, classes: int, generator: torch.Generator
) -> np.ndarray:
    """Calls the plug-in and checks its answer. One that forgets its generator gets seeded draws too."""
    name, seed = f"the noise {config.shown_name}", generator.initial_seed()
    with seeded(torch.device("cpu"), seed), seeded_libraries(seed), blaming(f"{name} failed"):
        answer = config.call_plugin(torch.tensor(labels, dtype=torch.int64), classes, config.rate, generator)
        noisy = np.asarray(answer.detach().cpu() if isinstance(answer, torch.Tensor) else answer)
    if noisy.shape != labels.shape:
        found = "None" if answer is None else f"the shape {noisy.shape}"
        raise InputError(f"{name} must return one label for each of its {len(labels):,}, not {found}")
    if (strays := noisy[~np.isin(noisy, np.arange(classes))]).size:
        raise InputError(f"{name} returned the label {strays[0]}, but the classes are 0 to {classes - 1}")
    return noisy.astype(np.int64)


def instance_chances(scores: np.ndarray, true: int, flip_chances: np.ndarray) -> np.ndarray:
    """Returns each label's chance: 1 − q for the true class, and q split by a softmax over the others."""
    is_true = np.arange(scores.shape[1]) == true
    scores = np.where(is_true, -np.inf, scores)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    q = flip_chances[:, None]
    return np.where(is_true, 1 - q, q * weights / weights.sum(1, keepdims=True))


def corrupt_by_instance(part: Examples, config: NoiseConfig, seed: int, random: RandomState) -> np.ndarray:
    """Returns labels that are moved by a random projection of each image's pixels (Xia et al., 2020)."""
    from scipy.stats import truncnorm

    labels, classes = part.given, part.info.classes
    bounds = (np.array([0, 1]) - config.rate) / config.std
    flip_chances = truncnorm.ppf(random.random_sample(len(labels)), *bounds, config.rate, config.std)
    chances = np.empty((len(labels), classes))
    for true in np.unique(labels).tolist():
        # Training and validation share the projections, so they share one noise process.
        projection = stable_random("instance", seed, true).standard_normal((part.inputs[0].size, classes))
        members = np.flatnonzero(labels == true)
        for chunk in np.array_split(members, math.ceil(len(members) / _CHUNK)):
            scores = part.inputs_at(chunk).reshape(len(chunk), -1) @ projection
            chances[chunk] = instance_chances(scores, true, flip_chances[chunk])
    return _drawn(chances, random)


def gaussian_targets(labels: np.ndarray, sigma: float, classes: int, random: RandomState) -> np.ndarray:
    """Returns one-hot labels plus N(0, σ²/K) in every entry (Xue et al., section 4.1.3)."""
    noise = random.standard_normal((len(labels), classes)) * sigma / math.sqrt(classes)
    return (np.eye(classes)[labels] + noise).astype(np.float32)


def expected_wrong(config: NoiseConfig, info: DatasetInfo, originals: int) -> float:
    """Returns the share of wrong labels that the settings imply for balanced classes. It reads no label."""
    if not config.changes_labels or config.kind in ("gaussian", "file"):
        share = 0.0
    elif config.plugin:
        even = np.arange(max(originals, _TRIED_LABELS)) % info.classes
        share = float((flipped(even, config, info, noise_generator(config, "train", 0)) != even).mean())
    elif config.kind == "matrix":
        share = 1 - float(np.diagonal(config.matrix).mean())
    elif config.kind == "asymmetric":
        share = config.rate * len(config.moves(info)) / info.classes
    else:
        may_stay = config.kind == "symmetric" and config.includes_true_class
        share = config.rate * (1 - 1 / info.classes) if may_stay else config.rate
    return (share * originals + config.added_images) / (originals + config.added_images)
