"""Leaving with wrong labels and a model."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from image_files import NAMES, write_own
from sklearn import metrics
from support import cli, digits_test, run, tiny_loop, tiny_study

from study import export_model, find_suspects, predict_images, report_study
from trainables.inference.predictor import Exported

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    rows = write_own(root, 300, wrong=0.2)
    pd.DataFrame(rows, columns=["path", "split", "label", "truth"]).to_csv(root / "l.csv", index=False)
    data = {"dataset": "csv", "path": str(root / "l.csv"), "true_label_column": "truth"}
    base = {"data": data, "network": {"name": "convnet4", "width": 0.25}, "epochs": 4, "batch_size": 16}
    study = tiny_study(axes={"v": {"stalled": {"optim.lr": 1e-9}, "learns": {}}}, seeds=[0, 1]) | {
        "base": base
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("analysis.report.figures", lambda findings: [])
        return run(study, root / "out"), rows, root, study


def test_every_training_image_is_ranked_with_the_wrong_ones_first(trained):
    result, rows, _, _ = trained
    assert "v=learns, seed(s)" in cli("suspects", result.directory).stdout
    ranked = pd.read_csv(result.directory / "report/suspects.csv", keep_default_na=False)
    assert list(ranked.columns[:4]) == ["path", "label", "suggested", "score"]
    assert ranked["score"].is_monotonic_decreasing
    assert set(ranked["label"]) == {"NA", "café", "'=cmd|x", "<b>dog"}
    labels = {path: label.lstrip("'") for path, label in zip(ranked["path"], ranked["label"], strict=True)}
    assert labels == {path: label for path, split, label, _ in rows if split == "train"}
    wrong, flagged = ranked["label"] != ranked["true_label"], ranked["flagged"]
    assert (wrong.sum(), wrong[:60].mean() > 0.9) == (60, True)
    assert list(report_study(result.directory).findings.suspects.quality().values()) == pytest.approx(
        [
            metrics.precision_score(wrong, flagged),
            metrics.recall_score(wrong, flagged),
            metrics.roc_auc_score(wrong, ranked["score"]),
        ]
    )
    page = (result.directory / "report/index.html").read_text("utf-8")
    assert (page.count("<img"), "<b>dog" in page, "&lt;b&gt;dog" in page) == (48, False, True)


def test_suspects_of_runs_that_the_study_has_dropped_leave_the_report(trained):
    result, _, root, study = trained
    renamed = run(study | {"name": "other"}, root / "out")
    find_suspects(renamed.directory, "stalled")
    assert (renamed.directory / "report/suspects.csv").exists()
    run(study | {"name": "other", "axes": {}}, root / "out")
    assert not (renamed.directory / "report/suspects.csv").exists()
    assert "no cell is called 'v=x'" in cli("suspects", result.directory, "--cell", "v=x").stderr


def test_under_synthetic_noise_the_suspects_are_of_the_seed_s_own_draw(tmp_path, no_report):
    result = run(
        tiny_study({"data.limit": 800, "data.validation": 0, "network.width": 1}, seeds=[3, 4]), tmp_path
    )
    suspects = find_suspects(result.directory).suspects
    wrong = suspects.ranked["label"] != suspects.ranked["true_label"]
    assert 100 * wrong.mean() == pytest.approx(result.runs["noise_realised"][0])
    assert suspects.quality()["AUROC"] > 0.9


def test_the_exported_model_predicts_the_run_s_own_labels_from_files(trained, tmp_path):
    result, rows, root, _ = trained
    assert cli("export", result.directory, "--to", tmp_path / "m.pt2").exit_code == 0
    best = result.runs.loc[result.runs.query("v == 'learns'")["val_acc"].idxmax()]
    assert Exported.load(tmp_path / "m.pt2").about["key"] == best["key"]
    truth = {str(root / path): true for path, split, _, true in rows if split == "test"}
    predicted = predict_images(tmp_path / "m.pt2", [root / "test"])
    assert 100 * (predicted["label"] == predicted["path"].map(truth)).mean() == pytest.approx(
        best["test_acc"]
    )

    printed = cli("predict", tmp_path / "m.pt2", root / rows[0][0], root / "l.csv")
    assert (printed.exit_code, "l.csv: not an image" in printed.stderr) == (1, True)
    assert pd.read_csv(io.StringIO(printed.stdout), keep_default_na=False)["label"][0].lstrip("'") in NAMES
    assert "not a model" in cli("predict", root / "l.csv", root / "test").stderr

    plain = (
        "import sys, json, torch; sys.modules['trainables'] = None; notes = {'model.json': ''};"
        "model = torch.export.load('m.pt2', extra_files=notes).module();"
        "about = json.loads(notes['model.json']);"
        "print([tuple(model(torch.rand(n, *about['shape'])).shape) for n in (1, 5)], about['classes'][0])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", plain], cwd=tmp_path) == b"[(1, 4), (5, 4)] <b>dog\n"
    )


@pytest.mark.parametrize("method", ["co_teaching", {"name": "rrl", "networks": 2, "start_steps": 5}])
def test_an_exported_ensemble_predicts_as_the_method_does(tmp_path, method, no_report):
    result = run(tiny_study({"method": method, "ensemble": True, "epochs": 2}), tmp_path)
    own = tiny_loop(method=method, epochs=2).method.eval()
    own.load_state_dict(torch.load(tmp_path / "runs" / result.runs["key"][0] / "weights.ensemble.pt"))
    images = torch.from_numpy(digits_test()[0]).permute(0, 3, 1, 2) / 255
    exported = Exported.load(Path(export_model(result.directory)[0])).module(images)
    assert torch.equal(exported.argmax(1), own.predict(images)["ensemble"].argmax(1))
