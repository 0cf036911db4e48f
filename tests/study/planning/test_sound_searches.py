"""A search ends with the right winner, and loses no work, whatever its trials do. Curves are made up."""

import json
import math
import random

import pandas as pd
import pytest
from support import cli, run, tiny_study

from analysis.parts import Place
from analysis.report import sentences
from search_spaces.ranges import read_space
from study import StudyError, load_study, plan_study, report_study
from study.execution.job_queue import JobQueue
from study.execution.study_files import record_study
from study.planning.plan import Plan
from study.search import tpe_asha
from study.search import trials as trials_module
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.records import Result

pytestmark = pytest.mark.usefixtures("no_plots")

LR = {"optim.lr": {"log": [0.001, 0.3]}}
TEMPERATURE = {"pretrain.temperature": {"log": [0.1, 1]}}


def grid(*rates, **more):
    space = {"optim.lr": {"choice": list(rates)}}
    return tiny_study({"epochs": 10}, search={"sampler": "grid", "space": space, **more})


def by_rate(fates):
    """A fate is a score, how the run ends, and after which epoch."""
    return lambda config: fates[config.optim.lr]


def rising(config):
    return 60 + 10 * math.log10(config.optim.lr), "done", None


def played(study, out, fate=rising, slots=1, choose=lambda running: running[0], steps=math.inf):
    """Takes a study through the real queue, a rung at a time. Returns its plan, and the jobs that started.

    After so many `steps` it stops, as if killed.
    """
    plan, started, running = Plan(load_study(study), Store(out)), [], []
    record_study(plan)
    queue = JobQueue(plan, slots, lambda event: None)
    while not queue.finished and (steps := steps - 1) >= 0:
        while queue.peek() and len(running) < slots:
            running.append(queue.start())
            started.append(running[-1][0])
        job, rungs = choose(running)
        running.remove((job, rungs))
        score, status, last = fate(job.config) if job.kind == "runs" else (0, "done", None)
        last, folder = min(last or job.epochs, job.epochs), job.folder(plan.store)
        epoch = min([*rungs, last])
        rows = [{"epoch": n + 1, "val_acc": score, "test_acc": score, "seconds": 0} for n in range(epoch)]
        folder.write_json("curves.json", rows)
        if epoch not in rungs:
            write_result(folder, status)
        elif queue.survives(job, epoch):
            running.append((job, rungs[1:]))
            continue
        queue.end(job)
    queue.save()
    return plan, started


def protocol_of(out):
    return " ".join(sentences(report_study(out / "studies/tiny").findings, Place.PROTOCOL))


def rates_of(jobs):
    return [job.config.optim.lr for job in jobs if getattr(job, "search", None)]


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("end", ["diverged", "failed"])
@pytest.mark.parametrize(("rates", "winner"), [((1, 0.1, 0.05), 0.1), ((0.01, 1, 0.3), 0.3)])
def test_a_trial_that_ends_badly_stops_no_other(rates, winner, end, slots, tmp_path):
    scores = {0.3: 45, 0.1: 30, 0.05: 20, 0.01: 15}
    fate = by_rate({1: (90, end, 7)} | {rate: (score, "done", None) for rate, score in scores.items()})
    plan, started = played(grid(*rates), tmp_path, fate, slots)
    assert plan.cells[0].chosen == {"optim.lr": winner}
    assert rates_of(started) == [*rates, *([winner] if slots > 1 else [])]
    assert plan_study(grid(*rates), tmp_path).total.new_runs == (end == "failed")


def test_a_stored_search_without_a_winner_goes_on_and_plan_writes_nothing(tmp_path):
    study, sound = grid(1, 0.1, 0.05), {0.1: (30, "done", None), 0.05: (20, "done", None)}
    plan, [first, second, *_] = played(study, tmp_path, by_rate({1: (90, "done", None)} | sound))
    write_result(first.folder(plan.store), "diverged")
    assert plan_study(study, tmp_path).total.new_runs == 1 + 1
    assert second.folder(plan.store).result().status == "pruned"
    plan, started = played(study, tmp_path, by_rate(sound))
    assert (rates_of(started), plan.cells[0].chosen) == ([0.1], {"optim.lr": 0.1})


