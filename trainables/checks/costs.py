"""Measures a run's time and memory on made-up inputs, for a study's estimate and its share of a card."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.catalog import DatasetInfo
from ..data.split import as_floats
from ..features.embedding import embedding_batch
from ..made_up import MadeUpRun, Sample, dry_steps
from ..methods.base import Epoch, Method
from ..networks.config import NetworkConfig
from ..networks.network import Encoder, blank_encoder
from ..run_config import RunConfig
from ..runtime.compute import settings_for
from ..runtime.replay import WARM_UP_CALLS
from ..runtime.seeding import seeded

_SECONDS = 0.15  # quick work is repeated for this long
_SHORT_WARMUP = 0.15  # a warm-up below this share of the epochs is not timed apart
_HEAD_OPTIMIZER = 1.4  # a head is so small that the optimizer, which is not timed, adds this much
_ROUGH_IMAGES = 8
_FEWEST_IMAGES = 2  # that BatchNorm trains on
_MOST_STEPS = 4  # in a timed epoch, as a multiple of the usual number; a first epoch may take many more


class Pace(NamedTuple):
    """Seconds for each image."""

    training: float  # for one epoch, with all its views, networks and work between the steps
    scoring: float


def finetuning_pace(
    run: RunConfig, info: DatasetInfo, sample: Sample, device: torch.device, dimension: int | None = None
) -> Pace:
    """Returns the pace of the run's method, averaged over its warm-up and its later epochs.

    `dimension` is the length of the frozen features, for a run that has them.
    """
    info = replace(info, shape=(dimension, 1, 1)) if dimension else info
    with seeded(device, "timing"):
        method = MadeUpRun.of(run, info, sample, device).method()
        train = method.setup.train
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
    with seeded(device, "timing"):
        objective = MadeUpRun.of(run, info, sample, device).objective()
        seconds = _epoch_seconds(objective, objective.setup.epochs // 2)
    return Pace(seconds / len(objective.setup.train), 0.0)


def rough_pace(network: NetworkConfig, shape: tuple[int, int, int]) -> float:
    """Returns the seconds for one image's plain training pass on the CPU, from two small batches."""
    return _pass_seconds(blank_encoder(network, shape), shape, _ROUGH_IMAGES)


def embedding_seconds(network: NetworkConfig, shape: Sequence[int], most: int, device: torch.device) -> float:
    """Returns the time to embed one image, from a batch of at most `most` through random weights."""
    encoder = blank_encoder(network, shape).eval().to(device)
    with torch.inference_mode():
        return _pass_seconds(encoder, shape, max(2, min(most, embedding_batch(network, shape, device))))


def _pass_seconds(encoder: Encoder, shape: Sequence[int], images: int) -> float:
    """Returns the time for each image of a batch, with the backward pass if there are gradients."""
    device = encoder.mean.device
    with seeded(device, "timing"):
        pixels = torch.randint(256, (images, *shape[1:], shape[0]), dtype=torch.uint8)
        for _ in range(2):  # the first pass chooses kernels and claims memory
            started = time.perf_counter()
            if (features := encoder(as_floats(pixels.to(device))).cpu()).requires_grad:
                features.square().mean().backward()
    return (time.perf_counter() - started) / images


def _epoch_seconds(method: Method, epochs_before: int) -> float:
    setup = method.setup
    for phase in method.phases(method.config, setup.epochs):
        method.enter(phase)
        if epochs_before < phase.epochs:
            break
        epochs_before -= phase.epochs

    def train() -> object:
        epoch = Epoch(phase, epochs_before, setup, np.random.default_rng(0))
        return list(dry_steps(method, epoch, _MOST_STEPS * setup.steps))

    return _seconds(train, setup.train.labels.device)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """Returns the median time of `work`, without the first calls, which choose kernels and record graphs."""
    timings: list[float] = []
    first = WARM_UP_CALLS if device.type == "cuda" else 1
    while sum(timings[first:]) < _SECONDS and len(timings) < 100:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        timings.append(time.perf_counter() - started)
    return float(np.median(timings[first:]))


class Footprint(NamedTuple):
    """A network's sizes, in bytes."""

    weights: int
    activations: float  # for each image: all that the forward pass keeps for the backward pass
    widest: float  # for each image: the largest of those tensors


@cache
def footprint(network: NetworkConfig, shape: tuple[int, int, int], bfloat16: bool) -> Footprint:
    """Returns the footprint of `network` on images of `shape`, from one forward pass in float32.

    In bfloat16 the floating-point activations are taken to be half as large.
    """
    kept: dict[int, Tensor] = {}  # by storage, which views and in-place results share

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor.detach()

    def bytes_per_image(tensor: Tensor) -> float:
        scale = 0.5 if bfloat16 and tensor.dtype == torch.float32 else 1
        return scale * tensor.untyped_storage().nbytes() / _FEWEST_IMAGES

    with torch.random.fork_rng(devices=[]), torch.enable_grad(), settings_for(torch.get_num_threads()):
        encoder = blank_encoder(network, shape)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            encoder(torch.rand(_FEWEST_IMAGES, *shape))
    weights = {each.untyped_storage().data_ptr(): each.nbytes for each in encoder.state_dict().values()}
    sizes = [bytes_per_image(tensor) for address, tensor in kept.items() if address not in weights]
    return Footprint(sum(weights.values()), sum(sizes), max(sizes, default=0))
