"""The course of each search, and how its score varies over its space and with its budget."""

import math

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..facts import Status
from ..findings import Findings
from ..parts.searches import sensitivity_steps, value_in_words
from ..phrases import setting, with_stage
from ..searches import Search, is_number, shares_of
from .canvas import first, label_axes, labelled_rows, lines_over_seeds, panels, row_look, wrapped

_MOST_COORDINATES = _MOST_TICKS = 8
_UNUSED = -0.14  # the height, below its axis, of a setting that had no effect
_SCORE = "validation (%)"

Placed = tuple[pd.Series, dict[str, float]]
"""Values as places between 0 and 1, or NaN where they have none, and the scale's ticks by their text."""


def _placed(search: Search, path: str) -> Placed:
    """Places each trial's value of a setting, on a scale that holds its range and any trial outside it."""
    (kind, typed), drawn = search.facts.space[path], search.trials.reindex(columns=[path])[path]
    if kind != "choice":
        return _on_a_scale(pd.to_numeric(drawn, errors="coerce").astype(float), kind, typed)
    options = [*typed, *drawn.dropna()]
    texts = list(dict.fromkeys(map(setting, sorted(options) if all(map(is_number, options)) else options)))
    places = {text: (number + 0.5) / len(texts) for number, text in enumerate(texts)}
    ticks = texts[:: math.ceil(len(texts) / _MOST_TICKS)]
    return drawn.map(setting).map(places), {text: places[text] for text in ticks}


def _on_a_scale(values: pd.Series, kind: str, ends: list[float]) -> Placed:
    values = values.where(values > 0) if kind == "log" else values
    low, high = min(*ends, values.min()), max(*ends, values.max())
    marks = (np.geomspace if kind == "log" else np.linspace)(low, high, 4)
    marks = marks.round() if kind == "int" else np.array([float(f"{each:.3g}") for each in marks])
    ticks = shares_of(pd.Series(marks), kind, low, high)
    return shares_of(values, kind, low, high), dict(zip(map(setting, marks), ticks, strict=True))


def _scored(findings: Findings) -> list[Search]:
    """Returns the searches that have at least two scores. One that cells share is given once."""
    found: dict[tuple[str, ...], Search] = {}
    for search in findings.each_search:
        if search.paths and len(search.scored) > 1:
            found.setdefault(tuple(search.trials["key"].dropna()), search)
    return list(found.values())


def _title(search: Search, findings: Findings) -> str:
    return with_stage(findings.design.short_title(search.cell), search.stage)


def _draw_trials(axes: Axes, search: Search, x: pd.Series, findings: Findings) -> None:
    """Marks each trial's score at its entry of `x`."""
    best = search.trials.loc[[] if search.best is None else [search.best.name]]
    colour, hollow = row_look(findings.design, search.cell)["color"], "none"
    marks = [(search.having(Status.DONE), colour, 3.5), (search.having(Status.PRUNED), hollow, 3.5)]
    for rows, fill, size in [*marks, (best, hollow, 9)]:
        axes.plot(x[rows.index], rows["val_acc"], "o", color=colour, ms=size, mew=0.7, mfc=fill)
    axes.margins(0.12)


def search_history(findings: Findings) -> Figure | None:
    """Each trial's noisy validation score, in the order drawn, and the best so far. A hollow mark is a trial
    that ASHA stopped, and a cross its audit."""
    if not (found := _scored(findings)):
        return None
    figure, grid = panels([_title(each, findings) for each in found])
    for axes, search in zip(grid, found, strict=False):
        trials = search.trials
        best_so_far = trials["val_acc"].where(trials["status"] == Status.DONE).cummax().ffill()
        axes.step(trials["trial"], best_so_far, where="post", color="0.6")
        axes.plot(search.audits["trial"], search.audits["val_acc"], "kx", markersize=4)
        _draw_trials(axes, search, trials["trial"], findings)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    label_axes(grid, "trial", _SCORE)
    return figure


def search_settings(findings: Findings) -> Figure | None:
    """Each trial's noisy validation score against each of its settings. A ring marks the best. A hollow mark
    is a trial that ASHA stopped, at its score until then."""
    if not (pairs := [(search, path) for search in _scored(findings) for path in search.paths]):
        return None
    figure, grid = panels([_title(search, findings) for search, _ in pairs], height=1.4, sharey=True)
    label_axes(grid, "", _SCORE)
    for axes, (search, path) in zip(grid, pairs, strict=False):
        places, ticks = _placed(search, path)
        _draw_trials(axes, search, places, findings)
        texts = [wrapped(text, 12) for text in ticks]
        axes.set_xticks(list(ticks.values()), texts, rotation=45 if len("".join(texts)) > 16 else 0)
        axes.set(xlim=(-0.08, 1.08), xlabel=wrapped(path, 24))
    return figure


