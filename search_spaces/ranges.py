"""The range that a search draws one setting from."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .paths import Place, SpaceError

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_KINDS = ("log", "uniform", "int", "choice")


@dataclass(frozen=True)
class Range:
    kind: str
    values: tuple[Any, ...]  # both ends, or every choice

    @property
    def size(self) -> float:
        if self.kind == "int":
            return self.values[1] - self.values[0] + 1
        return len(self.values) if self.kind == "choice" else math.inf

    def distribution(self) -> "BaseDistribution":
        from optuna import distributions

        if self.kind == "choice":  # by position, because Optuna takes no list or mapping as a choice
            return distributions.CategoricalDistribution(range(len(self.values)))
        low, high = self.values
        if self.kind == "int":
            return distributions.IntDistribution(low, high)
        return distributions.FloatDistribution(low, high, log=self.kind == "log")

    def value(self, drawn: Any) -> Any:
        """The setting that a draw from `distribution()` stands for."""
        return self.values[drawn] if self.kind == "choice" else drawn


Space = dict[str, Range]


def read_space(space: Mapping[str, Any]) -> Space:
    """Ranges by path, sorted, so that the order they were typed in changes no draw."""
    return {path: _read_range(space[path], ("search", "space", path)) for path in sorted(space)}


def _read_range(typed: Any, place: Place) -> Range:
    if not isinstance(typed, Mapping) or len(typed) != 1:
        raise SpaceError(
            place, "expected one of {log: [a, b]}, {uniform: [a, b]}, {int: [a, b]} or {choice: [...]}"
        )
    [(typed_kind, values)] = typed.items()
    kind = str(typed_kind).lower()
    if isinstance(values, Mapping):
        raise SpaceError(place, f"write the path with dots, as in {place[-1]}.{typed_kind}")
    if kind not in _KINDS:
        close = difflib.get_close_matches(kind, _KINDS, n=1, cutoff=0.4)
        hint = f"; did you mean '{close[0]}'?" if close else ""
        raise SpaceError(place, f"'{typed_kind}' is not one of {', '.join(_KINDS)}{hint}")
    if kind == "choice":
        if not isinstance(values, list) or not values:
            raise SpaceError(place, "choice takes a list of values")
        if len(set(map(repr, values))) < len(values):
            raise SpaceError(place, "a choice is listed twice")
        return Range(kind, tuple(values))
    numbers = (int,) if kind == "int" else (int, float)
    if not (isinstance(values, list) and len(values) == 2 and all(type(end) in numbers for end in values)):
        raise SpaceError(
            place, f"{kind} takes two {'whole ' if kind == 'int' else ''}numbers, not {values!r}"
        )
    low, high = values
    if not -1e18 < low < high < 1e18:
        raise SpaceError(place, f"the ends must be finite and the lower one first, not {values!r}")
    if kind == "log" and low <= 0:
        raise SpaceError(place, "a log range must start above 0")
    return Range(kind, (low, high) if kind == "int" else (float(low), float(high)))


def space_size(space: Space) -> float:
    return math.prod(each.size for each in space.values())
