"""Learning curves, and accuracy against noise. Bands and bars are one sample deviation over seeds."""

import functools
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .design import Design
from .escaping import one_line

_MAX_PANELS = 12
_MAX_SERIES = 20
_PANELS_ACROSS = 3
_FORMATS = ("png", "pdf")


@contextmanager
def _style() -> Iterator[None]:
    settings = {**sns.axes_style("whitegrid"), **sns.plotting_context("paper"), "pdf.fonttype": 42}
    with mpl.rc_context({**settings, "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _joined(frame: pd.DataFrame, axes: list[str], named: bool = False) -> pd.Series:
    parts = [(f"{axis} = " if named else "") + frame[axis].astype(str) for axis in axes]
    return (
        functools.reduce(lambda left, right: left + ", " + right, parts)
        if parts
        else pd.Series("", frame.index)
    )


def _finished(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[(runs["role"] == "final") & (runs["status"] == "done")]


def plot_curves(runs: pd.DataFrame, curves: pd.DataFrame, design: Design, stem: Path) -> None:
    """A panel for each column of the table, and a line for each row."""
    curves = curves[curves["key"].isin(_finished(runs)["key"])]
    points = pd.DataFrame(
        {
            "panel": _joined(curves, design.columns, named=True),
            "series": _joined(curves, design.rows),
            "x": curves["epoch"],
            "y": curves["test_acc"],
        }
    )
    _save(points, "epoch", stem, bars=False)


def plot_noise(runs: pd.DataFrame, design: Design, stem: Path) -> None:
    """A line for each combination of the axes that leave the noise rate alone."""
    done = _finished(runs)
    facts = {design.cell(cell.labels): cell for cell in design.cells}
    cells = [facts[design.cell(row)] for row in done.to_dict("records")] if facts else []  # type: ignore[arg-type]
    if not cells:
        _remove(stem)
        return
    others = [axis for axis in design.axes if not _sets_only_noise(axis, design)]
    kinds = [cell.noise for cell in design.cells if cell.noise != "none"] or ["none"]
    points = pd.DataFrame(
        {
            # A cell without noise is where the line of every kind of noise starts.
            "panel": [[cell.noise] if cell.noise != "none" else list(dict.fromkeys(kinds)) for cell in cells],
            "series": _joined(done, others).to_numpy(),
            "x": [100 * cell.noise_rate for cell in cells],
            "y": done["test_acc"].to_numpy(),
        }
    )
    _save(points.explode("panel", ignore_index=True), "noise rate (%)", stem, bars=True)


def _sets_only_noise(axis: str, design: Design) -> bool:
    """Whether the axis can be read off the noise, so that leaving it out of the legend pools no two cells."""
    noises = defaultdict(list)
    for cell in design.cells:
        rest = tuple(label for name, label in cell.labels.items() if name != axis)
        noises[rest].append((cell.noise, cell.noise_rate))
    return all(len(set(each)) == len(each) > 1 for each in noises.values())


def _remove(stem: Path) -> None:
    for suffix in _FORMATS:
        stem.with_suffix(f".{suffix}").unlink(missing_ok=True)


def _save(points: pd.DataFrame, x_label: str, stem: Path, bars: bool) -> None:
    if points.empty:
        _remove(stem)
        return
    all_panels, all_series = points["panel"].unique(), points["series"].unique()
    panels, series = all_panels[:_MAX_PANELS], all_series[:_MAX_SERIES]
    palette = sns.color_palette("colorblind" if len(series) <= 10 else "husl", len(series))
    colours = dict(zip(series, palette, strict=True))
    across, down = min(len(panels), _PANELS_ACROSS), math.ceil(len(panels) / _PANELS_ACROSS)
    with _style():
        figure = Figure(
            figsize=(3.2 * across + 1.5, max(2.8 * down, 0.22 * len(series))), layout="constrained"
        )
        grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for axes, panel in zip(grid, panels, strict=False):
            shown = points[(points["panel"] == panel) & points["series"].isin(series)]
            # One point draws no line, and a probe has only one epoch.
            is_lone = shown.groupby("series")["x"].transform("nunique").eq(1) | bars
            for part, look in [(shown[is_lone], {"marker": "o", "err_style": "bars"}), (shown[~is_lone], {})]:
                if len(part):
                    sns.lineplot(
                        part,
                        x="x",
                        y="y",
                        hue="series",
                        palette=colours,
                        errorbar="sd",
                        legend=False,
                        ax=axes,
                        **look,
                    )
            axes.set(title=textwrap.fill(one_line(panel), 45), xlabel=x_label, ylabel="test accuracy (%)")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        for unused in grid[len(panels) :]:
            unused.remove()
        if len(series) > 1 or series[0]:
            handles = [Line2D([], [], color=colour) for colour in palette]
            figure.legend(
                handles, [one_line(name) for name in series], loc="outside right upper", frameon=False
            )
        if len(panels) < len(all_panels) or len(series) < len(all_series):
            figure.suptitle(
                f"The first {len(series)} of {len(all_series)} lines, "
                f"{len(panels)} of {len(all_panels)} panels"
            )
        for suffix in _FORMATS:
            figure.savefig(stem.with_suffix(f".{suffix}"), dpi=150)
