"""Samplers, start points, kept trials and `tune_in`. Made-up scores stand in for training."""

import io
import json
import math
import shutil

import pytest
import yaml
from rich.console import Console
from support import FIXTURES, cli, tiny_study

from study import Study, StudyError, best_study, load_study, plan_study, report_study
from study.execution.job_queue import JobQueue
from study.execution.progress import Progress
from study.execution.study_files import record_study, record_winners
from study.planning.plan import Plan
from study.store.folders import Store
from study.store.job_files import write_result

pytestmark = pytest.mark.usefixtures("no_plots")


def rates(*values):
    return {"optim.lr": {"choice": list(values)}}


def between(low, high):
    return {"optim.lr": {"log": [low, high]}}


def higher_is_better(config):
    return 60 + 10 * math.log10(config.optim.lr)


def played(source, out, score=higher_is_better, most=None, events=None):
    """Takes a study through the real queue. Returns its plan, and the jobs that it would have trained."""
    plan, trained = Plan(source if isinstance(source, Study) else load_study(source), Store(out)), []
    record_study(plan)
    queue = JobQueue(plan, 1, ([] if events is None else events).append)
    while not queue.finished and len(trained) != most:
        job, rungs = queue.start()
        trained.append(job)
        folder, value = job.folder(plan.store), score(job.config)
        rows = [
            {"epoch": n + 1, "val_acc": value, "test_acc": value, "seconds": 0} for n in range(job.epochs)
        ]
        for rung in rungs:
            folder.write_json("curves.json", rows[:rung])
            if not queue.survives(job, rung):
                break
        else:
            folder.write_json("curves.json", rows)
            write_result(folder, "done")
        queue.end(job)
    queue.save()
    record_winners(plan.study, plan.store)
    return plan, trained


def tried(plan, path="optim.lr", cell=0):
    search = plan.cells[cell].searches[-1]
    return [search.values(number).get(path) for number in range(len(search.trials))]


def statuses(plan):
    return [plan.results[job.key].status for job in plan.cells[0].searches[-1].trials]


def text_of(out):
    return " ".join(report_study(out / "studies/tiny").text.split())


def test_a_grid_tries_every_different_run_once_also_past_twenty(tmp_path):
    space = rates(0.01, 0.02, 0.04) | {
        "optim.schedule": {"choice": ["cosine", "step"]},
        "optim.gamma": {"choice": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]},  # only `step` uses it
    }
    plan, _ = played(tiny_study(search={"sampler": "Grid", "space": space}), tmp_path)
    points = list(zip(*(tried(plan, path) for path in space), strict=True))
    schedules = [("cosine", None), *(("step", gamma / 10) for gamma in range(1, 7))]
    assert len(points) == 21
    assert set(points) == {(rate, *schedule) for rate in (0.01, 0.02, 0.04) for schedule in schedules}
    assert "by grid search on soft noisy validation" in text_of(tmp_path)
    assert "in 21 trials a cell" in text_of(tmp_path)


def test_random_draws_ignore_the_scores_which_tpe_follows(tmp_path):
    def draws(sampler, sign):
        study = tiny_study(search={"sampler": sampler, "trials": 7, "space": between(0.001, 1), "asha": None})
        return tried(played(study, tmp_path / f"{sampler}{sign}", lambda each: sign * each.optim.lr)[0])

    assert draws("random", 1) == draws("random", -1)
    assert draws("tpe", 1) != draws("tpe", -1)


def test_start_points_go_first_and_defaults_is_the_run_without_a_search(tmp_path):
    space = rates(0.1, 0.2) | {"optim.momentum": {"choice": [0.5, 0.9]}}
    search = {"sampler": "grid", "space": space, "start": [{"optim": {"lr": 0.2}}, "defaults"]}
    study = tiny_study({"optim.lr": 0.07, "optim.momentum": 0.9}, search=search)
    assert plan_study(study, tmp_path).total.new_runs == 4 + 1 + 1  # the grid, the defaults and a seed
    plan, trained = played(study, tmp_path)
    points = list(zip(tried(plan), tried(plan, "optim.momentum"), strict=True))
    assert points == [(0.2, 0.9), (0.07, 0.9), (0.1, 0.5), (0.1, 0.9), (0.2, 0.5)]
    assert dict(trained[1].config) | {"select": None} == dict(plan.cells[0].cell.config) | {"select": None}
    assert "That budget counts 2 at given start points." in text_of(tmp_path)


