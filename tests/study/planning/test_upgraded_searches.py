"""A search that ran under earlier defaults can be kept, and `best` gives the runs that it chose."""

import pytest
import yaml
from old_stores import old_project
from support import run, tiny_study
from unread_reports import unread_reports  # noqa: F401

from search_spaces.paths import merged
from study import best_study, load_study, plan_study
from study.config import defaults


@pytest.mark.parametrize("commit, name", [("30e8072", "pictures"), ("e877f61", "vectors")])
def test_the_best_of_an_old_search_reuses_its_final_runs(commit, name, tmp_path):
    out = old_project(commit, tmp_path / "project") / "results"
    best = yaml.safe_load(best_study(out / "studies" / name))
    assert plan_study(load_study(best), out).total.new_jobs == 0


def notices(study, out):
    return [each for each in plan_study(study, out).warnings if each.startswith("the default of")]


def test_plan_names_the_default_range_that_keeps_a_search(tmp_path, monkeypatch):
    study = tiny_study({"epochs": 1, "optim.name": "sgd"}, search={"trials": 2})
    with monkeypatch.context() as earlier:
        earlier.setitem(defaults._RATES, "sgd", (0.001, 0.01))
        run(study, tmp_path)
    [notice] = notices(study, tmp_path)
    added = yaml.safe_load(notice.partition("\n")[2])
    assert added == {"search": {"space": {"default": True, "optim.lr": {"log": [0.001, 0.01]}}}}
    assert plan_study(merged(study, added), tmp_path).total.new_jobs == 0


@pytest.mark.parametrize("is_removed", [True, False])
def test_a_typed_range_is_no_changed_default(is_removed, tmp_path):
    study = tiny_study({"epochs": 1}, search={"trials": 2})
    typed = merged(study, {"search": {"space": {"default": True, "optim.lr": {"log": [0.001, 0.01]}}}})
    before, after = (typed, study) if is_removed else (study, typed)
    run(before, tmp_path)
    assert notices(after, tmp_path) == []
