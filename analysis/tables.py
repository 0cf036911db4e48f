"""Renders a grid as text, Markdown or LaTeX."""

import textwrap
from collections.abc import Callable

from .escaping import latex, markdown, one_line
from .grids import Grid


def _flat(grid: Grid, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """A header, a rule and the body, padded. These formats cannot span columns, so headings are joined."""
    header = [escape(text) for text in [*grid.stubs, *map(", ".join, grid.headings)]]
    body = [
        [
            (bold if (row, column) in grid.bold else "{}").format(escape(text))
            for column, text in enumerate(texts)
        ]
        for row, texts in enumerate(grid.body)
    ]
    widths = [max(3, *map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return [[text.ljust(width) for text, width in zip(row, widths, strict=True)] for row in rows]


def whole_caption(grid: Grid) -> str:
    return f"{grid.caption} {grid.bold_means}".strip()


def as_text(grid: Grid) -> str:
    lines = ["   ".join(row).rstrip() for row in _flat(grid, one_line, "{}")]
    return "\n".join([*lines, "", textwrap.fill(one_line(grid.caption), 100, break_on_hyphens=False), ""])


def as_markdown(grid: Grid) -> str:
    lines = [f"| {' | '.join(row)} |" for row in _flat(grid, markdown, "**{}**")]
    return "\n".join([*lines, "", markdown(whole_caption(grid)), ""])


def as_latex(grid: Grid) -> str:
    stubs = len(grid.stubs)

    def entry(row: int, column: int, text: str) -> str:
        escaped = latex(text if column < stubs else text.replace("-", "−"))
        return rf"\textbf{{\boldmath {escaped}}}" if (row, column) in grid.bold else escaped

    def line(texts: list[str]) -> str:
        return " & ".join(texts) + r" \\"

    *groups, leaves = grid.tiers()
    header = []
    for tier in groups:
        spans = [rf"\multicolumn{{{span}}}{{c}}{{{latex(text)}}}" for text, span in tier]
        rules, first = [], stubs + 1
        for text, span in tier:
            rules += [rf"\cmidrule(lr){{{first}-{first + span - 1}}}"] * bool(text)
            first += span
        header += [line([""] * stubs + spans), " ".join(rules)]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit the line.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{latex(whole_caption(grid))}}}",
            r"\smallskip",
            r"\providecommand{\resizebox}[3]{#3}%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * stubs}{'c' * len(grid.headings)}}}",
            r"\toprule",
            *header,
            line([latex(text) for text in [*grid.stubs, *(text for text, _ in leaves)]]),
            r"\midrule",
            *(line([entry(row, *each) for each in enumerate(texts)]) for row, texts in enumerate(grid.body)),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )
