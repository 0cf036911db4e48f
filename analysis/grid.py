"""A table in no particular format, and its forms as text, Markdown and LaTeX."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pandas as pd

from .escaping import UNICODE_MACRO, latex, latex_label, markdown, markdown_label, one_line

Heading = tuple[str, ...]
TICK = "✓"
_LONGEST_CAPTION = 2000  # characters. LaTeX first measures a caption as one line, which has a largest width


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

    @property
    def whole_caption(self) -> str:
        return f"{self.caption} {self.bold_means}".strip()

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
    body = [
        [
            (bold if (row, column) in grid.bold else "{}").format(
                escape(text, grid.maths if column < len(grid.stubs) else {})
            )
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(grid.body)
    ]
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in rows]


def as_text(grid: Grid) -> str:
    lines = ["   ".join(row).rstrip() for row in _flat(grid, lambda text, _: one_line(text), "{}")]
    return "\n".join([*lines, "", textwrap.fill(one_line(grid.caption), 100, break_on_hyphens=False), ""])


def as_markdown(grid: Grid) -> str:
    lines = [f"| {' | '.join(row)} |" for row in _flat(grid, markdown_label, "**{}**")]
    return "\n".join([*lines, "", markdown(grid.whole_caption), ""])


def as_latex(grid: Grid) -> str:
    stubs = len(grid.stubs)

    def label(text: str) -> str:
        return latex_label(text, grid.maths)

    def entry(row: int, column: int, text: str) -> str:
        if column < stubs:
            return label(text)
        escaped = r"\checkmark" if text == TICK else latex(text.replace("-", "−"))
        return rf"\textbf{{\boldmath {escaped}}}" if (row, column) in grid.bold else escaped

    def line(texts: list[str]) -> str:
        return " & ".join(texts) + r" \\"

    *groups, leaves = grid.tiers()
    header = []
    for tier in groups:
        spans = [rf"\multicolumn{{{span}}}{{c}}{{{label(text)}}}" for text, span in tier]
        rules, first = [], stubs + 1
        for text, span in tier:
            if text:
                rules.append(rf"\cmidrule(lr){{{first}-{first + span - 1}}}")
            first += span
        header += [line([""] * stubs + spans), " ".join(rules)]
    caption, overflow = _split_caption(grid.whole_caption)
    below = rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {latex(overflow)}}}"
    table = "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(caption)}}}",
            r"\smallskip",
            *([r"\providecommand{\checkmark}{$\surd$}%"] if any(TICK in row for row in grid.body) else []),
            r"\providecommand{\resizebox}[3]{#3}%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * stubs}{'c' * len(grid.headings)}}}",
            r"\toprule",
            *header,
            line([label(text) for text in [*grid.stubs, *(text for text, _ in leaves)]]),
            r"\midrule",
            *(line([entry(row, *each) for each in enumerate(texts)]) for row, texts in enumerate(grid.body)),
            r"\bottomrule",
            r"\end{tabular}}",
            *([below] if overflow else []),
            r"\end{table}",
        ]
    )
    preamble = [r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit the line."]
    if grid.maths:
        preamble.append(r"% The labels' maths may need packages too, such as amssymb for \mathbb.")
    if r"\unicodeor" in table:
        preamble += ["% A character that pdflatex does not know is printed as its code point.", UNICODE_MACRO]
    return "\n".join([*preamble, table, ""])


def _split_caption(text: str) -> tuple[str, str]:
    """Returns the sentences that fit in a LaTeX caption, and the rest, which goes below the table."""
    end = 0
    width = 0
    for character in text:
        width += 1 if character.isascii() else len("[U+0000]")
        if width > _LONGEST_CAPTION:
            end = text.rfind(". ", 0, end) + 1 or end
            break
        end += 1
    return text[:end], text[end:].strip()
