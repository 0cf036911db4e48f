import shutil
import statistics
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run, tiny_study

from analysis import Design, summarise, tables
from analysis.escaping import markdown
from study import report_study

DESIGN = Design({"v": ["a", "b"]}, ["v"], [], {"v": "a"})


def frame(*rows):
    runs = pd.DataFrame(rows, columns=["v", "seed", "role", "status", "test_acc"])
    return runs.assign(test_acc_last=runs["test_acc"])


accuracies = st.lists(st.floats(0, 100), min_size=2, max_size=6)


@given(accuracies, accuracies, st.randoms())
def test_the_summary_is_the_mean_and_sample_deviation_of_final_seeds(first, second, random):
    rows = [("a", seed, "final", "done", value) for seed, value in enumerate(first)]
    rows += [("b", seed, "final", "done", value) for seed, value in enumerate(second)]
    rows += [("a", 99, "search", "done", 100.0), ("b", 50, "final", "diverged", None)]
    random.shuffle(rows)
    summary = summarise(frame(*rows), DESIGN)
    assert summary["n"].tolist() == [len(first), len(second)]
    for column, statistic in {"mean": statistics.mean, "std": statistics.stdev}.items():
        assert summary[column].tolist() == pytest.approx([statistic(first), statistic(second)], abs=1e-9)
    gains = [b - a for a, b in zip(first, second, strict=False)]
    assert summary["difference"][1] == pytest.approx(statistics.mean(gains), abs=1e-9)


def test_a_mean_over_fewer_seeds_says_so():
    runs = frame(
        ("a", 0, "final", "done", 70.0),
        ("a", 1, "final", "done", 74.0),
        ("b", 0, "final", "done", 80.0),
        ("b", 1, "final", "failed", None),
    )
    grid = tables.lay_out(summarise(runs, DESIGN), DESIGN, "")
    assert grid.body == [["a", "72.0 ± 2.8"], ["b", "80.0 (+10.0) [n=1; 1 failed]"]]


LABELS = ["=SUM(A1)", r"50% & $x_1^2$ \input{x} #~", "[a]|<b>*λ*", "../../up"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    arms = {label: {"optim.lr": 0.01 * number} for number, label in enumerate(LABELS, 1)}
    study = tiny_study({"epochs": 2}, axes={"v": arms, "noise.rate": [0.2, 0.5]}, seeds=[0, 1])
    return run(study, tmp_path_factory.mktemp("report"))


def test_the_files_agree_with_each_other(result):
    runs, curves, table = (
        pd.read_csv(result.directory / f"report/{n}.csv") for n in ("runs", "curves", "table")
    )
    contract = (
        "v noise.rate seed role status epochs_run val_acc test_acc test_acc_last noise_realised seconds key"
    )
    assert list(runs.columns[:12]) == contract.split()
    chosen = curves.loc[curves.groupby("key", sort=False)["val_acc"].idxmax(), "test_acc"]
    assert chosen.tolist() == runs["test_acc"].tolist()
    means = runs.groupby(["v", "noise.rate"], sort=False)["test_acc"].mean()
    assert table["mean"].tolist() == pytest.approx(means.tolist())
    for name in ("table.md", "table.tex"):
        text = (result.directory / "report" / name).read_text(encoding="utf-8")
        assert all(f"{mean:.1f}" in text for mean in means)


def test_the_caption_gives_the_convention_and_the_realised_rate(result):
    realised = result.runs.loc[result.runs["noise.rate"] == "0.5", "noise_realised"].mean()
    text = " ".join(result.text.split())
    assert "redrawn from all classes" in text
    assert f"50% ({realised:.1f}% of labels wrong)" in text
    assert realised == pytest.approx(45, abs=4)


def test_a_moved_store_gives_the_same_report(result, tmp_path):
    shutil.copytree(result.directory.parent.parent, tmp_path / "moved", ignore=lambda *_: ["report"])
    again = report_study(tmp_path / "moved/studies/tiny")
    assert again.text == result.text
    for plot in ("curves", "accuracy_vs_noise"):
        assert (again.directory / f"report/{plot}.png").read_bytes().startswith(b"\x89PNG")
        assert (again.directory / f"report/{plot}.pdf").read_bytes().startswith(b"%PDF")


def test_labels_stay_text(result):
    assert pd.read_csv(result.directory / "report/runs.csv")["v"][0] == "'=SUM(A1)"
    assert markdown(LABELS[2]) == r"\[a\]\|&lt;b&gt;\*λ\*"
    assert len(list((result.directory / "tensorboard").glob("*/seed */events*"))) == 16


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex")
def test_the_latex_table_compiles(result, tmp_path):
    shutil.copy(result.directory / "report/table.tex", tmp_path)
    body = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(body)
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    assert "50% & $x" in subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
