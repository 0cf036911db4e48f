"""Heads that train as one computation end exactly as each does alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import CPU, MemoryJournal, untimed

from search_spaces.paths import expand
from study.config.resolve import resolve
from trainables.data.resident import Resident
from trainables.measures.scoring import _is_in_top
from trainables.methods.registry import METHODS, find_method
from trainables.runtime.compute import settings_for
from trainables.training import stack
from trainables.training.finetune import finetuning

BASE = {
    "data": {"dataset": "digits", "limit": 200},
    "noise": {"kind": "symmetric", "rate": 0.3},
    "features": {},
    "epochs": 3,
    "batch_size": 24,
}
VECTORS = np.random.default_rng(0).standard_normal((1797, 3, 64), np.float32)
PLAIN = VECTORS[:, :1].copy()
STACKABLE = [name for name in METHODS if stack.can_stack(find_method(name))]
OWN_SETTINGS = {
    "gce": [{"q": 0.31, "k": 0.1}, {"q": 0.77}, {"q": 0.9, "k": 0.15}],
    "elr": [{"lam": 1.3, "beta": 0.61}, {"lam": 7}, {"beta": 0.93}],
    "sce": [{"alpha": 0.37}, {"beta": 0.21}, {"alpha": 0}],
    "nce_rce": [{"alpha": 0.37}, {"beta": 0.21}, {"beta": 0}],
}


def loops_of(runs):
    loops = []
    with Resident().serving():
        for settings in map(dict, runs):
            seed, config = settings.pop("seed", 0), resolve(expand("", BASE | settings), Path.cwd())
            data, features = config.data.fetch_examples(), VECTORS if config.stored_views else PLAIN
            loops.append(finetuning(config, data, seed, CPU, features=[features]).loop)
    return loops


@pytest.fixture
def widths(monkeypatch):
    """The number of runs in each epoch that several took together."""
    seen, take_steps = [], stack._take_steps

    def noting(runs):
        seen.extend([len(runs)] if len(runs) > 1 else [])
        take_steps(runs)

    monkeypatch.setattr(stack, "_take_steps", noting)
    return seen


def together(runs):
    return stack.run_together([(loop, MemoryJournal()) for loop in loops_of(runs)])


def assert_alike(outcome, other, tolerance):
    assert outcome.status == other.status
    torch.testing.assert_close(outcome.kept, other.kept, atol=tolerance, rtol=0)
    assert untimed(outcome.curves) == [pytest.approx(row, abs=1e-4) for row in untimed(other.curves)]


def assert_as_alone(runs, outcomes):
    """A lone head trains as a stack of one. The plain loop rounds otherwise, which a high rate magnifies."""
    for run, outcome, loop in zip(runs, outcomes, loops_of(runs), strict=True):
        assert_alike(outcome, *together([run]), 0)
        if loop.optim.lr <= 0.1:
            assert_alike(outcome, loop.run(MemoryJournal()), 1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", STACKABLE)
def test_trials_end_bit_for_bit_as_they_do_alone_even_at_a_chaotic_rate(name, threads, widths):
    settings = OWN_SETTINGS.get(name, [{}] * 3)
    runs = [
        {"method": {"name": name, **own}, "optim.lr": rate, "optim.weight_decay": rate}
        for own, rate in zip(settings, [0.3, 0.03, 0.003], strict=True)
    ]
    with settings_for(threads):
        assert_as_alone(runs, together(runs))
    assert widths == [3] * 3


@pytest.mark.parametrize(
    "runs",
    [
        [{"optim.name": name, "optim.lr": 0.1} for name in ("sgd", "adam", "lars")],
        [{"optim": {"name": "sgd", "lr": 0.1, "momentum": momentum}} for momentum in (0, 0.5)],
        [
            {"optim": {"clip": 0.1, "decay_norms": False}},
            {"optim": {"schedule": "linear", "late_beta1": 0.1}},
        ],
        [{"method": "elr", "seed": seed, "noise.rate": rate} for seed in (0, 1) for rate in (0.1, 0.5)],
        [{"data.split_seed": fold, "optim.lr": rate} for fold in (1, 2) for rate in (0.1, 0.01)],
        [{"balance": kind} for kind in ("logit", "weights", None)],
        [{"balanced_batches": 4, "noise.rate": rate} for rate in (0.1, 0.5)],
        [{"features.views": 2, "optim.lr": rate} for rate in (0.1, 0.01)],
    ],
    ids=["optimizers", "momentum", "schedules", "labels", "rows", "balance", "balanced batches", "views"],
)
def test_runs_that_differ_in_more_share_a_stack(runs, widths):
    assert_as_alone(runs, together(runs))
    assert widths == [len(runs)] * 3


def test_runs_of_other_shapes_or_views_take_their_steps_apart(widths):
    runs = [{}, {"batch_size": 16}, {"seed": 1}, *({"features.views": 2, "seed": seed} for seed in (0, 1))]
    assert_as_alone(runs, together(runs))
    assert widths == [2] * 3


def test_a_run_that_diverges_harms_no_other(widths):
    runs = [{"method": "elr", "optim": {"name": "sgd", "lr": rate}} for rate in (0.1, 1e30, 0.01)]
    outcomes = together(runs)
    assert [each.status for each in outcomes] == ["done", "diverged", "done"] and widths == [3, 2, 2]
    assert_as_alone(runs, outcomes)


def test_runs_go_on_together_from_the_checkpoints_of_other_epochs(widths):
    runs = [{"method": "elr", "optim.lr": rate} for rate in (0.3, 0.1, 0.01)]
    journals = [MemoryJournal() for _ in runs]
    stack.run_together([(loops_of(runs)[0], journals[0])], until=2)
    paused = stack.run_together(list(zip(loops_of(runs), journals, strict=True)), until=1)
    assert [(each.status, len(each.curves)) for each in paused] == [("paused", 2), *[("paused", 1)] * 2]
    assert_as_alone(runs, stack.run_together(list(zip(loops_of(runs), journals, strict=True))))
    assert widths == [2, 2, 3]


def test_a_subclass_is_not_stacked_unless_it_says_so():
    assert {"ce", "gce", "elr"} <= set(STACKABLE)
    assert not stack.can_stack(type("Own", (find_method("gce"),), {}))


@pytest.mark.parametrize("classes", [2, 5, 6, 12])
def test_counting_rivals_agrees_with_topk_under_ties_and_nan(classes):
    random = torch.Generator().manual_seed(classes)
    scores = torch.randint(6, (500, classes), generator=random).float()
    scores[torch.rand(scores.shape, generator=random) < 0.05] = torch.nan
    labels = torch.randint(classes + 1, (500,), generator=random)
    expected = (scores.topk(min(5, classes)).indices == labels[:, None]).any(1)
    assert torch.equal(_is_in_top(5, scores, labels), expected)


@pytest.mark.parametrize(
    "reach",
    [
        lambda method, batch: method.targets.mean(),
        lambda method, batch: method.targets[batch.labels].sum(),
        lambda method, batch: method.network(2 * batch.images).sum(),
        lambda method, batch: method.network.classifier.weight.norm(),
    ],
    ids=["a whole buffer", "other rows", "other inputs", "the weights"],
)
def test_a_loss_that_reaches_beyond_its_batch_is_refused_and_never_wrong(reach, monkeypatch):
    elr = find_method("elr")
    monkeypatch.setattr(elr, "loss", lambda *both, usual=elr.loss: usual(*both) | {"more": reach(*both)})
    assert loops_of([{"method": "elr", "epochs": 1}])[0].run(MemoryJournal()).status == "done"
    with pytest.raises((AssertionError, AttributeError, TypeError)):
        together([{"method": "elr"}])