def test_tpe_goes_on_from_defaults_that_lie_outside_its_range(tmp_path):
    space = between(0.001, 1) | {"optim.weight_decay": {"log": [1e-5, 1e-2]}}
    study = tiny_study({"optim.weight_decay": 0}, search={"trials": 7, "space": space, "start": "defaults"})
    decays = tried(played(study, tmp_path)[0], "optim.weight_decay")
    assert decays[0] == 0 and all(1e-5 <= decay <= 1e-2 for decay in decays[1:]) and len(decays) == 7


def test_the_defaults_of_a_head_keep_its_shrinking_batch():
    search = {"space": {"batch_size": {"choice": [16, 128]}}, "start": ["defaults"]}
    study = tiny_study({"features": {}, "pretrain": {"epochs": 1}}, search=search)
    del study["base"]["batch_size"]
    [cell] = load_study(study).cells
    [point] = cell.starts["finetune"]
    assert cell.config.min_steps and cell.configure(point.values) == cell.config


def test_the_default_space_takes_further_paths_and_other_ranges():
    space = {"default": True, "optim.momentum": {"uniform": [0.5, 0.9]}} | between(0.5, 0.6)
    ce, elr = load_study(tiny_study(axes={"method": ["ce", "elr"]}, search={"space": space})).cells
    assert set(ce.space) == {"optim.lr", "optim.momentum", "optim.weight_decay"}
    assert set(elr.space) - set(ce.space) == {"method.beta", "method.lam"}
    assert elr.space["optim.lr"].values == (0.5, 0.6)
    edits = ["search.space.optim.momentum={uniform: [0.5, 0.9]}", "search.space.default=true"]
    study = load_study(tiny_study(search={"trials": 2}), edits)
    assert (set(study.cells[0].space), study.warnings) == (set(ce.space), [])


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"sampler": "grid"}, "sampler: a grid needs listed values"),
        ({"sampler": "grid", "space": between(0.1, 1)}, "optim.lr has a log range"),
        ({"sampler": "grid", "space": rates(0.1, 0.2, 0.3), "trials": 2}, "3 points in the grid"),
        ({"sampler": "randon"}, "did you mean 'random'"),
        ({"start": [{"optim.lr": 5}]}, r"start\[0\].optim.lr: 5 lies outside \{log: \[0.003, 0.3\]\}"),
        ({"start": [{"optim.lr": "fast"}]}, r"start\[0\].optim.lr: should be a valid number"),
        ({"start": [{"lr": 0.1}]}, "does not draw this setting; did you mean 'optim.lr'"),
        ({"start": [0.1]}, "expected `defaults`, or values"),
        ({"start": [{"optim.lr": 0.1}, {"optim.lr": 0.2}], "trials": 1}, "2 start points"),
        ({"space": {"default": False}}, "nothing is left"),
        ({"space": {"select.smooth": {"int": [1, 3]}}}, "defines the score"),
        ({"tune_in": "CE"}, "expected an axis with one of its labels"),
        ({"tune_in": {"v": "ce"}}, "did you mean 'CE'"),
        ({"tune_in": {"v": ["CE", "ELR"]}}, "name one label"),
        ({"tune_in": {"v": "CE"}, "space": {"method.lam": {"log": [1, 9]}}}, "no effect in them"),
    ],
)
def test_a_mistake_in_a_search_is_named(search, message):
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study(axes={"v": {"CE": {}, "ELR": {"method": "elr"}}}, search=search))