RANGES = {
    "optim.lr": [{"log": [0.001, 1]}, {"choice": [1, 0.1, 0.01]}, {"choice": [1, 1.0]}, {"log": [0.1, 0.1]}],
    "optim.name": [{"choice": ["sgd", "adam"]}],
    "optim.momentum": [{"uniform": [0, 0.9]}, {"choice": [0, 0.5]}],
    "optim.warmup": [{"uniform": [0, 0.4]}],
    "network.name": [{"choice": ["convnet4", "mlp"]}],
    "network.width": [{"choice": [0.5, 1]}, {"uniform": [0.5, 1]}],
    "epochs": [{"int": [9, 12]}, {"int": [10, 10]}],
}


def random_study(chance):
    space = {path: chance.choice(RANGES[path]) for path in chance.sample(sorted(RANGES), 3)}
    search = {"space": space, "sampler": chance.choice(["tpe", "random", "grid"]), "keep": True}
    search |= {"seed": chance.randint(1, 99), "start": chance.choice([[], ["defaults"]])}
    search |= {} if search["sampler"] == "grid" else {"trials": 6}
    return tiny_study({"epochs": 10, "network.width": 1}, search=search)


def test_a_random_space_is_refused_or_ends_with_its_best_sound_trial(tmp_path, seeds=range(30)):
    """Some searches are killed on the way, and some follow a narrower one, whose trials they keep."""
    seen = set()
    for seed in seeds:
        chance, fates = random.Random(seed), {}
        study, out, slots = random_study(chance), tmp_path / str(seed), chance.choice([1, 3, 7])

        def fate(config, chance=chance, fates=fates):
            status = chance.choice(["done", "diverged", "failed"])
            drawn = chance.randrange(100), status, None if status == "done" else chance.randint(1, 8)
            return fates.setdefault(config.model_dump_json(exclude={"select"}), drawn)

        try:
            Plan(load_study(study), Store(out))
        except StudyError:
            seen.add("refused")
            continue
        if chance.random() < 0.3:
            earlier = study["search"] | {"sampler": "random", "trials": 3, "start": []}
            played(study | {"search": earlier}, out, fate, slots, chance.choice)
        played(study, out, fate, slots, chance.choice, steps=chance.choice([0, 3, 7]))
        plan, started = played(study, out, fate, slots, chance.choice)
        [cell], again = plan.cells, Plan(load_study(study), Store(out))
        trials = cell.searches[0].trials
        sound = [score for score, status, _ in (fate(job.config) for job in trials) if status == "done"]
        assert bool(cell.finals) == bool(sound) and again.cells[0].chosen == cell.chosen, seed
        assert len({job.config.model_dump_json() for job in trials}) == len(trials), seed
        # Curves are flat, so only a trial that would have ended badly can have stopped the best sound one.
        stopped = [fate(job.config) for job in trials if plan.results[job.key].status == "pruned"]
        if sound and all(status == "done" for _, status, _ in stopped):
            assert fate(cell.config)[0] == max(sound), seed
        seen.add("went on" if len({job.key for job in started}) < len(started) else "ended")
        seen |= {"kept"} if cell.searches[0].kept else set()
    assert seen == {"refused", "ended", "went on", "kept"}


def test_real_trials_go_on_from_their_stop_once_their_rival_has_diverged(tmp_path, no_report):
    (tmp_path / "late.py").write_text(
        "import torch.nn.functional as F\n"
        "from trainables import Method, MethodConfig\n"
        "class Late(Method):\n"
        "    class Config(MethodConfig):\n"
        "        x: float = 0.5\n"
        "    def epoch(self, epoch):\n"
        "        x = float('nan') if (self.config.x, epoch.index) == (1, 7) else self.config.x\n"
        "        for batch in epoch.batches():\n"
        "            yield x * F.cross_entropy(self.network(batch.images), batch.labels)\n"
    )
    base = {"method": f"{tmp_path}/late.py:Late", "epochs": 10, "noise": "none"}
    search = {"sampler": "grid", "concurrency": 1, "space": {"method.x": {"choice": [1, 1e-4, 2e-4]}}}
    runs = run(tiny_study(base, search=search), tmp_path).runs
    assert list(runs["status"])[:2] == ["diverged", "done"] and runs["status"].iloc[-1] == "done"