def sensitivity(findings: Findings) -> Figure | None:
    """The table's measure when one setting moves and the others keep their chosen values. A ring marks the
    chosen value, and a bar is the interval of the gain over it, paired by seed."""
    if not (groups := list(sensitivity_steps(findings).groupby(["cell", "setting"], sort=False))):
        return None
    design = findings.design
    figure, grid = panels([design.short_title(rows["cell"].iloc[0]) for _, rows in groups], height=1.5)
    label_axes(grid, "", design.shown.name + design.shown.unit)
    for axes, (_, rows) in zip(grid, groups, strict=False):
        look, x, chosen = row_look(design, rows["cell"].iloc[0]), np.arange(len(rows)), rows["chosen"]
        path, start = rows["setting"].iloc[0], rows["mean"] - rows["difference"]
        axes.plot(x, rows["mean"], **look)
        axes.vlines(x, start + rows["low"], start + rows["high"], look["color"], linewidth=0.8)
        axes.plot(x[chosen], rows["mean"][chosen], "o", color=look["color"], ms=8, mew=0.7, mfc="none")
        axes.set_xticks(x, [wrapped(value_in_words(path, each), 12) for each in rows["value"]], rotation=45)
        axes.set(xlabel=wrapped(path, 24), xmargin=0.12)
    return figure


def parallel_coordinates(findings: Findings) -> Figure | None:
    """Each trial as a line through its settings to its noisy validation score. A darker line scored higher,
    the thick one is the best, and ASHA stopped those that are dashed."""
    if not (found := [each for each in _scored(findings) if len(each.paths) > 1]):
        return None
    figure, grid = panels([_title(each, findings) for each in found], across=1)
    first(figure, _MOST_COORDINATES, max((each.paths for each in found), key=len), "settings")
    for axes, search in zip(grid, found, strict=False):
        _draw_coordinates(axes, search)
    return figure


def _draw_coordinates(axes: Axes, search: Search) -> None:
    trials, best = search.scored.sort_values("val_acc"), search.best
    scales = {wrapped(path, 30): _placed(search, path) for path in search.paths[:_MOST_COORDINATES]}
    scores = trials["val_acc"].astype(float)
    scales[_SCORE] = _on_a_scale(scores, "uniform", [scores.median() - 0.5, scores.median() + 0.5])
    heights = pd.DataFrame({name: places for name, (places, _) in scales.items()}, trials.index)
    for line, key, status in zip(
        heights.fillna(_UNUSED).values, trials["key"], trials["status"], strict=True
    ):
        colour = mpl.colormaps["viridis"](0.85 * (1 - line[-1]))
        width = 2.4 if best is not None and key == best["key"] else 0.8
        axes.plot(line, "o--" if status == Status.PRUNED else "o-", color=colour, linewidth=width, ms=2)
    backing = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 0.5}
    for x, (name, (_, ticks)) in enumerate(scales.items()):
        axes.vlines(x, 0, 1, color="0.3", linewidth=0.7)
        side = "left" if name == _SCORE else "right"
        for text, y in [*ticks.items(), *([("none", _UNUSED)] if heights[name].hasnans else [])]:
            axes.text(x, y, f" {wrapped(text, 12)} ", ha=side, va="center", fontsize=6, bbox=backing)
    axes.set_xticks(range(len(scales)), scales, rotation=30, ha="right", rotation_mode="anchor")
    axes.set(yticks=[], frame_on=False, xmargin=0.16)
    axes.grid(False)


def importance(findings: Findings) -> Figure | None:
    """Each setting's share of what a random forest explains of the scores at the first rung."""
    frame = findings.importance
    if frame["importance"].isna().all():
        return None
    shares = frame.pivot_table("importance", "cell", "setting", sort=False).reindex(frame["cell"].unique())
    figure, axes, count = labelled_rows(list(shares.index), margin=1.2)
    axes.imshow(shares[:count], cmap="cividis", vmin=0, vmax=1, aspect="auto")
    for y, (_, row) in enumerate(shares[:count].iterrows()):
        texts = [(float(x), f"{share:.2f}", share < 0.5) for x, share in enumerate(row) if pd.notna(share)]
        for x, text, is_dark in texts or [((len(row) - 1) / 2, "scores too close to tell", False)]:
            axes.text(x, y, text, color="white" if is_dark else "black", ha="center", va="center", fontsize=6)
    axes.set_xticks(range(shares.shape[1]), shares.columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.grid(False)
    return figure


def expected_best(findings: Findings) -> Figure | None:
    """The best noisy validation score to expect from so many random trials, from the trials that were drawn.
    A curve that still rises at its end asks for more trials. The best of many noisy scores overstates what
    the winner will score again. Start points and kept trials are left out, and a diverged trial scores as a
    guess."""
    design, points = findings.design, []
    for search in findings.each_search:
        column, row = (design.short_title(search.cell, axes) for axes in (design.columns, design.rows))
        panel = with_stage(column, search.stage).strip()
        points += [(panel, row, *point) for point in enumerate(search.expected_best(), 1)]
    frame = pd.DataFrame(points, columns=["panel", "series", "x", "y"])
    return lines_over_seeds(frame, design, "trials", f"expected best {_SCORE}") if points else None
