"""Decides which settings `sensitivity` varies in each cell, and over which values."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from search_spaces.axes import Axes
from search_spaces.paths import SpaceError, Values, patched, within
from search_spaces.ranges import Range, Space
from search_spaces.writers import AblationArm
from trainables.run_config import RunConfig

from .cell_spaces import check_searchable, usual_space
from .cells import Cell, if_valid
from .resolve import paths_of
from .search_spec import SensitivitySpec
from .variation import value_at

_REACH = 16  # a number without a known range is taken to have one of this factor to each side


class Step(NamedTuple):
    """One value of one setting, with the run that has it."""

    path: str
    value: Any
    config: RunConfig


def check_sensitivity(spec: SensitivitySpec, cells: list[Cell], axes: Axes) -> None:
    known = {path for cell in cells for path in paths_of(cell.config, spec.settings or [])}
    for path in spec.settings or []:
        check_searchable(path, known, "no cell has this setting", place := ("sensitivity", "settings"))
        if path in axes:
            raise SpaceError(place, f"{path} is an axis, so the table shows what it does")
    varied = {path for cell in cells for path in ranges_of(cell, spec)}
    if idle := [path for path in spec.settings or [] if path not in varied]:
        raise SpaceError(place, f"{idle[0]} has no effect, or no values to try, in any cell; make it an axis")
    if not varied:
        raise SpaceError(("sensitivity",), "nothing is searched, so name settings: {settings: [optim.lr]}")


def ranges_of(cell: Cell, spec: SensitivitySpec) -> Space:
    """Returns the cell's varied settings. A component that its arm switches off stays off."""
    searched, usual, ranges = cell.variation.space, usual_space(cell), {}
    for path in spec.settings or searched:
        own = value_at(cell.config, path)
        is_idle = cell.has_no_place(path) or any(within(path, each) for each in cell.variation.never_used)
        if is_idle or isinstance(cell.setter_of(path), AblationArm):
            continue
        if each := searched.get(path) or usual.get(path):
            ranges[path] = each
        elif isinstance(own, bool):
            ranges[path] = Range("choice", (False, True))
        elif isinstance(own, int | float) and own > 0:
            ranges[path] = Range("log", (own / _REACH, own * _REACH))
    return ranges


def steps_around(cell: Cell, chosen: Values, spec: SensitivitySpec, rows: int) -> Iterator[Step]:
    """Yields each varied setting's chosen value and the valid ones nearest to it, in ascending order.

    The chosen batch size is the one that trains on so many `rows`, which `min_steps` may have shrunk.
    """
    centre, settings = cell.configure(chosen), patched(cell.settings, chosen)
    trained = chosen | {"batch_size": centre.batch_size_for(rows)}
    for path, each in ranges_of(cell, spec).items():
        if any(within(path, unused) for unused in centre.unused_paths()):
            continue
        own = trained.get(path, value_at(centre, path))
        steps = {centre.model_dump_json(): (0, Step(path, own, centre))}
        for place, value in sorted(_values_near(own, each, spec.points), key=lambda pair: abs(pair[0])):
            config = if_valid(patched(settings, {path: value}), cell.folder, cell.kept)
            if config and len(steps) < spec.points:
                steps.setdefault(config.model_dump_json(), (place, Step(path, value, config)))
        yield from (step for _, step in sorted(steps.values(), key=lambda pair: pair[0]))


def _values_near(own: Any, each: Range, points: int) -> Iterator[tuple[int, Any]]:
    """Yields values with their distance from `own`, in steps of which `points` span half of the range.

    Where `own` has no place on the range's scale, such as a head's automatic rate, they span all of it.
    """
    if each.kind == "choice":
        yield from enumerate(each.values, -each.values.index(own) if own in each.values else 1)
        return
    to_scale, from_scale = (np.log, np.exp) if each.kind == "log" else (np.positive, np.positive)
    low, high = to_scale(each.values)
    if own is None or (each.kind == "log" and own <= 0):
        places = dict(enumerate(np.linspace(low, high, points - 1), 1))
    else:
        step = max((high - low) / 2 / (points - 1), 1 if each.kind == "int" else 0)
        places = {place: to_scale(own) + place * step for place in range(-points, points + 1) if place}
    for place, value in zip(places, from_scale([*places.values()]).tolist(), strict=True):
        yield (
            place,
            round(value) if isinstance(own, int) and each.kind != "uniform" else float(f"{value:.3g}"),
        )
