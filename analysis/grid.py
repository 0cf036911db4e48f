"""A table in no particular format, and its forms as text and Markdown."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import pandas as pd

from .escaping import markdown, markdown_label, one_line

Heading = tuple[str, ...]
Columns = dict[str | Heading, list[str]]
TICK = "✓"


@dataclass(frozen=True)
class Grid:
    """A table in no particular format."""

    stubs: list[str]  # headings of the columns that label the rows
    headings: list[Heading]  # of each other column, outermost first
    body: list[list[str]]
    caption: str = ""  # without one, it gets the report's
    bold: set[tuple[int, int]] = field(default_factory=set)  # rows and columns of `body`
    bold_means: str = ""  # the end of the caption, for the formats that can show bold
    maths: dict[str, str] = field(default_factory=dict)  # as `Design.maths`, for labels and headings
    prose: set[int] = field(default_factory=set)  # columns of `body` that the page may break into lines
    # For a paper, whose set-up section holds the rest of the caption
    brief: str = ""  # in place of the whole caption
    footnotes: dict[str, str] = field(default_factory=dict)  # by their marks
    marks: dict[tuple[int, int], str] = field(default_factory=dict)  # by row and column of `body`

    @classmethod
    def of(
        cls, stubs: Iterable[str], labels: Iterable[Iterable[str]], columns: Columns, caption: str
    ) -> "Grid":
        """Returns the table of rows with these labels. A blank column is left out, unless it is the first."""
        kept = [each for at, each in enumerate(columns.items()) if any(each[1]) or not at]
        body = [[*row, *texts] for row, *texts in zip(labels, *(texts for _, texts in kept), strict=True)]
        return cls(
            list(stubs), [(each,) if isinstance(each, str) else each for each, _ in kept], body, caption
        )

    @property
    def whole_caption(self) -> str:
        return f"{self.caption} {self.bold_means}".strip()

    def with_one_stub(self) -> "Grid":
        """Returns the table with each row's labels in one column."""
        lost = len(self.stubs) - 1
        return replace(
            self,
            stubs=[", ".join(filter(None, self.stubs))],
            body=[[", ".join(filter(None, row[: lost + 1])), *row[lost + 1 :]] for row in self.body],
            bold={(row, column - lost) for row, column in self.bold},
            marks={(row, column - lost): marks for (row, column), marks in self.marks.items()},
        )

    def tiers(self) -> list[list[tuple[str, int]]]:
        """Returns the lines of the nested header, each as its texts and how many columns they span."""
        depth = max(map(len, self.headings))
        padded = [("",) * (depth - len(heading)) + heading for heading in self.headings]
        groups = [
            [(start[-1], len(list(spanned))) for start, spanned in groupby(each[:level] for each in padded)]
            for level in range(1, depth)
        ]
        return [*groups, [(heading[-1], 1) for heading in padded]]


def plain(frame: pd.DataFrame, stubs: int, words: str = "") -> Grid:
    """Returns any frame as a grid, without its empty columns. The first `stubs` columns label the rows."""

    def shown(value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:z.5g}" if isinstance(value, float) else str(value)

    kept = frame.loc[:, frame.notna().any().to_numpy()]
    body = [list(map(shown, row)) for row in kept.itertuples(index=False)]
    return Grid(list(kept.columns[:stubs]), [(name,) for name in kept.columns[stubs:]], body, words)


def worded(frame: pd.DataFrame, stubs: int, words: str) -> Grid:
    """Returns a plain grid with spaces in its headings, at which the page can break them."""
    return plain(frame.rename(columns=lambda name: name.replace("_", " ")), stubs, words)


def _flat(grid: Grid, escape: Callable[[str, dict[str, str]], str], bold: str) -> list[list[str]]:
    """Returns a header, a rule and the body, padded. Nested headings are joined, as none can span."""
    header = [escape(text, grid.maths) for text in [*grid.stubs, *map(", ".join, grid.headings)]]
    maths = [grid.maths] * len(grid.stubs) + [{}] * len(grid.headings)  # an entry has none
    body = [list(map(escape, texts, maths)) for texts in grid.body]
    for row, column in grid.bold:
        body[row][column] = bold.format(body[row][column])
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in rows]


def as_text(grid: Grid) -> str:
    lines = ["   ".join(row).rstrip() for row in _flat(grid, lambda text, _: one_line(text), "{}")]
    return "\n".join([*lines, "", textwrap.fill(one_line(grid.caption), 100, break_on_hyphens=False), ""])


def as_markdown(grid: Grid) -> str:
    lines = [f"| {' | '.join(row)} |" for row in _flat(grid, markdown_label, "**{}**")]
    return "\n".join([*lines, "", markdown(grid.whole_caption), ""])
