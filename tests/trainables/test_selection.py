"""The choice of epoch, against pandas, and what follows it: weights, restarts and searches."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from support import MemoryJournal, queue_for, run, same_tensors, tiny_loop, tiny_study, untimed

from study import report_study
from study.store.facts import Status
from study.store.job_files import write_result
from study.store.manifest import open_study
from trainables.measures.validation import soft_hits
from trainables.selection import EpochChooser, SelectConfig, selected_row, selected_score


def replayed(rows, images=100, **settings):
    chooser, curves = EpochChooser(SelectConfig(**{"by": "accuracy"} | settings), images), []
    for epoch, row in enumerate(rows, 1):
        curves.append({"epoch": epoch, **row})
        chooser.score_latest(curves)
    return curves


def test_the_choice_made_epoch_by_epoch_is_the_one_made_on_the_whole_curve():
    random = np.random.default_rng(0)
    for _ in range(300):
        values = random.integers(40, 50, random.integers(1, 12)).astype(float)
        smooth, within = int(random.integers(1, 5)), random.choice([0, 0.25, 1])
        means = pd.Series(values).rolling(min(smooth, len(values))).mean().round(9)
        best = means.max()
        tolerance = within * np.sqrt(best * (100 - best) / 100)
        near = means.index[means >= best - tolerance]  # of 100 images, each is a point
        curves = replayed([{"val_acc": value} for value in values], smooth=smooth, within=within)
        chosen = near[-1] if within else near[0]
        assert selected_row(curves)["epoch"] == chosen + 1
        assert selected_score(curves) == pytest.approx(means[chosen])


def test_each_prediction_chooses_by_its_own_balanced_accuracy_after_the_preparatory_epochs():
    rows = [
        {"val_acc": acc, "val_balanced": single, "val_acc/ensemble": acc, "val_balanced/ensemble": joint}
        for acc, single, joint in [(9, 99, 99), (9, 5, 1), (8, 6, 2), (1, 1, 9), (1, 1, 1)]
    ]
    rows[0]["preparatory"] = True
    curves = replayed(rows, by="balanced", smooth=2, within=0)
    assert (selected_row(curves)["epoch"], selected_score(curves)) == (3, 5.5)
    assert selected_row(curves, "val_acc/ensemble")["epoch"] == 4


def test_soft_accuracy_decides_the_epoch_and_where_the_next_phase_starts():
    rows = [
        {"val_acc": acc, "val_soft": soft} for acc, soft in [(60, 50), (90, 70), (90, 80), (80, 79), (70, 60)]
    ]

    def choices(**settings):
        chooser = EpochChooser(SelectConfig(**settings), 14)  # a tenth of the standard error is 1.07
        start = max(count for count in range(1, 6) if chooser.leads_phase(rows[:count]))
        return selected_row(replayed(rows, 14, **chooser.config.model_dump()))["epoch"], start

    assert (choices(), choices(within=0), choices(by="accuracy", within=0)) == ((4, 4), (3, 3), (2, 2))


def test_soft_hits_are_probabilities_that_no_scale_or_shift_of_the_scores_moves():
    scores, labels = torch.randn(50, 7, generator=torch.Generator().manual_seed(0)), np.arange(50) % 7
    expected = special.softmax(6 * stats.zscore(scores.double().numpy(), axis=1), axis=1)[range(50), labels]
    assert soft_hits(scores, labels) == pytest.approx(expected)
    assert soft_hits(300 * scores + 5, labels) == pytest.approx(expected, abs=1e-5)
    odd = torch.tensor([[1, -torch.inf, 2], [1, -torch.inf, 2], [0, 0, 0], [0, 1, 5]])
    assert soft_hits(odd, np.array([2, 0, 1, 3])).tolist() == [1, 0, 0, 0]


def test_the_first_best_adds_nothing_to_the_curves_and_no_validation_takes_the_last_epoch():
    assert replayed([{"val_acc": 1}], within=0) == [{"epoch": 1, "val_acc": 1}]
    assert selected_row(replayed([{}, {}], smooth=2))["epoch"] == 2


def test_the_kept_weights_are_the_chosen_epoch_s_also_after_a_restart():
    def scripted(**settings):
        loop = tiny_loop(epochs=6, **settings)
        loop.score = lambda epoch: {"val_acc": 1, "val_soft": [90.0, 10.0, 60.0, 61.0, 20.0, 20.0][epoch - 1]}
        return loop

    whole, journal = scripted(select={"smooth": 2}).run(MemoryJournal()), MemoryJournal()
    scripted(select={"smooth": 2}).run(journal, until=3)
    resumed = scripted(select={"smooth": 2}).run(journal)
    plain = scripted()
    plain.run(MemoryJournal(), until=4)
    assert untimed(whole.curves) == untimed(resumed.curves)
    assert same_tensors(whole.weights, plain.method.state_dict())
    assert same_tensors(whole.weights, resumed.weights)
    assert tiny_loop(select={"within": 1}).select.images == 40


@pytest.mark.usefixtures("no_plots")
def test_a_search_its_report_and_the_final_runs_follow_one_choice(tmp_path):
    search = {"trials": 4, "space": {"optim.lr": {"choice": [0.003, 0.01, 0.03, 0.1]}}, "asha": None}
    search["score"] = "best"  # a steady search scores its trials by a rule of its own
    result = run(tiny_study({"select": {"by": "balanced", "smooth": 3}}, search=search), tmp_path)
    means = {
        key: rows.set_index("epoch")["val_balanced"].rolling(3).mean().round(9)
        for key, rows in result.curves.groupby("key")
    }
    for row in result.runs.itertuples():
        assert (row.selected_epoch, row.val_score) == (
            means[row.key].idxmax(),
            pytest.approx(means[row.key].max()),
        )
    trials = result.runs[result.runs["role"] == "search"]
    winner = trials.loc[trials["val_score"].idxmax(), "optim.lr"]
    assert open_study(result.directory)[1].cells[0].runs[-1].values == {"optim.lr": winner}
    assert result.findings.each_search[0].best["optim.lr"] == winner
    assert "balanced noisy validation accuracy (as a trailing mean of 3 epochs, or the" in " ".join(
        result.text.split()
    )


@pytest.mark.usefixtures("no_plots")
def test_one_lucky_epoch_neither_passes_a_rung_nor_wins_a_search(tmp_path):
    space, asha = {"optim.lr": {"choice": [0.01, 0.02, 0.03]}}, {"grace": 0.5, "reduction": 2}
    study = tiny_study({"select": {"smooth": 2}}, search={"trials": 3, "space": space, "asha": asha})
    plan, queue = queue_for(study, tmp_path)
    trials, fates = [], []
    for values in ([50, 50, 70, 70], [0, 90, 0, 0], [60, 60, 30, 99]):
        job, rungs = queue.start()
        curves = replayed([{"val_acc": value, "test_acc": 1, "seconds": 0} for value in values], smooth=2)
        job.folder(plan.store).write_json("curves.json", curves[: rungs[0]])
        fates.append(queue.survives(job, rungs[0]))
        if fates[-1]:
            job.folder(plan.store).write_json("curves.json", curves)
            write_result(job.folder(plan.store), Status.DONE)
        queue.end(job)
        trials.append(job)
    assert fates == [True, False, True]
    assert plan.cells[0].chosen == {"optim.lr": trials[0].config.optim.lr}
    result = report_study(tmp_path / "studies/tiny")
    assert result.findings.each_search[0].best["key"] == trials[0].key


def test_a_slow_start_does_not_count_against_a_trial():
    def scores(**select):
        rows = [{"val_acc": value} for value in (10, 40, 44, 42, 40, 38)]
        return [row["val_score"] for row in replayed(rows, smooth=3, **select)]

    assert scores() == pytest.approx([10, 25, 94 / 3, 42, 42, 40])
    assert scores(skip_start=True) == [10, 40, 42, 43, 42, 40]
