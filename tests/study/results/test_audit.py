"""The choice of metric, and the audit of a search, on real tiny runs."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import top_k_accuracy_score
from support import cli, run, tiny_loop, tiny_study, write_mnist

from analysis import Findings, cautions, figures
from study import StudyError, load_study, plan_study, report_study
from trainables.measures.scoring import ALL_ROWS, class_scores, measurer

pytestmark = pytest.mark.usefixtures("no_plots")


def test_each_metric_is_read_from_the_curves_and_only_the_oracle_peeks(tmp_path):
    write_mnist(tmp_path / "data")
    second = {"dataset": "mnist", "root": str(tmp_path / "data")}
    base = {
        "method": "f_correction",
        "epochs": 12,
        "data.second_test": second,
        "select": {"by": "accuracy", "within": 0},
    }
    result = run(tiny_study(base), tmp_path)
    curves = result.curves[12:]  # the first phase only estimates the noise
    chosen = curves.loc[curves["val_acc"].idxmax()]
    expected = {
        "selected": chosen["test_acc"],
        "last": curves["test_acc"].iloc[-1],
        "last10": curves["test_acc"].iloc[2:].mean(),
        "top5": chosen["test_top5"],
        "second": chosen["test2_acc"],
        "second_top5": chosen["test2_top5"],
        "oracle": curves["test_acc"].max(),
    }
    for metric, value in expected.items():
        report = report_study(result.directory, metric=metric)
        assert report.table["mean"][0] == pytest.approx(value)
        for name in ("table.md", "table.tex", "table.csv", "index.html"):
            assert ("oracle" in (result.directory / "report" / name).read_text("utf-8")) == (
                metric == "oracle"
            )
    assert chosen["test2_acc"] % 2.5 == 0 != chosen["test_acc"] % 2.5  # 40 images, and 450
    assert "1 unmeasured" in cli("report", result.directory, "--metric", "kNN").stdout
    assert cli("report", result.directory, "--metric", "best").exit_code == 2


def test_a_second_test_set_changes_no_encoder_and_no_training(tmp_path):
    write_mnist(tmp_path / "data")
    first = run(tiny_study({"pretrain": {"epochs": 1}}), tmp_path)
    study = tiny_study(
        {"pretrain": {"epochs": 1}, "data.second_test": {"dataset": "mnist", "root": str(tmp_path / "data")}}
    )
    assert plan_study(study, tmp_path).total.new_encoders == 0
    assert run(study, tmp_path).curves["train_loss"].tolist() == first.curves["train_loss"].tolist()


def test_the_caption_says_when_runs_were_computed_in_different_ways(tmp_path):
    result = run(tiny_study({"epochs": 1}, seeds=[11, 12]), tmp_path)
    file = tmp_path / "runs" / result.runs["key"][1] / "environment.json"
    released = json.loads(file.read_text())
    released.pop("precision", None)

    def caption(**changes):
        file.write_text(json.dumps(released | changes))
        return " ".join(report_study(result.directory).text.split())

    assert "differ in" not in caption(host="another")
    assert "The runs differ in threads (1, 2)," in caption(threads=2)
    assert "differ in precision (bfloat16, float32)," in caption(precision="bfloat16")
    assert "in workers (1, 2) and in use of compile (False, True)," in caption(workers=2, compiled=True)
    on_a_card = caption(device="NVIDIA A100")
    assert "device (NVIDIA A100, " in on_a_card and "precision (float32, not recorded)" in on_a_card


def test_top_5_is_scikit_learn_s():
    method = tiny_loop().method.eval()
    train = method.setup.train
    with torch.no_grad():
        expected = top_k_accuracy_score(train.labels, train.map(method.network), k=5)
    measures = measurer(method, class_scores(method, train), train.labels, "x")(ALL_ROWS)
    assert measures["x_top5"] == pytest.approx(100 * expected)


def searched(audit):
    space = {"optim.lr": {"log": [1e-5, 0.1]}, "optim.weight_decay": {"log": [1e-9, 1e-8]}}
    base = {"data.limit": 400, "noise.rate": 0.1, "epochs": 6}
    return tiny_study(base, search={"trials": 12, "space": space, "asha": {"grace": 0.3, "audit": audit}})


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    out = tmp_path_factory.mktemp("audited")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("analysis.report.figures", lambda findings: [])
        before = run(searched(0), out)
        return before, plan_study(searched(0.5), out).total, run(searched(0.5), out)


def test_an_audit_finishes_its_share_of_the_stopped_trials_and_changes_no_choice(audited):
    before, planned, after = audited
    audits, pruned = after.runs.query("role == 'audit'"), before.runs.query("status == 'pruned'")
    assert planned.new_runs == len(audits) == math.ceil(len(pruned) / 2) > 1
    pd.testing.assert_frame_equal(after.runs.query("role != 'audit'").reset_index(drop=True), before.runs)
    losses = after.curves.groupby("key")["train_loss"].agg(list)
    for _, audit in audits.iterrows():
        [stopped] = losses[pruned.loc[pruned["trial"] == audit["trial"], "key"]]
        assert len(losses[audit["key"]]) == 6 > len(stopped)
        assert losses[audit["key"]][: len(stopped)] == stopped


def test_the_rung_s_correlation_is_scipy_s_and_the_savings_add_up(audited):
    result = audited[2]
    whole = result.runs.query("role != 'final' and status == 'done'")
    early = result.curves.query("epoch <= 2").groupby("key")["val_soft"].mean()[whole["key"]]
    [rung] = result.findings.rungs.to_dict("records")
    assert (rung["epoch"], rung["n"]) == (2, len(whole))
    assert rung["spearman"] == pytest.approx(stats.spearmanr(early, whole["val_score"]).statistic)
    [search] = result.findings.searches.to_dict("records")
    assert search["epochs_saved"] == 4 * search["stopped"] == 12 * 6 - search["epochs_run"]
    assert search["optim.lr"] == result.runs["optim.lr"].iloc[-1]


def test_the_setting_that_matters_is_the_important_one(audited):
    findings = audited[2].findings
    assert findings.importance.set_index("setting")["importance"]["optim.lr"] > 0.7
    assert {"search_history", "importance"} <= {picture.name for picture, _ in figures(findings)}


def test_close_trials_and_a_wrongly_stopped_one_are_warned_of(audited):
    findings = audited[2].findings

    def warnings(scores):
        runs = findings.runs.assign(val_acc=scores, val_score=scores)
        return " ".join(cautions(Findings(runs, findings.design, findings.curves)))

    runs = findings.runs
    is_winner = (runs["role"] == "search") & (runs["optim.lr"] == runs["optim.lr"].iloc[-1])
    assert "too small" in warnings(np.where(is_winner, 60, 55))  # of 100 images
    assert warnings(np.where(is_winner, 60, 40)) == ""
    assert "ended above the winner" in warnings(np.where(runs["role"] == "audit", 61, 60))


def test_noise_that_outvotes_a_class_is_warned_of(tmp_path):
    result = run(tiny_study({"noise.kind": "pair", "epochs": 1}, axes={"noise.rate": [0.1, 0.8]}), tmp_path)
    [warning] = [each for each in result.warnings if "most common label" in each]
    assert warning.endswith(": noise.rate = 0.8.")
    wrong = result.findings.noise.query("true != given").groupby("setting")["count"].sum()
    assert wrong.tolist() == [12, 96]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"table": {"metric": "best"}}, "not one of selected"),
        ({"table": {"metric": "second"}}, "no second test set"),
        ({"table": {"extras": ["published"]}}, "no published figures"),
        ({"base": {"data": {"second_test": "cifar100"}}}, "the same 10 classes"),
        ({"theory": {"jacobian": {"images": 2001}}}, "the limit is 2,000"),
        ({"theory": {"jacobain": True}}, "did you mean 'jacobian'"),
    ],
)
def test_what_cannot_be_measured_is_refused(sections, message):
    with pytest.raises(StudyError, match=message):
        load_study(tiny_study(**sections))