def test_a_widened_search_says_what_it_drops_and_keep_counts_them_in_the_budget(tmp_path):
    def study(high, trials, **more):
        return tiny_study(search={"trials": trials, "space": between(0.001, high), **more})

    first, _ = played(study(0.01, 6), tmp_path)
    assert "pruned" in statuses(first)
    assert plan_study(study(0.01, 6, keep=True), tmp_path).total.new_runs == 0
    [warning] = plan_study(study(0.01, 3), tmp_path).warnings
    assert "drops 3 finished trial(s); the earlier `search.trials` brings them back" in warning
    [warning] = plan_study(study(1, 9), tmp_path).warnings
    assert "drops 6 finished trial(s); 6 lie inside the new space, and `search.keep: true`" in warning
    assert "with `search.trials: 15` keeps them beside a full budget" in warning

    wider = study(1, 9, keep=True)
    planned = plan_study(wider, tmp_path)
    assert (planned.total.cached_runs, planned.total.new_runs, planned.warnings) == (6, 3 + 1, [])
    shutil.copytree(tmp_path, tmp_path / "cut")
    second, trained = played(wider, tmp_path)
    assert sum(job.search is not None for job in trained) == 3
    assert tried(second)[:6] == tried(first) and statuses(second)[:6] == statuses(first)
    assert second.cells[0].chosen == {"optim.lr": max(tried(second))}
    assert "in 9 trials a cell" in text_of(tmp_path) and "counts 6 kept from an earlier" in text_of(tmp_path)
    assert played(wider, tmp_path)[1] == []

    played(wider, tmp_path / "cut", most=1)
    assert tried(played(wider, tmp_path / "cut")[0]) == tried(second)

    third, trained = played(study(2, 10, keep=True), tmp_path)
    assert tried(third)[:9] == tried(second) and sum(job.search is not None for job in trained) == 1


def test_a_search_that_is_only_widened_is_offered_its_trials_and_a_full_budget_of_new_ones(tmp_path):
    def study(high, trials=4, **more):
        return tiny_study(search={"trials": trials, "space": between(0.001, high), "asha": None, **more})

    first, _ = played(study(0.01), tmp_path)
    [warning] = plan_study(study(1), tmp_path).warnings
    assert "4 lie inside the new space, and `search.keep: true` keeps them beside a full budget" in warning
    planned = plan_study(study(1, keep=True), tmp_path)
    assert (planned.total.cached_runs, planned.total.new_runs, planned.warnings) == (4, 4 + 1, [])
    second, trained = played(study(1, keep=True), tmp_path)
    assert tried(second)[:4] == tried(first) and sum(job.search is not None for job in trained) == 4
    assert "in 8 trials a cell" in text_of(tmp_path)
    raised, _ = played(study(1, 5, keep=True), tmp_path)
    assert tried(raised)[:-1] == tried(second)


def test_a_stopped_trial_runs_again_once_the_trial_that_beat_it_is_outside(tmp_path):
    def study(*values, **more):
        return tiny_study(search={"sampler": "grid", "space": rates(*values), "keep": True, **more})

    assert statuses(played(study(0.3, 0.1, 0.2), tmp_path)[0]) == ["done", "pruned", "pruned"]
    shutil.copytree(tmp_path, tmp_path / "whole")
    assert "drops 1 finished trial(s) that lie outside" in plan_study(study(0.1, 0.2), tmp_path).warnings[0]
    narrower, _ = played(study(0.1, 0.2), tmp_path)
    assert narrower.cells[0].chosen == {"optim.lr": 0.2}
    whole, trained = played(study(0.3, 0.1, 0.2, asha=None), tmp_path / "whole")
    assert statuses(whole) == ["done"] * 3 and [job.config.optim.lr for job in trained] == [0.1, 0.2]


def test_keep_can_come_late_and_takes_only_trials_of_the_same_settings(tmp_path):
    def study(space, base=None, **more):
        return tiny_study(base, search={"sampler": "grid", "space": space, "asha": None, **more})

    played(study(rates(0.1, 0.2), {"optim.momentum": 0.5}), tmp_path)
    played(study(rates(0.3, 0.4), {"optim.momentum": 0.5}), tmp_path)

    def kept(*arguments):
        return tried(Plan(load_study(study(*arguments, keep=True)), Store(tmp_path)))

    assert kept(rates(0.2, 0.4, 0.5), {"optim.momentum": 0.5}) == [0.2, 0.4]
    assert kept(rates(0.2, 0.4, 0.5), {"optim.momentum": 0.6}) == []
    assert kept(rates(0.2, 0.5) | {"optim.momentum": {"choice": [0.5, 0.6]}}, {"optim.momentum": 0.5}) == [
        0.2
    ]
    assert kept(rates(0.2, 0.5) | {"optim.momentum": {"choice": [0.6, 0.7]}}, {"optim.momentum": 0.5}) == []


