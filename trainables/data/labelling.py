"""The labels that a run is given: the data's own, then any noise, then a person's corrections."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..runtime.seeding import stable_random
from .config import DataConfig
from .examples import SPLIT_NAMES, Examples, Side
from .noise.config import NoiseConfig
from .noise.label_files import fitted_labels
from .noise.labels import corrupt_by_instance, flipped, gaussian_targets, noise_generator
from .splitting import split


class Fold(NamedTuple):
    """One turn of a cross-validation."""

    number: int
    of: int


def for_run(examples: Examples, config: DataConfig, noise: NoiseConfig, seed: int | None) -> Examples:
    """Returns the examples with a run's sides and labels. Without a seed, no synthetic noise is drawn.

    Corrections come last, so they move no example and change no other example's noise.
    """
    started = with_label_file(split(examples, config.for_seed(seed or 0)), noise)
    return _corrected(started if seed is None else _noisy(started, noise, seed), started.given, noise)


def without_drawn_noise(examples: Examples, config: DataConfig, noise: NoiseConfig) -> Examples:
    """Returns the examples as a person would take them away: under the data's labels or a label file's."""
    return for_run(examples, config, noise if noise.kind == "file" else NoiseConfig(), None)


def with_label_file(examples: Examples, noise: NoiseConfig) -> Examples:
    """Returns the examples with a label file's labels in place of the training split's, if it has one."""
    if noise.kind != "file" or noise.path is None:
        return examples
    pool, given = examples.where(examples.split == Side.TRAIN), examples.given.copy()
    are_true = bool((pool.true >= 0).all())
    given[: len(pool)] = fitted_labels(noise.path, noise.key, pool.best_labels, examples.info, are_true)
    return replace(examples, given=given)


def in_fold(run: Examples, fold: Fold) -> Examples:
    """Returns a run's examples with one part of training and validation held out. Their labels stay."""
    is_pooled = np.isin(run.side, [Side.TRAIN, Side.VALIDATION])
    groups = np.unique(run.group[is_pooled], return_inverse=True)[1]
    sides, turns = run.side.copy(), stable_random("folds").permutation(groups.max() + 1) % fold.of
    sides[is_pooled] = np.where(turns[groups] == fold.number, Side.VALIDATION, Side.TRAIN)
    return replace(run, side=sides)


def validating(run: Examples, config: DataConfig) -> Examples:
    """Returns the validation examples that choose epochs and settings."""
    validation = run.on(Side.VALIDATION)
    return validation.where(validation.sampled) if config.trusted_validation else validation


def scored(run: Examples) -> Examples:
    """Returns the test examples under the labels that they are scored against.

    Those are the examples with a true label, or all under their given labels if none has one.
    """
    test = run.on(Side.TEST)
    if not run.knows_truth(Side.TEST):
        return test
    return replace(test.uncorrected(), given=test.true).where(test.true >= 0)


def _noisy(examples: Examples, noise: NoiseConfig, seed: int) -> Examples:
    """Draws the labels of training and validation. Outliers get random ones."""
    classes, given, is_added = examples.info.classes, examples.given.copy(), examples.side == Side.ADDED
    given[is_added] = stable_random("outlier labels", seed).randint(classes, size=is_added.sum())
    soft = np.zeros((len(given), classes), np.float32) if noise.kind == "gaussian" else None
    for name, side in {"train": Side.TRAIN, "validation": Side.VALIDATION}.items():
        here, random = examples.side == side, stable_random("noise", name, seed)
        if soft is not None:
            here |= is_added & (side == Side.TRAIN)
            soft[here] = gaussian_targets(given[here], noise.sigma, classes, random)
            given[here] = soft[here].argmax(1)
        elif noise.kind == "instance" and noise.rate:
            given[here] = corrupt_by_instance(examples.where(here), noise, seed, random)
        elif noise.kind != "file":
            given[here] = flipped(given[here], noise, examples.info, noise_generator(noise, name, seed))
    return replace(examples, given=given, soft=soft)


def _corrected(examples: Examples, before_noise: np.ndarray, noise: NoiseConfig) -> Examples:
    """A correction also overrules a true label that is only the data's own, unless it mends noise."""
    is_set = examples.decided >= 0
    if not is_set.any():
        return examples
    true, soft = examples.true.copy(), examples.soft
    may_mend = is_set & ((examples.side == Side.TEST) | (not noise.changes_labels))
    for each in SPLIT_NAMES:
        known = (examples.split == each) & (true >= 0)
        if np.array_equal(true[known], before_noise[known]):
            true[known & may_mend] = examples.decided[known & may_mend]
    if soft is not None:
        soft[is_set] = np.eye(examples.info.classes)[examples.decided[is_set]]
    return replace(examples, true=true)
