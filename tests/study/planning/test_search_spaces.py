"""Conditional spaces, which cells share a search, the ladder of rungs, and a plug-in's ranges."""

import json

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from support import queue_for, tiny_study

from search_spaces.ranges import Range
from study import StudyError, load_study
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.results.optuna_journal import write_journal
from study.search.tpe_asha import Tpe
from study.store import keys
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.records import Result

OPTIMIZERS = {"optim.name": {"choice": ["adam", "sgd"]}}
SCHEDULES = {"optim.schedule": {"choice": ["cosine", "step"]}}
LR = {"optim.lr": {"log": [0.001, 0.3]}}


def plan_for(out, base=None, **sections):
    return Plan(load_study(tiny_study(base, **sections)), Store(out), download=True)


def drawn(plan):
    """The first cell's search, with all its trials proposed. Each ends with a score of 50."""
    search = plan.cells[0].searches[0]
    while len(search.trials) < search.budget:
        job = search.propose()
        search.take([job], {job.key: Result(status="done", val_acc=50)})
    return search


@pytest.mark.parametrize(
    ("base", "axis", "space"),
    [
        ({}, {"optim.momentum": [0.1, 0.9]}, OPTIMIZERS),
        ({"optim": "adam"}, {"optim.momentum": [0.1, 0.2]}, OPTIMIZERS),
        ({"method": "rrl"}, {"method.alpha": [1, 8]}, {"method.w_pc": {"uniform": [0, 10]}}),
        ({"augment.jitter": 1}, {"augment.contrast": [0.1, 0.2]}, {"augment.jitter": {"uniform": [0, 1]}}),
        (
            {},
            {"optim.late_beta1": [0.1, 0.2]},  # only with both the second optimizer and the second schedule
            {"optim.name": {"choice": ["sgd", "adam"]}, "optim.schedule": {"choice": ["step", "linear"]}},
        ),
        (
            {"pretrain": {}},
            {"pretrain.mu": [2, 3]},
            {"pretrain.objective": {"choice": ["simclr", "spectral"]}},
        ),
    ],
)
def test_cells_that_differ_at_any_point_of_the_space_search_apart(base, axis, space, tmp_path):
    plan = plan_for(tmp_path, base, axes=axis, search={"space": space})
    first, second = (cell.searches for cell in plan.manifest().cells)
    assert first == [plan.cells[0].searches[0].key]
    assert first != second


def test_cells_that_are_equal_at_every_point_share_their_search(tmp_path):
    axes = {"optim.schedule": ["cosine", "step"], "optim.gamma": [0.2, 0.3]}
    plan = plan_for(tmp_path, axes=axes, search={"space": OPTIMIZERS})
    cosine, cosine_too, step, other_step = (planned.searches[0].key for planned in plan.cells)
    assert cosine == cosine_too
    assert len({cosine, step, other_step}) == 3


@pytest.mark.parametrize("owner", [0, 1])
def test_a_stored_search_that_two_cells_shared_goes_to_the_one_that_ran_it(owner, tmp_path):
    sections = {"axes": {"optim.momentum": [0.1, 0.9]}, "search": {"space": OPTIMIZERS, "score": "best"}}
    plan = plan_for(tmp_path, **sections)
    shared = plan.cells[1].searches[0].key  # the default momentum keeps the released key
    draws = [{"optim.name": 0}, {"optim.name": 1}]
    plan.store.folder("searches", shared).write_json("trials.json", {"format": 1, "draws": draws})
    for name in ("adam", "sgd"):
        planned = plan.cells[owner]
        job = RunJob.of(planned.cell.configure({"optim.name": name}), planned.data, 1_000_003, shared)
        job.folder(plan.store).write_json("config.json", {"seed": job.seed})

    searches = [planned.searches[0] for planned in plan_for(tmp_path, **sections).cells]
    assert (searches[owner].key, len(searches[owner].trials)) == (shared, 2)
    assert (searches[1 - owner].key != shared, searches[1 - owner].trials) == (True, [])


