"""A cell of the table: its settings, and what may be searched for it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from search_spaces.adjustments import Adjustment
from search_spaces.axes import Arm, Axes, cells
from search_spaces.defaults import default_space
from search_spaces.paths import Place, SpaceError, Tree, expand, patched, within
from search_spaces.ranges import Space, read_space
from trainables.run_config import RunConfig

from .keys import digest, identity
from .problems import did_you_mean
from .resolve import known_paths, resolve
from .spec import StudySpec

_NOT_SEARCHABLE = {
    "seed": "a seed is not a setting to tune; list seeds under `seeds`",
    "seeds": "a seed is not a setting to tune; list seeds under `seeds`",
    "pretrain.seed": "a seed is not a setting to tune",
    "data": "scores on different data cannot be compared; make this an axis",
    "noise": "scores under different noise cannot be compared; make this an axis",
    "ensemble": "it only picks which prediction of a run is reported; make this an axis",
    "method.name": "each method has settings of its own; make this an axis",
}


@dataclass(frozen=True, eq=False)
class Cell:
    arms: tuple[Arm, ...]
    adjustments: tuple[Arm, ...]
    settings: Tree  # as typed, before defaults
    folder: Path
    config: RunConfig  # before any search
    encoder_space: Space = field(default_factory=dict)
    space: Space = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, str]:
        return {arm.axis: arm.label for arm in self.arms}

    @property
    def title(self) -> str:
        return _title(self.arms)

    def configure(self, values: Mapping[str, Any]) -> RunConfig:
        return resolve(patched(self.settings, values), self.folder) if values else self.config


def _title(arms: Sequence[Arm]) -> str:
    return ", ".join(f"{arm.axis}={arm.label}" for arm in arms) or "base"


def build_cells(spec: StudySpec, axes: Axes, adjustments: list[Adjustment], folder: Path) -> list[Cell]:
    built = [
        _resolve_cell(arms, tuple(each.arm for each in adjustments if each.matches(arms)), settings, folder)
        for arms, settings in cells(expand("", spec.base), axes)
    ]
    _check_every_arm_matters(built, axes)
    if spec.search is None:
        return built
    if spec.search.space == "default":
        built = [_with_space(cell, _default_space(cell)) for cell in built]
    else:
        space = read_space(spec.search.space)
        for path in space:
            _check_searchable(path, built)
        built = [_with_space(cell, space) for cell in built]
    if not any(cell.space or cell.encoder_space for cell in built):
        raise SpaceError(
            ("search",), "the axes fix every setting of the default space, so nothing is left to search"
        )
    return built


def _resolve_cell(arms: tuple[Arm, ...], adjustments: tuple[Arm, ...], settings: Tree, folder: Path) -> Cell:
    for adjustment in adjustments:
        if (
            adjustment.touches("pretrain")
            and "pretrain" not in adjustment.patch
            and settings.get("pretrain") is None
        ):
            raise SpaceError(adjustment.place, f"this would switch pretraining on in the cell {_title(arms)}")
        settings = patched(settings, adjustment.patch)
    try:
        return Cell(arms, adjustments, settings, folder, resolve(settings, folder))
    except SpaceError as error:
        place = _origin(error.place, [*reversed(adjustments), *arms])
        depends_on_cell = arms and error.place[0] in ("method", "ensemble", "noise")
        where = f" (in the cell {_title(arms)})" if depends_on_cell else ""
        raise SpaceError(place, f"{error}{where}") from None


def _origin(inside: Place, arms: Sequence[Arm]) -> Place:
    """Where in the file a place inside a run was typed."""
    path = ".".join(map(str, inside))
    writes = [
        (typed, arm) for arm in arms for typed in arm.patch if within(path, typed) or within(typed, path)
    ]
    if not writes:
        return ("base", *inside)
    typed, arm = max(writes, key=lambda write: len(write[0]))
    rest = inside[typed.count(".") + 1 :]
    return (*arm.place, *rest) if isinstance(arm.place[-1], int) else (*arm.place, typed, *rest)


def _check_every_arm_matters(built: list[Cell], axes: Axes) -> None:
    """Two arms may agree in some cells, as noise kinds do at rate 0, but not in all."""
    work: dict[Arm, list[str]] = defaultdict(list)
    for cell in built:
        key = digest(
            identity(cell.config), cell.config.data.root, cell.config.data.path, cell.config.ensemble
        )
        for arm in cell.arms:
            work[arm].append(key)
    for arms in axes.values():
        first_with: dict[tuple[str, ...], Arm] = {}
        for arm in arms:
            twin = first_with.setdefault(tuple(work[arm]), arm)
            if twin is not arm:
                raise SpaceError(
                    arm.place,
                    f"'{arm.label}' changes nothing: it gives the same runs as '{twin.label}'. "
                    "Its settings repeat the base or the defaults, or have no effect here",
                )


def _applies(path: str, config: RunConfig) -> bool:
    if within(path, "pretrain") and config.pretrain is None:
        return False
    return path in known_paths(config.method.name) and not any(within(path, p) for p in config.unused_paths())


def _fixing_arm(path: str, cell: Cell) -> Arm | None:
    arms = [*cell.arms, *cell.adjustments]
    return next((arm for arm in arms if any(within(fixed, path) for fixed in arm.fields)), None)


def _default_space(cell: Cell) -> Space:
    """What an arm sets stays set: an ablation that zeroes a weight must not have it searched back."""
    config = cell.config
    space = default_space(config.method.name, config.optim.name) | read_space(config.method_class.space)
    if unknown := space.keys() - known_paths(config.method.name):
        raise SpaceError(("search", "space"), f"{config.method.name} has no setting {min(unknown)}")
    return {path: space[path] for path in sorted(space) if not _fixing_arm(path, cell)}


def _check_searchable(path: str, built: list[Cell]) -> None:
    place = ("search", "space", path)
    for section, reason in _NOT_SEARCHABLE.items():
        if within(path, section):
            raise SpaceError(place, reason)
    known = {each for method in {cell.config.method.name for cell in built} for each in known_paths(method)}
    if path not in known:
        raise SpaceError(place, "no cell has this setting" + did_you_mean(path, sorted(known)))
    if inner := sorted(each for each in known if each.startswith(f"{path}.")):
        raise SpaceError(place, f"this is a section; search a field of it, such as {inner[0]}")
    users = [cell for cell in built if _applies(path, cell.config)]
    if not users:
        raise SpaceError(place, "this setting has no effect in any cell")
    for cell in users:
        if arm := _fixing_arm(path, cell):
            raise SpaceError(place, f"'{arm.label}' of '{arm.axis}' sets this too; search it or set it")


def _with_space(cell: Cell, space: Space) -> Cell:
    space = {path: each for path, each in space.items() if _applies(path, cell.config)}
    for path, each in space.items():
        probes = each.values if each.kind in ("choice", "int") else (*each.values, _inside(*each.values))
        for value in probes:
            try:
                cell.configure({path: value})
            except SpaceError as error:
                hint = "; use an int range" if "integer" in str(error) else ""
                raise SpaceError(("search", "space", path), f"{error}{hint}") from None
    for_encoder = {path: each for path, each in space.items() if within(path, "pretrain")}
    return replace(
        cell, encoder_space=for_encoder, space={p: r for p, r in space.items() if p not in for_encoder}
    )


def _inside(low: float, high: float) -> float:
    """A point that is no whole number, to catch a continuous range on a field that takes only those."""
    return low + (high - low) * 2**-0.5
