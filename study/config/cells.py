"""A cell of the table is one combination of the axes' values. This module resolves each cell's settings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from search_spaces.adjustments import Adjustment
from search_spaces.axes import Arm, Axes, cells
from search_spaces.paths import STAGES, Place, SpaceError, Tree, Values, expand, patched, within
from search_spaces.points import Point
from search_spaces.ranges import Space
from trainables.checks.rehearsal import need_of_images
from trainables.run_config import RunConfig

from ..store.keys import digest, identity
from ..store.records import Stage
from .resolve import resolve
from .variation import Variation


@dataclass(frozen=True, eq=False)
class Cell:
    arms: tuple[Arm, ...]
    adjustments: tuple[Arm, ...]
    settings: Tree  # as typed, before defaults
    folder: Path
    config: RunConfig  # before any search
    encoder_space: Space = field(default_factory=dict)  # searched first: the paths under `pretrain.`
    space: Space = field(default_factory=dict)
    samples: dict[str, list[Any]] = field(default_factory=dict)  # see `Variation`
    starts: dict[Stage, list[Point]] = field(default_factory=dict)  # what each search tries first
    tuned_in: dict[str, str] = field(default_factory=dict)  # the labels of the cell whose winner it takes
    borrowed: Space = field(default_factory=dict)  # the part of that cell's space which it takes

    @property
    def labels(self) -> dict[str, str]:
        return {arm.axis: arm.label for arm in self.arms}

    @property
    def title(self) -> str:
        return title_of(self.arms)

    @cached_property
    def variation(self) -> Variation:
        return Variation(self.config, self.encoder_space | self.space | self.borrowed, self.samples)

    def budget(self, stage: Stage, trials: int) -> int:
        """Returns how many trials a stage's search takes: `trials`, unless it has fewer different runs."""
        outside = sum(not point.is_inside for point in self.starts.get(stage, []))
        return min(trials, self.variation.count(self.space_of(stage), trials) + outside)

    def taken_from(self, winner: Mapping[str, Any]) -> Values:
        """Returns the values that this cell takes from the winner of the cell that it is tuned in."""
        return {path: value for path, value in winner.items() if path in self.borrowed}

    @cached_property
    def limits(self) -> dict[str, list[float]]:
        """For each searched number, the ends of its range beyond which the setting is not valid."""
        found = {}
        for path, each in (self.encoder_space | self.space).items():
            if all(type(value) in (int, float) for value in each.values):
                low, high = min(each.values), max(each.values)
                step = 1 if type(self.samples[path][0]) is int else 1e-6 * min(abs(low) or 1, high - low)
                beyond = {low: low - step, high: high + step}
                found[path] = [end for end, value in beyond.items() if not self._takes({path: value})]
        return found

    def _takes(self, values: Mapping[str, Any]) -> bool:
        try:
            self.configure(values)
        except SpaceError:
            return False
        return True

    def space_of(self, stage: Stage) -> Space:
        """Returns the ranges that the search of this stage draws from."""
        return self.encoder_space if stage == Stage.PRETRAIN else self.space

    def configure(self, values: Mapping[str, Any]) -> RunConfig:
        """Returns the cell's config with `values`, by path, in place of its own."""
        return resolve(patched(self.settings, values), self.folder) if values else self.config


def title_of(arms: Sequence[Arm]) -> str:
    return ", ".join(f"{arm.axis}={arm.label}" for arm in arms) or "base"


def typed_cells(
    base: Tree, axes: Axes, adjustments: list[Adjustment]
) -> Iterator[tuple[tuple[Arm, ...], tuple[Arm, ...], Tree]]:
    """Yields each cell's arms, the entries of `adjust` that apply to it, and the settings that they make."""
    for arms, settings in cells(expand("", base), axes):
        applied = tuple(each.arm for each in adjustments if each.matches(arms))
        for adjustment in applied:
            for section, name in STAGES.items():
                edits_inside = adjustment.touches(section) and section not in adjustment.patch
                if edits_inside and settings.get(section) is None:
                    raise SpaceError(
                        adjustment.place, f"this would switch {name} on in the cell {title_of(arms)}"
                    )
            settings = patched(settings, adjustment.patch)
        yield arms, applied, settings


def build_cells(base: Tree, axes: Axes, adjustments: list[Adjustment], folder: Path) -> list[Cell]:
    """Returns every cell with its resolved config, as yet without a search."""
    return [_resolve_cell(*typed, folder) for typed in typed_cells(base, axes, adjustments)]


def _resolve_cell(arms: tuple[Arm, ...], adjustments: tuple[Arm, ...], settings: Tree, folder: Path) -> Cell:
    try:
        config = resolve(settings, folder)
        if fault := need_of_images(config):
            raise SpaceError(
                ("method",),
                f"{config.method_class.__name__} works on images but not on vectors, where `batch.images` "
                f"has the shape (B, d) and the encoder has no layers. It raised {fault}",
            )
        return Cell(arms, adjustments, settings, folder, config)
    except SpaceError as error:
        place = _origin(error.place, [*reversed(adjustments), *arms])
        depends_on_cell = arms and error.place[0] in ("method", "ensemble", "noise")
        where = f" (in the cell {title_of(arms)})" if depends_on_cell else ""
        raise SpaceError(place, f"{error}{where}") from None


def _origin(inside: Place, arms: Sequence[Arm]) -> Place:
    """Returns where in the file a place inside a run was typed."""
    path = ".".join(map(str, inside))
    writes = [
        (typed, arm) for arm in arms for typed in arm.patch if within(path, typed) or within(typed, path)
    ]
    if not writes:
        return ("base", *inside)
    typed, arm = max(writes, key=lambda write: len(write[0]))
    rest = inside[typed.count(".") + 1 :]
    return (*arm.place, *rest) if arm.is_listed else (*arm.place_of(typed), typed, *rest)


def check_every_arm_matters(built: list[Cell], axes: Axes) -> None:
    """Refuses two arms that give the same runs in all cells. In some they may, as noises do at rate 0."""
    work: dict[Arm, list[str]] = defaultdict(list)
    for cell in built:
        config = cell.config
        settings = identity(config, used_elsewhere=cell.variation.conditional)
        # A key has the data's fingerprint in place of its files, and of some of the settings that read them.
        key = digest(settings, config.data.model_dump_json(), config.ensemble, sorted(cell.samples))
        key += "".join(each.called + each.version for each in config.measures)
        for arm in cell.arms:
            work[arm].append(key)
    for arms in axes.values():
        first_with: dict[tuple[str, ...], Arm] = {}
        for arm in arms:
            twin = first_with.setdefault(tuple(work[arm]), arm)
            if twin is not arm and not (_is_set_alike(arm, twin, built) or _is_set_alike(twin, arm, built)):
                raise SpaceError(
                    arm.place,
                    f"'{arm.label}' changes nothing: it gives the same runs as '{twin.label}'. "
                    "Its settings repeat the base or the defaults, or have no effect here",
                )


def _is_set_alike(arm: Arm, twin: Arm, built: list[Cell]) -> bool:
    """Returns whether `adjust` gives one arm's cells alone a value that only its twin sets for itself.

    The file that `best` prints does so, where a search chose the very value that another arm fixes.
    """
    mine, theirs = (
        {each for cell in built if one in cell.arms for each in cell.adjustments} for one in (arm, twin)
    )
    return any(twin.sets(path) and not arm.sets(path) for each in mine - theirs for path in each.says)
