"""What all figures share: the width of a paper's column, a colour-blind-safe look for each row, panels."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..design import Design, Labels
from ..escaping import one_line

COLUMN = 3.15  # inches, which fit a column of LaTeX's own two-column article
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#882255"),  # blue, orange, green, wine
    *("#56b4e9", "#111111", "#ee88bb", "#5522bb"),  # sky, black, pink, indigo
    *("#999999", "#99cc22", "#dd1144", "#22ddcc"),  # grey, lime, crimson, turquoise
]
LINE = 0.12  # the height of a line of a label
_MOST_PANELS, _MOST_SERIES, _MOST_ROWS = 16, 20, 60
_MARKERS = "osD^vP<>X*hpd"  # one more than there are colours, so that the two never repeat together
_LINE_STYLES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2))]
_TALLEST = 5.8  # inches of curves, so that they fit on a page with their legend
_FONT = "DejaVu Sans"  # Matplotlib's own

_Item = TypeVar("_Item")
Look = dict[str, Any]
"""How one series is drawn, as Matplotlib's keywords: its color, marker and linestyle."""


@contextmanager
def style() -> Iterator[None]:
    """Sets a paper's fonts and lines. Mathematical text is off, so that a `$` in a label stays a `$`."""
    sizes = dict.fromkeys(["font.size", "axes.labelsize", "figure.titlesize", "figure.labelsize"], 8)
    sizes |= dict.fromkeys(["axes.titlesize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7)
    lines = {"lines.linewidth": 1.0, "lines.markersize": 2.5, "grid.linewidth": 0.4, "axes.linewidth": 0.6}
    grid = {"axes.grid": True, "axes.axisbelow": True, "grid.color": "0.85", "axes.edgecolor": "0.8"}
    grid |= {"xtick.bottom": False, "ytick.left": False, "xtick.major.size": 0, "ytick.major.size": 0}
    settings: dict[Any, Any] = {**sizes, **lines, **grid, "pdf.fonttype": 42, "text.parse_math": False}
    settings["axes.titlepad"] = 3
    settings["font.family"] = _FONT
    settings["pdf.compression"] = 2
    settings["axes.titley"] = 1  # or every tick label is measured again, to find room for the title
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Returns a label on at most so many lines.

    A character that the font lacks becomes its code point, as all such characters are drawn as one box.
    """
    has_glyph = get_font(findfont(_FONT)).get_char_index
    drawn = "".join(each if has_glyph(ord(each)) else f"[U+{ord(each):04X}]" for each in one_line(text))
    pieces = textwrap.wrap(drawn, width)
    return "\n".join(pieces[:lines]) + "…" * (len(pieces) > lines)


def first(figure: Figure, most: int, items: Sequence[_Item], what: str) -> Sequence[_Item]:
    """Returns as many of the items as a figure can show. It says above the figure if that is not all."""
    if len(items) > most:
        figure.suptitle(f"{figure.get_suptitle()}\nThe first {most} of {len(items)} {what}.".strip())
    return items[:most]


def panels(
    titles: Sequence[str], height: float = 1.3, across: int = 2, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Returns a figure as wide as a paper's column, with a panel for each title, up to a stated limit."""
    figure = Figure(layout="constrained")
    titles = first(figure, _MOST_PANELS // 2 * across, titles, "panels")
    across = min(len(titles), across)
    down = math.ceil(len(titles) / across)
    headings = [wrapped(title, 52 if across == 1 else 22) for title in titles]
    height = height if across > 1 else max(height, 1.7)
    height += LINE * max(heading.count("\n") for heading in headings)
    figure.set_size_inches(COLUMN, 0.3 + height * down)
    grid = list(figure.subplots(down, across, squeeze=False, **shared).ravel())
    for axes, title in itertools.zip_longest(grid, headings):
        if title is None:
            axes.remove()
        else:
            axes.set_title(title)
    return figure, grid[: len(titles)]


def labelled_rows(names: Sequence[str], margin: float = 0.7) -> tuple[Figure, Axes, int]:
    """Returns a figure of one panel with a row for each name, from the top, and how many rows it shows."""
    figure = Figure(layout="constrained")
    labels = [wrapped(name, 30) for name in first(figure, _MOST_ROWS, names, "rows")]
    row = 0.03 + LINE * max(label.count("\n") + 1 for label in labels)
    figure.set_size_inches(COLUMN, margin + row * len(labels))
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure, axes, len(labels)


def label_axes(grid: Sequence[Axes], x: str, y: str) -> None:
    """Names the axes that the panels share: x below the last panels, and y beside the middle ones."""
    for axes in grid[-2:]:
        axes.set_xlabel(x)
        axes.tick_params(labelbottom=True)
    grid[(len(grid) - 1) // 4 * 2].set_ylabel(wrapped(y, 20))


def _look(number: int) -> Look:
    cycles: dict[str, Sequence[Any]] = {"color": COLOURS, "marker": _MARKERS, "linestyle": _LINE_STYLES}
    return {name: options[number % len(options)] for name, options in cycles.items()}


def row_look(design: Design, cell: Labels) -> Look:
    """Returns the look that the cell's row of the table has in every plot."""
    return _look(next(number for number, row in enumerate(design.table_rows.values()) if cell in row))


def looks(figure: Figure, series: Sequence[str], design: Design) -> dict[str, Look]:
    """Returns a look for each series, and draws the legend below the figure.

    A series that is named after a row of the design has that row's look, and any other has no row's.
    """
    numbers = {}
    for number, (row, cells) in enumerate(design.table_rows.items()):
        varied = (f"{a} = {b}" for a, b in zip(design.rows, row, strict=True) if len(design.axes[a]) > 1)
        # The second is the name that an encoder of the row's own has.
        numbers[design.short_title(cells[0], design.rows)] = numbers[", ".join(varied)] = number
    unused = itertools.count(max(numbers.values(), default=-1) + 1)
    shown = {
        name: numbers[name] if name in numbers else next(unused)
        for name in first(figure, _MOST_SERIES, series, "lines")
    }
    found = {name: _look(shown[name]) for name in sorted(shown, key=shown.__getitem__)}
    if texts := [wrapped(name, 44) for name in found if name]:
        handles = [Line2D([], [], **look) for name, look in found.items() if name]
        longest = sorted(max(map(len, text.split("\n"))) for text in texts)[::-1]
        needed = itertools.accumulate(0.45 + 0.063 * each for each in longest)
        columns = max(1, sum(each <= COLUMN for each in needed))
        spacing = {"handlelength": 3, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.25}
        figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False, **spacing)
        lines = np.array_split([text.count("\n") + 1 for text in texts], columns)
        tallest = max(0.01 * len(each) + LINE * each.sum() for each in lines)
        figure.set_figheight(figure.get_figheight() + tallest)
    return found


def line(axes: Axes, x: Any, y: Any, look: Look) -> None:
    axes.plot(np.asarray(x), np.asarray(y), markevery=max(1, len(x) // 3), **look)


def lines_over_seeds(
    points: pd.DataFrame, design: Design, x_label: str, y_label: str, bars: bool = False
) -> Figure | None:
    """Draws each series' mean over seeds, with a band or bars of one sample deviation.

    `points` has the columns panel, series and x. Each further column is a measure, which gets panels of its
    own, since a line's style stands for its row.
    """
    measures = list(points.columns.drop(["panel", "series", "x"]))
    points = points.dropna(subset=measures, how="all")
    # Where no line has two points, the table says all that the panel could.
    lengths = points.groupby(["panel", "series"], sort=False)["x"].nunique()
    places = list(itertools.product(lengths[lengths > 1].index.unique("panel"), measures))
    if not places:
        return None
    height = min(1.3, _TALLEST / math.ceil(len(places[:_MOST_PANELS]) / 2))
    figure, grid = panels([title for title, _ in places], height, sharex=True, sharey=True)
    for axes, name in zip(grid, measures if len(measures) > 1 else [], strict=False):
        axes.set_title(f"{name}\n{axes.get_title()}".strip())
    found = looks(figure, points["series"].unique().tolist(), design)
    for axes, (title, measure) in zip(grid, places, strict=False):
        own = points[(points["panel"] == title) & points["series"].isin(found)]
        for name, rows in own.groupby(["series", "x"])[measure].agg(["mean", "std"]).groupby("series"):
            x, look = rows.index.get_level_values("x").to_numpy(float), found[str(name)]
            mean, deviation = rows["mean"].to_numpy(float), rows["std"].fillna(0).to_numpy(float)
            line(axes, x, mean, look)
            if bars or len(x) == 1:
                axes.vlines(x, mean - deviation, mean + deviation, look["color"], linewidth=0.8)
            else:
                axes.fill_between(x, mean - deviation, mean + deviation, fc=look["color"], alpha=0.15)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    label_axes(grid, x_label, y_label)
    return figure
