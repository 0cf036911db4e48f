"""Differences with their intervals, and the course of the searches."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..design import Design
from ..facts import Status
from ..findings import Findings
from ..phrases import percentages, with_stage
from .canvas import COLOURS, COLUMN, LINE, PAGE, panels, remark_limit, wrapped

_MAX_ROWS = 60
_NARROW_LABEL = 24  # characters that leave room for the intervals in a paper's column


def _rows_figure(labels: list[str], count: int, width: float, extra: float = 0.7) -> Figure:
    """Returns a figure with room for the tallest label in every row. `count` includes rows left out."""
    row = 0.08 + LINE * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(width, extra + row * len(labels)), layout="constrained")
    remark_limit(figure, _MAX_ROWS, count, "rows")
    return figure


def _forest(frame: pd.DataFrame, names: list[str], design: Design, level: str) -> Figure | None:
    """Draws a forest plot: a row for each difference, with its interval. The table does for a single one."""
    if frame["difference"].count() < 2:
        return None
    is_wide = max(map(len, names)) > _NARROW_LABEL
    labels = [wrapped(name, 64) for name in names[:_MAX_ROWS]]
    figure = _rows_figure(labels, len(frame), PAGE if is_wide else COLUMN)
    axes, shown = figure.subplots(), frame[:_MAX_ROWS]
    axes.axvline(0, color="0.2", linewidth=0.7)
    axes.hlines(range(len(shown)), shown["low"], shown["high"], COLOURS[0])
    axes.plot(shown["difference"], range(len(shown)), "o", color=COLOURS[0])
    axes.set_yticks(range(len(shown)), labels)
    what = f"{'oracle ' if design.metric == 'oracle' else ''}difference"
    unit = " (points)" if design.shown.in_percent else ""
    axes.set(xlabel=f"{what}{unit},\n{level} interval", ylim=(len(shown) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def differences(findings: Findings) -> Figure | None:
    """Each cell's difference from the baseline, paired by seed."""
    design, contrasts = findings.design, findings.contrasts
    levels = percentages(each.level for each in contrasts.values())
    return _forest(findings.differences, list(map(design.short_title, contrasts)), design, levels)


def effects(findings: Findings) -> Figure | None:
    """Each label's effect, averaged over the other axes."""
    frame = findings.effects
    names = [f"{row.axis}: {row.label} vs {row.reference}" for row in frame.itertuples()]
    return _forest(frame, names, findings.design, percentages([findings.design.level()]))


def search_history(findings: Findings) -> Figure | None:
    """Each trial's noisy validation accuracy, in the order drawn."""
    found = [each for each in findings.each_search if each.trials["val_acc"].count() > 1]
    if not found:
        return None
    titles = [with_stage(findings.design.short_title(each.cell), each.stage) for each in found]
    figure, grid = panels(titles, height=1.7)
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
        axes.set(xlabel="trial", ylabel="validation (%)")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    handles = [Line2D([], [], marker=marker, color=colour, linestyle="") for marker, colour in marks.values()]
    figure.legend(handles, list(marks), loc="outside lower center", ncols=3, frameon=False)
    return figure


def importance(findings: Findings) -> Figure | None:
    """Each setting's share of what a random forest explains of the scores at the first rung."""
    frame = findings.importance
    if frame["importance"].isna().all():
        return None
    shares = frame.pivot_table("importance", "cell", "setting", sort=False).reindex(frame["cell"].unique())
    count, shares = len(shares), shares[:_MAX_ROWS].rename(index=lambda cell: wrapped(cell, 45))
    figure = _rows_figure(list(shares.index), count, PAGE, extra=1.2)
    axes = sns.heatmap(
        shares,
        vmin=0,
        vmax=1,
        cmap="cividis",
        annot=True,
        fmt=".2f",
        cbar=False,
        ax=figure.subplots(),
        xticklabels=True,
        yticklabels=True,
    )
    for row, is_blank in enumerate(shares.isna().all(axis=1)):
        if is_blank:
            axes.text(shares.shape[1] / 2, row + 0.5, "scores too close to tell", ha="center", va="center")
    axes.set(xlabel="", ylabel="")
    axes.tick_params(axis="y", rotation=0)
    axes.set_xticklabels(list(shares.columns), rotation=30, ha="right", rotation_mode="anchor")
    axes.grid(False)
    return figure
