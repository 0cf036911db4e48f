"""Lays the summary out as a grid, and renders that as text, Markdown or LaTeX."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .design import Design
from .escaping import latex, markdown, one_line
from .summary import GAPS


@dataclass(frozen=True)
class Grid:
    header: list[str]
    body: list[list[str]]
    label_columns: int
    caption: str


Cell = dict[str, Any]


def lay_out(summary: pd.DataFrame, design: Design, caption: str) -> Grid:
    return _grid(summary, design, caption, _entry)


def lay_out_published(summary: pd.DataFrame, design: Design) -> Grid:
    """Each row of the table as three: the published figures, ours, and the difference."""

    def published(cell: Cell) -> str:
        figures = [cell["published"], cell["published_std"]]
        return " ± ".join(str(figure) for figure in figures if pd.notna(figure)) or "n/a"

    parts = {
        "published": published,
        "ours": lambda cell: _entry(cell | {"difference": None}),
        "difference": lambda cell: f"{cell['vs_published']:+z.1f}" if pd.notna(cell["vs_published"]) else "",
    }
    caption = (
        f"Ours beside the published figures ({design.published_source}), which come from their authors' "
        "code, settings and choice of epoch. The difference is ours less theirs."
    )
    grids, split = [_grid(summary, design, caption, entry) for entry in parts.values()], len(design.rows)
    body = [
        [*(label * (name == "published") for label in row[:split]), name, *row[split:]]
        for rows in zip(*(grid.body for grid in grids), strict=True)
        for name, row in zip(parts, rows, strict=True)
    ]
    return Grid([*design.rows, "", *grids[0].header[split:]], body, split + 1, caption)


def _grid(summary: pd.DataFrame, design: Design, caption: str, entry: Callable[[Cell], str]) -> Grid:
    records: list[Any] = summary.to_dict("records")
    entries = {design.cell(record): entry(record) for record in records}
    columns = design.combinations(design.columns)
    headings = [", ".join(map("{} = {}".format, design.columns, column)) or "accuracy" for column in columns]
    axes = design.rows + design.columns
    body = [
        [*row, *(entries[design.cell(dict(zip(axes, row + column, strict=True)))] for column in columns)]
        for row in design.combinations(design.rows)
    ]
    return Grid([*design.rows, *headings], body, len(design.rows), caption)


def _entry(cell: Cell) -> str:
    """A mean over fewer seeds than were planned always says so."""
    gaps = ", ".join(f"{cell[status]} {status}" for status in GAPS if cell[status])
    if not cell["n"]:
        return gaps or "missing"
    text = f"{cell['mean']:.1f}" + (f" ± {cell['std']:.1f}" if cell["n"] > 1 else "")
    if pd.notna(difference := cell.get("difference")):
        text += f" ({difference:+z.1f})"
    return f"{text} [n={cell['n']}; {gaps}]" if gaps else text


def _padded(rows: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in rows]


def as_text(grid: Grid) -> str:
    header, *body = _padded([[one_line(text) for text in row] for row in [grid.header, *grid.body]])
    lines = ["   ".join(row).rstrip() for row in [header, ["-" * len(text) for text in header], *body]]
    return "\n".join([*lines, "", textwrap.fill(one_line(grid.caption), 100), ""])


def as_markdown(grid: Grid) -> str:
    header, *body = _padded([[markdown(text) for text in row] for row in [grid.header, *grid.body]])
    lines = [f"| {' | '.join(row)} |" for row in [header, ["-" * len(text) for text in header], *body]]
    return "\n".join([*lines, "", markdown(grid.caption), ""])


def as_latex(grid: Grid) -> str:
    def line(row: list[str]) -> str:
        labels = [latex(text) for text in row[: grid.label_columns]]
        entries = [
            latex(text if row is grid.header else text.replace("-", "−")) for text in row[len(labels) :]
        ]
        return " & ".join(labels + entries) + r" \\"

    alignment = "l" * grid.label_columns + "c" * (len(grid.header) - grid.label_columns)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(grid.caption)}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            line(grid.header),
            r"\midrule",
            *map(line, grid.body),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
