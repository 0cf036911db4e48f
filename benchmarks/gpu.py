"""The GPU's figures, with default settings. They need no Ray."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from trainables.runtime.compute import settings_for

from . import peers
from .figures import Figure, in_turn, microseconds, ratio
from .inputs import images_and_labels, loop_for, write_cifar
from .training import our_epoch, share_of_matmul, simclr

_IMAGES, _PACKED, _ROUNDS = 51_200, 8, 3


def _packed_run(data: dict[str, Any], device: torch.device, together: Barrier) -> list[float]:
    loop = loop_for({"data": data, "network": "resnet32", "method": "elr"}, device)
    epoch, seconds = our_epoch(loop), []
    with settings_for(threads=1):
        for _ in range(1 + _ROUNDS):
            together.wait(timeout=300)
            seconds += in_turn([epoch], 1, warm=False)[0]
    return seconds[1:]  # the first epoch records the graphs


def _usual_elr_epoch(count: int, device: torch.device) -> Callable[[], None]:
    layers, width = peers.backbone("resnet32")
    model, targets = (
        nn.Sequential(layers, nn.Linear(width, 10)).to(device),
        torch.zeros(count, 10, device=device),
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.02, 0.9, weight_decay=1e-3, fused=True)
    images = peers.Images(*images_and_labels(count), peers.PAD_AND_FLIP)
    loader = peers.shuffled(images, 128, len(os.sched_getaffinity(0)) - 1)

    def epoch() -> None:
        for views, *rest in loader:
            labels, rows = (each.to(device, non_blocking=True) for each in rest)
            with peers.mixed_precision(device):
                logits = model(peers.on(device, views)).float()
            p = logits.softmax(1).clamp(1e-4, 1 - 1e-4)
            targets[rows] = 0.7 * targets[rows] + 0.3 * F.normalize(p.detach(), p=1)
            (F.cross_entropy(logits, labels) + 3 * torch.log1p(-(targets[rows] * p).sum(1)).mean()).backward()
            optimizer.step()
            optimizer.zero_grad()

    return epoch


def packed(folder: Path, device: torch.device, count: int = _IMAGES, runs: int = _PACKED) -> Figure:
    key, work = "gpu_finetune_packed", f"`resnet32` with ELR, {runs} runs to a card; one torchvision loader"
    if device.type == "cuda" and not torch.cuda.is_available():
        return Figure(key, work, [], least=10)
    data, context = write_cifar(folder, count) | {"validation": 0}, get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(runs, context) as pool:
        together = manager.Barrier(runs)
        started = [pool.submit(_packed_run, data, device, together) for _ in range(runs)]
        ours = [max(each) / runs for each in zip(*(run.result() for run in started), strict=True)]
    with settings_for(threads=1):
        [peer] = in_turn([_usual_elr_epoch(count, device)], _ROUNDS)
    detail = [microseconds(ours, peer, count, "an image"), share_of_matmul("resnet32", count, ours, device)]
    return ratio(key, work, 10, ours, peer, "; ".join(detail))


def measure(folder: Path) -> Iterator[Figure]:
    yield simclr(folder, "gpu_simclr_resnet18", "resnet18", 512, _IMAGES // 512, 5)
    yield simclr(folder, "gpu_simclr_resnet32", "resnet32", 128, _IMAGES // 128, 10)
    yield packed(folder, torch.device("cuda:0"))
