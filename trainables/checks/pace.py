"""Times a short epoch of a method on made-up images, for an estimate of how long a study takes."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from ..data.catalog import DatasetInfo
from ..data.split import Split, VectorSplit
from ..head import HeadFactory
from ..methods.base import Epoch, Method, Setup
from ..networks.config import NetworkConfig
from ..networks.factory import NetworkFactory
from ..networks.network import Encoder
from ..objectives.registry import find_objective
from ..run_config import RunConfig

_SECONDS = 0.15  # quick work is repeated for this long
_NOISE_RATE = 0.2  # for a method that is told one
_SHORT_WARMUP = 0.15  # a warm-up below this share of the epochs is not timed apart
_HEAD_OPTIMIZER = 1.4  # a head is so small that the optimizer, which is not timed, adds this much
_ROUGH_IMAGES = 8
_MOST_STEPS = 4  # in a timed epoch, as a multiple of the usual number; a first epoch may take many more


class Pace(NamedTuple):
    """Seconds for each image."""

    training: float  # for one epoch, with all its views, networks and work between the steps
    scoring: float


class Sample(NamedTuple):
    """The size of the epoch that is timed."""

    batch_size: int
    steps: int


def finetuning_pace(
    run: RunConfig, info: DatasetInfo, sample: Sample, device: torch.device, dimension: int | None = None
) -> Pace:
    """Returns the pace of the run's method, averaged over its warm-up and its later epochs.

    `dimension` is the length of the frozen features, for a run that has them.
    """
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        train, networks = (
            made_up_vectors(run, info, dimension or info.shape[0], sample, device)
            if run.on_vectors
            else made_up_images(run, info, sample, device, run.freeze_encoder)
        )
        setup = Setup(train, info.classes, run.epochs, sample.batch_size, run.augment, networks, _NOISE_RATE)
        method = run.method_class(run.method, setup).to(device)
        warmup, total = method.warmup_epochs(run.method, run.epochs), run.total_epochs
        stretches = [range(warmup), range(warmup, total)]
        if not _SHORT_WARMUP * total < warmup < total:
            stretches = [range(total)]
        seconds = sum(len(each) * _epoch_seconds(method, each[len(each) // 2]) for each in stretches) / total
        method.eval()
        with torch.no_grad():
            scoring = _seconds(lambda: [method.predict(images) for images in train.in_order()], device)
    if run.on_vectors and "optim" not in method.ignores:
        seconds *= _HEAD_OPTIMIZER
    return Pace(seconds / len(train), scoring / len(train))


def pretraining_pace(run: RunConfig, info: DatasetInfo, sample: Sample, device: torch.device) -> Pace:
    """Returns the pace of the run's pretraining, whose rare scoring is left out."""
    config = run.pretrain
    assert config is not None
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        train, networks = made_up_images(run, info, sample, device, frozen=False)
        setup = Setup(train, info.classes, config.epochs, sample.batch_size, config.views, networks)
        objective = find_objective(config.objective)(config, setup).to(device)
        seconds = _epoch_seconds(objective, config.epochs // 2)
    return Pace(seconds / len(train), 0.0)


def rough_pace(network: NetworkConfig, shape: tuple[int, int, int]) -> float:
    """Returns the seconds for one image's plain training pass on the CPU, from two small batches."""
    with torch.random.fork_rng(devices=[]):
        encoder = Encoder(network, shape[1], [0.5] * shape[0], [0.25] * shape[0])
        images = torch.rand(_ROUGH_IMAGES, *shape)
        for _ in range(2):  # the first pass chooses kernels and claims memory
            started = time.perf_counter()
            if (features := encoder(images)).requires_grad:
                features.square().mean().backward()
    return (time.perf_counter() - started) / _ROUGH_IMAGES


def made_up_vectors(
    run: RunConfig, info: DatasetInfo, dimension: int, sample: Sample, device: torch.device
) -> tuple[Split, HeadFactory]:
    """Returns random vectors, and the run's heads for them."""
    rows = torch.arange(sample.batch_size * sample.steps, device=device)
    vectors = torch.randn(len(rows), 1 + run.stored_views, dimension, device=device)
    train = VectorSplit(vectors, rows, rows % info.classes)
    return train, HeadFactory(info, train.moments(), 0, device, run.head_layers)


def made_up_images(
    run: RunConfig, info: DatasetInfo, sample: Sample, device: torch.device, frozen: bool
) -> tuple[Split, NetworkFactory]:
    """Returns random images, and networks with random weights, so that nothing is read or downloaded."""
    (channels, height, width), count = info.shape, sample.batch_size * sample.steps
    pixels = torch.randint(256, (count, height, width, channels), dtype=torch.uint8, device=device)
    rows = torch.arange(count, device=device)
    network = run.network.model_copy(update={"pretrained": False, "weights": None, "weights_prefix": None})
    normalisation = [0.5] * channels, [0.25] * channels
    networks = NetworkFactory(network, info, normalisation, 0, device, frozen=frozen, is_blank=True)
    return Split(pixels, rows, rows % info.classes), networks


def _epoch_seconds(method: Method, epochs_before: int) -> float:
    """Times one epoch. It has no optimizer, whose step is brief and which torch takes seconds to import."""
    setup = method.setup
    for phase in method.phases(method.config, setup.epochs):
        method.enter(phase)
        if epochs_before < phase.epochs:
            break
        epochs_before -= phase.epochs

    def train() -> None:
        method.train()
        epoch = Epoch(phase, epochs_before, setup, np.random.default_rng(0))
        for losses in itertools.islice(method.epoch(epoch), _MOST_STEPS * setup.steps):
            terms = losses.values() if isinstance(losses, dict) else [losses]
            torch.autograd.backward([term for term in terms if term.requires_grad])
            method.zero_grad()

    return _seconds(train, setup.train.labels.device)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """Returns the median time of `work`, without its first call, which chooses kernels and claims memory."""
    timings: list[float] = []
    while sum(timings[1:]) < _SECONDS and len(timings) < 100:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        timings.append(time.perf_counter() - started)
    return float(np.median(timings[1:]))
