"""Times a few steps of a network on made-up images, for an estimate of how long a study takes."""

import time
from collections.abc import Callable
from typing import NamedTuple

import torch

from .augment.views import ViewConfig, random_view
from .networks.config import NetworkConfig
from .networks.network import Encoder

_SECONDS, _LEAST_TIMINGS = 0.15, 2
# A run also fetches batches, takes a loss, updates and saves, and is slower on average than at its best.
# With `convnet4` that comes to about 1.45 times the bare step. Large networks should come closer to 1.
_WHOLE_OVER_BARE = 1.3


class Pace(NamedTuple):
    """Seconds for each image."""

    training: float
    scoring: float


def measure_pace(
    network: NetworkConfig, shape: tuple[int, int, int], views: ViewConfig, batch: int, device: torch.device
) -> Pace:
    channels, height, _ = shape
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        encoder = Encoder(network, height, [0.5] * channels, [0.25] * channels).to(device)
        images = torch.rand(batch, *shape, device=device).contiguous(memory_format=torch.channels_last)

        def train() -> None:  # with no optimizer: its step is brief, and torch takes seconds to build one
            encoder(random_view(images, views)).square().mean().backward()
            encoder.zero_grad()

        training = _least_seconds(train, device)
        with torch.no_grad():
            scoring = _least_seconds(lambda: encoder.eval()(images), device)
    return Pace(_WHOLE_OVER_BARE * training / batch, _WHOLE_OVER_BARE * scoring / batch)


def _least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The least, because the first calls also choose kernels and claim memory."""
    timings: list[float] = []
    while len(timings) < _LEAST_TIMINGS or sum(timings[1:]) < _SECONDS:
        started = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        timings.append(time.perf_counter() - started)
    return min(timings)
