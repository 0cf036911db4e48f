"""Noise in the training images themselves: outliers from another data set, and corruption.

It does not depend on the run's seed, so that all seeds share one copy of the images and one encoder.
The corruptions are RRL's, after CIFAR-10-C (Hendrycks and Dietterich, 2019). They take images (N, H, W, C)
in [0, 1]. Their lengths are given for 32 pixels, and scale with the image.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import RandomState

from ...augment.colour import luminance
from ...config import InputError
from ...runtime.seeding import stable_random
from ..cache import batches_of, cached, store_inputs
from ..examples import NO_CLASS, Examples, Side, hash_of
from .config import NoiseConfig

_CHUNK = 512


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
        blank = np.full(len(added), NO_CLASS)
        return Examples.of(
            **clean.facts() | {"file": file},
            name=[*clean.name, *(f"outlier/{number}" for number in range(len(added)))],
            digest=digests,
            content=np.append(clean.content, digests[len(clean) :]),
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
        batches = batches_of(test.inputs, test.row)
        file, digests = store_inputs(folder, (converted(each, shape) for each in batches))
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


def gaussian_noise(images: np.ndarray, severity: int, random: RandomState) -> np.ndarray:
    return images + random.standard_normal(images.shape) * (0.04, 0.06, 0.08, 0.09, 0.10)[severity]


def smear(images: np.ndarray, radius: int, sigma: float, degrees: np.ndarray) -> np.ndarray:
    """Applies a one-sided Gaussian blur along each image's angle, with repeated borders."""
    count, height, width, _ = images.shape
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    angles, each = np.radians(degrees)[:, None], np.arange(count)[:, None, None]
    blurred = np.zeros_like(images)
    for length, weight in zip(steps * height / 32, weights / weights.sum(), strict=True):
        rows = (np.arange(height) + np.rint(length * np.sin(angles))).clip(0, height - 1).astype(int)
        columns = (np.arange(width) + np.rint(length * np.cos(angles))).clip(0, width - 1).astype(int)
        blurred += weight * images[each, rows[:, :, None], columns[:, None, :]]
    return blurred


def motion_blur(images: np.ndarray, severity: int, random: RandomState) -> np.ndarray:
    radius, sigma = [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)][severity]
    return smear(images, radius, sigma, random.uniform(-45, 45, len(images)))


def _plasma(count: int, size: int, decay: float, random: RandomState) -> np.ndarray:
    """Returns diamond-square fractals on a torus, scaled to [0, 1]. Each round doubles the grid."""
    grid, roughness = np.zeros((count, 1, 1)), 1.0

    def displaced(total: np.ndarray) -> np.ndarray:
        return total / 4 + random.uniform(-roughness, roughness, total.shape)

    while grid.shape[1] < size:
        down, right = grid + np.roll(grid, -1, 1), grid + np.roll(grid, -1, 2)
        centres = displaced(down + np.roll(down, -1, 2))
        finer = np.empty((count, 2 * grid.shape[1], 2 * grid.shape[2]))
        finer[:, ::2, ::2], finer[:, 1::2, 1::2] = grid, centres
        finer[:, ::2, 1::2] = displaced(right + centres + np.roll(centres, 1, 1))
        finer[:, 1::2, ::2] = displaced(down + centres + np.roll(centres, 1, 2))
        grid, roughness = finer, roughness / decay**2  # CIFAR-10-C squares its amplitude
    grid -= grid.min((1, 2), keepdims=True)
    return grid / grid.max((1, 2), keepdims=True)


def fog(images: np.ndarray, severity: int, random: RandomState) -> np.ndarray:
    density, decay = [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)][severity]
    count, height, width, _ = images.shape
    haze = _plasma(count, max(height, width), decay, random)[:, :height, :width, None]
    brightest = images.max((1, 2, 3), keepdims=True)
    return (images + density * haze) * brightest / (brightest + density)


def snow(images: np.ndarray, severity: int, random: RandomState) -> np.ndarray:
    mean, spread, zoom, cut, radius, sigma, kept = [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ][severity]
    count, height, width, channels = images.shape
    coarse = random.normal(mean, spread, (count, 1, math.ceil(height / zoom), math.ceil(width / zoom)))
    zoomed = F.interpolate(torch.from_numpy(coarse), (height, width), mode="bilinear", align_corners=True)
    flakes = zoomed.numpy().transpose(0, 2, 3, 1).clip(max=1)
    flakes = smear(flakes * (flakes >= cut), radius, sigma, random.uniform(-135, -45, size=[count]))
    grey = images if channels == 1 else images @ np.array([[0.299], [0.587], [0.114]])
    whitened = kept * images + (1 - kept) * np.maximum(images, 1.5 * grey + 0.5)
    return whitened + flakes + flakes[:, ::-1, ::-1]


CORRUPTIONS = [gaussian_noise, motion_blur, fog, snow]


def corrupt_images(pixels: np.ndarray, share: float, random: RandomState) -> None:
    """Gives `share` of the uint8 images one corruption each, in place, at a severity from 1 to 5."""
    chosen = random.permutation(len(pixels)) < round(share * len(pixels))
    draws = random.randint(5 * len(CORRUPTIONS), size=len(pixels))
    for draw in range(5 * len(CORRUPTIONS)):
        rows = np.flatnonzero(chosen & (draws == draw))
        for start in range(0, len(rows), _CHUNK):
            part = rows[start : start + _CHUNK]
            corrupted = CORRUPTIONS[draw // 5](pixels[part] / 255, draw % 5, random)
            pixels[part] = np.rint(255 * corrupted.clip(0, 1))
