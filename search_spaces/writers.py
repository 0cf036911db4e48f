"""The parts of a study file that write settings over `base`: arms, entries of `adjust`, and `overrides`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .paths import Place, Values, leaves, stated, within

Where = dict[str, set[str]]
"""Names cells: for each axis that it names, the labels that they may have."""


def applies(where: Where, labels: Mapping[str, str]) -> bool:
    return all(labels.get(axis) in named for axis, named in where.items())


def wheres(chosen: Sequence[dict[str, str]], cells: Sequence[dict[str, str]]) -> list[dict[str, list[str]]]:
    """Returns one `where` that names just the chosen cells, or else one for each. Cells are their labels."""
    if not chosen:
        return []
    used = {axis: list(dict.fromkeys(cell[axis] for cell in chosen)) for axis in chosen[0]}
    if len(chosen) < sum(all(cell[axis] in used[axis] for axis in used) for cell in cells):
        return [{axis: [label] for axis, label in cell.items()} for cell in chosen]
    telling = {axis: used[axis] for axis in used if any(cell[axis] not in used[axis] for cell in cells)}
    return [telling or used]


@dataclass(frozen=True, eq=False)
class Writer:
    name: str  # in messages
    where: Where
    patch: Values
    place: Place
    places: dict[str, Place] = field(default_factory=dict, kw_only=True)  # of paths that stand elsewhere

    @cached_property
    def fields(self) -> list[str]:
        """The paths of the single values that it sets."""
        return [path for path, _ in leaves(self.says)]

    @cached_property
    def says(self) -> Values:
        """What it sets, by path, with empty sections included."""
        return {leaf: said for path in self.patch for leaf, said in stated(path, self.patch[path]).items()}

    def place_of(self, path: str) -> Place:
        """Returns where `path` stands in the file, or would stand."""
        return self.places.get(path, (*self.place, path))

    def touches(self, section: str) -> bool:
        return any(within(path, section) for path in self.patch)

    def sets(self, path: str) -> bool:
        """Returns whether it gives `path` a value. Replacing the section around `path` is not enough."""
        return any(
            within(said, path) or (within(path, said) and value != {}) for said, value in self.says.items()
        )


@dataclass(frozen=True, eq=False)
class Arm(Writer):
    """One value of an axis: its label in the table, and the settings that it changes in `base`."""

    axis: str
    label: str

    @classmethod
    def of(cls, axis: str, label: str, patch: Values, place: Place, **own: Any) -> "Arm":
        return cls(f"'{label}' of '{axis}'", {axis: {label}}, patch, place, axis, label, **own)


class ListedArm(Arm):
    """An arm from a list of values, so that its label is its value."""


@dataclass(frozen=True, eq=False)
class AblationArm(Arm):
    """An arm whose patch switches components off."""

    has: dict[str, bool]  # for every component, whether it is on


def spells(label: str, value: Any) -> bool:
    """Returns whether a label spells `value` out, as `SimCLR + ELR` does `elr` and `5 epochs` does 5."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return False
    if isinstance(value, str):
        words = r"[\s_-]*".join(map(re.escape, re.split(r"[\s_-]+", value)))
        return bool(re.search(rf"(?<![^\W_]){words}(?![^\W_])", label, re.IGNORECASE))
    return value in map(float, re.findall(r"(?<![\w.])\d*\.?\d+(?:e-?\d+)?", label))
