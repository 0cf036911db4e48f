"""From a stored study to its wrong labels and other faults."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from image_files import stripes
from sklearn.metrics import roc_auc_score
from support import data_config, run, tiny_study
from unread_reports import skip_reports, unread_reports  # noqa: F401

from analysis import Suspects
from study import find_suspects
from study.labels.evidence import inspect_study
from study.store.upgrade import upgraded
from trainables.data.examples import Side
from trainables.inspection.findings import inspect_examples
from trainables.inspection.issues import twin_issues
from trainables.inspection.panel import Features


@pytest.fixture(scope="module")
def on_vectors(tmp_path_factory):
    """Every third cat is called a dog. Row 1 is repeated, and row 2 is a test row too."""
    root, random = tmp_path_factory.mktemp("vectors"), np.random.default_rng(0)
    true = np.arange(420) % 3
    x = random.normal(size=(3, 40))[true] + random.normal(size=(420, 40))
    x[298], x[362] = x[1], x[2] + 0.01
    given = np.where(np.arange(420) % 9 == 0, 1, true)
    arrays = {"classes": ["cat", "dog", "eel"], "y_true": true[:300]}
    for suffix, rows in {"": slice(300), "_val": slice(300, 360), "_test": slice(360, None)}.items():
        arrays |= {f"x{suffix}": x[rows], f"y{suffix}": given[rows]}
    np.savez(root / "x.npz", **arrays)
    base = {"data": {"dataset": "arrays", "path": str(root / "x.npz")}, "method": "probe"}
    with pytest.MonkeyPatch.context() as patch:
        skip_reports(patch)
        return run(tiny_study() | {"base": base}, root / "out").directory


@pytest.mark.usefixtures("no_plots")
def test_the_report_counts_the_wrong_labels_and_lists_the_other_faults(on_vectors, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # importing it would fail
    result = find_suspects(on_vectors)
    files = {
        name: pd.read_csv(on_vectors / f"report/{name}.csv")
        for name in ("suspects", "issues", "suspects_by_class", "suspects_confused")
    }
    ranked = files["suspects"]
    assert list(ranked) == ["path", "label", "suggested", "score", "true_label", "flagged"]
    assert (len(ranked), ranked["true_label"].isna().sum()) == (360, 60)
    wrong = {f"train/{row}" for row in range(0, 300, 9)} | {f"val/{row - 300}" for row in range(306, 360, 9)}
    assert set(ranked["path"][ranked["flagged"]]) == wrong
    # Two of the 40 are flagged only because a clear gap lies below them.
    assert set(ranked["path"][ranked["score"] > 0.5]) == wrong - {"train/72", "train/180"}
    count = pytest.approx(37.6, abs=0.3)  # the fit's last steps vary with the CPU's rounding
    share = pytest.approx(23.5, abs=0.2)
    assert files["suspects_by_class"].iloc[0].tolist() == ["dog", 160, 40, count, share, "cat"]
    assert files["suspects_confused"].to_numpy().tolist() == [["dog", "cat", count]]
    twins = files["issues"].query("kind != 'outlier'")[["path", "kind", "other"]].to_numpy().tolist()
    assert twins == [["train/2", "leak", "test/2"], ["train/298", "near_duplicate", "train/1"]]
    summary = result.suspects.summary()
    count, share = ranked["score"].sum(), ranked["score"].mean()
    assert f"Estimated to be wrong: {count:.0f} ({share:.1%}; 95% interval 34 to 40)." in summary.splitlines()
    assert "with a score above 1/2: 38 of those" in summary
    assert "Most often confused: cat labelled as dog" in summary
    assert "precision 1.000, recall 1.000" in summary
    assert "a twin of 1 training or validation image" in " ".join(result.warnings)


@pytest.mark.usefixtures("no_plots")
def test_test_images_are_ranked_on_request_with_a_warning_and_change_no_other_score(on_vectors):
    without, tested = inspect_study(on_vectors).found, inspect_study(on_vectors, test=True).found
    assert set(without.ranked["split"]) == {"train", "validation"} and not without.warnings
    assert tested.ranked.query("split != 'test'")["score"].equals(without.ranked["score"])
    ranked = tested.ranked.query("split == 'test'")
    assert set(ranked["path"][:7]) == {f"test/{row}" for row in range(0, 60, 9)}
    assert ranked["flagged"].sum() in (6, 7)
    result = find_suspects(on_vectors, test=True)
    assert "raises that model's test score" in " ".join(result.warnings)
    assert f"60 test images, {ranked['flagged'].sum()} are flagged" in result.suspects.summary()


def test_a_network_that_knows_its_labels_by_heart_does_not_judge_them(tmp_path, monkeypatch):
    """The stand-in features are the trained labels themselves, and perfect on held-out images."""
    result = run(tiny_study({"data.limit": 400, "epochs": 1}), tmp_path)
    table = (first := inspect_study(result.directory).found).examples
    known = np.eye(10)[np.where(table.side == Side.TRAIN, table.labels, table.true)]
    monkeypatch.setattr("study.labels.evidence._network_features", lambda *given: torch.tensor(known).float())
    monkeypatch.setattr(
        "trainables.inspection.findings._CLEAR_LEAD", -10
    )  # patches are nearly perfect here too
    second = inspect_study(result.directory).found
    assert not first.warnings
    assert "has memorised labels" in second.warnings[0] and "features of small patches" in second.warnings[0]
    ranked = second.ranked
    assert roc_auc_score((table.labels != table.true)[ranked.index], ranked["score"]) > 0.97


def inspected(tmp_path, **arrays):
    """Needs no study: the inputs serve as their own features."""
    np.savez(tmp_path / "x.npz", **arrays)
    examples = data_config(dataset="arrays", path=str(tmp_path / "x.npz")).find_examples()
    vectors = torch.tensor(examples.inputs[examples.row]).flatten(1).float()
    return inspect_examples(examples, Features(vectors, "the inputs"))


def inspected_after_a_run(tmp_path, **arrays):
    np.savez(tmp_path / "x.npz", **arrays)
    base = {"data": {"dataset": "arrays", "path": str(tmp_path / "x.npz")}, "epochs": 1}
    result = run(tiny_study() | {"base": base | {"network": "mlp"}}, tmp_path / "out")
    return inspect_study(result.directory).found


def test_repeated_rows_hide_no_wrong_label(tmp_path):
    random, true = np.random.default_rng(0), np.arange(400) % 4
    x = random.normal(random.normal(size=(4, 64))[true], 1.5)
    given = np.where(random.random(400) < 0.16, (true + random.integers(1, 4, 400)) % 4, true)
    x = x.repeat(5, 0) + np.tile([0, 0, 0, 1e-3, 2e-3], 400)[:, None]
    found = inspected(tmp_path, x=x, y=given.repeat(5))
    assert found.ranked["score"].mean() == pytest.approx((given != true).mean(), abs=0.02)
    assert (found.issues["kind"] == "near_duplicate").sum() == 1600


def test_of_one_picture_under_two_labels_the_copy_with_the_wrong_one_is_listed(tmp_path):
    labels = np.arange(120) % 4
    x = np.array([stripes(label, number, 12) for number, label in enumerate(labels)])
    x, labels = np.vstack([x[1:24:4], x, x[25:48:4]]), np.r_[[0] * 6, labels, [0] * 6]
    twins = inspected_after_a_run(tmp_path, x=x, y=labels).issues.query("kind != 'outlier'")
    assert sorted(twins["row"]) == [*range(6), *range(126, 132)] and (twins["score"] == 1).all()


def test_one_image_of_each_group_of_twins_is_kept_and_a_test_image_if_there_is_one():
    groups, wrong = np.array([0, 0, 1, 1, 1, 2, 0, 0]), np.array([0, 0, 0.9, 0.1, 0.1, 0, 0.5, 0.5])
    issues = twin_issues(groups, np.arange(8) >= 6, wrong, np.array([*"abcdefgh"]))
    assert issues[["row", "kind", "other_row"]].to_numpy().tolist() == [
        [0, "leak", 6],
        [1, "leak", 6],
        [2, "near_duplicate", 3],
        [4, "near_duplicate", 3],
        [7, "near_duplicate", 6],
    ]
    copied = twin_issues(np.zeros(2, int), np.zeros(2, bool), np.zeros(2), np.array(["copy-of-x", "x"]))
    assert copied["other_row"].tolist() == [1]


def test_a_ranking_of_the_first_release_still_reads_and_estimates_nothing():
    columns = {"path": ["a", "b"], "label": ["x", "y"], "suggested": ["y", "y"], "score": [0.9, 0.4]}
    saved = {"source": "it", "columns": columns, "gallery": []}
    suspects = Suspects.from_saved(upgraded("suspects.json", saved, {}.get))
    assert suspects.summary() == "1 of 2 labels are flagged, by it."
    assert suspects.by_class().empty and not suspects.cautions()


def test_a_class_that_is_not_recognised_is_named_and_left_out_of_the_estimate():
    ranked = pd.DataFrame(
        {"label": ["x", "rare", "x"], "score": [0.9, 0.4, 0.1], "flagged": [True, False, False]}
    )
    confusions = pd.DataFrame(columns=["label", "likely_class", "images"])
    suspects = Suspects(ranked, [], "it", confusions=confusions, unjudged=["rare"])
    assert "1 of the 2 in the classes that could be judged (50.0%)" in suspects.summary()
    assert suspects.by_class()["estimated_wrong"].isna().tolist() == [False, True]
    assert "do not recognise 1 class: rare" in suspects.cautions()[0]
