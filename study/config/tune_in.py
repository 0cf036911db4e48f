"""Reads `search.tune_in`: which cells search, and which of their winners' values the other cells take."""

from collections import defaultdict

from search_spaces.axes import Axes, checked_label
from search_spaces.paths import SpaceError, within
from search_spaces.ranges import Space

from .cells import Cell
from .search_spec import SearchSpec


def leaders(cells: list[Cell], search: SearchSpec) -> dict[Cell, Cell]:
    """Returns, for each cell that does not search, its leader: the cell whose winner it takes."""
    axes: Axes = defaultdict(list)
    for arm in dict.fromkeys(arm for cell in cells for arm in cell.arms):
        axes[arm.axis].append(arm)
    tuned = {}
    for axis, typed in search.tune_in.items():
        place = ("search", "tune_in", axis)
        is_label = isinstance(typed, list) and any(arm.patch.get(axis) == typed for arm in axes.get(axis, []))
        if isinstance(typed, list) and not is_label:
            if len(typed) != 1:
                raise SpaceError(place, "name one label, whose winner the others on this axis take")
            [typed] = typed
        tuned[axis] = checked_label(axes, axis, typed, place)
    by_labels = {tuple(cell.labels.values()): cell for cell in cells}
    found = {cell: by_labels[tuple((cell.labels | tuned).values())] for cell in cells}
    return {cell: leader for cell, leader in found.items() if leader is not cell}


def on_offer(cell: Cell, leader: Cell) -> Space:
    """Returns the ranges of the leader's search whose winning values would mean the same in this cell.

    A method's own settings pass only to the same method, or to one that extends it or that it extends.
    """
    mine, theirs = cell.config.method_class, leader.config.method_class
    is_related = issubclass(mine, theirs) or issubclass(theirs, mine)
    ranges = leader.encoder_space | leader.space
    return {path: each for path, each in ranges.items() if is_related or not within(path, "method")}


def tune_in_warnings(cells: list[Cell]) -> list[str]:
    """Returns a warning for the cells that take a learning rate which was tuned for another optimizer."""
    by_labels = {tuple(cell.labels.values()): cell for cell in cells}
    titles = defaultdict(list)
    for cell in cells:
        if "optim.lr" in cell.borrowed and "optim.name" not in cell.borrowed:
            mine, theirs = cell.config.optim.name, by_labels[tuple(cell.tuned_in.values())].config.optim.name
            if mine != theirs:
                titles[mine, theirs].append(cell.title)
    return [
        f"{each[0]}{f' and {len(each) - 1} more' if len(each) > 1 else ''} would run {mine} at the optim.lr "
        f"that is tuned for {theirs}; set optim.lr in the arm, whose own value wins over search.tune_in"
        for (mine, theirs), each in titles.items()
    ]
