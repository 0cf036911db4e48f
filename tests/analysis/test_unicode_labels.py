"""Labels in any script stay apart in LaTeX and in plots."""

import shutil
import subprocess

import pytest

from analysis.escaping import latex
from analysis.grid import Grid
from analysis.latex import as_latex
from analysis.plots.canvas import wrapped

LABELS = [
    "✓",
    "✗",
    "✔",
    "✘",
    "λ ≤ 1",
    "άλφα",
    "対照",
    "学習",
    "🙂",
    "👍🏽",
    "a → b",
    "Café",
    "Łódź",
    "«ą»",
    "да",
    "x²",
]

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no pdflatex"
)


def compiled(grids, folder, packages="booktabs"):
    body = r"\clearpage".join(map(as_latex, grids))
    source = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}{body}\end{{document}}"
    (folder / "paper.tex").write_text(source, "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stdout[-800:].decode(errors="replace")
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, encoding="utf-8")


@needs_latex
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx,hyperref"])
def test_labels_in_any_script_compile_and_stay_apart(tmp_path, packages):
    grid = Grid(["変種"], [("✓", "β")], [[label, "row"] for label in LABELS], " ".join(LABELS), {(0, 1)})
    text = compiled([grid], tmp_path, packages)
    assert text.count("row") == len(LABELS)
    assert "[U+5BFE][U+7167]" in text and "λ ≤ 1" in text and "a → b" in text
    assert len(set(map(latex, LABELS))) == len(LABELS)


@needs_latex
def test_every_letter_and_symbol_that_latex_may_know_compiles(tmp_path):
    """LaTeX defines nothing past these blocks but the ligatures. Some of these need other fonts."""
    points = [*range(0x20, 0x500), 0xE3F, *range(0x1E00, 0x2800), *range(0x27E0, 0x27F0), 0x3008, 0x3009]
    text = "".join(map(chr, [*points, *range(0xFB00, 0xFB07), 0xFEFF, 0xFE0F, 0x10FFFF]))
    rows = [[text[start : start + 30], "row"] for start in range(0, len(text), 30)]
    grids = [Grid([""], [("",)], rows[start : start + 30], "") for start in range(0, len(rows), 30)]
    assert "Table 4" in compiled(grids, tmp_path)


@needs_latex
def test_a_very_long_caption_compiles_whole(tmp_path):
    caption = " ".join(f"Note {number} is on the noise." for number in range(200))
    assert "199" in compiled([Grid(["v"], [("a",)], [["x", "1"]], caption)], tmp_path)


def test_a_plot_spells_out_what_its_font_would_draw_as_a_box():
    assert wrapped("✓ λ 対", 40) == "✓ λ [U+5BFE]"
