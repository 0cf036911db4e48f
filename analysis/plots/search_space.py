"""How the score varies over a search's space, and with its budget."""

import json
import math
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..facts import Status
from ..findings import Findings
from ..phrases import with_stage
from ..searches import Search, is_number
from .canvas import COLUMN, lines_over_seeds, panels, remark_limit, row_look, wrapped

_MAX_SEARCHES, _MAX_COORDINATES = 6, 8
_UNUSED = -0.14  # the height, below its axis, of a setting that had no effect
_SCORE = "validation (%)"


class _Scale:
    """Places one setting's values between 0 and 1, over every range and trial of some searches."""

    def __init__(self, path: str, searches: Sequence[Search]) -> None:
        self._path = path
        ranges = [each.facts.space[path] for each in searches]
        typed = [value for _, values in ranges for value in values]
        tried = [value for each in searches for value in each.trials.get(path, []) if not pd.isna(value)]
        kinds = {kind for kind, _ in ranges}
        self._is_log, self._is_whole = kinds == {"log"}, kinds == {"int"}
        self._choices: list[str] = []
        if "choice" in kinds:
            options = [*typed, *tried]
            self._choices = list(
                dict.fromkeys(map(_text, sorted(options) if all(map(is_number, options)) else options))
            )
            self._low, self._high = -0.5, len(self._choices) - 0.5
        else:
            places = [self._raw(value) for value in [*typed, *tried]]
            self._low, self._high = np.nanmin(places), np.nanmax(places)

    def _raw(self, value: Any) -> float:
        if self._choices:
            return self._choices.index(_text(value)) if _text(value) in self._choices else math.nan
        if not is_number(value) or (self._is_log and value <= 0):
            return math.nan
        return math.log10(value) if self._is_log else float(value)

    def place(self, value: Any) -> float:
        """Returns NaN for a value that has no place, such as that of a setting that had no effect."""
        return float((self._raw(value) - self._low) / (self._high - self._low))

    def places(self, trials: pd.DataFrame) -> np.ndarray:
        return np.array([self.place(value) for value in trials.reindex(columns=[self._path])[self._path]])

    def ticks(self) -> tuple[list[float], list[str]]:
        values: Sequence[Any] = self._choices[:: math.ceil(len(self._choices) / 8) or 1]
        if not self._choices and self._is_log and self._high - self._low > 0.9:
            for factors, step in [((1, 3), 1), ((1,), 1), ((1,), math.ceil((self._high - self._low) / 4))]:
                powers = range(math.floor(self._low), math.ceil(self._high) + 1, step)
                values = self._inside([factor * 10.0**power for power in powers for factor in factors])
                if len(values) <= 5:
                    break
        elif not self._choices:
            ends = [10**end if self._is_log else end for end in (self._low, self._high)]
            values = self._inside(list(MaxNLocator(4, integer=self._is_whole).tick_values(*ends)))
        return [self.place(value) for value in values], [wrapped(_text(value), 12) for value in values]

    def _inside(self, values: list[float]) -> list[float]:
        return [value for value in values if -1e-9 <= self.place(value) <= 1 + 1e-9]


def _text(value: Any) -> str:
    """Returns a value as text, alike for its forms in a range and in runs.csv."""
    if is_number(value):
        return f"{value:g}"
    if isinstance(value, list | dict):
        return json.dumps(value)
    return "null" if pd.isna(value) else value if isinstance(value, str) else str(value).lower()


def _scored(findings: Findings) -> list[Search]:
    """Returns the searches that have at least two scores. One that cells share is given once."""
    found: dict[tuple[str, ...], Search] = {}
    for search in findings.each_search:
        if search.paths and len(search.scored) > 1:
            found.setdefault(tuple(search.trials["key"].dropna()), search)
    return list(found.values())


