"""The LaTeX files fit an article of one column or two, and a row keeps its look. All from made-up frames."""

import itertools
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import CellFacts, Design, Findings, figures, write_report
from analysis.parts.table import averages
from analysis.report import main_tables

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
FILES = ["table", "protocol", "cost", "search_space", "published"]
METHODS = ["F-correction", "Decoupling", "Co-teaching", "MentorNet (predefined)", "D2L", "INCV", "T-Revision"]
METHODS += ["L_DMI", "CRUST", "Mixup", "ELR", "CL+E2E", "CL+CRUST", "CL+Mixup", "CL+ELR"]
XUE = {"variant": METHODS, "data": ["CIFAR-10", "CIFAR-100"], "noise": ["s 20", "s 50", "s 80", "asym 40"]}
ODD = ["W" * 90, "a label of many words, " * 6, "対照学習" * 5, r"100% $x_1$ & \\ [#]", "+" * 30]
ODD += ["L", "λ≤" * 12]
SPACE = {"optim.lr": ("log", [1e-5, 0.3]), "optim.schedule": ("choice", ["cosine", "step"])}
ODD_SPACE = {"optim.lr": ("int", [1, 9]), "method.a_setting_with_a_long_name": ("choice", ODD[:2])}


def made_up(axes, rows=1, space=SPACE, **layout):
    """Three seeds in each cell. All rows but the first have two trials, and the second is told the rate."""
    random, runs, cells = np.random.default_rng(0), [], []
    for labels in itertools.product(*axes.values()):
        named, row = dict(zip(axes, labels, strict=True)), next(iter(axes.values())).index(labels[0])
        facts = {"dataset": "digits", "noise": "symmetric", "noise_rate": 0.1 + 0.1 * (len(cells) % 4)}
        facts |= {"space": space if row else {}, "footnotes": ["is told the true noise rate"] * (row == 1)}
        cells.append(CellFacts(labels=named, validation=100, published=(85.1, 0.4), **facts))
        for role, seed in [
            *(("search", n) for n in range(2 if row else 0)),
            *(("final", n) for n in range(3)),
        ]:
            score = 20 + 5 * row + random.normal() + len(cells) % 4
            run = {"role": role, "seed": seed, "trial": seed, "key": str(len(runs)), "stage": "finetune"}
            run |= {"test_acc": score, "test_acc_last": score - 3, "val_acc": score, "seconds": 4000.0}
            runs.append(named | run | {path: values[-1] for path, (_, values) in space.items()})
    runs = pd.DataFrame(runs).assign(status="done", noise_realised=20.0, rungs=None, parameters=11_173_962)
    runs = runs.assign(epochs_run=2, epochs_planned=2, **{"environment/device": "NVIDIA H100 80GB HBM3"})
    names = list(axes)
    return Findings(runs, Design.of(runs, names[:rows], names[rows:], cells=cells, name="a b", **layout))


def compiled(folder, options, body):
    """Returns pdflatex's log."""
    start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx,amsmath,amssymb}}"
    (folder / "paper.tex").write_text(rf"{start}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, check=False
    )
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-800:]
    return log


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr("analysis.report.figures", lambda findings: [])

    def write(findings):
        write_report(findings, tmp_path)
        return {each.name: each.read_text("utf-8") for each in tmp_path.iterdir()}

    return write


CASES = {
    "two rows": ({"v": ["CE", "Mine"]}, {}),
    "xue": (XUE, {"average": True, "ours": {"variant": "CL+ELR"}}),
    "all extras": (
        XUE | {"variant": METHODS[:5]},
        {"baseline": {"variant": "D2L"}, "extras": ["last", "published", "compute"]},
    ),
    "odd labels": (
        {"v": ODD, ODD[0]: ODD[:2], "c": ODD[1:3]},
        {"baseline": {"v": ODD[0]}, "average": True, "maths": {"L": r"$\mathbb{E}[a+b=c] \leq \|W\|^2$"}},
    ),
    "odd stubs": ({"v": ODD[:3], "w": ODD[:2], "x": ODD[1:3], "c": ODD[:2]}, {"rows": 3, "space": ODD_SPACE}),
}


@needs_latex
@pytest.mark.parametrize("case", CASES)
def test_the_files_fit_an_article_of_one_column_or_two(case, written, tmp_path):
    axes, layout = CASES[case]
    findings = made_up(axes, **layout)
    files = written(findings)
    body = "".join(rf"\input{{{name}}}\clearpage" for name in FILES)
    body += r"\onecolumn\input{tabular}"
    for options in ["10pt", "twocolumn,11pt"]:
        assert not re.findall("Overfull.*|Float too large.*", compiled(tmp_path, options, body))
    table = files["table.tex"]
    assert not re.search(r"\\(tiny|resizebox|scalebox)", table)
    assert max(len(each.split()) for each in re.findall(r"\\caption\{(.*)\}", table)) <= 60
    labels = re.findall(r"\\label\{(.*?)\}", "".join(files[f"{name}.tex"] for name in FILES))
    assert labels[0] == "tab:a-b" and len(set(labels)) == len(labels)
    for name in ("table.tex", "tabular.tex"):
        assert all(
            f"{each.mean:.1f} $\\pm$ {each.std:.1f}" in files[name] for each in findings.cells.values()
        )


