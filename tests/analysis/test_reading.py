"""What a reader sees: the opening sentences, the table's forms and the plots. All from made-up frames."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import CellFacts, Design, Findings, cautions, figures, printed, write_report
from analysis.escaping import latex_label, markdown_label
from analysis.grid import Grid, as_markdown, as_text
from analysis.latex import as_latex
from analysis.parts import Part, Place
from analysis.report import PARTS, main_tables
from analysis.report import sentences as placed
from study import StudyError, load_study


def main_table(findings):
    return main_tables(findings)[0]


def opening(findings):
    return placed(findings, Place.FINDINGS)


def findings_of(cells, /, axes=("v",), **layout):
    """`cells` has each cell's scores by seed. The last epoch's are 10 lower, and None is a missing run."""
    rows = [
        (*np.atleast_1d(cell), seed, "final", "missing" if score is None else "done", score)
        for cell, scores in cells.items()
        for seed, score in enumerate(scores)
    ]
    runs = pd.DataFrame(rows, columns=[*axes, "seed", "role", "status", "test_acc"]).astype(
        {"test_acc": float}
    )
    last = runs["test_acc"] - 10
    runs = runs.assign(test_acc_last=last, test_ece=runs["test_acc"], test_ece_last=last, noise_realised=0.0)
    return Findings(runs, Design.of(runs, list(axes[:1]), list(axes[1:]), **layout))


CELLS = {"CE": [70, 72, 74], "ELR": [80, 83, 83], "GCE": [71, 75, 73.5], "MAE": [60, 63, 63]}


def test_the_findings_say_what_is_better_by_how_much_and_never_ask_for_more_seeds():
    findings = findings_of(CELLS, baseline={"v": "CE"})
    low, high = stats.ttest_rel(CELLS["ELR"], CELLS["CE"]).confidence_interval()
    extremes, better, worse, undecided, advice = opening(findings)
    assert extremes == "Test accuracy ranges from 62.0% (MAE) to 82.0% (ELR)."
    assert (
        better == f"ELR is better than CE by 10.0 points (95% interval {low:+.1f} to {high:+.1f}, 3 seeds)."
    )
    assert worse.startswith("MAE is worse than CE by 10.0 points")
    assert undecided.startswith("GCE against CE is undecided: +1.2 points")
    assert undecided.endswith("3 seeds).")
    assert "new study" in advice and "looks" in advice and not any(map(str.isdigit, advice))
    assert printed(findings).startswith(f"- {extremes}\n- {better}\n")


def test_a_lower_calibration_error_is_called_better():
    sentences = opening(findings_of(CELLS, baseline={"v": "CE"}, measure="ece"))
    assert "calibration error (lower is better)" in sentences[0]
    assert sentences[1].startswith("MAE is better than CE by 10.0 points (95% interval -")
    assert sentences[2].startswith("ELR is worse than CE")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (CELLS, "ELR, with the best mean of 4, is better than the next best, GCE, by 8.8 points"),
        (
            {"a": [70], "b": [75]},
            "b against a is undecided: +5.0 points (one seed, which gives no interval).",
        ),
        ({"a": [70], "b": [70]}, "Test accuracy is 70.0% in all 2 cells"),
        ({"a": [70, 72]}, "Test accuracy is 71.0% over 2 seeds, with a deviation of 1.4."),
        ({"a": [None], "b": [None]}, "of 2 final runs, 2 missing. No cell has a score yet."),
        ({"a": [70, 71, 72], "b": [90, 91.1, None]}, "b against a waits for more runs."),
    ],
)
def test_the_findings_of_a_study_without_a_baseline(cells, expected):
    assert expected in " ".join(opening(findings_of(cells)))


def test_many_comparisons_are_counted_and_only_the_clearest_spelt_out():
    cells = {
        (f"m{gain}", rate): [70 + gain, 72 + gain * 1.01, 71 + gain * 0.99]
        for gain in range(12)
        for rate in ("0.2", "0.5")
    }
    sentences = opening(findings_of(cells, ("v", "rate"), baseline={"v": "m0"}))
    assert sentences[1].startswith("Of 22 comparisons with m0: 22 better.")
    assert sentences[2].startswith("At rate = 0.2: m11 is better than m0 by 11.0 points")
    assert len(sentences) == 6 and "Among 22 comparisons, expect up to 1.1 false verdicts" in sentences[5]
    shared = findings_of(cells, ("v", "rate"), baseline={"v": "m0"}, family=True)
    assert len(opening(shared)) == 5
    assert [each.level for each in shared.contrasts.values()] == pytest.approx([1 - 0.05 / 22] * 22)


def test_each_cell_shows_its_seeds_where_their_counts_differ():
    grid = main_table(findings_of({"a": [70, 72, 74, 76], "b": [80, 83]}, baseline={"v": "a"}))
    assert [row[1] for row in grid.body] == ["73.0 ± 2.6 [n=4]", "81.5 ± 2.1 (+10.5) [n=2]"]
    assert "n = 2 to 4 seeds" in grid.caption


ABLATION = {"full": [80, 82], "without L_cc": [70, 72.1], "without $5 & up": [60, 62.2]}
LAYOUT = {
    "components": {"L_cc": ["full", "without $5 & up"], "$5 & up": ["full", "without L_cc"]},
    "maths": {"L_cc": r"$\mathcal{L}_{λ}$ 100%"},
    "extras": ["last"],
    "baseline": {"ablation": "full"},
}


def test_an_ablation_has_ticks_and_the_last_epoch_stands_beside_the_selected():
    grid = main_table(findings_of(ABLATION, ("ablation",), **LAYOUT))
    assert grid.headings == [("L_cc",), ("$5 & up",), ("accuracy", "selected"), ("accuracy", "last")]
    assert grid.body[:2] == [
        ["full", "✓", "✓", "81.0 ± 1.4", "71.0 ± 1.4"],
        ["without L_cc", "", "✓", "71.0 ± 1.5 (-10.0)", "61.0 ± 1.5 (-10.0)"],
    ]
    assert grid.bold == {(0, 3), (0, 4)}
    header = [each.strip() for each in as_markdown(grid).splitlines()[0].split("|")]
    assert header[2:4] == [r"$\mathcal{L}_{{\lambda}}$ 100%", r"\$5 &amp; up"]
    assert "without L_cc" in as_text(grid)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex")
@pytest.mark.parametrize(("packages", "tick"), [("booktabs", "√"), ("booktabs,amssymb", "✓")])
def test_ticks_and_maths_compile_and_other_text_stays_text(tmp_path, packages, tick):
    table = as_latex(main_table(findings_of(ABLATION, ("ablation",), **LAYOUT)))
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{document}\n{table}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert "without Lλ 100%" in text and "without $5 & up" in text
    assert text.count(tick) >= 4


def test_maths_replaces_whole_words_only():
    maths = {"L": "$|x|<1$", "0.2": "$p$"}
    assert latex_label("L, ELR, L_cc, 0.25", maths) == r"$|x|<1$, ELR, L\_cc, 0.25"
    assert markdown_label("L", maths) == r"$\vert x\vert \lt 1$"


@pytest.mark.parametrize(
    ("maths", "message"),
    [
        ({"L_c": "x"}, "no label or axis"),
        ({"L_cc": "L_{cc"}, "braces"),
        ({"L_cc": "$x"}, "between one"),
        ({"L_cc": "\tau"}, "single quotes"),
        ({"L_cc": r"\input{x}"}, "cannot stand"),
        ({"L_cc": "5%"}, "write"),
        ({"L_cc": r"\mathcal{L}_{cc}"}, None),
    ],
)
def test_a_study_s_maths_is_checked(maths, message):
    axes = {"v": {"full": {}, "without L_cc": {"epochs": 1}}}
    study = {"name": "a", "base": {"data": "digits"}, "axes": axes, "table": {"maths": maths}}
    if message:
        with pytest.raises(StudyError, match=message):
            load_study(study)
    else:
        assert load_study(study).layout.maths == {"L_cc": r"$\mathcal{L}_{cc}$"}


def test_no_plot_has_only_single_points():
    cells = [
        CellFacts(labels={"v": v}, dataset="digits", noise="symmetric", noise_rate=0.4, validation=100)
        for v in "ab"
    ]
    few = findings_of({"a": [70, 72], "b": [80, 83]}, baseline={"v": "a"}, cells=cells)
    runs = few.runs.assign(key=list("klmn"))
    assert list(figures(Findings(runs, few.design, runs.assign(epoch=1, val_acc=1)))) == []


def test_a_new_part_reaches_every_place_that_it_names(tmp_path, monkeypatch):
    part = Part(
        "Theory",
        sentences=[(place, lambda _, place=place: [f"To {place.name}."]) for place in Place],
        frames=lambda findings: {"mine": findings.summary, "nothing": pd.DataFrame()},
        tables=lambda _: [Grid(["a"], [("b",)], [["c", "d"]], "My table.")],
        stem="mine",
    )
    monkeypatch.setattr("analysis.report.PARTS", [*PARTS, part])
    findings = findings_of({"a": [70, 72]})
    write_report(findings, tmp_path)
    assert {file.name for file in tmp_path.glob("[mn]*")} == {"mine.csv", "mine.md", "mine.tex"}
    assert (opening(findings)[-1], cautions(findings)) == ("To FINDINGS.", ["To WARNING."])
    assert (tmp_path / "table.md").read_text("utf-8").endswith("To CAPTION. To PROTOCOL.\n")
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "My table." in page.partition('id="Theory"')[2]
    assert [page.count(f"To {place.name}.") for place in Place] == [1] * 4


def test_the_caption_counts_the_contrasts_that_share_the_looks():
    plan = {"counts": [2, 3], "margin": None, "contrasts": 3, "metric": "selected", "measure": "accuracy"}
    cells = [CellFacts(labels={"v": v}, looks=plan | {"group": "g", "is_baseline": v == "CE"}) for v in CELLS]
    caption = main_table(findings_of(CELLS, baseline={"v": "CE"}, cells=cells)).caption
    assert "at looks after 2 and 3" in caption and "at most 5% in any of the 3 contrasts." in caption
