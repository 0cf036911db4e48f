"""What an epoch costs beside its steps, at CIFAR's size with ResNet-32, on one core."""

import math
import statistics
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F

from trainables.methods.crust import greedy_medoids
from trainables.methods.kit import neighbour_vote, split_by_loss
from trainables.runtime.compute import settings_for

from .figures import Figure, in_turn, use_one_core
from .inputs import loop_for, write_cifar
from .training import our_epoch

_SAMPLES, _TIMED_STEPS, _ROUNDS = 50_000, 20, 3


def measure(folder: Path) -> Iterator[Figure]:
    use_one_core()
    torch.manual_seed(0)
    base = {"data": write_cifar(folder, _SAMPLES), "network": "resnet32"}
    loop = loop_for(base | {"balanced_batches": _TIMED_STEPS}, torch.device("cpu"))
    labels = F.one_hot(torch.arange(_SAMPLES) % 10).float()
    embeddings = F.normalize(labels @ torch.randn(10, 50) + torch.randn(_SAMPLES, 50))
    gradients = ((2 * torch.randn(_SAMPLES, 10)).softmax(1) - labels) @ torch.randn(10, 64)
    losses = torch.rand(_SAMPLES) ** 3

    def score() -> None:
        loop.method.eval()
        loop.score(1)

    extras = {
        "rrl_neighbours": lambda: neighbour_vote(None, embeddings, labels, 200, 0.3),
        "crust_medoids": lambda: [
            greedy_medoids(each, math.floor(len(each) / 2)) for each in gradients.chunk(10)
        ],
        "dividemix_mixture": lambda: [split_by_loss(losses, 10) for _ in range(2)],
    }
    with settings_for(threads=1):
        per_image = statistics.median(in_turn([our_epoch(loop)], _ROUNDS)[0]) / (_TIMED_STEPS * 128)
        *others, scoring = in_turn([*extras.values(), score], _ROUNDS, warm=False)
    names = ["RRL's neighbours", "CRUST's medoids", "DivideMix's two mixture fits"]
    for key, name, seconds in zip(extras, names, others, strict=True):
        shares = [100 * each / (per_image * _SAMPLES) for each in seconds]
        work = f"{name} for 50,000 samples, against a `resnet32` epoch"
        yield Figure(key, work, shares, "%", most=25, detail=f"{statistics.median(seconds):.1f} s")
    epoch = per_image * len(loop.method.setup.train)
    detail = f"{statistics.median(scoring):.1f} s against {epoch:.0f} s, scaled from {_TIMED_STEPS} steps"
    shares = [100 * each / epoch for each in scoring]
    yield Figure(
        "scoring", "Scoring and auditing, against a `resnet32` epoch", shares, "%", most=15, detail=detail
    )
