"""What all figures share: the width of a paper's column, a colour-blind-safe look for each row, panels."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypedDict

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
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
MAX_PANELS, MAX_SERIES = 12, 20
_MARKERS = "osD^vP<>X*hpd"  # one more than there are colours, so that the two never repeat together
_LINE_STYLES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)), (0, (2, 2))]
_TALLEST = 5.8  # inches of curves, so that they fit on a page with their legend
_FONT = "DejaVu Sans"  # Matplotlib's own


class Look(TypedDict):
    """How one series is drawn, as Matplotlib's keywords."""

    color: str
    marker: str
    linestyle: Any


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


@cache
def _drawable() -> frozenset[int]:
    return frozenset(get_font(findfont(_FONT)).get_charmap())


def wrapped(text: str, width: int) -> str:
    """Returns a label on at most three lines.

    A character that the font lacks becomes its code point, as all such characters are drawn as one box.
    """
    drawn = "".join(each if ord(each) in _drawable() else f"[U+{ord(each):04X}]" for each in one_line(text))
    return textwrap.fill(drawn, width, max_lines=3, placeholder="…")


def panels(
    titles: Sequence[str], height: float = 1.3, most: int = MAX_PANELS, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """Returns a figure as wide as a paper's column, with a panel for each title, up to a stated limit."""
    shown = titles[:most]
    across = min(len(shown), 2)
    down = math.ceil(len(shown) / across)
    headings = [wrapped(title, 52 if across == 1 else 22) for title in shown]
    height = height if across > 1 else max(height, 1.7)
    height += LINE * max(heading.count("\n") for heading in headings)
    figure = Figure(figsize=(COLUMN, 0.3 + height * down), layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, **shared).ravel())
    for axes, title in itertools.zip_longest(grid, headings):
        if title is None:
            axes.remove()
        else:
            axes.set_title(title)
    remark_limit(figure, most, len(titles), "panels")
    return figure, grid[: len(shown)]


def remark(figure: Figure, text: str) -> None:
    """Adds a sentence above the figure."""
    figure.suptitle(f"{figure.get_suptitle()}\n{text}".strip())


def remark_limit(figure: Figure, most: int, count: int, what: str) -> None:
    if count > most:
        remark(figure, f"The first {most} of {count} {what}.")


