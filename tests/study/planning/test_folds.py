"""Trials that are scored by cross-validation, and by a stretch of epochs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import CPU, MemoryJournal, run, tiny_study

from search_spaces.ranges import Range
from study import StudyError, load_study, plan_study
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.search.steady import likeliest_best, steady_rule
from study.store import job_files
from study.store.folders import Store
from trainables.data.examples import Side
from trainables.data.labelling import Fold, for_run, in_fold
from trainables.data.load import Truth, load
from trainables.selection import EpochChooser, SelectConfig, selected_score
from trainables.training import finetune

pytestmark = pytest.mark.usefixtures("no_plots")

LABELS = np.arange(400) % 5  # so that every fifth row would be one class
VECTORS = np.random.default_rng(0).standard_normal((400, 12)) + 2 * np.eye(12)[LABELS]
CHOICES = ["key", "role", "status", "epochs_run", "val_score", "selected_epoch", "optim.lr"]


def heads(data=None, **search):
    data = {"dataset": "arrays", "x": VECTORS, "y": LABELS, "labels_are_true": True} | (data or {})
    base = {"data": data, "noise": {"kind": "symmetric", "rate": 0.3}, "epochs": 8, "batch_size": 64}
    return {"name": "heads", "base": base, "search": {"trials": 7} | search}


def planned(study, out):
    [cell] = Plan(load_study(study), Store(out)).cells
    return cell


def test_the_folds_hold_out_each_label_once_keep_groups_whole_and_leave_the_test_set():
    config = load_study(heads({"groups": np.arange(400) // 4})).cells[0].config
    whole = for_run(config.data.find_examples(), config.data, config.noise, seed=1)
    folds = [in_fold(whole, Fold(number, 5)) for number in range(5)]
    held_out = np.array([each.side == Side.VALIDATION for each in folds])
    assert (held_out.sum(0) == (whole.side != Side.TEST)).all()
    for each in folds:
        assert ((each.side == Side.TEST) == (whole.side == Side.TEST)).all()
        assert (each.given == whole.given).all()
        assert (pd.Series(each.side).groupby(each.row // 4).nunique() == 1).all()
        assert set(each.on(Side.VALIDATION).true) == set(range(5))


@pytest.mark.parametrize(
    ("study", "folds"),
    [
        (heads(), 5),
        (heads(folds=1), 1),
        (heads({"x_val": VECTORS[:50] + 1, "y_val": LABELS[:50]}), 1),
        (
            heads(
                {"x": np.random.default_rng(0).random((6000, 3)), "y": np.arange(6000) % 2, "validation": 0.5}
            ),
            1,
        ),
        (tiny_study(search={}), 1),
        (tiny_study(search={"folds": 3}), 3),
    ],
)
def test_folds_are_the_default_only_for_heads_with_few_held_out_labels(study, folds, tmp_path):
    assert planned(study, tmp_path).searches[0].typical.folds == folds


def test_more_folds_than_groups_are_refused(tmp_path):
    with pytest.raises(StudyError, match=r"cannot have 20 folds, as it has \d+ groups"):
        plan_study(heads({"groups": np.arange(400) // 20}, folds=20), tmp_path)


@pytest.mark.parametrize("study", [heads(folds=3, trials=1), tiny_study(search={"folds": 2, "trials": 1})])
def test_a_trial_s_score_is_a_stretch_near_the_best_of_its_folds_mean(study, tmp_path):
    result = run(study, tmp_path)
    cell = planned(study, tmp_path)
    [job] = cell.searches[0].trials
    hits = labels = 0
    for number in range(job.folds):
        made = finetune.finetuning(job.config, cell.data, job.seed, CPU, fold=Fold(number, job.folds))
        curves, size = pd.DataFrame(made.loop.run(MemoryJournal()).curves), made.loop.select.images
        hits, labels = hits + size * curves["val_soft"], labels + size
    assert labels == cell.size.trained + cell.size.validated
    stretches = (hits / labels).rolling(job.epochs // 4).mean()
    trial = result.runs.iloc[0]
    assert trial["val_score"] == pytest.approx(stretches[trial["selected_epoch"] - 1], abs=1e-3)
    assert trial["val_score"] >= stretches.max() - 50 / labels**0.5


def test_the_budget_counts_each_fold_and_the_protocol_says_so(tmp_path):
    assert plan_study(heads(), tmp_path).total.epochs == 7 * 5 * 8 + 8
    result = run(heads(), tmp_path)
    trials = result.runs.query("role == 'search'")
    epochs = 5 * trials["epochs_run"].sum()
    assert "pruned" in set(trials["status"])
    assert pd.read_csv(Path(result.report, "searches.csv"))["epochs_run"].tolist() == [epochs]
    protocol = Path(result.report, "protocol.md").read_text("utf-8")
    assert "5-fold cross-validation" in protocol and f"a search trained {epochs} epochs" in protocol


def test_trials_of_other_folds_or_another_score_are_not_kept_as_they_are(tmp_path):
    run(heads(), tmp_path)
    for change in ({"folds": 1}, {"score": "best"}):
        kept = planned(heads(keep=True, **change), tmp_path).searches[0].kept
        assert kept and all(trial.is_start for trial in kept)


def test_scrambled_truth_changes_no_choice(tmp_path, monkeypatch):
    honest = run(heads(), tmp_path / "honest").runs

    def scrambled(*arguments):
        given, truth = load(*arguments)
        return given, Truth(truth.train_labels.roll(1), truth.test.relabelled(truth.test.labels.roll(1)))

    monkeypatch.setattr(finetune, "load", scrambled)
    blind = run(heads(), tmp_path / "blind").runs
    pd.testing.assert_frame_equal(honest[CHOICES], blind[CHOICES], check_exact=True)
    assert not honest["test_acc"].equals(blind["test_acc"])


@pytest.mark.parametrize("stacks", [True, False])
def test_a_search_that_is_killed_between_folds_ends_with_the_same_winner(stacks, tmp_path, monkeypatch):
    if not stacks:
        monkeypatch.setattr(RunJob, "stack_key", None)
    study = heads(trials=4, folds=3) | {"resources": {"checkpoint_seconds": 0}}
    whole, save, saves = run(study, tmp_path / "whole").runs, job_files.save_tensors, []

    def dying(*arguments):
        saves.append(arguments)
        if len(saves) in (2, 9, 20):
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(job_files, "save_tensors", dying)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            run(study, tmp_path / "killed")
    pd.testing.assert_frame_equal(
        whole[CHOICES], run(study, tmp_path / "killed").runs[CHOICES], check_exact=True
    )


RATE = {"rate": Range("uniform", (0.0, 1.0))}


@pytest.mark.parametrize(
    ("rates", "scores", "labels", "winner"),
    [
        # The highest score has poor neighbours, and the runner-up good ones.
        ([0.1, 0.11, 0.12, 0.8, 0.81, 0.82], [58, 61, 58, 60.4, 60.6, 60.4], 200, 4),
        ([0.1, 0.11, 0.12, 0.8, 0.81, 0.82], [20, 80, 20, 60.4, 60.6, 60.4], 200, 1),
        ([0.1, 0.5, 0.9], [60, 60.1, 60], 200, 1),  # far apart, so they say nothing of each other
        ([0.5, 0.6, 0.7, 0.71, 0.72], [50, 50.1, 50.2, 50.21, 50.22], 200, 4),  # a smooth rise
        ([0.3, 0.6], [50, 50], 200, 0),
        ([0.3], [100], 40, 0),
    ],
)
def test_the_winner_is_not_the_luckiest_trial(rates, scores, labels, winner):
    found = likeliest_best(RATE, [{"rate": each} for each in rates], scores, labels)
    assert found == winner


def test_a_steady_score_prefers_a_plateau_to_a_spike_and_ignores_late_memorisation():
    def score(accuracies):
        chooser, curves = EpochChooser(steady_rule(SelectConfig(), 20), images=300), []
        for each in accuracies:
            curves.append({"val_acc": each, "val_soft": each})
            chooser.score_latest(curves)
        return selected_score(curves)

    assert score([50] * 19 + [65]) == 53
    assert score([56] * 20) == 56
    assert score([70] * 8 + [20] * 12) == 70
