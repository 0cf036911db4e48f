import pandas as pd
import pytest
from optuna.trial import TrialState
from support import queue_for, run, tiny_study

from search_spaces.ranges import Range
from study import load_study, plan_study
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.search.tpe_asha import Tpe
from study.store.job_files import write_result
from study.store.records import Result

pytestmark = pytest.mark.usefixtures("no_plots")

LR = {"optim.lr": {"log": [0.001, 0.3]}}


def play(queue, store, scores):
    """Takes the next job through the queue as if it had these validation scores."""
    job, rungs = queue.start()
    rows = [{"epoch": epoch, "val_acc": score, "seconds": 0} for epoch, score in enumerate(scores, 1)]
    for rung in rungs:
        job.folder(store).write_json("curves.json", rows[:rung])
        if not queue.survives(job, rung):
            break
    else:
        job.folder(store).write_json("curves.json", rows)
        write_result(job.folder(store), "done")
    queue.end(job)
    return job, job.folder(store).result().status


def test_each_cell_has_an_asha_of_its_own_and_final_seeds_are_never_pruned(tmp_path):
    study = tiny_study(axes={"noise.rate": [0.2, 0.8]}, search={"trials": 3, "space": LR})
    plan, queue = queue_for(study, tmp_path)
    scores, statuses = {0.2: [90, 80, 95, 0], 0.8: [10, 5, 15, 0]}, {0.2: [], 0.8: []}
    while not queue.finished:
        rate = queue.peek().config.noise.rate
        statuses[rate].append(play(queue, plan.store, [scores[rate].pop(0)] * 4)[1])
    assert statuses[0.2] == statuses[0.8] == ["done", "pruned", "done", "done"]


def test_random_trials_that_nothing_can_stop_go_at_once_and_change_no_draw(tmp_path):
    def waves(name, **search):
        plan, queue = queue_for(tiny_study(search={"trials": 8, "space": LR, **search}), tmp_path / name)
        found = []
        while not plan.cells[0].finals:
            jobs = [queue.start()[0] for _ in iter(queue.peek, None)]
            for job in reversed(jobs):
                row = {"epoch": 1, "val_acc": job.config.optim.lr, "seconds": 0}
                job.folder(plan.store).write_json("curves.json", [row])
                write_result(job.folder(plan.store), "done")
                queue.end(job)
            found.append([job.config.optim.lr for job in jobs])
        return found

    together, singly = waves("a", asha=None), waves("b", asha=None, concurrency=1)
    assert list(map(len, together)) == [5, 1, 1, 1]
    assert [[rate] for wave in together for rate in wave] == singly
    assert list(map(len, waves("c"))) == [1] * 8  # ASHA's verdicts depend on the order


def test_a_pruned_trial_cannot_win_with_a_higher_score(tmp_path):
    plan, queue = queue_for(tiny_study(search={"trials": 2, "space": LR}), tmp_path)
    jobs = [play(queue, plan.store, [70] * 4)[0] for _ in range(2)]
    stopped = Result(status="pruned", val_acc=72)
    jobs[0].folder(plan.store).write_json("result.json", stopped.as_json())
    assert Plan(plan.study, plan.store).cells[0].chosen == {"optim.lr": jobs[1].config.optim.lr}

    tpe = Tpe({"x": Range("uniform", (0, 1))}, seed=0)
    tpe.tell(0, {"x": 0.5}, stopped, [72])
    assert tpe.history[0].state == TrialState.PRUNED


def test_tpe_homes_in_on_the_best_region():
    tpe, draws = Tpe({"x": Range("uniform", (0, 1))}, seed=0), []
    for number in range(30):
        draws.append(next(tpe.proposals(number)))
        tpe.tell(number, draws[-1], Result(status="done", val_acc=-abs(draws[-1]["x"] - 0.8)), [])
    assert sum(abs(draw["x"] - 0.8) < 0.15 for draw in draws[10:]) >= 12  # chance would give 6


def test_an_interrupted_search_ends_as_the_unbroken_one(tmp_path, no_report, monkeypatch):
    study = tiny_study(search={"trials": 8, "space": LR})
    unbroken, started, work = run(study, tmp_path / "whole").runs, [], RunJob.work

    def interrupt_the_fourth(job, place):
        if not job.folder(place.store).curves():
            started.append(job.key)
            if len(started) == 4:
                raise KeyboardInterrupt
        work(job, place)

    monkeypatch.setattr(RunJob, "work", interrupt_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path / "cut")
    resumed = run(study, tmp_path / "cut").runs

    pd.testing.assert_frame_equal(unbroken.drop(columns="seconds"), resumed.drop(columns="seconds"))
    trials = resumed[resumed["role"] == "search"]
    assert trials["optim.lr"].nunique() == len(trials) == 8
    assert "pruned" in set(trials["status"])
    assert len(started) == 8 + 1 + 1


def test_the_best_finished_trial_is_rerun_on_the_study_s_seeds(tmp_path, no_report):
    study = tiny_study(seeds=[0, 1], search={"trials": 4, "space": LR})
    runs = run(study, tmp_path).runs
    trials, finals = runs[runs["role"] == "search"], runs[runs["role"] == "final"]
    best = trials.loc[trials.loc[trials["status"] == "done", "val_acc"].idxmax()]
    assert finals["optim.lr"].tolist() == [best["optim.lr"]] * 2
    assert finals["epochs_run"].tolist() == [4, 4]
    assert not set(trials["seed"]) & {0, 1}

    study["search"]["trials"] = 6
    assert plan_study(study, tmp_path).total.cached_runs == 4
    assert run(study, tmp_path).runs["key"][:4].tolist() == trials["key"].tolist()


def test_a_diverged_trial_is_shown_and_never_chosen(tmp_path):
    result = run(tiny_study(search={"space": {"optim.lr": {"choice": [1e9, 0.02]}}}), tmp_path)
    outcomes = sorted(result.runs[["role", "optim.lr", "status"]].itertuples(index=False, name=None))
    assert outcomes == [("final", 0.02, "done"), ("search", 0.02, "done"), ("search", 1e9, "diverged")]
    assert "1 trial(s) diverged" in result.text.replace("\n", " ")


def test_a_search_without_a_finished_trial_leaves_its_seeds_missing(tmp_path):
    result = run(tiny_study(search={"space": {"optim.lr": {"choice": [1e9, 1e10]}}}), tmp_path)
    assert result.runs["status"].tolist() == ["diverged", "diverged", "missing"]
    assert not result.complete


def test_pretraining_is_searched_by_a_probe_that_cells_share(tmp_path):
    study = tiny_study(
        {"pretrain": {"epochs": 2}},
        axes={"method": ["ce", "elr"]},
        search={"trials": 2, "space": {"pretrain.temperature": {"log": [0.1, 1]}}},
    )
    runs = run(study, tmp_path).runs
    trials, finals = runs[runs["role"] == "search"], runs[runs["role"] == "final"]
    assert trials["key"].nunique() == len(list((tmp_path / "encoders").iterdir())) == 2
    assert trials["epochs_run"].eq(1).all()
    assert set(finals["encoder"]) == {trials.loc[trials["val_acc"].idxmax(), "encoder"]}


def test_the_default_space_follows_the_method_and_spares_what_an_arm_sets():
    arms = {"ce": {}, "elr": {"method": "elr"}, "fixed": {"method": {"name": "elr", "lam": 0}}}
    spaces = [set(cell.space) for cell in load_study(tiny_study(axes={"v": arms}, search={})).cells]
    assert spaces[1] - spaces[0] == {"method.beta", "method.lam"}
    assert spaces[1] - spaces[2] == {"method.lam"}