def test_a_narrow_table_takes_a_column_and_a_wide_one_parts_at_its_outer_axis(written):
    assert r"\begin{table}" in written(made_up({"v": ["CE", "Mine"]}))["table.tex"]
    for layout in [{}, {"baseline": {"variant": "D2L"}}]:
        files = written(made_up(XUE | {"variant": METHODS[3:5]}, **layout))
        assert r"\begin{table*}" in files["table.tex"]
        assert re.findall(r"multicolumn\{(\d)\}\{c\}\{(.*?)\}", files["tabular.tex"]) == [
            ("4", "CIFAR-10"),
            ("4", "CIFAR-100"),
        ]


def test_what_favours_a_row_is_a_mark_and_the_protocol_has_the_whole_caption(written):
    findings = made_up({"v": ["CE", "Told", "Mine"], "c": ["x", "y"]})
    findings.design.facts["Mine", "y"].footnotes = ["saw more"]
    files = written(findings)
    for text in (files["table.tex"], files["tabular.tex"]):
        notes = dict(re.findall(r"\\textsuperscript\{(\w)\}(\w[^.]*)", text))
        marked = {notes[mark]: name for name, mark in re.findall(r"(\w+)\\textsuperscript\{(\w)\} &", text)}
        assert marked == {
            "Is told the true noise rate": "Told",
            "Was not tuned, which favours the others": "CE",
        }
        assert notes[re.search(r"Mine & .* & .*textsuperscript\{(\w)\} \\\\", text)[1]] == "Saw more"
    assert files["protocol.md"] == f"We report t{main_tables(findings)[0].whole_caption[1:]}\n"
    assert "Noise is" in files["protocol.tex"] and "Noise is" not in files["table.tex"]
    assert re.search(r"CE +\| not tuned", files["search_space.md"])


@pytest.mark.parametrize(
    ("layout", "reference"), [({}, "a"), ({"baseline": {"v": "b"}}, "b"), ({"ours": {"v": "c"}}, "c")]
)
def test_the_average_has_student_s_interval_over_each_seed_s_mean(layout, reference):
    findings = made_up({"v": ["a", "b", "c"], "c": ["x", "y", "z"]}, average=True, **layout)
    by_seed = findings.finals.pivot_table("test_acc", "seed", "v")
    grid = main_tables(findings)[0]
    assert grid.headings[-1] == ("average",)
    for name, *_, entry in grid.body:
        expected = f"{by_seed[name].mean():.1f} ± {by_seed[name].std():.1f}"
        if name != reference:
            low, high = stats.ttest_rel(by_seed[name], by_seed[reference]).confidence_interval()
            expected += f" ({(low + high) / 2:+.1f}; {low:+.1f} to {high:+.1f})"
        assert entry == expected


def test_a_row_that_lacks_a_column_has_no_average_and_one_that_lost_a_seed_says_so():
    whole = made_up({"v": ["a", "b", "c"], "c": ["x", "y"]}, average=True)
    runs = whole.finals[(whole.finals["v"] != "b") | (whole.finals["c"] != "y")].copy()
    runs.loc[runs.index[-1], "status"] = "diverged"
    cells = [each for cell, each in whole.design.facts.items() if cell != ("b", "y")]
    findings = Findings(runs, Design.of(runs, ["v"], ["c"], cells=cells, average=True))
    _, lacking, lost = (row[-1] for row in main_tables(findings)[0].body)
    assert lacking == "n/a" and lost.endswith("[1 without a score]")
    assert averages(findings)["mean"][2] == pytest.approx(findings.summary["mean"][-2:].mean())


def test_each_of_15_rows_keeps_a_look_of_its_own_in_plots_of_a_column_s_width():
    whole = made_up({"variant": METHODS, "noise": ["low", "high"]})
    curves = pd.concat([whole.finals.assign(epoch=epoch) for epoch in (1, 2)], ignore_index=True)
    late = curves["test_acc"].where(curves["variant"].isin(METHODS[9:]))  # not every row selects
    curves = curves.assign(**{"selection/precision": late, "selection/recall": late})
    theory = [
        (f"variant = {name}", c, x, x) for name in METHODS[12:] for c in ("bias", "variance") for x in (1, 2)
    ]
    theory = pd.DataFrame(theory, columns=["encoder", "curve", "x", "y"])
    seen = {}
    for picture, figure in figures(Findings(whole.finals, whole.design, curves, theory_curves=theory)):
        assert figure.get_figwidth() == 3.15
        for legend in figure.legends:
            looks = [(line.get_color(), line._unscaled_dash_pattern) for line in legend.legend_handles]
            drawn = [(line.get_color(), line._unscaled_dash_pattern) for line in figure.axes[-1].lines]
            assert sorted(map(str, drawn)) == sorted(map(str, looks)), picture.name
            for text, look in zip(legend.texts, looks, strict=True):
                seen.setdefault(text.get_text().removeprefix("variant = "), []).append(str(look))
    assert list(seen) == METHODS and len(seen["CL+ELR"]) == 4
    assert all(len(set(each)) == 1 for each in seen.values())
    assert len({each[0] for each in seen.values()}) == 15
