"""What all figures share: sizes for a paper's column or page, colour-blind-safe lines, and panels."""

import itertools
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypedDict

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..escaping import one_line

COLUMN, PAGE = 3.3, 6.9  # inches
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#882255"),  # blue, orange, green, wine
    *("#56b4e9", "#111111", "#ee88bb", "#5522bb"),  # sky, black, pink, indigo
    *("#999999", "#99cc22", "#dd1144", "#22ddcc"),  # grey, lime, crimson, turquoise
]
LINE = 0.12  # the height of a line of a label
MAX_PANELS, MAX_SERIES = 12, 20
_MARKERS = "osD^vP<>X*hpd"  # one more than there are colours, so that the two never repeat together
_FALLBACK_FONT = "DejaVu Sans"  # which comes with Matplotlib


class Look(TypedDict):
    """How one series is drawn, as Matplotlib's keywords."""

    color: str
    marker: str


@contextmanager
def style() -> Iterator[None]:
    """Sets a paper's fonts and lines. Mathematical text is off, so that a `$` in a label stays a `$`."""
    sizes = dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize", "figure.titlesize"], 8)
    sizes |= dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7)
    lines = {"lines.linewidth": 1.1, "lines.markersize": 3, "grid.linewidth": 0.4, "axes.linewidth": 0.6}
    settings = {**sns.axes_style("whitegrid"), **sizes, **lines, "pdf.fonttype": 42, "text.parse_math": False}
    settings["pdf.compression"] = 2
    settings["font.family"] = ["sans-serif", _FALLBACK_FONT]
    settings["axes.titley"] = 1  # or every tick label is measured again, to find room for the title
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@cache
def _drawable() -> frozenset[int]:
    return frozenset(get_font(findfont(_FALLBACK_FONT)).get_charmap())


def wrapped(text: str, width: int) -> str:
    """Returns a label on at most three lines.

    A character that the font lacks becomes its code point, as all such characters are drawn as one box.
    """
    drawn = "".join(each if ord(each) in _drawable() else f"[U+{ord(each):04X}]" for each in one_line(text))
    return textwrap.fill(drawn, width, max_lines=3, placeholder="…")


def panels(titles: Sequence[str], height: float = 2.0, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Returns a figure with a panel for each title, up to a limit that the figure then states.

    One panel is as wide as a paper's column, and several as wide as its page.
    """
    shown = titles[:MAX_PANELS]
    across = 2 if len(shown) == 4 else min(len(shown), 3)
    down = math.ceil(len(shown) / across)
    headings = [wrapped(title, 48 if across < 3 else 30) for title in shown]
    height += LINE * max(heading.count("\n") for heading in headings)
    figure = Figure(figsize=(PAGE if across > 1 else COLUMN, height * down), layout="constrained")
    grid = list(figure.subplots(down, across, squeeze=False, **shared).ravel())
    for axes, title in itertools.zip_longest(grid, headings):
        if title is None:
            axes.remove()
        else:
            axes.set_title(title)
    remark_limit(figure, MAX_PANELS, len(titles), "panels")
    return figure, grid[: len(shown)]


def remark(figure: Figure, text: str) -> None:
    """Adds a sentence above the figure."""
    figure.suptitle(f"{figure.get_suptitle()}\n{text}".strip())


def remark_limit(figure: Figure, most: int, count: int, what: str) -> None:
    if count > most:
        remark(figure, f"The first {most} of {count} {what}.")


def looks(figure: Figure, series: Sequence[str], keys: dict[str, str] | None = None) -> dict[str, Look]:
    """Returns a look for each series, and draws the legend. `keys` adds line styles to it, by name."""
    shown = series[:MAX_SERIES]
    found = {
        name: Look(color=COLOURS[number % len(COLOURS)], marker=_MARKERS[number % len(_MARKERS)])
        for number, name in enumerate(shown)
    }
    samples = [(name, Line2D([], [], **look)) for name, look in found.items()]
    samples += [(name, Line2D([], [], color="0.3", ls=dashes)) for name, dashes in (keys or {}).items()]
    if entries := [(wrapped(name, 44), sample) for name, sample in samples if name]:
        width, height = figure.get_size_inches()
        longest = max(len(line) for text, _ in entries for line in text.splitlines() or [""])
        columns = max(1, min(len(entries), int(width / (0.55 + 0.058 * longest))))
        handles = [sample for _, sample in entries]
        figure.legend(
            handles, [text for text, _ in entries], loc="outside lower center", ncols=columns, frameon=False
        )
        lines = np.array_split([text.count("\n") + 1 for text, _ in entries], columns)
        figure.set_size_inches(width, height + max(0.04 * len(each) + LINE * each.sum() for each in lines))
    remark_limit(figure, MAX_SERIES, len(series), "lines")
    return found


def line(axes: Axes, x: Any, y: Any, look: Look, dashes: str = "-") -> None:
    axes.plot(np.asarray(x), np.asarray(y), linestyle=dashes, markevery=max(1, len(x) // 5), **look)


def _outlines(x: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the outline of the band around the mean, for each stretch that has values."""
    lower, upper = np.column_stack([x, mean - deviation]), np.column_stack([x, mean + deviation])
    for stretch in np.ma.clump_unmasked(np.ma.masked_invalid(mean.astype(float))):
        yield np.concatenate([lower[stretch], upper[stretch][::-1]])


def lines_over_seeds(
    points: pd.DataFrame, measures: dict[str, str], x_label: str, y_label: str, bars: bool = False
) -> Figure | None:
    """Draws each series' mean over seeds, with a band or bars of one sample deviation.

    `points` has the columns panel, series and x, and one for each measure. `measures` gives their names.
    """
    points = points.dropna(subset=list(measures), how="all")
    # Where no line has two points, the table says all that the panel could.
    lengths = points.groupby(["panel", "series"])["x"].nunique()
    points = points[points["panel"].isin(lengths.index[lengths > 1].get_level_values("panel"))]
    if points.empty:
        return None
    titles = points["panel"].unique().tolist()
    figure, grid = panels(titles, sharey=True)
    dashes = dict(zip(measures, ["-", "--"], strict=False))
    keys = {measures[column]: each for column, each in dashes.items()} if len(measures) > 1 else None
    found = looks(figure, points["series"].unique().tolist(), keys)
    points = points[points["panel"].isin(titles[:MAX_PANELS]) & points["series"].isin(found)]
    over_seeds = points.groupby(["panel", "series", "x"])[list(measures)]
    means, deviations = over_seeds.mean().reset_index(), over_seeds.std().fillna(0)
    bands: dict[Axes, list[tuple[np.ndarray, str]]] = {axes: [] for axes in grid}
    for (title, name), rows in means.groupby(["panel", "series"]):
        axes, x, look = grid[titles.index(title)], rows["x"].to_numpy(), found[str(name)]
        for column in measures:
            mean, deviation = rows[column].to_numpy(), deviations[column].to_numpy()[rows.index]
            line(axes, x, mean, look, dashes[column])
            if bars or len(x) == 1:
                axes.vlines(x, mean - deviation, mean + deviation, look["color"], linewidth=0.8)
            else:
                bands[axes] += [(outline, look["color"]) for outline in _outlines(x, mean, deviation)]
    for axes in grid:
        if bands[axes]:  # drawn together, which takes half the time
            outlines, colours = zip(*bands[axes], strict=True)
            axes.add_collection(PolyCollection(outlines, facecolors=colours, alpha=0.15, linewidths=0))
            axes.autoscale_view()
        axes.set(xlabel=x_label, ylabel=y_label if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return figure
