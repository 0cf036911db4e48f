"""What a report claims about real runs of a plug-in, which gets a set number of 1,000 test rows right."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from support import ROOT, run

from study import StudyError, load_study, plan_study, report_studies, report_study
from study.config.search_spec import SearchSpec
from study.search.rungs import rung_epochs, settled

pytestmark = pytest.mark.usefixtures("no_plots")

PLUGIN = '''
import torch
from trainables import Method, MethodConfig
from trainables.runtime.seeding import derive_seed

class Counted(Method):
    class Config(MethodConfig):
        gains: list[int] = [0]
        first: int = 0
        unread: int = 0

    def loss(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch.images), batch.labels)

    def predict(self, images):
        """A row holds its number, whose parity is its class."""
        rows = images.flatten(1)[:, 0].round().long()
        seed = [derive_seed(each, "score", 1) for each in range(12)].index(torch.initial_seed())
        right = 500 + self.config.gains[seed % len(self.config.gains)]
        is_right = (rows - self.config.first) % 1000 < right
        return {"single": torch.nn.functional.one_hot((rows + ~is_right) % 2, 2).float()}
'''


@pytest.fixture
def study_of(tmp_path):
    def rows(count):
        x = np.stack([np.arange(count), np.random.default_rng(0).normal(size=count)], 1)
        return x.astype(np.float32), np.arange(count) % 2

    (x, y), (x_test, y_test) = rows(60), rows(1000)
    np.savez(tmp_path / "rows.npz", x=x, y=y, x_test=x_test, y_test=y_test)
    np.savez(tmp_path / "untested.npz", x=x, y=y)
    (tmp_path / "counted.py").write_text(PLUGIN)

    def study_of(arms, seeds=(0, 1, 2), table=(), **sections):
        data = {"dataset": "arrays", "path": str(tmp_path / "rows.npz")}
        base = {"data": data, "method": f"{tmp_path}/counted.py:Counted", "epochs": 1}
        axis = {"base": {}} | {
            label: {f"method.{name}": value for name, value in each.items()} for label, each in arms.items()
        }
        return {
            "name": "s",
            "base": base,
            "axes": {"variant": axis},
            "seeds": seeds if isinstance(seeds, dict) else list(seeds),
            "table": {"baseline": {"variant": "base"}, **dict(table)},
        } | sections

    return study_of


def verdicts(findings):
    return dict(zip(findings.differences["variant"], findings.differences["verdict"], strict=True))


def words(result):
    return " ".join(result.text.split())


def by_the_snippet(folder, monkeypatch):
    """The findings of docs/report.md's snippet, for a study whose one axis is `variant`."""
    [snippet] = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/report.md").read_text("utf-8"))
    monkeypatch.chdir(folder)
    names = {}
    exec(snippet.replace('["noise.rate"]', "[]").replace('"CE"', '"base"'), names)
    return names["findings"]


@pytest.mark.parametrize("measure", ["accuracy", "balanced"])
def test_no_verdict_is_finer_than_the_test_set_can_show(study_of, tmp_path, monkeypatch, measure):
    arms = {
        "one row": {"gains": [1]},
        "many": {"gains": [150, 140, 160]},
        "the same rows and 20": {"gains": [20, 21, 20]},
        "other rows and 20": {"gains": [20, 21, 20], "first": 500},
        "idle": {"unread": 1},
    }
    result = run(study_of(arms, table={"measure": measure}), tmp_path)
    assert list(verdicts(result.findings).values()) == ["undecided", "better", "better", *["undecided"] * 2]
    assert "test set is too small" in words(result)
    [twins] = [each for each in result.warnings if "identical results" in each]
    assert twins.endswith(": variant = base and variant = idle.")
    again = by_the_snippet(result.report, monkeypatch)
    pd.testing.assert_frame_equal(again.differences, result.findings.differences)


