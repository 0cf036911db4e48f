"""Each method against cross-entropy, on a set small enough for cross-entropy to memorise its wrong labels.

All figures are of the last epoch. Every method has its defaults.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

import pytest
import torch
from support import CPU

from study.config.resolve import resolve
from trainables.methods.registry import METHODS
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning

RUN = {
    "data": {"dataset": "digits", "limit": 640, "validation": 0.2},
    "noise": {"kind": "symmetric", "rate": 0.5},
    "epochs": 20,
}
CLEARLY = 5  # points of accuracy
# Another CPU's rounding moves a run by a few points, so the methods that gain least are averaged over seeds.
SEEDS = {"mixup": range(5), "d2l": range(3), "decoupling": range(3), "mentornet": range(3)}
SELECTING = [
    "crust",
    "co_teaching",
    "mentornet",
    "incv",
    "dividemix",
    "rrl",
    "sop",
    "promix",
    "turn",
    "cufit",
    "jocor",
    "ssr",
    "disc",
]


class NoJournal:
    def restore(self):
        return None

    def record(self, curves, checkpoint, pausing):
        pass


@cache
def last_epoch(name, seed):
    """Returns the last epoch's measures, and the percentage of training labels that are right."""
    config = resolve(RUN | {"method": {"name": name}}, Path.cwd())
    assembly = finetuning(config, examples_for(config.data, config.noise), seed, CPU)
    loop, phases = assembly.loop, config.method_class.phases(config.method, config.epochs)
    if not any(phase.from_best for phase in phases):  # scoring every epoch would take half of the time
        loop = replace(
            loop, score=lambda done: assembly.loop.score(done) if done == config.total_epochs else {}
        )
    counts = torch.tensor(assembly.noise_matrix)
    return loop.run(NoJournal()).curves[-1], float(100 * counts.trace() / counts.sum())


def mean(measure, name, seeds):
    return fmean(last_epoch(name, seed)[0][measure] for seed in seeds)


def test_cross_entropy_memorises_the_wrong_labels():
    assert mean("fit/wrong_labels_memorised", "ce", [0, 1, 2]) > 90


@pytest.mark.parametrize("name", [name for name in METHODS if name != "ce"])
def test_a_robust_method_ends_clearly_above_cross_entropy(name):
    seeds = SEEDS.get(name, [0])
    assert mean("test_acc", name, seeds) > mean("test_acc", "ce", seeds) + CLEARLY
    assert ("selection/precision" in last_epoch(name, 0)[0]) == (name in SELECTING)


@pytest.mark.parametrize("name", SELECTING)
def test_a_selecting_method_picks_labels_that_are_cleaner_than_the_whole(name):
    row, right = last_epoch(name, 0)
    assert row["selection/precision"] > right + 10
    assert row["selection/recall"] > 50
