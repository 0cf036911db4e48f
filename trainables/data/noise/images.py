"""Noise in the training images themselves: outliers from another data set, and corruption.

It does not depend on the run's seed, so that all seeds share one copy of the images and one encoder.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from ...augment.colour import luminance
from ...config import InputError
from ...runtime.seeding import stable_random
from ..cache import batches_of, cached, store_inputs
from ..examples import NO_CLASS, Examples, Side, hash_of
from .config import NoiseConfig
from .corruptions import corrupt_images


def with_image_noise(clean: Examples, noise: NoiseConfig, foreign: Examples | None) -> Examples:
    """Returns a built-in set with noise in its training images. Outliers are taken from `foreign`."""
    if foreign and noise.outliers:
        name = noise.outliers.dataset
        if foreign.images_fingerprint == clean.images_fingerprint:
            raise InputError(f"noise.outliers: the {name} files hold the training images themselves")
        if noise.added_images > (count := foreign.count(Side.TRAIN)):
            raise InputError(f"noise.outliers.count: {name} has only {count:,} training images")
    recipe = noise.corruption, noise.added_images, foreign and foreign.images_fingerprint

    def build(folder: Path) -> Examples:
        pixels = np.asarray(clean.inputs)[clean.row]
        corrupt_images(pixels[: clean.count(Side.TRAIN)], noise.corruption, stable_random("corruption"))
        added = pixels[:0]
        if foreign:
            rows = stable_random("outliers").permutation(foreign.count(Side.TRAIN))[: noise.added_images]
            added = converted(foreign.inputs[foreign.row[rows]], pixels.shape[1:])
        file, digests = store_inputs(folder, [pixels, added])
        content = np.append(clean.content, digests[len(clean) :])
        blank = np.full(len(added), NO_CLASS)
        return Examples.of(
            **clean.facts() | {"file": file},
            row=np.arange(len(digests)),
            name=[*clean.name, *(f"outlier/{number}" for number in range(len(added)))],
            digest=digests,
            content=content,
            split=np.append(clean.split, np.full(len(added), Side.ADDED)),
            given=np.append(clean.given, blank),
            true=np.append(clean.true, blank),
        )

    return replace(
        cached(("image noise", clean.fingerprint, recipe), "", build),
        images_fingerprint=hash_of(clean.images_fingerprint, recipe),
        fingerprint=hash_of(clean.fingerprint, recipe),
        second_test=clean.second_test,
    )


def as_second_test(other: Examples, data: Examples) -> Examples:
    """Returns another data set's test images, at the size and with the channels of this one's."""
    shape, test = data.inputs.shape[1:], other.on(Side.TEST)

    def build(folder: Path) -> Examples:
        file, digests = store_inputs(
            folder, (converted(each, shape) for each in batches_of(test.inputs, test.row))
        )
        return replace(test, file=file, inputs=file.mapped(), row=np.arange(len(test)), digest=digests)

    return cached(("second test", other.fingerprint, shape), "", build)


def converted(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the images at another data set's height, width and number of channels."""
    if pixels.shape[1:] == shape:
        return pixels
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    images = F.interpolate(images, shape[:2], mode="bilinear", antialias=True)
    images = luminance(images) if shape[2] == 1 else images.expand(-1, shape[2], -1, -1)
    return images.round().byte().permute(0, 2, 3, 1).numpy()
