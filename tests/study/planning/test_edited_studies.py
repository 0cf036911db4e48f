"""What a search chose, or an ablation took from its full arm, was no default."""

import pytest
from support import run, tiny_study

from study import load_study
from study.planning.changed_defaults import changed_defaults_notice
from study.planning.cost import tally
from study.planning.plan import Plan
from study.store.folders import Store


@pytest.mark.usefixtures("no_plots")
def test_a_setting_that_is_no_longer_searched_has_no_changed_default(tmp_path):
    axes = {"method": ["ce", "gce"]}
    search = {"trials": 2, "space": {"optim.lr": {"choice": [0.03, 0.07]}}, "tune_in": {"method": "ce"}}
    run(tiny_study({"epochs": 1}, axes=axes, search=search), tmp_path)
    plan = Plan(load_study(tiny_study({"epochs": 1}, axes=axes)), Store(tmp_path))
    assert tally(plan).new_jobs == 2
    assert changed_defaults_notice(plan, tally(plan)) is None


@pytest.mark.usefixtures("no_plots")
def test_an_arm_that_follows_another_full_method_has_no_changed_default(tmp_path):
    ablate = {"without": {"it": {"method": "ce"}}}
    run(tiny_study({"epochs": 1, "method": "elr"}, ablate=ablate), tmp_path)
    plan = Plan(load_study(tiny_study({"epochs": 1, "method": "mixup"}, ablate=ablate)), Store(tmp_path))
    assert tally(plan).new_jobs == 2
    assert changed_defaults_notice(plan, tally(plan)) is None
