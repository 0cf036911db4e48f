"""Measures from the study file to the table: built in, the user's own, and scored from kept weights."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from fake_gpu import fake_gpu
from sklearn import metrics
from sklearn.calibration import calibration_curve
from support import CPU, FIXTURES, cli, run, tiny_config, tiny_study

from analysis.plots import learning
from study import StudyError, export_model, load_study, plan_study, report_study
from study.models.best_cell import choose
from trainables.data.load import load
from trainables.inference.predictor import Exported
from trainables.sources.registry import examples_for

pytestmark = pytest.mark.usefixtures("no_plots")

TOP_K = """
def top2(probabilities, labels):
    return 100 * (probabilities.topk({k}).indices == labels[:, None]).any(1).double().mean()
"""


@pytest.fixture(scope="module")
def digits():
    config = tiny_config()
    test = load(examples_for(config.data, config.noise), config.data, config.noise, 0, CPU)[1].test
    return test.images(torch.arange(len(test))), test.labels.numpy()


def expected(model, digits):
    """Returns scikit-learn's measures of a model's predictions."""
    images, labels = digits
    probabilities = model(images).detach().double().numpy()
    predicted, confidence = probabilities.argmax(1), probabilities.max(1)
    accuracy, mean = calibration_curve(predicted == labels, confidence, n_bins=15)
    sizes = np.histogram(confidence, np.linspace(0, 1, 16))[0]
    return {
        "test_acc": 100 * metrics.accuracy_score(labels, predicted),
        "test_balanced": 100 * metrics.balanced_accuracy_score(labels, predicted),
        "test_macro_f1": 100 * metrics.f1_score(labels, predicted, average="macro"),
        "test_worst_class": 100 * metrics.recall_score(labels, predicted, average=None).min(),
        "test_ece": 100 * np.average(np.abs(accuracy - mean), weights=sizes[sizes > 0]),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished study, with the ensemble of logits and that of probabilities."""
    rrl = {"method": {"name": "rrl", "networks": 2, "start_steps": 2}, "ensemble": True, "epochs": 2}
    arms = {"one": {"method": "co_teaching"}, "two": {"method": "co_teaching", "ensemble": True}, "rrl": rrl}
    study = tiny_study({"data.limit": 400, "noise.rate": 0.2, "optim.lr": 0.1}, axes={"v": arms})
    with patch("analysis.report.figures", lambda findings: []):
        return run(study, tmp_path_factory.mktemp("measures"))


