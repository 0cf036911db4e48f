"""The `search` section of a study file."""

import contextlib
import math
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from search_spaces.paths import SpaceError, Tree, Values
from search_spaces.ranges import read_space, space_size
from trainables.config import Config, InputError, match_name

from ..store.facts import Stage

# Trials drawn at random before TPE starts. With Optuna's default of ten, half of 20 trials would be random.
RANDOM_TRIALS = 5
DEFAULTS = "defaults"  # the start point at which a cell runs as it would without a search

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class AshaSpec(Config):
    grace: float | None = Field(None, gt=0, le=1)
    """When trials are first compared (the first rung), as a share of the epochs, and never during a warm-up.
    Unset, it is a tenth, and at least 2 epochs."""
    reduction: int = Field(3, ge=2, le=100)
    """At each rung, the best one in this many trials goes on."""
    audit: float = Field(0.0, ge=0, le=1)
    """The share of stopped trials that are trained to the end anyway, to show what stopping them cost."""


class SearchSpec(Config):
    trials: int = Field(20, ge=1)
    """The number of trials for each cell; for a grid, by default all. Raising it keeps earlier trials."""
    space: Any = "default"
    """The settings to tune, each with `{log: [a, b]}`, `{uniform: ...}`, `{int: ...}` or `{choice: ...}`.
    `default: true` among them adds the default space."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How trials are drawn: by TPE after five random ones, all at random, or as every combination."""
    start: list[Any] = Field(default_factory=list, max_length=200)
    """Points that are tried first, such as `{optim.lr: 0.02}`. `defaults` is the cell without a search."""
    keep: bool = False
    """After a change of the search, it keeps the earlier trials inside the new space. They count among
    `trials`, or come on top if they would use it up."""
    tune_in: Tree = Field(default_factory=dict)
    """The cells that search, as in `{variant: RRL}`. The others on that axis take their winners."""
    pretrain: bool = False
    """Adds the objective's own ranges to the default space. Each of their trials pretrains an encoder."""
    asha: AshaSpec | None = AshaSpec()
    """How poor trials are stopped early. With `null`, every trial trains to the end."""
    seed: Seed = 1_000_003
    """The random seed for choosing settings and for training every trial. It must differ from `seeds`."""
    concurrency: int | None = Field(None, ge=1)
    """How many trials of a search run at once; by default enough to fill the machine. 1 repeats exactly."""

    @property
    def has_default_space(self) -> bool:
        return self.space == "default" or self.space.get("default", False)

    @property
    def typed_ranges(self) -> Values:
        """The ranges that the file spells out, by path."""
        return _ranges_in(self.space)

    @model_validator(mode="before")
    @classmethod
    def _a_grid_has_all_its_trials(cls, section: Any) -> Any:
        if not isinstance(section, dict) or "trials" in section:
            return section
        with contextlib.suppress(SpaceError, InputError):  # these are reported later, with their place
            if match_name(section.get("sampler", "tpe"), ["grid"]):
                space = read_space(_ranges_in(section.get("space")))
                size = max(
                    space_size({path: each for path, each in space.items() if Stage.of(path) == stage})
                    for stage in Stage
                )
                if space and size < math.inf:
                    return section | {"trials": size + len(_as_list(section.get("start")))}
        return section

    @field_validator("start", mode="before")
    @classmethod
    def _are_points(cls, start: Any) -> Any:
        points = [
            DEFAULTS if str(each).lower() in (DEFAULTS, "default") else each for each in _as_list(start)
        ]
        for point in points:
            if point != DEFAULTS and not (isinstance(point, dict) and point):
                raise InputError(
                    f"expected `defaults`, or values such as {{optim.lr: 0.02}}, not {point!r:.60}"
                )
        return points

    @field_validator("tune_in", mode="before")
    @classmethod
    def _names_an_axis(cls, tune_in: Any) -> Any:
        if not isinstance(tune_in, dict | None):
            raise InputError("expected an axis with one of its labels, such as {variant: RRL}")
        return tune_in or {}

    @field_validator("space")
    @classmethod
    def _is_default_or_ranges(cls, space: Any) -> Any:
        if str(space).lower() == "default":
            return "default"
        if not isinstance(space, dict) or not space:
            raise InputError("expected `default`, or ranges such as {optim.lr: {log: [0.003, 0.3]}}")
        if not isinstance(space.get("default", False), bool):
            raise InputError("write `default: true` to search the default space beside these ranges")
        if not _ranges_in(space) and not space["default"]:
            raise InputError("without the default space, nothing is left to search")
        return space


def _ranges_in(space: Any) -> Values:
    return (
        {path: each for path, each in space.items() if path != "default"} if isinstance(space, dict) else {}
    )


def _as_list(typed: Any) -> list[Any]:
    if typed is None:
        return []
    return typed if isinstance(typed, list) else [typed]
