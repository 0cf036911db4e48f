"""The `search` section of a study file."""

import contextlib
import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from search_spaces.paths import SpaceError, Tree, Values
from search_spaces.ranges import read_space, space_size
from trainables.config import Config, InputError, match_name

from ..store.facts import Stage

# Trials drawn at random before TPE starts. With Optuna's default of ten, half of 20 trials would be random.
RANDOM_TRIALS = 5
DEFAULTS = "defaults"  # the start point at which a cell runs as it would without a search

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Names = Annotated[list[str] | None, BeforeValidator(lambda typed: [typed] if type(typed) is str else typed)]
"""A list of names, of which one alone needs no brackets."""


class AshaSpec(Config):
    grace: float | None = Field(None, gt=0, le=1)
    """When trials are first compared (the first rung), as a share of the epochs, and never during a warm-up.
    Unset, it is a fifth, or with `score: best` a tenth, and at least 2 epochs."""
    after_warmup: bool = True
    """Whether the first rung waits for the end of `optim.warmup`, as it does for a method's own warm-up."""
    reduction: int = Field(3, ge=2, le=100)
    """At each rung, the best one in this many trials goes on."""
    audit: float = Field(0.0, ge=0, le=1)
    """The share of stopped trials that are trained to the end anyway, to show what stopping them cost."""


class SearchSpec(Config):
    trials: int = Field(20, ge=1)
    """The number of trials for each cell; for a grid, by default all. Raising it keeps earlier trials."""
    encoders: int | None = Field(8, ge=1)
    """The number of trials of pretraining, where that is searched; for a grid, by default all. With `null`,
    and by default if nothing else is searched, it is `trials`."""
    score: Literal["steady", "best"] = "steady"
    """What trials are compared by. `steady` is the mean over a stretch of epochs, and a winner's neighbours
    count too. `best` is the validation score of a trial's chosen epoch."""
    folds: int | None = Field(None, ge=1, le=20)
    """Scores each trial on every noisy training label, by cross-validation; 1 uses the validation set alone.
    Unset, it is 5 for a head on vectors with under 2,000 held-out labels, and otherwise 1."""
    space: Any = "default"
    """The settings to tune, each with `{log: [a, b]}`, `{uniform: ...}`, `{int: ...}` or `{choice: ...}`.
    `default: true` among them adds the default space."""
    over_base: bool = False
    """Whether the default space also searches the settings that `base` gives a value."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How trials are drawn: by TPE after five random ones, all at random, or as every combination."""
    start: list[Any] = Field(default_factory=list, max_length=200)
    """Points that are tried first, such as `{optim.lr: 0.02}`. `defaults` is the cell without a search."""
    keep: bool = False
    """After a change of the search, it keeps the earlier trials inside the new space. They count among
    `trials`, or come on top if they would use it up. After a change of other settings, such as `epochs`,
    the best three become start points."""
    tune_in: Tree = Field(default_factory=dict)
    """The cells that search, as in `{variant: RRL}`. The others on that axis take their winners."""
    pretrain: bool = False
    """Adds the objective's own ranges to the space, even if `base` sets them."""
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

    def trials_of(self, stage: Stage) -> int:
        return (self.encoders if stage == Stage.PRETRAIN else None) or self.trials

    @model_validator(mode="before")
    @classmethod
    def _budgets_follow_the_space(cls, section: Any) -> Any:
        """A grid has all its trials. Where only pretraining is searched, `trials` can count nothing else."""
        if not isinstance(section, dict):
            return section
        budgets: dict[str, float | None] = {}
        with contextlib.suppress(SpaceError, InputError):  # these are reported later, with their place
            space = read_space(_ranges_in(section.get("space")))
            for name, stage in {"trials": Stage.FINETUNE, "encoders": Stage.PRETRAIN}.items():
                own = {path: each for path, each in space.items() if Stage.of(path) == stage}
                if own and space_size(own) < math.inf and match_name(section.get("sampler", "tpe"), ["grid"]):
                    budgets[name] = space_size(own) + len(_as_list(section.get("start")))
            if "trials" in section and {*map(Stage.of, space)} == {Stage.PRETRAIN}:
                budgets |= {} if section["space"].get("default") else {"encoders": None}
        return budgets | section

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


class SensitivitySpec(Config):
    settings: Names = Field(None, min_length=1, max_length=50)
    """The paths to vary, as in `[method.lam, optim.lr]`; by default all that are searched."""
    points: int = Field(5, ge=2, le=50)
    """How many values each setting takes, counting the chosen one."""


def _ranges_in(space: Any) -> Values:
    return (
        {path: each for path, each in space.items() if path != "default"} if isinstance(space, dict) else {}
    )


def _as_list(typed: Any) -> list[Any]:
    if typed is None:
        return []
    return typed if isinstance(typed, list) else [typed]
