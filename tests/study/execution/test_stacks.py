"""Studies whose heads train in stacks."""

import numpy as np
import pandas as pd
import pytest
from support import run, same_tensors, stored_weights

from study import plan_study, run_study
from study.execution.job_queue import JobQueue
from study.jobs.resources import usable_cpus
from study.jobs.run import RunJob
from study.store import job_files
from trainables.checks.costs import Pace
from trainables.methods.registry import find_method
from trainables.training import stack

pytestmark = pytest.mark.usefixtures("no_plots")

COLUMNS = ["key", "role", "status", "epochs_run", "val_acc", "test_acc"]
PLUGIN = """
import torch.nn.functional as F
from trainables import Method, MethodConfig

class Branches(Method):
    class Config(MethodConfig):
        weight: float = 1.0

    stackable = True

    def loss(self, batch):
        if self.config.weight == 3 and len(self.setup.train) > 100:
            raise ValueError("not three")
        return self.config.weight * F.cross_entropy(self.network(batch.images), batch.labels)

class ActsAfterSteps(Method):
    stackable = True

    def epoch(self, epoch):
        yield from super().epoch(epoch)
        self.network.classifier.bias.data.zero_()

    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels)
"""


@pytest.fixture
def study(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(400) % 4
    np.savez(tmp_path / "v.npz", x=random.standard_normal((400, 12)) + np.eye(12)[labels] * 2, y=labels)
    data = {"dataset": "arrays", "path": str(tmp_path / "v.npz"), "labels_are_true": True, "validation": 0.25}
    base = {"data": data, "noise": {"kind": "symmetric", "rate": 0.3}, "epochs": 7, "batch_size": 64}
    return {
        "name": "stacks",
        "base": base | {"method": "elr"},
        "search": {"trials": 8},
        "seeds": [0, 1],
        "resources": {"finetune": {"gpus": 0}},
    }


@pytest.fixture
def widths(monkeypatch):
    seen, take_steps = [], stack._take_steps
    monkeypatch.setattr(stack, "_take_steps", lambda runs: seen.append(len(runs)) or take_steps(runs))
    return seen


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.runs[COLUMNS], second.runs[COLUMNS], check_exact=True)


@pytest.mark.parametrize("folds", [1, 2])
def test_a_search_in_stacks_has_the_verdicts_and_weights_of_lone_runs(
    folds, study, widths, tmp_path, monkeypatch
):
    study["search"]["folds"] = folds
    stacked = run(study, tmp_path / "stacked")
    assert widths[0] == 5 * folds and widths[-1] == 2 and set(stacked.runs["status"]) == {"done", "pruned"}
    widths.clear()
    monkeypatch.setattr(JobQueue, "start_mates", lambda *_: [])
    assert_same(stacked, run(study, tmp_path / "alone"))
    assert set(widths) == {1, folds}
    for key in stacked.runs.query("role == 'final'")["key"]:
        assert same_tensors(*(stored_weights(tmp_path / out, key) for out in ("stacked", "alone")))


def test_a_study_that_is_killed_again_and_again_ends_with_the_same_table(study, tmp_path, monkeypatch):
    whole, save, saves = run(study, tmp_path / "whole"), job_files.save_tensors, []

    def dying(*arguments):
        saves.append(arguments)
        if len(saves) in (3, 8, 12):  # between the checkpoints of a stack's runs
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(job_files, "save_tensors", dying)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run(study, tmp_path / "killed")
    assert_same(whole, run(study, tmp_path / "killed"))


def test_a_loss_that_cannot_be_stacked_runs_alone_and_a_fault_ends_one_run(study, tmp_path, caplog):
    (tmp_path / "own.py").write_text(PLUGIN)
    base = study["base"] | {"method": f"{tmp_path}/own.py:Branches", "epochs": 1}
    axes = {"method.weight": [1, 3, 2]}
    result = run(study | {"base": base, "search": None, "seeds": [0], "axes": axes}, tmp_path / "out")
    assert list(result.runs["status"]) == ["done", "failed", "done"]
    assert "3 runs go on one by one" in caplog.text


def test_a_plug_in_with_an_epoch_of_its_own_runs_it_as_written(study, tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    base = study["base"] | {"method": f"{tmp_path}/own.py:ActsAfterSteps", "epochs": 1}
    for key in run(study | {"base": base, "search": None}, tmp_path / "out").runs["key"]:
        assert not stored_weights(tmp_path / "out", key)["network.classifier.bias"].any()


@pytest.mark.ray
def test_ray_s_stacks_give_the_inline_table(study, tmp_path):
    on_ray = run_study(study, tmp_path / "ray", quiet=True)
    assert_same(on_ray, run(study, tmp_path / "inline"))


def test_plan_expects_heads_to_take_less_time_in_a_stack(study, tmp_path, monkeypatch):
    monkeypatch.setattr(RunJob, "pace", lambda *_: Pace(training=1.0, scoring=0.0))
    study |= {"search": {"trials": 64, "sampler": "random", "asha": None}, "seeds": [0]}
    study["resources"]["finetune"]["cpus"] = usable_cpus()  # one worker, and so one stack
    stacked = plan_study(study, tmp_path, timed=True).seconds
    monkeypatch.setattr(find_method("elr"), "stackable", False)
    assert 3 < plan_study(study, tmp_path, timed=True).seconds / stacked < 8
