"""The range that a search draws one setting from, and the points of a space of such ranges."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .axes import label_of
from .paths import Place, SpaceError, Values

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_KINDS = ("log", "uniform", "int", "choice")
# What Ray Tune and Optuna call the same ranges, without punctuation.
_OTHER_NAMES = {
    **dict.fromkeys(["loguniform", "logfloat", "logarithmic"], "log"),
    "float": "uniform",
    **dict.fromkeys(["integer", "intuniform"], "int"),
    **dict.fromkeys(["categorical", "choices"], "choice"),
}
_FORMS = (
    "write {log: [a, b]}, {uniform: [a, b]} or {int: [a, b]}, which includes b. For steps or a grid, list "
    "the values, as in {choice: [16, 32, 64]}"
)


@dataclass(frozen=True)
class Range:
    """The values that one setting may take. `kind` is `log`, `uniform`, `int` or `choice`."""

    kind: str
    values: tuple[Any, ...]  # both ends, or every choice

    @property
    def size(self) -> float:
        """How many values it holds."""
        return len(self.draws()) if self.kind in ("choice", "int") else math.inf

    def distribution(self) -> "BaseDistribution":
        from optuna import distributions

        if self.kind == "choice":  # by position, because Optuna takes no list or mapping as a choice
            return distributions.CategoricalDistribution(range(len(self.values)))
        low, high = self.values
        if self.kind == "int":
            return distributions.IntDistribution(low, high)
        return distributions.FloatDistribution(low, high, log=self.kind == "log")

    def draws(self) -> range:
        """Returns every draw of a `choice` or an `int` range."""
        return range(len(self.values)) if self.kind == "choice" else range(self.values[0], self.values[1] + 1)

    def value(self, drawn: Any) -> Any:
        """Returns the setting that a draw from `distribution()` stands for."""
        return self.values[drawn] if self.kind == "choice" else drawn


Space = dict[str, Range]
Draw = dict[str, int | float]
"""A point of a space as Optuna gives it, by path. A choice is given by its position."""


@dataclass(frozen=True)
class Point:
    """The settings of a trial that no sampler drew. Some may lie outside the space, as a default can."""

    values: Values
    draw: Draw  # those that lie inside their ranges, in the sampler's terms
    is_inside: bool  # whether a sampler could have drawn it


def in_words(values: Mapping[str, Any]) -> str:
    """Returns settings for a line of progress, as in `optim.lr=0.0213, optim.schedule=step`."""
    shown = (f"{value:.3g}" if isinstance(value, float) else label_of(value) for value in values.values())
    return ", ".join(map("{}={}".format, values, shown))


def read_space(space: Mapping[str, Any]) -> Space:
    """Returns the ranges by path. They are sorted, so that the order of typing changes no draw."""
    return {path: _read_range(space[path], ("search", "space", path)) for path in sorted(space)}


def _read_range(typed: Any, place: Place) -> Range:
    if not isinstance(typed, Mapping) or len(typed) != 1:
        raise SpaceError(place, f"expected one range; {_FORMS}")
    [(typed_kind, values)] = typed.items()
    letters = re.sub(r"^tune\.|^suggest|distribution$|[\s_-]", "", str(typed_kind).lower())
    kind = _OTHER_NAMES.get(letters, letters)
    if isinstance(values, Mapping) and kind not in _KINDS:
        raise SpaceError(place, f"write the path with dots, as in {place[-1]}.{typed_kind}")
    if kind not in _KINDS:
        raise SpaceError(place, f"'{typed_kind}' is not one of {', '.join(_KINDS)}; {_FORMS}")
    if isinstance(values, tuple):  # as a plug-in may write them
        values = list(values)
    if kind == "choice":
        if not isinstance(values, list) or not values or len(set(map(repr, values))) < len(values):
            raise SpaceError(place, "choice takes a list of values, of which none is listed twice")
        return Range(kind, tuple(values))
    types, least = (int,) if kind == "int" else (int, float), 0 if kind == "log" else -1e18
    is_pair = isinstance(values, list) and len(values) == 2 and all(type(end) in types for end in values)
    if not (is_pair and least < values[0] <= values[1] < 1e18):
        numbers = {"int": "whole numbers", "log": "numbers above 0"}.get(kind, "numbers")
        raise SpaceError(place, f"{kind} takes two {numbers}, finite and the lower one first, not {values!r}")
    low, high = values
    ends = (low, high) if kind == "int" else (float(low), float(high))
    return Range(kind, ends) if low < high else Range("choice", ends[:1])


def space_size(space: Space) -> float:
    """Returns how many combinations of values the space holds."""
    return math.prod(each.size for each in space.values())