def search_settings(findings: Findings) -> Figure | None:
    """Each trial's noisy validation score against each of its settings. A ring marks the best. A hollow mark
    is a trial that ASHA stopped, at its score until then."""
    found = _scored(findings)
    places = [(search, path) for search in found for path in search.paths]
    if not places:
        return None
    titles = [findings.design.short_title(search.cell) for search, _ in places]
    figure, grid = panels(titles, height=1.4, most=16, sharey=True)
    for axes, (search, path) in zip(grid, places, strict=False):
        scale = _Scale(path, [each for each in found if path in each.paths])
        colour = row_look(findings.design, search.cell)["color"]
        for status, fill in {Status.DONE: colour, Status.PRUNED: "none"}.items():
            rows = search.having(status)
            axes.plot(scale.places(rows), rows["val_acc"], "o", color=colour, ms=3.5, mew=0.7, mfc=fill)
        if (best := search.best) is not None:
            axes.plot(
                scale.place(best.get(path)), best["val_acc"], "o", color=colour, ms=9, mew=0.8, mfc="none"
            )
        places_of_ticks, texts = scale.ticks()
        axes.set_xticks(places_of_ticks, texts, rotation=45 if len("".join(texts)) > 16 else 0)
        axes.set(xlim=(-0.06, 1.06), xlabel=wrapped(path, 24))
        axes.margins(y=0.15)
    grid[(len(grid) - 1) // 4 * 2].set_ylabel(_SCORE)
    return figure


def parallel_coordinates(findings: Findings) -> Figure | None:
    """Each trial as a line through its settings to its noisy validation score. A darker line scored higher,
    the thick one is the best, and ASHA stopped those that are dashed."""
    found = [each for each in _scored(findings) if len(each.paths) > 1]
    if not found:
        return None
    shown = found[:_MAX_SEARCHES]
    figure = Figure(figsize=(COLUMN, 1.7 * len(shown)), layout="constrained")
    remark_limit(figure, _MAX_SEARCHES, len(found), "searches")
    remark_limit(figure, _MAX_COORDINATES, max(len(each.paths) for each in shown), "settings")
    for axes, search in zip(figure.subplots(len(shown), squeeze=False).ravel(), shown, strict=True):
        _draw_coordinates(axes, search)
    return figure


def _draw_coordinates(axes: Axes, search: Search) -> None:
    trials, best, paths = search.scored.sort_values("val_acc"), search.best, search.paths[:_MAX_COORDINATES]
    scales, scores = [_Scale(path, [search]) for path in paths], trials["val_acc"].to_numpy()
    low, high = (scores[0], scores[-1]) if scores[0] < scores[-1] else (scores[0] - 1, scores[0] + 1)
    heights = np.column_stack([*(scale.places(trials) for scale in scales), (scores - low) / (high - low)])
    has_gaps, heights = np.isnan(heights).any(0), np.nan_to_num(heights, nan=_UNUSED)
    for line, key, status in zip(heights, trials["key"], trials["status"], strict=True):
        is_best = best is not None and key == best["key"]
        axes.plot(
            line,
            color=mpl.colormaps["viridis"](0.85 * (1 - line[-1])),
            linestyle="--" if status == Status.PRUNED else "-",
            linewidth=2.4 if is_best else 0.8,
            marker="o",
            markersize=2,
        )
    levels = [each for each in MaxNLocator(4).tick_values(low, high) if low <= each <= high]
    of_score = [(each - low) / (high - low) for each in levels], [f"{each:g}" for each in levels]
    backing = {"facecolor": "white", "alpha": 0.8, "edgecolor": "none", "pad": 0.5}
    for position, ticks in enumerate([*(scale.ticks() for scale in scales), of_score]):
        axes.vlines(position, 0, 1, color="0.3", linewidth=0.7)
        side = 1 if position == len(scales) else -1
        below = [(_UNUSED, "none")] if has_gaps[position] else []
        for height, text in [*zip(*ticks, strict=True), *below]:
            axes.annotate(
                text,
                (position, height),
                (4 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize=6,
                bbox=backing,
            )
    names = [*(wrapped(name, 30) for name in paths), _SCORE]
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", rotation_mode="anchor")
    title = with_stage(", ".join(search.cell), search.stage)
    margin = 0.16 * len(paths)
    axes.set(
        title=wrapped(title, 52),
        yticks=[],
        ylim=(min(0, heights.min()) - 0.06, 1.06),
        xlim=(-margin, len(paths) + margin),
    )
    axes.grid(False)
    axes.set_frame_on(False)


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
