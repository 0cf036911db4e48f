"""A cell of the table is one combination of the axes' values. This module resolves each cell's settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from search_spaces.axes import ABLATION, Axes
from search_spaces.merge import Takes, TypedCell, merge
from search_spaces.paths import MISSING, SpaceError, Tree, expand, letters, patched, read, within
from search_spaces.ranges import Point, Space
from search_spaces.writers import Arm
from trainables.run_config import RunConfig

from ..store.facts import Stage
from .resolve import DEFAULT_METHOD, paths_of, resolve
from .spec import StudySpec
from .variation import Variation, value_at

# How a run is trained, apart from its loss. Each method has defaults of its own for these.
_KEPT = ("optim", "epochs", "batch_size", "min_steps", "augment")
_KEPT_IN_PRETRAINING = ("pretrain.optim", "pretrain.epochs", "pretrain.batch_size", "pretrain.views")


@dataclass(frozen=True, eq=False)
class Cell(TypedCell):
    folder: Path
    config: RunConfig  # before any search
    kept: Tree = field(default_factory=dict)  # in an ablation, what it takes from the full arm as defaults
    encoder_space: Space = field(default_factory=dict)  # searched first: the paths under `pretrain.`
    space: Space = field(default_factory=dict)
    samples: dict[str, list[Any]] = field(default_factory=dict)  # see `Variation`
    starts: dict[Stage, list[Point]] = field(default_factory=dict)  # what each search tries first
    leader: "Cell | None" = None  # with `tune_in`, the cell whose winner it takes
    borrowed: Space = field(default_factory=dict)  # the part of that cell's space which it takes

    @property
    def has_inputs_in_key(self) -> bool:
        """Whether its key holds the content of a published model, of weights or of a label file."""
        return bool(self.config.network.hub_name or self.config.network.weights or self.config.noise.path)

    @cached_property
    def variation(self) -> Variation:
        return Variation(self.config, self.encoder_space | self.space | self.borrowed, self.samples)

    def budget(self, stage: Stage, trials: int) -> int:
        """Returns how many trials a stage's search takes: `trials`, unless it has fewer different runs."""
        outside = sum(not point.is_inside for point in self.starts.get(stage, []))
        return min(trials, self.variation.count(self.space_of(stage), trials) + outside)

    @cached_property
    def limits(self) -> dict[str, list[float]]:
        """For each searched number, the ends of its range beyond which the setting is not valid."""
        found = {}
        for path, each in (self.encoder_space | self.space).items():
            if all(type(value) in (int, float) for value in each.values):
                low, high = min(each.values), max(each.values)
                step = 1 if type(self.samples[path][0]) is int else 1e-6 * min(abs(low) or 1, high - low)
                beyond = {low: low - step, high: high + step}
                found[path] = [end for end, value in beyond.items() if not self.varied(path, value)]
        return found

    def space_of(self, stage: Stage) -> Space:
        """Returns the ranges that the search of this stage draws from."""
        return self.encoder_space if stage == Stage.PRETRAIN else self.space

    def configure(self, values: Mapping[str, Any]) -> RunConfig:
        """Returns the cell's config with `values`, by path, in place of its own."""
        return resolve(patched(self.settings, values), self.folder, self.kept) if values else self.config

    def varied(self, path: str, value: Any) -> RunConfig | None:
        """Returns the cell's config with one value changed, or None if that is not valid."""
        return if_valid(patched(self.settings, {path: value}), self.folder, self.kept)

    def runs_with(self, path: str, value: Any) -> bool:
        """Returns whether the cell has `value` at `path`, however either of them is spelt."""
        typed = read(self.settings, path)
        if value == {}:  # says only that the section is there
            return isinstance(typed, Mapping) or value_at(self.config, path) is not None
        if typed == value:
            return True
        other = self.varied(path, value)
        return other is not None and other.model_dump() == self.config.model_dump()

    def has_no_place(self, path: str) -> bool:
        """Returns whether `path` is switched off in the cell, or belongs to another method or objective."""
        if within(path, "method") or (within(path, "pretrain") and self.config.pretrain):
            return ".".join(path.split(".")[:2]) not in paths_of(self.config)
        return self.is_switched_off(path)


def typed_cells(spec: StudySpec, axes: Axes, folder: Path, fixed: Arm | None = None) -> Iterator[TypedCell]:
    return merge(spec.base, axes, spec.overrides, suiting(spec.base, folder), fixed)


def resolved_cells(spec: StudySpec, axes: Axes, folder: Path) -> list[Cell]:
    """Returns the cells with their configs, as yet without a search."""
    cells = []
    for cell in typed_cells(spec, axes, folder):
        with as_typed_in(cell):
            cells.append(Cell(cell.arms, cell.settings, cell.writes, folder, resolve(cell.settings, folder)))
    if not spec.ablate:
        return cells
    [full] = (arm for arm in axes[ABLATION] if arm.label == spec.ablate.full)
    return [
        cell if full in cell.arms else _trained_like(cell, if_valid(other.settings, folder))
        for cell, other in zip(cells, typed_cells(spec, axes, folder, full), strict=True)
    ]


def _trained_like(cell: Cell, full: RunConfig | None) -> Cell:
    """Returns an ablation's cell with the full arm's way of training, so that only its patch differs."""
    if full is None or full.on_vectors != cell.config.on_vectors:  # a head's way does not suit a network
        return cell
    paths = [*_KEPT, *(_KEPT_IN_PRETRAINING if full.pretrain and cell.config.pretrain else ())]
    skipped, theirs = {*cell.arms[0].patch, *full.method_class.ignores}, full.model_dump(mode="json")
    kept = patched({}, {path: read(theirs, path) for path in paths if path not in skipped})
    with as_typed_in(cell):
        return replace(cell, config=resolve(cell.settings, cell.folder, kept), kept=kept)


@contextmanager
def as_typed_in(cell: TypedCell) -> Iterator[None]:
    """Moves an error from its place inside the cell's run to the place in the file that wrote it."""
    try:
        yield
    except SpaceError as error:
        depends_on_cell = cell.arms and error.place[0] in ("method", "ensemble", "noise")
        where = f" (in the cell {cell.title})" if depends_on_cell else ""
        raise SpaceError(cell.place_of(error.place), f"{error}{where}") from None


def suiting(base: Tree, folder: Path) -> Takes:
    """Returns the test of whether a cell whose section was replaced can take a field of the base's."""
    meant_for = read(expand("", base), "method.name")

    def takes(cell: TypedCell, path: str, filled: TypedCell) -> bool:
        method = read(cell.settings, "method.name")
        is_same = letters(meant_for) == letters(DEFAULT_METHOD if method is MISSING else method)
        if within(path, "method") and meant_for is not MISSING and not is_same:
            return False  # a setting of the same name may mean something else to another method
        return bool(if_valid(filled.settings, folder) or not if_valid(cell.settings, folder))

    return takes


def if_valid(settings: Tree, folder: Path, kept: Tree | None = None) -> RunConfig | None:
    try:
        return resolve(settings, folder, kept)
    except SpaceError:
        return None
