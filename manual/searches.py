"""Records the curves of many settings on small tasks, and replays searches on them with a study's own code."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from search_spaces.paths import Tree
from trainables.data.examples import Side
from trainables.data.noise.label_files import fitted_labels
from trainables.data.split import as_floats
from trainables.features.embedding import frozen_encoder
from trainables.networks.config import NetworkConfig
from trainables.sources.built_in import BuiltIn


class Task(NamedTuple):
    model: str  # `head` or `convnet`
    data: str
    noise: str  # a kind and its rate, or `human` and a set of CIFAR-10N's labels
    method: str


TASKS = {
    # The rules were chosen on these.
    "tuning": [
        Task("head", "fashion_mnist", "symmetric 0.4", "ce"),
        Task("convnet", "fashion_mnist", "symmetric 0.4", "ce"),
        Task("head", "cifar10", "human worst", "gce"),
        Task("convnet", "cifar10", "human worst", "ce"),
        Task("head", "fashion_mnist", "asymmetric 0.3", "elr"),
        Task("convnet", "fashion_mnist", "asymmetric 0.3", "gce"),
        Task("head", "cifar10", "symmetric 0.7", "ce"),
        Task("convnet", "fashion_mnist", "symmetric 0.7", "elr"),
        Task("head", "fashion_mnist", "symmetric 0.7", "gce"),
        Task("head", "cifar10", "asymmetric 0.4", "ce"),
        Task("head", "cifar10", "human random1", "elr"),
    ],
    # These were fixed before any curve was recorded. They share no image with the others.
    "fresh": [
        Task("head", "fashion_mnist", "symmetric 0.3", "gce"),
        Task("head", "fashion_mnist", "symmetric 0.5", "elr"),
        Task("head", "fashion_mnist", "symmetric 0.7", "ce"),
        Task("head", "fashion_mnist", "asymmetric 0.2", "ce"),
        Task("head", "fashion_mnist", "asymmetric 0.4", "gce"),
        Task("head", "cifar10", "symmetric 0.4", "ce"),
        Task("head", "cifar10", "symmetric 0.6", "sce"),
        Task("head", "cifar10", "asymmetric 0.3", "elr"),
        Task("head", "cifar10", "human worst", "ce"),
        Task("head", "cifar10", "human worst", "elr"),
        Task("head", "cifar10", "human random2", "gce"),
        Task("convnet", "fashion_mnist", "symmetric 0.3", "elr"),
        Task("convnet", "fashion_mnist", "symmetric 0.5", "gce"),
        Task("convnet", "fashion_mnist", "symmetric 0.7", "ce"),
        Task("convnet", "fashion_mnist", "asymmetric 0.4", "ce"),
        Task("convnet", "cifar10", "symmetric 0.4", "ce"),
        Task("convnet", "cifar10", "asymmetric 0.3", "gce"),
        Task("convnet", "cifar10", "human worst", "elr"),
        Task("convnet", "cifar10", "human random2", "ce"),
    ],
}
POOL, TESTED = 8000, 2000  # the training and test images of a set of tasks. Each task draws from the pool
EPOCHS, SIDE = 20, 16
_LIMITS = {"head": 3000, "convnet": 2000}


def study_of(group: str, number: int, folder: Path) -> Tree:
    """Returns the study that searches a task by default. `folder` has CIFAR-10N's labels, and gets arrays."""
    task = TASKS[group][number]
    kind, amount = task.noise.split()
    x, x_test = np.load(_inputs_file(group, task, folder)).values()
    train, test = (each.given[rows] for each, rows in _parts(group, task.data))
    base: Tree = {"method": task.method, "epochs": EPOCHS}
    if kind == "human":
        [(pool, rows), _] = _parts(group, task.data)
        train = fitted_labels(str(folder / "CIFAR-10_human.pt"), amount, pool.given, pool.info, True)[rows]
    else:
        base["noise"] = {"kind": kind, "rate": float(amount)} | (
            {"map": task.data} if kind == "asymmetric" else {}
        )
    if task.model == "convnet":
        base |= {"network": {"name": "convnet4", "width": 0.5}, "augment": "none"}
    data = {"dataset": "arrays", "x": x, "y": train, "x_test": x_test, "y_test": test}
    data |= {"limit": _LIMITS[task.model], "split_by": "position", "split_seed": number}
    return {"name": f"{group}-{number}", "base": base | {"data": data}, "search": {}}


def _parts(group: str, dataset: str) -> Iterator:
    examples, first = BuiltIn(dataset=dataset).fetch_examples(), list(TASKS).index(group)
    yield examples.on(Side.TRAIN), slice(first * POOL, (first + 1) * POOL)
    # A copy of CIFAR-10 may list its test images by class.
    in_turn, in_a_block = slice(first, None, 5), slice(first * TESTED, (first + 1) * TESTED)
    yield examples.on(Side.TEST), in_turn if dataset == "cifar10" else in_a_block


def _inputs_file(group: str, task: Task, folder: Path) -> Path:
    """A convnet gets small images. A head gets Fashion-MNIST's as vectors, and a ResNet's view of CIFAR-10."""
    file = folder / f"{group}-{task.data}-{task.model}.npz"
    if not file.exists():
        parts = [
            as_floats(torch.from_numpy(each.inputs[each.row[rows]]))
            for each, rows in _parts(group, task.data)
        ]
        if task[:2] == ("head", "cifar10"):
            encoder = frozen_encoder(NetworkConfig(name="timm/resnet18.a1_in1k", size=64), (3, 32, 32))
            parts = [torch.cat([encoder(batch) for batch in each.split(128)]) for each in parts]
        else:
            parts = [(255 * F.adaptive_avg_pool2d(each, SIDE)).round().permute(0, 2, 3, 1) for each in parts]
            parts = [each.flatten(1) if task.model == "head" else each.byte() for each in parts]
        np.savez(file, *(each.numpy() for each in parts))
    return file