def label_axes(grid: Sequence[Axes], x: str, y: str) -> None:
    """Names the axes that the panels share: x below the last panels, and y beside the middle ones."""
    for axes in grid[-2:]:
        axes.set_xlabel(x)
        axes.tick_params(labelbottom=True)
    grid[(len(grid) - 1) // 4 * 2].set_ylabel(y)


def _look(number: int) -> Look:
    return Look(
        color=COLOURS[number % len(COLOURS)],
        marker=_MARKERS[number % len(_MARKERS)],
        linestyle=_LINE_STYLES[number % len(_LINE_STYLES)],
    )


def row_look(design: Design, cell: Labels) -> Look:
    """Returns the look that the cell's row of the table has in every plot."""
    labels = design.facts[cell].labels
    return _look(design.combinations(design.rows).index(tuple(labels[axis] for axis in design.rows)))


def _row_numbers(design: Design) -> dict[str, int]:
    """Returns each row's number, by its short name and by the name that an encoder of its own has."""
    rows, varied = design.combinations(design.rows), [len(design.axes[axis]) > 1 for axis in design.rows]
    numbers = {", ".join(map(design.label, design.rows, row)): number for number, row in enumerate(rows)}
    for number, row in enumerate(rows):
        numbers[", ".join(itertools.compress(map("{} = {}".format, design.rows, row), varied))] = number
    return numbers


def looks(figure: Figure, series: Sequence[str], design: Design | None = None) -> dict[str, Look]:
    """Returns a look for each series, and draws the legend.

    A series that is named after a row of the design has that row's look, and any other has no row's.
    """
    numbers = _row_numbers(design) if design else {}
    unused = itertools.count(max(numbers.values(), default=-1) + 1)
    found = {name: _look(numbers[name] if name in numbers else next(unused)) for name in series[:MAX_SERIES]}
    legend(figure, found)
    remark_limit(figure, MAX_SERIES, len(series), "lines")
    return found


def legend(figure: Figure, keys: Mapping[str, Mapping[str, Any]]) -> None:
    """Draws a legend below the figure, and makes room for it. Each key has the keywords of its line."""
    if entries := [(wrapped(name, 44), Line2D([], [], **look)) for name, look in keys.items() if name]:
        texts, handles = zip(*entries, strict=True)
        width, height = figure.get_size_inches()
        longest = sorted(max(map(len, text.split("\n"))) for text in texts)[::-1]
        needed = itertools.accumulate(0.45 + 0.063 * each for each in longest)
        columns = max(1, sum(each <= width for each in needed))
        spacing = {"handlelength": 3, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.25}
        figure.legend(handles, texts, loc="outside lower center", ncols=columns, frameon=False, **spacing)
        lines = np.array_split([text.count("\n") + 1 for text in texts], columns)
        figure.set_size_inches(width, height + max(0.01 * len(each) + LINE * each.sum() for each in lines))


def line(axes: Axes, x: Any, y: Any, look: Look) -> None:
    axes.plot(np.asarray(x), np.asarray(y), markevery=max(1, len(x) // 3), **look)


def _outlines(x: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the outline of the band around the mean, for each stretch that has values."""
    lower, upper = np.column_stack([x, mean - deviation]), np.column_stack([x, mean + deviation])
    for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(mean.astype(float))):
        yield np.concatenate([lower[stretch], upper[stretch][::-1]])


def lines_over_seeds(
    points: pd.DataFrame, design: Design, x_label: str, y_label: str, bars: bool = False
) -> Figure | None:
    """Draws each series' mean over seeds, with a band or bars of one sample deviation.

    `points` has the columns panel, series and x. Each further column is a measure, which gets panels of its
    own, since a line's style stands for its row.
    """
    measures = list(points.columns.drop(["panel", "series", "x"]))
    points = points.dropna(subset=measures, how="all")
    over_seeds = points.groupby(["panel", "series", "x"])[measures]
    means, deviations = over_seeds.mean().reset_index(), over_seeds.std().fillna(0)
    # Where no line has two points, the table says all that the panel could.
    with_lines = set(means.loc[means.duplicated(["panel", "series"]), "panel"])
    places = [(each, name) for each in points["panel"].unique() if each in with_lines for name in measures]
    if not places:
        return None
    most = MAX_PANELS if len(measures) == 1 else 16
    height = min(1.3, _TALLEST / math.ceil(len(places[:most]) / 2))
    figure, grid = panels([title for title, _ in places], height, most, sharex=True, sharey=True)
    for axes, name in zip(grid, measures if len(measures) > 1 else [], strict=False):
        axes.set_title(f"{name}\n{axes.get_title()}".strip())
    axes_at = dict(zip(places, grid, strict=False))
    found = looks(figure, points["series"].unique().tolist(), design)
    bands: dict[Axes, list[tuple[np.ndarray, str]]] = {axes: [] for axes in grid}
    for (title, name), rows in means[means["series"].isin(found)].groupby(["panel", "series"]):
        x, look = rows["x"].to_numpy(), found[str(name)]
        for column in (each for each in measures if (title, each) in axes_at):
            axes = axes_at[title, column]
            mean, deviation = rows[column].to_numpy(), deviations[column].to_numpy()[rows.index]
            line(axes, x, mean, look)
            if bars or len(x) == 1:
                axes.vlines(x, mean - deviation, mean + deviation, look["color"], linewidth=0.8)
            else:
                bands[axes] += [(outline, look["color"]) for outline in _outlines(x, mean, deviation)]
    for axes in grid:
        if bands[axes]:  # drawn together, which takes half the time
            outlines, colours = zip(*bands[axes], strict=True)
            axes.add_collection(PolyCollection(outlines, facecolors=colours, alpha=0.15, linewidths=0))
            axes.autoscale_view()
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    label_axes(grid, x_label, y_label)
    return figure