def test_the_trials_of_a_released_store_can_be_kept():
    store, edits = FIXTURES / "store-1", ["search.space.optim.lr={log: [0.01, 3]}", "search.keep=true"]
    edits += ["base.select={by: accuracy, within: 0}", "base.optim.cycles=15"]  # as they were trained
    plan = Plan(load_study(store / "studies/kept/study.yaml", edits), Store(store))
    assert {job.key for job in plan.cells[0].searches[0].trials} <= {"c97f8f58cd173567", "a599f897bde35eb2"}
    assert sorted(round(trial.values["optim.lr"], 3) for trial in plan.cells[0].searches[0].kept) == [
        0.027,
        0.069,
    ]


ARMS = {
    "no penalty": {"method.lam": 0},
    "ELR": {},
    "own rate": {"optim.lr": 0.005},
    "CE": {"method": {"name": "ce"}},
}
TUNED = tiny_study(
    {"method": "elr"},
    axes={"v": ARMS, "noise.rate": [0.2, 0.6]},
    search={
        "sampler": "grid",
        "space": rates(0.1, 0.2) | {"method.lam": {"choice": [2, 5]}},
        "tune_in": {"v": "ELR"},
    },
)


def by_noise(config):
    return 50 + config.optim.lr * (10 if config.noise.rate < 0.5 else -10) + getattr(config.method, "lam", 0)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out, events = tmp_path_factory.mktemp("tuned"), []
    return out, *played(TUNED, out, by_noise, events=events), events


def test_only_the_named_cells_search_and_an_arm_s_own_value_wins(tuned, tmp_path):
    out, plan, trained, _ = tuned
    finals = [planned.finals[0].config for planned in plan.cells]
    assert [config.optim.lr for config in finals] == [0.2, 0.1, 0.2, 0.1, 0.005, 0.005, 0.2, 0.1]
    assert [config.method.lam for config in finals[:6]] == [0, 0, 5, 5, 5, 5]
    assert len(trained) == 2 * 4 + 8 == plan_study(TUNED, tmp_path).total.new_runs
    assert "in 4 trials a cell" in text_of(out) and "Only v = ELR was tuned" in text_of(out)


def test_an_arm_that_keeps_the_untuned_value_is_a_row_of_its_own(tmp_path):
    study = tiny_study(
        {"optim.lr": 0.05},
        axes={"v": {"tuned": {}, "untuned": {"optim.lr": 0.05}}},
        search={"space": rates(0.1, 0.2) | {"epochs": {"choice": [2]}}, "tune_in": {"v": "tuned"}},
    )
    assert plan_study(study, tmp_path).total.new_runs == len(played(study, tmp_path)[1]) == 2 + 2


def test_a_setting_of_another_method_is_not_taken_and_another_optimizer_is_warned_of():
    arms = {"ELR": {"method": "elr"}, "probe": {"method": "probe"}, "Adam": {"optim.name": "adam"}}
    study = load_study(tiny_study(axes={"v": arms}, search={"tune_in": {"v": "ELR"}}))
    assert "method.beta" in study.cells[0].space and "method.beta" not in study.cells[1].borrowed
    assert study.warnings[0].startswith("v=Adam would run adam at the optim.lr that is tuned for sgd")


def test_progress_and_status_give_each_trial_and_the_best_so_far(tuned):
    out, plan, _, events = tuned
    ended = [each for each in events if each.result and each.tunes == "v=ELR, noise.rate=0.2"]
    assert ended[1].title == "v=ELR, noise.rate=0.2, trial 1 (method.lam=2, optim.lr=0.2)"
    assert [each.best[:16] for each in ended[:2]] == ["53.0% in trial 0", "54.0% in trial 1"]
    printed = io.StringIO()
    progress = Progress(plan.store, "tiny", Console(file=printed))
    for event in events:
        if event.key == ended[1].key:
            progress(event)
    assert "optim.lr=0.2): done after 4 epochs, validation 54.0%; best so far 54.0% in" in printed.getvalue()
    shown = " ".join(cli("status", out / "studies/tiny").stdout.split())
    assert "noise.rate=0.2: best so far 57.0% in trial 3 (method.lam=5, optim.lr=0.2)" in shown
    assert "2 done 4/4 56.0% method.lam=5, optim.lr=0.1" in shown
    assert "v=CE, noise.rate=0.6 takes the winner of v=ELR, noise.rate=0.6: optim.lr=0.1" in shown