def test_the_measures_equal_scikit_learn_s_on_the_exported_model(trained, digits, tmp_path):
    file, _ = export_model(trained.directory, tmp_path / "model.pt2", cell="two")
    model, row = Exported.load(Path(file)).module, trained.runs.set_index("v").loc["two"]
    wanted = expected(model, digits)
    assert wanted["test_worst_class"] > 0 and row[list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-3)

    report, predicted = Path(trained.report), model(digits[0]).argmax(1)
    counts = pd.read_csv(report / "confusion.csv").query("v == 'two'")
    matrix = counts.pivot_table("count", "true", "predicted", fill_value=0)
    assert (matrix.to_numpy() == metrics.confusion_matrix(digits[1], predicted)).all()
    by_class = pd.read_csv(report / "per_class.csv").query("v == 'two'")[["precision", "recall", "f1"]]
    theirs = metrics.precision_recall_fscore_support(digits[1], predicted)
    assert np.allclose(by_class.T, 100 * np.array(theirs[:3]))
    assert f"{100 * theirs[1][3]:.1f}" in (report / "per_class.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("cell", ["one", "rrl"])
def test_they_do_for_one_network_and_for_an_ensemble_of_probabilities(trained, digits, cell):
    chosen = choose(trained.directory, cell)
    wanted = expected(chosen.predictor(chosen.runs[0]), digits)
    assert trained.runs.set_index("v").loc[cell, list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-3)


def test_report_switches_the_measure_at_any_metric(trained, tmp_path):
    curves = trained.curves.query("v == 'two'")
    stored = json.loads(
        (trained.directory.parents[1] / "runs" / curves["key"].iloc[0] / "curves.json").read_bytes()
    )
    ece = [row["test_ece/ensemble"] for row in stored]
    for metric, wanted in {"last": ece[-1], "last10": np.mean(ece), "oracle": min(ece)}.items():
        table = report_study(trained.directory, tmp_path, metric, measure="ECE").table
        assert table.set_index("v").loc["two", "mean"] == pytest.approx(wanted)
    shown = cli("report", trained.directory, "--to", tmp_path, "--measure", "macro-F1", "--metric", "knn")
    assert "k-NN test macro-F1" in shown.output and "unmeasured" in shown.output
    with pytest.raises(StudyError, match="ece has no top-5 form"):
        report_study(trained.directory, tmp_path, "top5", measure="ece")


def test_the_confusion_plot_shows_each_class_s_shares(trained):
    figure = learning.confusion(trained.findings)
    shares = figure.axes[1].images[0].get_array()
    assert shares.diagonal().mean() == pytest.approx(trained.runs["test_balanced"][1])


# The defaults of the release that wrote that store.
AS_IN_STORE_1 = [
    "base.select={by: accuracy, within: 0}",
    "base.optim.cycles=15",
    "search.asha.grace=0.1",
    "search.score=best",
]


def files_of(out):
    return {path: path.read_bytes() for kind in ("runs", "encoders") for path in (out / kind).rglob("*.*")}


def test_a_released_store_says_what_it_lacks_and_is_scored_from_its_weights(tmp_path, digits):
    out = shutil.copytree(FIXTURES / "store-1", tmp_path / "out")
    folder, before = out / "studies/kept", files_of(out)
    lacking = report_study(folder, measure="balanced")
    assert lacking.table["unmeasured"].tolist() == [1]
    assert "test_balanced) is missing for 1 finished run" in " ".join(lacking.warnings)

    study = load_study(folder / "study.yaml", ["table.measure=balanced", *AS_IN_STORE_1])
    planned = plan_study(study, out).total
    assert (planned.new_runs, planned.new_encoders, planned.new_scorings) == (0, 0, 1)
    result, chosen = run(study.document, out), choose(folder, None)
    wanted = expected(chosen.predictor(chosen.runs[0]), digits)
    assert result.runs.iloc[-1][list(wanted)].to_dict() == pytest.approx(wanted, abs=1e-3)
    assert result.table["mean"].tolist() == pytest.approx([wanted["test_balanced"]])
    assert result.complete and "missing" not in " ".join(result.warnings)
    assert files_of(out) == before and plan_study(study, out).total.new_jobs == 0
    assert (folder / "report/per_class.csv").exists()
    assert "not every epoch's are kept" in " ".join(report_study(folder, metric="last").warnings)


def test_weights_that_are_not_the_run_s_give_no_number(tmp_path):
    out = shutil.copytree(FIXTURES / "store-1", tmp_path / "out")
    file = out / "runs/9764a62f6bd57190/curves.json"
    file.write_text(file.read_text().replace('"test_acc": 8.88888888888889', '"test_acc": 50.0'))
    result = run(
        load_study(out / "studies/kept/study.yaml", ["table.measure=ece", *AS_IN_STORE_1]).document, out
    )
    assert result.table["n"].tolist() == [0] and not result.complete
    assert "where their run recorded 50.0%" in " ".join(result.warnings)


def with_measure(tmp_path, text, base=None, **sections):
    (tmp_path / "my.py").write_text(text)
    return tiny_study({"measures": [f"{tmp_path}/my.py:top2"], "epochs": 3} | (base or {}), **sections)


def test_an_edited_measure_is_scored_again_and_nothing_is_trained(tmp_path, digits):
    base, out = (
        {"pretrain": {"epochs": 1}, "optim.lr": 1e-9, "select": {"by": "accuracy", "within": 0}},
        tmp_path / "out",
    )
    study = with_measure(tmp_path, TOP_K.format(k=2), base, table={"measure": "top2"})
    first, chosen = run(study, out), choose(out / "studies/tiny", None)
    probabilities, before = chosen.predictor(chosen.runs[0])(digits[0]), files_of(out)
    top2 = 100 * metrics.top_k_accuracy_score(digits[1], probabilities, k=2)
    assert [first.runs["test_top2"][0], first.table["mean"][0]] == pytest.approx([top2, top2])
    assert first.runs["selected_epoch"][0] < 3 and first.curves["test_top2"].notna().all()

    (tmp_path / "my.py").write_text(TOP_K.format(k=5))
    planned = plan_study(study, out).total
    assert (planned.new_jobs, planned.new_scorings) == (1, 1)
    again = run(study, out)
    assert again.runs["test_top2"][0] == pytest.approx(again.runs["test_top5"][0])
    assert again.runs["test_top2_last"][0] == pytest.approx(again.curves["test_top5"].iloc[-1])
    assert again.curves["test_top2"].isna().any() and files_of(out) == before

    (tmp_path / "my.py").unlink()
    assert report_study(again.directory).table["mean"][0] == again.table["mean"][0]
    assert choose(again.directory, None).config.measures == ()


def test_heads_and_ensembles_are_balanced_and_scored_again_on_a_gpu(tmp_path):
    base = {"features": {}, "method": "co_teaching", "balance": "weights", "data.long_tail": 3, "epochs": 2}
    base["head_scale"] = 1  # so that the two heads still differ after so few steps
    sections = {"axes": {"ensemble": [False, True]}, "resources": {"finetune": {"gpus": 1}}}
    with fake_gpu():
        run(tiny_study(base, **sections), tmp_path / "out")
        result = run(with_measure(tmp_path, TOP_K.format(k=5), base, **sections), tmp_path / "out")
    assert result.runs["test_top2"].tolist() == pytest.approx(result.runs["test_top5"].tolist())
    assert result.runs["test_top2"].nunique() == 2 and len(list(tmp_path.glob("out/scores/*/*"))) == 1
    assert "long tail of 3 to 1" in " ".join(result.text.split())


def test_a_measure_sees_only_the_test_set_and_changes_no_training(tmp_path):
    meddling = """
import torch
def top2(probabilities, labels):
    probabilities.zero_(), labels.zero_(), torch.rand(9)
    return len(labels)
"""
    measured = run(with_measure(tmp_path, meddling), tmp_path / "a")
    plain = run(tiny_study({"epochs": 3}), tmp_path / "b")
    assert measured.runs["test_top2"].tolist() == [450]
    same = plain.curves.columns.drop("seconds")
    pd.testing.assert_frame_equal(measured.curves[same], plain.curves[same])


def test_looks_wait_for_the_scoring_and_follow_a_lower_is_better(tmp_path):
    axes, table = {"v": {"slow": {"optim.lr": 1e-9}, "fast": {"optim.lr": 0.1}}}, {"baseline": {"v": "slow"}}
    base = {"noise.rate": 0, "epochs": 2, "data.limit": 500}
    run(tiny_study(base, axes=axes, table=table, seeds=[0, 1, 2]), tmp_path / "out")
    loss = """
def top2(probabilities, labels):
    return (probabilities.argmax(1) != labels).float().mean()
top2.lower_is_better = True
"""
    study = with_measure(
        tmp_path, loss, base, axes=axes, table=table | {"measure": "top2"}, seeds={"looks": [3, 4]}
    )
    [contrast] = run(study, tmp_path / "out").findings.differences.to_dict("records")
    assert contrast["verdict"] == "better" and contrast["difference"] < 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def top2(p, y):\n    return p.nothing()\n", r"my\.py, line 2, in top2: return p\.nothing\(\)"),
        ("def top2(p, y):\n    return p.argmax(1) == y\n", r"must return one number, but returned values of"),
        ("def top2(p, y):\n    pass\n", "must return one number, but returned None"),
        ("def top2(p):\n    return 1\n", r"must start as top2\(probabilities, labels"),
    ],
)
def test_a_faulty_measure_is_refused_before_training(tmp_path, text, message):
    with pytest.raises(StudyError, match=message):
        run(with_measure(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out/runs").exists()


def test_a_measure_that_fails_late_costs_no_training(tmp_path):
    late = """
calls = []
def top2(probabilities, labels):
    calls.append(1)
    assert len(calls) < 3
    return 1
"""
    result = run(with_measure(tmp_path, late, {"data.validation": 0}), tmp_path / "out")
    assert result.runs["status"].tolist() == ["done"] and not result.complete
    assert "my.py, line 5" in " ".join(result.warnings)


def test_names_that_clash_or_are_unknown_are_refused(tmp_path):
    name = with_measure(tmp_path, TOP_K.format(k=2))["base"]["measures"][0]
    for base, table, message in [
        ({"measures": [{"name": name, "label": "top5"}]}, {}, "would be recorded as test_top5"),
        ({"measures": [name, name]}, {}, "would be recorded as test_top2"),
        ({"measures": [{"name": name, "k": 3}]}, {}, "has no setting 'k'"),
        ({"measures": ["balanced"]}, {}, "built-in measures are always recorded"),
        ({}, {"measure": "top2"}, "must first be listed under `measures`"),
    ]:
        with pytest.raises(StudyError, match=message):
            load_study(tiny_study(base, table=table))
