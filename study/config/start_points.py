"""Reads `search.start`, and places given settings in a cell's search space."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from search_spaces.axes import label_of
from search_spaces.paths import MISSING, Place, SpaceError, Values, read, within
from search_spaces.ranges import Draw, Point

from ..store.facts import Stage
from .cells import Cell
from .search_spec import DEFAULTS, SearchSpec
from .validation_errors import at, did_you_mean
from .variation import value_at


def with_starts(cells: list[Cell], search: SearchSpec) -> list[Cell]:
    """Returns the cells, each with the start points that say something about its own search."""
    searched = {path for cell in cells for path in cell.encoder_space | cell.space}
    typed: list[Values] = []
    for number, entry in enumerate(search.start):
        place = ("search", "start", number)
        typed.append({} if entry == DEFAULTS else dict(_by_path(entry, searched, place)))
        for path, value in typed[-1].items():
            _check_value((*place, path), path, value, cells)
    return [
        replace(cell, starts={stage: _points(cell, stage, typed) for stage in Stage if cell.space_of(stage)})
        for cell in cells
    ]


def _by_path(
    entry: Mapping[str, Any], searched: set[str], place: Place, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yields a start point's values by path, whether it is written with dots or with sections."""
    for key, value in entry.items():
        path = f"{prefix}{key}"
        if path in searched:
            yield path, value
        elif isinstance(value, Mapping) and value:
            yield from _by_path(value, searched, place, f"{path}.")
        else:
            hint = did_you_mean(path, sorted(searched)) or f"; it draws {', '.join(sorted(searched))}"
            raise SpaceError((*place, path), f"the search does not draw this setting{hint}")


def _check_value(place: Place, path: str, value: Any, cells: list[Cell]) -> None:
    """Refuses a value that a cell cannot run with, or that lies in no cell's range."""
    users = [cell for cell in cells if path in cell.space_of(Stage.of(path))]
    with at(*place):
        for cell in users:
            cell.configure({path: value})
    if all(_drawn(cell, path, value) is None for cell in users):
        each = users[0].space_of(Stage.of(path))[path]
        raise SpaceError(
            place,
            f"{label_of(value)} lies outside {{{each.kind}: [{', '.join(map(label_of, each.values))}]}}; "
            "widen the range, or start inside it",
        )


def _points(cell: Cell, stage: Stage, typed: list[Values]) -> list[Point]:
    """Returns the different points that one stage of a cell starts with."""
    points: list[Point] = []
    for values in typed:
        own = {path: value for path, value in values.items() if path in cell.space_of(stage)}
        if (own or not values) and (point := point_of(cell, stage, own)) not in points:
            points.append(point)
    return points


def point_of(cell: Cell, stage: Stage, given: Mapping[str, Any]) -> Point:
    """Returns the point with these values, and with the cell's own for each searched setting left out."""
    space = cell.space_of(stage)
    values = {path: given[path] if path in given else _own_value(cell, path) for path in space}
    values = {path: value for path, value in values.items() if value is not MISSING}
    inside = {path: _drawn(cell, path, value) for path, value in values.items()}
    draw: Draw = cell.variation.in_effect({path: each for path, each in inside.items() if each is not None})
    unused = cell.configure(values).unused_paths()
    outside = [
        path for path in space if inside.get(path) is None and not any(within(path, each) for each in unused)
    ]
    values = {
        path: space[path].value(draw[path]) if path in draw else value
        for path, value in values.items()
        if path in draw or path in outside
    }
    return Point(values, draw, is_inside=not outside)


def _own_value(cell: Cell, path: str) -> Any:
    """Returns what the cell runs with at `path` without a search, or MISSING if no typed value means that.

    A head's `batch_size` is such a case: once it is typed, it no longer shrinks on small data.
    """
    value = read(cell.config.model_dump(mode="json"), path)
    return value if value is not MISSING and cell.varied(path, value) == cell.config else MISSING


def _drawn(cell: Cell, path: str, value: Any) -> int | float | None:
    """Returns the draw that gives this value, or None if it lies outside the range."""
    each, held = cell.space_of(Stage.of(path))[path], value_at(cell.configure({path: value}), path)
    if each.kind == "choice":
        return cell.samples[path].index(held) if held in cell.samples[path] else None
    if not isinstance(held, int | float) or not each.values[0] <= held <= each.values[1]:
        return None
    if each.kind == "int":
        return int(held) if held == int(held) else None
    return float(held)
