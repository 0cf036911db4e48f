"""The small tasks on which searches are replayed, and the recording of their curves."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import qmc

from search_spaces.paths import Tree
from study import load_study
from trainables.data.examples import Examples, Side
from trainables.data.labelling import Fold
from trainables.data.noise.label_files import fitted_labels
from trainables.data.split import as_floats
from trainables.features.embedding import frozen_encoder
from trainables.measures.scoring import percent, reported_scores
from trainables.networks.config import NetworkConfig
from trainables.run_config import RunConfig
from trainables.runtime.compute import settings_for
from trainables.selection import Row
from trainables.sources.built_in import BuiltIn
from trainables.training.finetune import finetuning
from trainables.training.folds import CrossValidation
from trainables.training.loop import Loop
from trainables.training.stack import run_together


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
LIMITS = {"head": 3000, "convnet": 2000}


def study_of(group: str, number: int, folder: Path) -> Tree:
    """Returns the study that searches a task by default. `folder` has CIFAR-10N's labels, and gets arrays."""
    task = TASKS[group][number]
    kind, amount = task.noise.split()
    x, x_test = np.load(_inputs_file(group, task, folder)).values()
    (pool, rows), (tests, tested) = _parts(group, task.data)
    train, test = pool.given[rows], tests.given[tested]
    base: Tree = {"method": task.method, "epochs": EPOCHS}
    if kind == "human":
        train = fitted_labels(str(folder / "CIFAR-10_human.pt"), amount, pool.given, pool.info, True)[rows]
    else:
        base["noise"] = {"kind": kind, "rate": float(amount)}
    if kind == "asymmetric":
        base["noise"]["map"] = task.data
    if task.model == "convnet":
        base |= {"network": {"name": "convnet4", "width": 0.5}, "augment": "none"}
    data = {"dataset": "arrays", "x": x, "y": train, "x_test": x_test, "y_test": test}
    data |= {"limit": LIMITS[task.model], "split_by": "position", "split_seed": number}
    return {"name": f"{group}-{number}", "base": base | {"data": data}, "search": {}}


def _parts(group: str, dataset: str) -> Iterator[tuple[Examples, slice]]:
    examples, first = BuiltIn(dataset=dataset).fetch_examples(), list(TASKS).index(group)
    yield examples.on(Side.TRAIN), slice(first * POOL, (first + 1) * POOL)
    # A copy of CIFAR-10 may list its test images by class.
    in_turn, in_a_block = slice(first, None, 5), slice(first * TESTED, (first + 1) * TESTED)
    yield examples.on(Side.TEST), in_turn if dataset == "cifar10" else in_a_block


def _inputs_file(group: str, task: Task, folder: Path) -> Path:
    """A convnet gets small images. A head gets Fashion-MNIST's pixels, or a ResNet's view of CIFAR-10."""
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


POINTS = {"head": 64, "convnet": 32}
SEEDS, FOLDS = 2, 5
MEASURES = ["val_acc", "val_soft", "test_acc"]


class _NoJournal:
    def restore(self) -> None: ...

    def record(self, *_: object, **__: object) -> None: ...


def _loop(config: RunConfig, data: Examples, seed: int, fold: Fold | None = None) -> Loop:
    """Returns a run that takes only `MEASURES`, since a run's others would take longer than its training."""
    made = finetuning(config, data, seed, torch.device("cpu"), fold=fold)
    method, test, validator = made.loop.method, made.examiner._splits["test"], made.validator

    def score(_: int) -> Row:
        accuracy = np.nan if fold else percent(reported_scores(method, test).argmax(1) == test.labels)
        return validator.score(method) | {"test_acc": accuracy}

    return replace(made.loop, score=score)


@settings_for(threads=1)
def record(group: str, number: int, folder: Path) -> dict[str, np.ndarray]:
    """Trains a task at Sobol points of its default space: with each seed, and a head also in folds.

    `curves` is indexed by run (the seeds, then their folds), point, epoch and measure.
    """
    model, [cell] = TASKS[group][number].model, load_study(study_of(group, number, folder)).cells
    places = qmc.Sobol(len(cell.space), seed=number).random(POINTS[model])
    data, configs = cell.config.data.fetch_examples(), []
    for place in places:
        values = {}
        for (path, each), share in zip(cell.space.items(), place.tolist(), strict=True):
            low, high = each.values
            values[path] = low * (high / low) ** share if each.kind == "log" else low + share * (high - low)
        configs.append(cell.configure(values))
    runs, seeds, journal = [], range(100 * number, 100 * number + SEEDS), _NoJournal()
    for seed in seeds:
        loops = [(_loop(config, data, seed), journal) for config in configs]
        runs.append(run_together(loops) if model == "head" else [loop.run(journal) for loop, _ in loops])
    for seed in seeds if model == "head" else []:
        folds = [Fold(each, FOLDS) for each in range(FOLDS)]
        crossed = [
            CrossValidation([_loop(each, data, seed, fold) for fold in folds], journal) for each in configs
        ]
        outcomes = run_together([run for each in crossed for run in each.runs])
        runs.append([each.outcome(outcomes[FOLDS * n : FOLDS * (n + 1)]) for n, each in enumerate(crossed)])
    curves = np.full((len(runs), len(configs), EPOCHS, len(MEASURES)), np.nan, np.float32)
    for run, outcomes in enumerate(runs):
        for point, outcome in enumerate(outcomes):
            for epoch, row in enumerate(outcome.curves):
                curves[run, point, epoch] = [row[name] for name in MEASURES]
    return {f"{group} {number} places": places, f"{group} {number} curves": curves.round(2)}
