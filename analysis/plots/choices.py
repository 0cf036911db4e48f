"""Differences with their intervals, and the course of the searches."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..design import Design
from ..facts import Status
from ..findings import Findings
from ..phrases import percentages, with_stage
from .canvas import COLOURS, COLUMN, LINE, label_axes, legend, panels, remark_limit, row_look, wrapped

_MAX_ROWS = 60
_LABEL = 30  # characters that leave room for the intervals in a paper's column


def _rows_figure(labels: list[str], count: int, extra: float = 0.7) -> Figure:
    """Returns a figure with room for the tallest label in every row. `count` includes rows left out."""
    row = 0.03 + LINE * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(COLUMN, extra + row * len(labels)), layout="constrained")
    remark_limit(figure, _MAX_ROWS, count, "rows")
    return figure


def _forest(
    frame: pd.DataFrame, names: list[str], colours: list[str], design: Design, level: str
) -> Figure | None:
    """Draws a forest plot: a row for each difference, with its interval. The table does for a single one."""
    if frame["difference"].count() < 2:
        return None
    labels = [wrapped(name, _LABEL) for name in names[:_MAX_ROWS]]
    figure = _rows_figure(labels, len(frame))
    axes, shown = figure.subplots(), frame[:_MAX_ROWS]
    axes.axvline(0, color="0.2", linewidth=0.7)
    axes.hlines(range(len(shown)), shown["low"], shown["high"], colours)
    axes.scatter(shown["difference"], range(len(shown)), color=colours)
    axes.set_yticks(range(len(shown)), labels)
    what = f"{'oracle ' if design.metric == 'oracle' else ''}difference"
    unit = " (points)" if design.shown.in_percent else ""
    axes.set(xlabel=f"{what}{unit},\n{level} interval", ylim=(len(shown) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def differences(findings: Findings) -> Figure | None:
    """Each contrast, paired by seed."""
    design, contrasts = findings.design, findings.contrasts
    levels = percentages(each.level for each in contrasts.values())
    colours = [row_look(design, cell)["color"] for cell, _ in list(design.pairs)[:_MAX_ROWS]]
    return _forest(findings.differences, list(map(design.pair_title, design.pairs)), colours, design, levels)


def effects(findings: Findings) -> Figure | None:
    """Each label's effect, averaged over the other axes."""
    frame = findings.effects
    names = [f"{row.axis}: {row.label} vs {row.reference}" for row in frame.itertuples()]
    return _forest(frame, names, ["0.3"], findings.design, percentages([findings.design.level()]))


def search_history(findings: Findings) -> Figure | None:
    """Each trial's noisy validation accuracy, in the order drawn."""
    found = [each for each in findings.each_search if each.trials["val_acc"].count() > 1]
    if not found:
        return None
    titles = [with_stage(findings.design.short_title(each.cell), each.stage) for each in found]
    figure, grid = panels(titles)
    marks = {"finished": ("o", COLOURS[0]), "stopped": ("x", COLOURS[1]), "audited": ("^", COLOURS[2])}
    for axes, search in zip(grid, found, strict=False):
        trials, groups = (
            search.trials,
            [search.having(Status.DONE), search.having(Status.PRUNED), search.audits],
        )
        best_so_far = trials["val_acc"].where(trials["status"] == Status.DONE).cummax().ffill()
        axes.step(trials["trial"], best_so_far, where="post", color="0.6")
        for rows, (marker, colour) in zip(groups, marks.values(), strict=True):
            axes.plot(rows["trial"], rows["val_acc"], marker, color=colour, markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    label_axes(grid, "trial", "validation (%)")
    legend(
        figure, {name: {"marker": mark, "color": colour, "ls": ""} for name, (mark, colour) in marks.items()}
    )
    return figure


def importance(findings: Findings) -> Figure | None:
    """Each setting's share of what a random forest explains of the scores at the first rung."""
    frame = findings.importance
    if frame["importance"].isna().all():
        return None
    shares = frame.pivot_table("importance", "cell", "setting", sort=False).reindex(frame["cell"].unique())
    count, shares = len(shares), shares[:_MAX_ROWS].rename(index=lambda cell: wrapped(cell, 22))
    figure = _rows_figure(list(shares.index), count, extra=1.2)
    axes = figure.subplots()
    axes.imshow(shares, cmap="cividis", vmin=0, vmax=1, aspect="auto")
    centred: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 6}
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        if not np.isnan(share):
            axes.text(column, row, f"{share:.2f}", color="white" if share < 0.5 else "black", **centred)
    for row in np.flatnonzero(shares.isna().all(axis=1)):
        axes.text((shares.shape[1] - 1) / 2, int(row), "scores too close to tell", **centred)
    axes.set_yticks(range(len(shares)), list(shares.index))
    axes.set_xticks(
        range(shares.shape[1]), list(shares.columns), rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.grid(False)
    return figure