def test_trials_of_pretraining_are_named_and_their_winner_is_taken_too(tmp_path):
    space = {"pretrain.temperature": {"choice": [0.2, 0.5]}} | rates(0.1, 0.2)
    study = tiny_study(
        {"pretrain": {"epochs": 1}},
        ablate={"without": {"SimCLR": {"pretrain": "none"}, "momentum": {"optim.momentum": 0}}},
        search={"sampler": "grid", "space": space, "tune_in": {"ablation": "full"}},
    )
    events = []
    plan, _ = played(
        study, tmp_path, lambda each: each.pretrain.temperature if each.pretrain else 0, events=events
    )
    name = "pretraining trial 1 (pretrain.temperature=0.5)"
    assert sum(name in each.title for each in events if each.result) == 2  # its encoder and its probe
    assert f"of {name}: done, 1 epoch\n" in cli("status", tmp_path / "studies/tiny").stdout
    full, scratch, plain = (planned.finals[0] for planned in plan.cells)
    assert (scratch.encoder, plain.encoder, full.config.pretrain.temperature) == (None, full.encoder, 0.5)


def reuses_the_final_runs(plan, file):
    file.write_text(cli("best", plan.store.folder("studies", "tiny").path).stdout, "utf-8")
    again = Plan(load_study(file), plan.store)
    assert (again.study.name, again.study.spec.search, again.study.warnings) == ("tiny-best", None, [])
    keys = [{each.cell.title: each.finals[0].key for each in one.cells} for one in (plan, again)]
    return keys[0] == keys[1]


def test_best_writes_each_cell_s_winner_in(tuned, tmp_path):
    assert reuses_the_final_runs(tuned[1], tmp_path / "best.yaml")


def test_best_survives_another_folder_odd_labels_and_a_winner_that_another_arm_fixes(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(
        "from trainables.methods.elr import ELR\nclass Mine(ELR):\n    pass\n"
    )
    study = tiny_study(
        axes={"method": ["elr", "mine.py:Mine"], "v": {"3e-4": {}, "null": {"optim.weight_decay": 0}}},
        search={"space": {"optim.weight_decay": {"choice": [0, 1e-5]}}, "tune_in": {"v": "3e-4"}},
    )
    (tmp_path / "code/study.yaml").write_text(json.dumps(study))
    plan, _ = played(tmp_path / "code/study.yaml", tmp_path / "out", lambda each: -each.optim.weight_decay)
    assert reuses_the_final_runs(plan, tmp_path / "best.yaml")


def test_best_of_one_cell_edits_base_and_needs_a_finished_search(tmp_path):
    study = tiny_study(search={"sampler": "grid", "space": rates(1e-5, 0.2)})
    played(study, tmp_path, most=1)
    with pytest.raises(StudyError, match="no winner yet in base"):
        best_study(tmp_path / "studies/tiny")
    assert reuses_the_final_runs(played(study, tmp_path)[0], tmp_path / "best.yaml")
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["base"]["optim"] == {"lr": 0.2}


def test_best_leaves_out_the_labels_that_set_took_off_an_axis(tmp_path):
    study = tiny_study(
        axes={"noise.rate": [0.2, 0.4]},
        adjust=[{"where": {"noise.rate": 0.4}, "set": {"epochs": 2}}],
        published={"source": "A paper", "values": {"0.2": 90, "0.4": 80}},
        search={"sampler": "grid", "space": rates(0.1, 0.2)},
    )
    plan, _ = played(load_study(study, ["axes.noise.rate=[0.2]"]), tmp_path)
    assert reuses_the_final_runs(plan, tmp_path / "best.yaml")
