"""One setting at a time, around the chosen values."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import cli, run, tiny_study

from study import StudyError, load_study, plan_study
from study.config.sensitivity import steps_around

MLP = {"network": {"name": "mlp", "hidden": [16]}, "epochs": 2, "method": "elr"}


def study_with(base=None, **sections):
    study = tiny_study(**sections)
    study["base"] |= MLP | (base or {})
    return study


def values(study, chosen=None, cell=0):
    loaded, found = load_study(study), {}
    for step in steps_around(loaded.cells[cell], chosen or {}, loaded.spec.sensitivity, rows=120):
        found.setdefault(step.path, []).append(step.value)
    return found


@pytest.mark.parametrize(
    ("path", "typed", "winner", "expected"),
    [
        ("optim.lr", {"log": [0.001, 0.256]}, 0.02, [0.005, 0.01, 0.02, 0.04, 0.08]),
        ("optim.momentum", {"uniform": [0.1, 0.9]}, 0.5, [0.3, 0.4, 0.5, 0.6, 0.7]),
        ("optim.momentum", {"uniform": [0.1, 0.9]}, 0.85, [0.55, 0.65, 0.75, 0.85, 0.95]),  # 1.05 is invalid
        ("epochs", {"int": [1, 4]}, 2, [1, 2, 3, 4, 5]),
        ("optim.schedule", {"choice": ["cosine", "step"]}, "step", ["cosine", "step"]),
    ],
)
def test_the_values_lie_around_the_winner_on_the_range_s_scale(path, typed, winner, expected):
    study = study_with(search={"space": {path: typed}}, sensitivity=True)
    assert values(study, {path: winner}) == {path: expected}


def test_without_a_search_they_lie_around_the_given_value():
    study = study_with(sensitivity={"settings": "batch_size", "points": 3})
    assert values(study) == {"batch_size": [8, 32, 128]}


def head_study(base=None, **sections):
    """A head on 512 training rows."""
    x, y = np.random.default_rng(0).standard_normal((740, 4)), np.arange(740) % 2
    arrays = {"x": x[:512], "y": y[:512], "x_val": x[512:640], "y_val": y[512:640]}
    data = {"dataset": "arrays", **arrays, "x_test": x[640:], "y_test": y[640:]}
    return {"name": "head", "base": {"data": data, "epochs": 1} | (base or {}), **sections}


@pytest.mark.usefixtures("no_plots")
def test_a_batch_that_shrank_is_varied_around_the_size_that_trained(tmp_path):
    result = run(head_study(sensitivity={"settings": "batch_size", "points": 3}), tmp_path)
    table = pd.read_csv(Path(result.report, "sensitivity.csv"))
    assert table["value"].tolist() == [4, 16, 64]  # 32 steps take 16 of the 512 rows each
    assert table["chosen"].tolist() == [False, True, False]


@pytest.mark.usefixtures("no_plots")
def test_a_setting_that_is_switched_off_is_not_called_the_default(tmp_path):
    search = {"sampler": "grid", "space": {"min_steps": {"choice": [None, 32]}}}  # 32 is the default
    study = head_study(search=search, sensitivity={"settings": ["min_steps", "optim.lr"], "points": 2})
    table = Path(run(study, tmp_path).report, "sensitivity.md").read_text("utf-8")
    assert re.search(r"steps +\| none", table) and re.search(r"optim.lr +\| default \(chosen\)", table)


def test_a_cell_that_lacks_the_setting_or_switches_it_off_is_not_varied():
    ablate = {"without": {"weight": {"method.lam": 0}, "ELR": {"method": "ce"}}}
    study = study_with(ablate=ablate, sensitivity={"settings": ["method.lam"]})
    assert [list(values(study, cell=cell)) for cell in range(3)] == [["method.lam"], [], []]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (True, "nothing is searched"),
        ({"settings": ["optim.rl"]}, "did you mean"),
        ({"settings": ["noise.rate"]}, "make this an axis"),
        ({"settings": ["optim.momentum"]}, "is an axis"),
        ({"settings": ["optim.gamma"]}, "has no effect"),
        ({"points": 1}, "points"),
    ],
)
def test_what_cannot_be_varied_is_refused(section, message):
    with pytest.raises(StudyError, match=f"sensitivity.*{message}"):
        load_study(study_with(axes={"optim.momentum": [0.5, 0.9]}, sensitivity=section))


def test_the_runs_give_a_table_and_a_plot_and_change_no_choice(tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}}
    plain = study_with(search=search, seeds=[0, 1, 2])
    study = plain | {"sensitivity": {"settings": ["optim.lr", "method.lam"], "points": 3}}
    assert plan_study(study, tmp_path).total.new_runs == 2 + 3 + 2 * 2 * 3
    result = run(study, tmp_path)
    assert len(list((tmp_path / "runs").iterdir())) == 2 + 3 + 2 * 2 * 3
    assert plan_study(plain, tmp_path).total.new_runs == 0

    runs, table = (pd.read_csv(Path(result.report, f"{name}.csv")) for name in ("runs", "sensitivity"))
    finals = runs.query("role == 'final'")["test_acc"].to_numpy()
    assert result.table["mean"].tolist() == pytest.approx([finals.mean()])
    assert table["chosen"].tolist() == [False, True, False] * 2
    for row in table.itertuples():
        own = runs[(runs["varied/setting"] == row.setting) & (runs[row.setting] == row.value)]
        assert own["role"].tolist() == ["sensitivity"] * 3
        gains = own["test_acc"].to_numpy() - finals
        assert (row.mean, row.difference) == pytest.approx((own["test_acc"].mean(), gains.mean()))
        if not row.chosen:  # the report's interval also covers the choice of test rows
            over_seeds = stats.ttest_1samp(gains, 0).confidence_interval()
            assert row.low < over_seeds.low <= over_seeds.high < row.high
    assert all(Path(result.report, f"sensitivity.{end}").exists() for end in ("png", "md", "tex"))
    assert "sensitivity" not in cli("best", result.directory).output.replace(str(tmp_path), "")
    assert "finished" in cli("status", result.directory).output
