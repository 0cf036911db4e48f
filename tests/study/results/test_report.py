import pickle
import re
import shutil
import subprocess
import sys
from html import unescape

import numpy as np
import pandas as pd
import pytest
from browser import chromium
from support import ROOT, run, tiny_study

from analysis import Design
from analysis.escaping import markdown
from analysis.plots.canvas import lines_over_seeds
from study import report_study
from study.store.manifest import open_study

MLP = {"name": "mlp", "width": 1, "hidden": [16]}
TYPED = ["L_DMI", "50% & up", "<b>x</b>"]
LABELS = ["=SUM(A1)", r"$x_1^2$ \input{x} #~ {{ 1 + 1 }}", "[a]|<b>*λ*", "../../up", *TYPED]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    arms = {label: {"optim.lr": 0.01 * number} for number, label in enumerate(LABELS, 1)}
    study = tiny_study(
        {"epochs": 2, "method": "mentornet", "network": MLP, "select": {"by": "accuracy", "within": 0}},
        axes={"v": arms, "start": {"<i>random</i>": {}}, "noise.rate": [0.2, 0.5]},
        seeds=[0, 1],
        table={"baseline": {"v": "L_DMI"}, "extras": ["compute"]},
        theory={"jacobian": {"images": 4}},
    )
    return run(study, tmp_path_factory.mktemp("report"))


def test_the_files_agree_with_each_other(result):
    runs, curves, table = (
        pd.read_csv(result.directory / f"report/{n}.csv") for n in ("runs", "curves", "table")
    )
    contract = "seed role status epochs_run val_acc test_acc test_acc_last noise_realised seconds key"
    assert list(runs.columns[:13]) == ["v", "start", "noise.rate", *contract.split()]
    chosen = curves.loc[curves.groupby("key", sort=False)["val_acc"].idxmax(), "test_acc"]
    assert chosen.tolist() == runs["test_acc"].tolist()
    means = runs.groupby(["v", "start", "noise.rate"], sort=False)["test_acc"].mean()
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


def test_a_moved_store_gives_the_same_report(result, tmp_path, monkeypatch):
    shutil.copytree(result.directory.parent.parent, tmp_path / "moved", ignore=lambda *_: ["report"])
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])
    assert report_study(tmp_path / "moved/studies/tiny").text == result.text


def test_the_report_needs_neither_torch_nor_ray(result, tmp_path):
    code = (
        "import sys, study, analysis.report; analysis.report.figures = lambda findings: []; "
        "study.report_study(*sys.argv[1:]); print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, result.directory, tmp_path]) == b"set()\n"


def test_status_needs_no_pandas_and_a_manifest_unpickles_beside_the_user_s_analysis(result, tmp_path):
    (tmp_path / "analysis.py").write_text("raise SystemExit('shadowed')")
    manifest = open_study(result.directory)[1]
    code = (
        "import pickle, sys; manifest = pickle.load(sys.stdin.buffer); "
        "from study.results.status import status_of; "
        "print(len(manifest.cells), len([*status_of(sys.argv[1])][1][1:]), 'pandas' in sys.modules)"
    )
    command = [sys.executable, "-c", code, result.directory]
    assert subprocess.check_output(command, input=pickle.dumps(manifest), cwd=tmp_path) == b"14 14 False\n"


def test_every_plot_is_a_picture_and_a_pdf(result):
    pictures = list((result.directory / "report").glob("*.png"))
    assert {picture.stem for picture in pictures} == {
        *("curves", "accuracy_vs_noise", "differences", "effects", "memorisation", "wrong_label_loss"),
        *("selection", "noise_matrix", "spectrum", "ridge_error", "probe_tolerance", "jacobian"),
        "confusion",
    }
    for picture in pictures:
        assert picture.read_bytes().startswith(b"\x89PNG")
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_labels_stay_text(result):
    assert pd.read_csv(result.directory / "report/runs.csv")["v"][0] == "'=SUM(A1)"
    assert markdown(LABELS[2]) == r"\[a\]\|&lt;b&gt;\*λ\*"
    assert len(list((result.directory / "tensorboard").glob("*/seed */events*"))) == 28


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex")
@pytest.mark.parametrize("packages", [r"\usepackage{booktabs}", r"\usepackage{booktabs,graphicx}"])
def test_the_latex_tables_compile_with_labels_as_typed(result, tmp_path, packages):
    inputs = "".join(
        rf"\input{{{shutil.copy(each, tmp_path)}}}" for each in result.directory.glob("report/*.tex")
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}{inputs}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    for label in TYPED:
        assert label in text or label.replace("_", " ") in text  # LaTeX draws an underscore as a rule


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_a_browser_shows_the_page_alone_with_labels_as_typed(result, tmp_path):
    shutil.copy(result.directory / "report/index.html", tmp_path)
    with chromium(tmp_path) as tab:
        tab.call(
            "Emulation.setDeviceMetricsOverride", width=390, height=800, deviceScaleFactor=1, mobile=False
        )
        tab.open(tmp_path / "index.html")
        page = tab.value("document.documentElement.outerHTML")
        # A phone shows each plot whole, and only a table scrolls sideways.
        edges = tab.value("[...document.images].map(each => each.getBoundingClientRect().right)")
        assert 300 < min(edges) <= max(edges) <= tab.value("document.documentElement.scrollWidth") <= 390
    texts = [unescape(text) for text in re.findall(r">([^<]+)<", page)]
    assert {*LABELS, "<i>random</i>"} <= set(texts)
    assert not re.search(r"<(b|i|script|link)\b", page)
    assert [source[:22] for source in re.findall(r'src="([^"]*)"', page)] == ["data:image/png;base64,"] * 13
    assert page.count("<details>") == 14
    assert all(any(text.startswith(f"{mean:.1f} ±") for text in texts) for mean in result.table["mean"])


def test_the_manual_s_notebook_example_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs/report.md").read_text(encoding="utf-8")
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])
    axes = {"variant": {"CE": {}, "ELR": {"method": "elr"}}, "noise.rate": [0.2, 0.8]}
    study = tiny_study({"epochs": 1}, axes=axes, seeds=[0, 1], table={"baseline": {"variant": "CE"}})
    stored, names = run(study, tmp_path), {}
    monkeypatch.chdir(stored.report)
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], names)
    pd.testing.assert_frame_equal(names["findings"].differences, stored.findings.differences)
    assert names["plots"].keys() == {"differences", "effects"}


def test_a_band_is_one_deviation_wide_and_breaks_with_its_line():
    by_seed = [[10, 20, None, 40, 50], [12, 24, None, 46, 50]]
    points = pd.DataFrame(
        [("", "", x, y) for curve in by_seed for x, y in enumerate(curve)],
        columns=["panel", "series", "x", "y"],
    )
    design = Design(rows=[], columns=[], axes={}, cells=[])
    axes, _ = lines_over_seeds(points.assign(z=30), design, "", "").axes
    first, second = (np.unique(path.vertices, axis=0) for path in axes.collections[0].get_paths())
    root = 2**0.5  # the deviation of two values that are 2 apart
    assert first == pytest.approx(
        np.array([[0, 11 - root], [0, 11 + root], [1, 22 - 2 * root], [1, 22 + 2 * root]])
    )
    assert second == pytest.approx(np.array([[3, 43 - 3 * root], [3, 43 + 3 * root], [4, 50]]))
    assert axes.get_ylim()[0] < 11 - root
