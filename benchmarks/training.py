"""Pretraining epochs beside lightly's."""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from study.config.spec import StageResources
from study.jobs.cost import training_flop
from trainables import Epoch
from trainables.networks.config import NetworkConfig
from trainables.runtime.compute import settings_for
from trainables.runtime.replay import Replay
from trainables.training.loop import Loop

from .figures import Figure, apart, in_turn, matmul_rate, microseconds, ratio, use_one_core
from .inputs import images_and_labels, loop_for, write_cifar
from .peers import lightly_epoch


def our_epoch(loop: Loop) -> Callable[[], object]:
    """The steps of an epoch, with default resources and without its scoring."""
    method, random = loop.method, np.random.default_rng(0)
    phase = method.phases(method.config, method.setup.epochs)[0]
    optimizer = loop.optimizer_for(phase)
    replay = Replay(StageResources().compile, loop.device, method.setup.batch_size)

    def epoch() -> None:
        with replay.active():
            loop.take_steps(Epoch(phase, 0, method.setup, random), optimizer)

    return epoch


def share_of_matmul(network: str, images: int, seconds: list[float], device: torch.device) -> str:
    reached = images * training_flop(NetworkConfig(name=network), (3, 32, 32)) / statistics.median(seconds)
    rate = matmul_rate(device)
    return f"{reached / rate:.0%} of the matrix-multiply rate, {rate / 1e9:,.0f} GFLOP/s"


def simclr(folder: Path, key: str, network: str, batch: int, steps: int, least: float) -> Figure:
    on_gpu, count = key.startswith("gpu"), batch * steps
    device, work = (
        torch.device("cuda:0" if on_gpu else "cpu"),
        f"Pretraining `{network}`, batch {batch}; lightly",
    )
    if on_gpu and not torch.cuda.is_available():
        return Figure(key, work, [], least=least)
    data = write_cifar(folder, count) | {"validation": 0}
    loop = loop_for({"data": data, "network": network, "pretrain": {"batch_size": batch}}, device)
    workers = len(os.sched_getaffinity(0)) - 1  # on one core, none is the fastest
    make = partial(lightly_epoch, images_and_labels(count)[0], network, batch, device, workers)
    with apart(make) as lightly, settings_for(threads=1):
        ours, peer = in_turn([our_epoch(loop), lightly], 3 if on_gpu else 5)
    detail = [
        microseconds(ours, peer, 2 * count, "a view"),
        share_of_matmul(network, 2 * count, ours, device),
    ]
    return ratio(key, work, least, ours, peer, "; ".join(detail))


def measure(folder: Path) -> Iterator[Figure]:
    use_one_core()
    yield simclr(folder, "simclr_convnet4", "convnet4", 128, 40, 4.5)
    yield simclr(folder, "simclr_resnet32", "resnet32", 128, 5, 1.4)
