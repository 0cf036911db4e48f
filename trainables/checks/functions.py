"""The conformance checks of the plug-ins that are functions. Each returns its findings and its warnings."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.catalog import OWN_DATA
from ..data.config import DataConfig
from ..data.examples import SPLIT_NAMES
from ..data.noise.config import NoiseConfig
from ..data.noise.labels import flipped, noise_generator
from ..inference.predictor import traced
from ..measures.plugins import MeasureConfig, OwnMeasure
from ..networks.config import NetworkConfig
from ..networks.network import Encoder
from ..plugins.tracebacks import described
from ..runtime.seeding import seeded
from .conformance import require

Remarks = tuple[list[str], list[str]]

_CPU = torch.device("cpu")
_IMAGES, _LABELS = 4, 2000


def check_network(config: NetworkConfig, channels: int, size: int) -> Remarks:
    """Checks that seeds, checkpoints and batch sizes cannot change the network's results."""

    def built(seed: int) -> Encoder:
        with seeded(_CPU, seed):
            return Encoder(config, size, [0.5] * channels, [0.25] * channels)

    def trained_on(encoder: Encoder) -> Tensor:
        with seeded(_CPU, "step"):
            return encoder.train()(images)

    images = torch.rand(_IMAGES, channels, size, size, generator=torch.Generator().manual_seed(0))
    encoder, twin, other = built(0), built(0), built(1)
    weights = encoder.state_dict()
    require(
        all(torch.equal(value, weights[name]) for name, value in twin.state_dict().items()),
        "one seed gave two sets of first weights; draw them from torch's own generator",
    )
    features = trained_on(encoder)
    require(bool(features.isfinite().all()), "its features are not finite")
    require(
        torch.equal(features, trained_on(twin)),
        "one seed gave two results in training; draw random numbers only from torch",
    )
    if features.requires_grad:
        features.square().mean().backward()
    gradients = [each.grad for each in encoder.parameters() if each.grad is not None]
    require(all(each.isfinite().all() for each in gradients), "its gradients are not finite")
    other.load_state_dict(encoder.state_dict())
    with torch.no_grad():
        expected = encoder.eval()(images)
        require(torch.equal(expected, encoder(images)), "it draws random numbers in evaluation mode too")
        require(
            torch.equal(expected, other.eval()(images)),
            "it depends on values outside state_dict(), so it cannot be restored; keep them in buffers",
        )
        alone = encoder(images[:1])
    require(
        alone.shape == expected[:1].shape
        and bool((alone - expected[:1]).norm() <= 1e-3 * expected[0].norm()),
        "in evaluation mode an image's features depend on the rest of its batch, or on the batch's size",
    )
    count = sum(each.numel() for each in encoder.parameters())
    found = (
        f"maps {channels}x{size}x{size} images to {encoder.features:,} features, with {count:,} parameters"
    )
    warnings = [] if gradients else ["nothing in it is trained"]
    try:
        traced(encoder, images)
    except Exception as error:
        warnings.append(f"`export` will not work, as torch.export cannot trace it: {described(error, 200)}")
    return [found], warnings


def check_data(config: DataConfig) -> Remarks:
    """Reads every item."""
    data = config.fetch_examples()
    sizes = ", ".join(
        f"{data.count(side):,} {name}" for side, name in SPLIT_NAMES.items() if data.count(side)
    )
    shape = "x".join(map(str, data.info.shape))
    return [f"gives {sizes} images of {shape} in {data.info.classes:,} classes"], list(data.notes)


def check_noise(config: NoiseConfig, classes: int) -> Remarks:
    """Checks that the seed decides the noise."""
    info, labels = replace(OWN_DATA, classes=classes), np.arange(_LABELS) % classes

    def drawn(seed: int, rate: float = config.rate) -> np.ndarray:
        at_rate = config.model_copy(update={"rate": rate})
        return flipped(labels, at_rate, info, noise_generator(config, "train", seed))

    noisy, warnings = drawn(0), []
    require(np.array_equal(noisy, drawn(0)), "one seed gave two sets of labels; draw only from `generator`")
    if np.array_equal(noisy, drawn(1)):
        warnings.append("two seeds gave the same labels, so a table's spread will not include the noise's")
    if at_zero := (drawn(0, rate=0) != labels).mean():
        warnings.append(f"it changes {at_zero:.1%} of the labels at a rate of 0")
    return [f"changes {(noisy != labels).mean():.1%} of the labels at a rate of {config.rate:g}"], warnings


def check_measure(config: MeasureConfig, classes: int) -> Remarks:
    """Checks that the predictions decide the value, whatever the order of the images."""
    generator, labels, measure = (
        torch.Generator().manual_seed(0),
        torch.arange(_LABELS) % classes,
        OwnMeasure(config),
    )
    guesses = torch.randn(_LABELS, classes, generator=generator)
    informed = (guesses + 3 * torch.eye(classes)[labels]).softmax(1)
    good, poor = measure(informed, labels), measure(guesses.softmax(1), labels)
    require(math.isfinite(good) and math.isfinite(poor), "its value is not finite")
    require(good == measure(informed, labels), "the same predictions gave two values")
    order, warnings = torch.randperm(_LABELS, generator=generator), []
    if not math.isclose(good, measure(informed[order], labels[order]), rel_tol=1e-4, abs_tol=1e-6):
        warnings.append("its value depends on the order of the images")
    if good != poor and (good < poor) != config.lower_is_better:
        warnings.append(f"if {'lower' if good < poor else 'higher'} is better, set its `lower_is_better` so")
    return [f"gives {good:.4g} for good predictions, and {poor:.4g} for guesses"], warnings