def test_a_search_finds_its_own_trials_again_before_any_has_started(tmp_path):
    for momentum in (0.9, 0.1):
        first = drawn(plan_for(tmp_path, {"optim.momentum": momentum}, search={"space": OPTIMIZERS}))
        again = plan_for(tmp_path, {"optim.momentum": momentum}, search={"space": OPTIMIZERS})
        assert [job.key for job in again.cells[0].searches[0].trials] == [job.key for job in first.trials]


@pytest.mark.parametrize(
    ("base", "switch", "path", "needs"),
    [
        ({}, SCHEDULES, "optim.gamma", "step"),
        ({}, OPTIMIZERS, "optim.momentum", "sgd"),
        ({"optim": "adam"}, OPTIMIZERS, "optim.momentum", "sgd"),
        ({"method": "gce"}, {"method.k": {"choice": [0, 0.5]}}, "method.interval", 0.5),
    ],
)
def test_a_conditional_setting_is_drawn_only_where_it_has_an_effect(base, switch, path, needs, tmp_path):
    space = switch | LR | {path: {"uniform": [0.2, 0.8]}}
    search = drawn(plan_for(tmp_path, base, search={"space": space, "trials": 8}))
    trials = [search.values(number) for number in range(8)]
    assert [path in values for values in trials] == [values[next(iter(switch))] == needs for values in trials]
    assert {path in values for values in trials} == {True, False}


def test_a_finite_conditional_space_tries_each_different_run_once(tmp_path):
    plan = plan_for(tmp_path, search={"space": SCHEDULES | {"optim.gamma": {"choice": [0.2, 0.5]}}})
    optims = [job.config.optim for job in drawn(plan).trials]
    assert sorted((each.schedule, each.gamma) for each in optims) == [
        ("cosine", 0.1),
        ("step", 0.2),
        ("step", 0.5),
    ]
    assert sum(run.role == "search" for run in plan.manifest().cells[0].runs) == 3


def test_a_setting_without_effect_at_any_point_is_refused():
    space = {"optim.schedule": {"choice": ["cosine", "constant"]}, "optim.gamma": {"uniform": [0.1, 0.5]}}
    with pytest.raises(StudyError, match=r"optim\.gamma: this setting has no effect in any cell"):
        load_study(tiny_study(search={"space": space}))


@pytest.mark.parametrize(
    ("base", "space", "rungs"),
    [
        # The longer warm-up is 8 of 20 epochs.
        ({"method": "decoupling", "epochs": 20}, {"method.warmup": {"choice": [0.1, 0.4]}}, [9]),
        # A fifth of the longest run, and three times that; 54 is past the end of the shortest.
        ({}, {"epochs": {"choice": [20, 25, 30]}}, [6, 18]),
        ({}, {"epochs": {"choice": [2, 40]}}, []),
    ],
)
def test_all_trials_of_a_cell_have_one_ladder(base, space, rungs, tmp_path):
    search = drawn(plan_for(tmp_path, base, search={"space": space}))
    assert [search.rungs(job) for job in search.trials] == [rungs] * search.budget
    ranges = {path: [each.kind, each.values] for path, each in search.space.items()}
    asha = {"grace": 0.1, "reduction": 3}
    assert search.key != keys.digest("search", search.typical.key, ranges, asha)  # had a ladder for each


@pytest.mark.parametrize(
    ("typed", "kind"),
    [
        ("loguniform", "log"),
        ("log_uniform", "log"),
        ("LogUniform", "log"),
        ("tune.loguniform", "log"),
        ("suggest_float", "uniform"),
        ("categorical", "choice"),
    ],
)
def test_ranges_may_be_spelt_as_in_ray_tune_and_optuna(typed, kind):
    [cell] = load_study(tiny_study(search={"space": {"optim.lr": {typed: [0.001, 0.1]}}})).cells
    assert cell.space == {"optim.lr": Range(kind, (0.001, 0.1))}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"logunifrom": [1, 9]}, r"write \{log: "),
        ({"randint": [1, 9]}, "which includes b"),
        ({"qloguniform": [1, 9, 1]}, r"write \{log: "),
        ({"grid_search": [1, 9]}, r"a grid, list the values, as in \{choice: "),
        ({"log": {"low": 1, "high": 9}}, "log takes two numbers"),
    ],
)
def test_a_range_that_we_lack_points_to_the_nearest(typed, message):
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study(search={"space": {"epochs": typed}}))