def test_a_draw_reads_no_more_trials_as_a_search_grows():
    tpe = tpe_asha.Tpe(read_space(LR), seed=0)
    for number in range(400):
        tpe.tell(number, {"optim.lr": 0.01}, Result(status="done", val_acc=90 - number / 10), [])
    remembered = [round(900 - 10 * trial.value) for trial in tpe._remembered()]
    assert remembered == [*range(25), *range(300, 400)]


def test_a_point_that_a_plugin_refuses_is_never_saved(tmp_path):
    (tmp_path / "picky.py").write_text(
        "from pydantic import model_validator\n"
        "from trainables.methods.elr import ELR\n"
        "class Picky(ELR):\n"
        "    class Config(ELR.Config):\n"
        "        @model_validator(mode='after')\n"
        "        def check(self):\n"
        "            assert not 4 < self.lam < 7\n"
        "            return self\n"
    )
    search = {"trials": 8, "sampler": "random", "space": {"method.lam": {"uniform": [4, 8.5]}}}
    played(tiny_study({"method": f"{tmp_path}/picky.py:Picky"}, search=search), tmp_path)
    draws = json.loads(next(tmp_path.glob("searches/*/trials.json")).read_text())["draws"]
    assert len(draws) == 8 and all(draw["method.lam"] >= 7 for draw in draws)


@pytest.mark.parametrize(
    ("base", "search", "rungs"),
    [
        ({"optim.warmup": 0.5}, {}, [11]),
        ({"optim.warmup": 0.5}, {"asha": {"grace": 0.1}}, [11]),
        ({}, {"space": {"optim.warmup": {"uniform": [0, 0.22]}}}, [6, 18]),
        ({"optim.warmup": 0.5}, {"asha": {"after_warmup": False}}, [4, 12]),
    ],
)
def test_the_first_rung_lies_past_the_rate_s_warm_up(base, search, rungs, tmp_path):
    study = tiny_study({"epochs": 20} | base, search={"space": LR} | search)
    [search] = Plan(load_study(study), Store(tmp_path)).searches.values()
    assert search.rungs(search.typical) == rungs


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (
            {
                "space": {
                    "network.name": {"choice": ["convnet4", "mlp"]},
                    "network.width": {"choice": [0.5, 1]},
                }
            },
            "may draw network.name=mlp, network.width=0.5 in v=plain, but an mlp has no width",
        ),
        (
            {"space": {"default": True, "optim.name": {"choice": ["sgd", "adam", "lars"]}}},
            r"adam needs another default range of optim.lr.*\{log: \[0.003, 0.3\]\}",
        ),
        ({"space": {"optim.lr": {"choice": [1, 1.0, 0.1]}}}, "listed twice"),
        ({"space": {"optim.name": {"choice": ["sgd", "SGD"]}}}, "listed twice"),
        ({"pretrain": True}, "search.pretrain: no cell pretrains with a setting to search"),
        ({"space": LR | TEMPERATURE, "encoders": 10**6}, "search.encoders: 2,000,042 runs in all"),
        ({"space": {"epochs": {"int": [4, 3]}}}, "the lower one first"),
    ],
)
def test_a_space_that_would_mislead_is_refused(search, message):
    arms = {"plain": {}, "SimCLR": {"pretrain": {"temperature": 0.5}}}
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study({"network.width": 1}, axes={"v": arms}, search=search))