def test_the_snippet_knows_the_looks_and_a_changed_plan_drops_the_promise(study_of, tmp_path, monkeypatch):
    arms, first = {"new": {"gains": [10, 50, 20, 60, 0, 45]}}, {"looks": [3, 6]}
    result = run(study_of(arms, first), tmp_path)
    assert (
        verdicts(result.findings)
        == verdicts(by_the_snippet(result.report, monkeypatch))
        == {"new": "undecided"}
    )
    assert "at most 5%" in words(result) and "was changed" not in words(result)
    for seeds, change in [
        (first | {"margin": 9}, "the margin from none to 9"),
        ({"looks": [3, 6, 8]}, "from looks at [3, 6] to looks at [3, 6, 8]"),
        (range(6), "from looks at [3, 6] to 6 seeds"),
    ]:
        changed = run(study_of(arms, seeds), tmp_path)
        assert change in words(changed) and "at most 5%" not in words(changed)
        assert by_the_snippet(changed.report, monkeypatch).design.plan_changes
    assert "hold at 95%" not in (tmp_path / "studies/s/report/differences.md").read_text()
    assert words(run(study_of(arms, first), tmp_path)) == words(result)


def test_added_seeds_are_noticed_across_other_runs_but_a_fresh_start_is_not(study_of, tmp_path):
    arms = {"new": {"gains": [10, 50, 20]}}
    assert "was changed" not in words(run(study_of(arms, [0]), tmp_path))
    assert "was changed" not in words(run(study_of(arms, [0, 1]), tmp_path))  # one seed gave no verdict
    assert "was changed" not in words(run(study_of(arms, [0, 1], {"family": True}), tmp_path))
    assert "was changed" not in words(run(study_of(arms, [7, 8]), tmp_path))
    run(study_of(arms, [0, 1, 2]), tmp_path)
    assert "from 2 seeds to 3 seeds" in words(report_study(tmp_path / "studies/s", metric="last"))


def test_a_list_of_seeds_can_allow_for_the_number_of_contrasts(study_of, tmp_path):
    study = study_of({"a": {"gains": [1, 9]}, "b": {"gains": [2, 9]}}, [0, 1], {"family": True})
    assert "97.5% interval" in words(run(study, tmp_path))
    with pytest.raises(StudyError, match=r"set table\.baseline"):
        load_study(study | {"table": {"family": True}})


def test_the_caption_names_what_was_not_tuned_and_trials_record_only_validation(study_of, tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"choice": [0.01, 0.03]}}, "asha": None}
    base = study_of({})["base"] | {"method": "ce"}
    run({"name": "plain", "base": base, "axes": {"variant": {"GCE": {"method": "gce"}}}}, tmp_path)
    tuned = run({"name": "tuned", "base": base, "axes": {"variant": {"CE": {}}}, "search": search}, tmp_path)
    both = words(report_studies([tmp_path / "studies/plain", tuned.directory], tmp_path / "both"))
    assert "in 2 trials a cell" in both and "The cell with variant = GCE was not tuned" in both
    trials = tuned.runs[tuned.runs["role"] == "search"]
    assert trials["swings/val_score"].map(json.loads).map(len).min() > 1
    assert trials["swings/test_acc"].isna().all()


def test_no_cell_takes_a_winner_that_its_own_test_rows_chose(study_of, tmp_path):
    search = {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}, "tune_in": {"data.split_seed": 0}}
    study = study_of({}, axes={"data.split_seed": [0, 1]}, search=search) | {"table": {}}
    plan_study(study, tmp_path)
    study["base"]["data"]["path"] = str(tmp_path / "untested.npz")
    with pytest.raises(StudyError, match=r"tune_in: the cell .*split_seed=1 is tested on"):
        plan_study(study, tmp_path)
    plan_study(
        study | {"axes": {"batch_size": [8, 16]}, "search": search | {"tune_in": {"batch_size": 8}}}, tmp_path
    )


@pytest.mark.parametrize(
    ("epochs", "rungs", "grace"), [(2, [], 1), (8, [2, 6], 0.25), (10, [2, 6], 0.2), (20, [2, 6, 18], 0.1)]
)
def test_asha_first_judges_after_two_epochs_unless_told_otherwise(epochs, rungs, grace):
    config = load_study({"name": "s", "base": {"data": "digits", "epochs": epochs}}).cells[0].config
    usual, told, early = (SearchSpec(score="best", asha={"grace": each}) for each in (None, grace, 0.1))
    assert rung_epochs(usual, config) == rung_epochs(told, config) == rungs
    assert settled(usual, [config]).grace == grace
    assert rung_epochs(early, config)[0] == (1 if epochs <= 10 else 2)