PLUGINS = """
from pydantic import Field
from trainables.config import Config as Section
from trainables.methods.elr import ELR

class Smooth(Section):
    eps: float = 0.1

class Child(ELR):
    class Config(ELR.Config):
        extra: float = 1
        smooth: Smooth | None = None
    space = {"method.extra": {"log": (1, 2)}}

class Grandchild(Child):
    space = {"method.lam": {"uniform": [0, 1]}}

class Narrow(ELR):
    class Config(ELR.Config):
        lam: float = Field(1, le=2)

class Easy(ELR):
    space = {"noise.rate": {"uniform": [0, 0.5]}}

class Lucky(ELR):
    space = {"pretrain.seed": {"int": [0, 5]}}

class Misspelt(ELR):
    space = {"method.lamb": {"uniform": [0, 5]}}

class Backwards(ELR):
    space = {"method.lam": {"uniform": [5, 0]}}
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


def default_space_of(method):
    return load_study(tiny_study({"method": method}, search={})).cells[0].space


def test_a_plugin_inherits_the_ranges_that_still_suit_it(plugins):
    elr, extra = default_space_of("elr"), {"method.extra": Range("log", (1, 2))}
    assert default_space_of(f"{plugins}:Child") == elr | extra
    assert default_space_of(f"{plugins}:Grandchild") == elr | extra | {"method.lam": Range("uniform", (0, 1))}
    assert elr.keys() - default_space_of(f"{plugins}:Narrow").keys() == {"method.lam"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Easy", "scores under different noise cannot be compared"),
        ("Lucky", "a seed is not a setting"),
        ("Misspelt", ".*did you mean 'lam'"),
        ("Backwards", ".*lower one first"),
    ],
)
def test_a_plugin_s_space_is_checked_as_a_study_file_s_is(plugins, name, message):
    with pytest.raises(StudyError, match=f"in the `space` of {name}: {message}"):
        default_space_of(f"{plugins}:{name}")


def test_a_search_does_not_switch_on_a_section_in_the_row_without_it(plugins):
    axes = {"v": {"plain": {}, "smooth": {"method.smooth": {}}}}
    search = {"space": {"method.smooth.eps": {"uniform": [0, 0.5]}}}
    study = load_study(tiny_study({"method": f"{plugins}:Child"}, axes=axes, search=search))
    assert [list(cell.space) for cell in study.cells] == [[], ["method.smooth.eps"]]


def test_the_journal_agrees_with_the_sampler_and_keeps_a_pruned_trial_s_score(tmp_path):
    space = SCHEDULES | LR | {"optim.gamma": {"uniform": [0.2, 0.8]}}
    plan, queue = queue_for(tiny_study(search={"trials": 4, "space": space}), tmp_path)
    tpe = Tpe({"x": Range("uniform", (0, 1))}, seed=0)
    for number, status in enumerate(["done", "pruned", "diverged", "failed"]):
        job, _ = queue.start()
        job.folder(plan.store).write_json("curves.json", [{"epoch": 1, "val_acc": 60 - number, "seconds": 0}])
        write_result(job.folder(plan.store), status)
        queue.end(job)
        tpe.tell(number, {"x": 0.5}, plan.results[job.key], [])
    write_journal(plan.store, plan.manifest(), tmp_path / "journal")
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "journal")))
    trials = optuna.load_study(study_name="base (finetune)", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE", "PRUNED", "PRUNED", "FAIL"]
    assert [trial.state for trial in trials] == [trial.state for trial in tpe.history.values()]
    assert [trial.value for trial in trials] == [60, 59, None, None]
    stored = json.loads(next(tmp_path.glob("searches/*/trials.json")).read_text())["draws"]
    assert [set(trial.params) for trial in trials] == [set(draw) for draw in stored]