def test_what_base_sets_is_searched_only_on_request():
    def searched(**search):
        base = {"method": {"name": "elr", "lam": 0}, "pretrain": {"temperature": 0.5}}
        return set(load_study(tiny_study(base, search=search)).cells[0].samples)

    assert searched() == {"method.beta", "optim.lr", "optim.weight_decay"}
    assert searched(over_base=True) == searched() | {"method.lam"}
    assert searched(pretrain=True, space=LR) == {"optim.lr", "pretrain.temperature"}


@pytest.mark.parametrize("one", [{"int": [3, 3]}, {"choice": [3]}])
def test_a_range_of_one_value_is_that_value(one, tmp_path):
    plan, started = played(tiny_study(search={"space": {"epochs": one}}), tmp_path)
    assert (plan.cells[0].chosen, [job.epochs for job in started]) == ({"epochs": 3}, [3, 3])


def test_a_longer_search_starts_from_the_earlier_best_and_repeats_no_other_draw(tmp_path):
    def study(epochs, **more):
        search = {"trials": 7, "space": LR, "asha": None, **more}
        return tiny_study({"epochs": epochs}, axes={"method": ["ce", "elr"]}, search=search)

    def tried(plan):
        return [rates_of(cell.searches[0].trials) for cell in plan.cells]

    def fate(config):
        return 50 + config.optim.lr * (1 if config.method.name == "ce" else -1), "done", None

    ce, elr = tried(played(study(2), tmp_path, fate)[0])
    [warning] = plan_study(study(4), tmp_path).warnings
    assert warning.endswith("earlier/1")
    assert "drops 14 finished trial(s) that ran with other settings; `search.keep: true` starts" in warning
    [warning] = plan_study(study(4, keep=True), tmp_path).warnings
    assert "drops 14 finished trial(s)" in warning and "the best of them are start points" in warning
    longer = tried(played(study(4, keep=True), tmp_path, fate)[0])
    assert [rates[:3] for rates in longer] == [sorted(ce, reverse=True)[:3], sorted(elr)[:3]]
    assert not {*longer[0][3:], *longer[1][3:]} & {*ce, *elr}
    assert played(study(4, keep=True), tmp_path, fate)[1] == []
    assert "3 at given start points" in protocol_of(tmp_path)


def test_widening_the_fine_tuning_search_trains_no_encoder(tmp_path):
    def study(high, **more):
        space = TEMPERATURE | {"optim.lr": {"log": [0.001, high]}}
        return tiny_study({"pretrain": {"epochs": 1}}, search={"space": space, "asha": None, **more})

    played(study(0.01, trials=7), tmp_path)
    left = plan_study(study(1, trials=12, keep=True), tmp_path).total
    assert (left.new_encoders, left.cached_encoders, left.new_runs) == (0, 8, 5 + 1)


def test_columns_share_their_candidate_encoders_and_the_protocol_says_so(tmp_path):
    def fate(config):
        return 50 + config.pretrain.temperature * (config.noise.rate - 0.5), "done", None

    search = {"space": TEMPERATURE, "encoders": 9, "concurrency": 1}
    study = tiny_study({"pretrain": {"epochs": 1}}, axes={"noise.rate": [0.2, 0.8]}, search=search)
    assert plan_study(study, tmp_path).total.new_encoders == 9
    plan, started = played(study, tmp_path, fate)
    drawn = sorted(job.config.pretrain.temperature for job in started if job.kind == "encoders")
    assert len(drawn) == 9 and [cell.config.pretrain.temperature for cell in plan.cells] == drawn[::8]
    text = protocol_of(tmp_path)
    assert "A ridge probe chose each cell's encoder among 9 candidates" in text
    assert "share their candidates" in text and "so they differ in their encoder" in text


def test_a_failed_trial_hides_no_finished_seed_and_can_still_win(tmp_path):
    study, fates = grid(0.1, 0.2) | {"seeds": [0, 1, 2]}, {0.1: (50, "done", None), 0.2: (60, "failed", 1)}
    played(study, tmp_path, by_rate(fates))
    assert plan_study(study, tmp_path).total.new_runs == 1
    assert len(played(study, tmp_path, by_rate(fates))[1]) == 1
    plan, started = played(study, tmp_path, by_rate(fates | {0.2: (60, "done", None)}))
    assert [job.config.optim.lr for job in started] == [0.2] * 4 and plan.cells[0].chosen == {"optim.lr": 0.2}


