"""Gathers what the parts give into the terminal's text, the report's files and its page."""

import base64
import json
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
import pyarrow.csv

from .columns import column_of
from .escaping import as_text_cells, markdown, one_line
from .findings import Findings
from .grid import Grid, as_markdown, as_text, plain
from .latex import as_latex, as_paragraph, as_tabular
from .page import rendered
from .parts import Part, Place, budget, classes, differences, noise, scores, searches, seeds, table, theory

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS: list[Part] = [
    *(module.PART for module in (scores, differences, noise, classes, searches, seeds)),
    *(noise.SUSPECTS, searches.SENSITIVITY, table.PART, theory.PART, budget.COST, budget.SEARCH_SPACE),
]
"""All that a report holds. Sentences, and the tables and plots of a section, follow in this order."""
SECTIONS = ["Accuracy", "Differences", "Classes", "Searches", "Budget", "Memorisation", "Labels", "Theory"]
"""The page's sections, in order."""

_WRITTEN_IF_EMPTY = ("curves", "issues")  # which then says that there are none
_WHICH_RUN = ["role", "trial", "seed", "status"]
_OF_A_RUN = ["selected_epoch", "epochs_run", "noise_realised", "seconds", "key", "error"]


class Picture(NamedTuple):
    """A figure's place on the page, its file's stem and its caption."""

    section: str
    name: str
    caption: str


def sentences(findings: Findings, *places: Place) -> list[str]:
    """Returns the sentences that go to any of these places."""
    sources = (source for part in PARTS for place, source in part.sentences if place in places)
    return [each for source in sources for each in source(findings)]


def cautions(findings: Findings) -> list[str]:
    """Returns each reason to doubt the table."""
    return sentences(findings, Place.WARNING)


def _tables(findings: Findings, part: Part) -> Iterator[Grid]:
    for grid in part.tables(findings):
        if not grid.caption:
            caption = " ".join(sentences(findings, Place.CAPTION, Place.PROTOCOL))
            brief = " ".join([*sentences(findings, Place.CAPTION), grid.brief])
            grid = replace(grid, caption=caption, brief=brief)
        yield replace(grid, maths=findings.design.maths)


def _texts(stem: str, grids: list[Grid], name: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the content of each Markdown and LaTeX file of one part."""
    yield f"{stem}.md", "\n".join(map(as_markdown, grids))
    if stem == "table":  # a paper takes the main table in pieces, and apart from the published figures
        (main, *grids), stem = grids, "published"
        protocol = f"We report {main.whole_caption[0].lower()}{main.whole_caption[1:]}"
        yield from [("table.tex", as_latex(main, name=name)), ("tabular.tex", as_tabular(main))]
        yield from [("protocol.tex", as_paragraph(protocol)), ("protocol.md", f"{markdown(protocol)}\n")]
    if grids:
        yield f"{stem}.tex", as_latex(*grids, name=f"{name}-{stem}")


def main_tables(findings: Findings) -> list[Grid]:
    """Returns what table.md holds: the study's table, and any that sets it beside published figures."""
    return list(_tables(findings, table.PART))


def printed(findings: Findings) -> str:
    """Returns the findings and the main tables as plain text, for a terminal."""
    lines = textwrap.TextWrapper(100, "- ", "  ", break_on_hyphens=False)
    opening = "".join(f"{lines.fill(one_line(each))}\n" for each in sentences(findings, Place.FINDINGS))
    return "\n".join([opening, *map(as_text, main_tables(findings))])


def figures(findings: Findings) -> Iterator[tuple[Picture, "Figure"]]:
    """Yields every figure that the findings allow. Matplotlib is imported only here, as that is slow."""
    from .plots import canvas

    with canvas.style():
        for part in sorted(PARTS, key=lambda part: SECTIONS.index(part.section)):
            for module, name in (path.split(".") for path in part.plots):
                draw = getattr(import_module(f".plots.{module}", __package__), name)
                if figure := draw(findings):
                    words = " ".join((draw.__doc__ or "").split())
                    yield Picture(part.section, name, words), figure


def write_report(findings: Findings, folder: Path, has_review: bool = False) -> None:
    """Writes the CSV files, tables, figures and page into `folder`, over any files of the same names.

    With `has_review`, the page links to a review.html beside it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    sections: dict[str, tuple[list[Grid], list[tuple[Picture, str]]]] = {each: ([], []) for each in SECTIONS}
    for part in PARTS:
        for stem, frame in part.frames(findings).items():
            if len(frame) or stem in _WRITTEN_IF_EMPTY:
                _write_csv(frame, folder / f"{stem}.csv")
        sections[part.section][0].extend(grids := list(_tables(findings, part)))
        for name, text in _texts(part.stem, grids, findings.design.name) if part.stem and grids else []:
            (folder / name).write_text(text, "utf-8")
    for picture, figure in figures(findings):
        # Lay the figure out once. Otherwise each save would lay it out again and draw it twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        png = folder / f"{picture.name}.png"
        figure.savefig(png, dpi=200, pil_kwargs={"compress_level": 2})
        figure.savefig(png.with_suffix(".pdf"))
        sections[picture.section][1].append((picture, base64.b64encode(png.read_bytes()).decode()))
    page = rendered(
        "index.html",
        name=findings.design.name,
        opening=sentences(findings, Place.FINDINGS),
        cautions=cautions(findings),
        sections=[(name, *content) for name, content in sections.items() if any(content)],
        suspects=findings.suspects,
        has_review=has_review,
        cells=_cells(findings),
    )
    (folder / "index.html").write_text(page, "utf-8")


def _cells(findings: Findings) -> Iterator[tuple[str, Grid, str]]:
    """Yields each cell's title, runs and settings, with which the page ends."""
    design, runs = findings.design, findings.runs
    tests = list(dict.fromkeys([design.shown.column, "test_acc", column_of("last", design.measure)]))
    # A trial's test score could tempt a choice by it.
    runs = runs.assign(**{name: runs[name].where(runs["role"] == "final") for name in tests if name in runs})
    for cell, own in design.by_cell(runs).items():
        columns = [*_WHICH_RUN, *design.facts[cell].space, "val_acc", *tests, *_OF_A_RUN]
        config = json.dumps(design.configs.get(cell, {}), indent=1, ensure_ascii=False)
        yield design.title(cell), plain(own.reindex(columns=columns), 1), config


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    safe = as_text_cells(frame)
    if path.stem == "curves":  # it has a row per epoch, and pyarrow writes ten times as fast
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(safe, preserve_index=False), path)
    else:
        safe.to_csv(path, index=False)