def test_a_damaged_record_of_a_search_is_named(tmp_path):
    played(grid(0.1, 0.2), tmp_path)
    played(grid(0.1, 0.2, 0.3, keep=True), tmp_path)
    (tmp_path / "study.yaml").write_text(json.dumps(grid(0.1, 0.2, 0.3, keep=True)))
    manifest = tmp_path / "studies/tiny/manifest.json"
    manifest.write_bytes(manifest.read_bytes()[:200])
    refused = cli("plan", tmp_path / "study.yaml", "--out", tmp_path)
    assert refused.exit_code == 2 and "manifest.json is damaged" in " ".join(refused.stderr.split())
    for file in tmp_path.glob("searches/*/trials.json"):
        file.write_text("{}")
    with pytest.raises(StudyError, match=r"trials\.json is damaged"):
        plan_study(grid(0.1, 0.2), tmp_path)


def test_draws_are_saved_in_pages_and_two_studies_agree_on_each(tmp_path, monkeypatch):
    monkeypatch.setattr(trials_module, "_PAGE", 3)
    study = load_study(tiny_study(search={"trials": 7, "space": LR}))
    ours, theirs = (Plan(study, Store(tmp_path)).cells[0].searches[0] for _ in range(2))
    monkeypatch.setattr(theirs, "_next_draw", lambda: {"optim.lr": 0.25})
    for number in range(7):
        first, second = (theirs, ours) if number == 3 else (ours, theirs)
        assert first.propose() == second.propose()
    pages = {file.name: len(json.loads(file.read_text())["draws"]) for file in tmp_path.glob("searches/*/*")}
    assert pages == {"trials.json": 3, "trials.3.json": 3, "trials.6.json": 1}
    assert Plan(study, Store(tmp_path)).cells[0].searches[0].trials == ours.trials
    assert rates_of(ours.trials)[3] == 0.25


def test_each_stop_has_its_reason_on_the_page_and_in_a_file(tmp_path):
    fates = {rate: (score, "done", None) for rate, score in {0.1: 50, 0.2: 56, 0.3: 52.8}.items()}
    played(grid(*fates), tmp_path, by_rate(fates))
    folder = report_study(tmp_path / "studies/tiny").directory / "report"
    [stop] = pd.read_csv(folder / "stops.csv").to_dict("records")
    assert (stop["trial"], stop["epoch"], stop["score"]) == (2, 2, 52.8)
    assert stop["bar"] == pytest.approx(50 + 6 * 2 / 3)
    assert "Stopped at epoch 2: 52.8, where the bar was 54.0" in (folder / "index.html").read_text()


@pytest.mark.parametrize(
    ("base", "search", "former", "named"),
    [
        ({"optim.warmup": 0.5}, {"space": LR}, {"asha": {"after_warmup": False}}, "search.asha.after_warmup"),
        ({"optim.lr": 0.1}, {}, {"over_base": True}, "search.over_base"),
        (
            {"pretrain": {"epochs": 1}},
            {"space": LR, "pretrain": True},
            {"pretrain": False},
            "search.pretrain",
        ),
        ({"pretrain": {"epochs": 1}}, {"space": LR | TEMPERATURE}, {"encoders": None}, "search.encoders"),
        ({"optim.warmup": 0.05}, {"space": LR}, {"asha": {"after_warmup": False}}, None),  # the same rungs
    ],
)
def test_plan_names_the_one_value_that_keeps_a_stored_search(base, search, former, named, tmp_path):
    study = tiny_study({"epochs": 10} | base, search={"trials": 2} | search)
    played(study | {"search": study["search"] | former}, tmp_path)
    planned = plan_study(study, tmp_path)
    if named:
        assert planned.warnings[0].startswith(f"the default of {named} has changed")
    else:
        assert (planned.total.new_jobs, planned.warnings) == (0, [])
