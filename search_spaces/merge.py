"""The one merge that makes each cell's settings, and records who wrote them.

Its order is the precedence: `base`, the cell's arms, the entries of `adjust`, and then `overrides`, which
only fill in what an arm or an entry dropped as it replaced a section.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .axes import Axes
from .paths import STAGES, Place, SpaceError, Tree, Values, expand, optional_section, overlap, patched, read
from .writers import Arm, Writer, applies

_OF_LABEL_NOISE = ("noise.rate", "noise.includes_true_class", "noise.map")


@dataclass(frozen=True, eq=False)
class TypedCell:
    """One combination of arms, with its settings as typed, before any default."""

    arms: tuple[Arm, ...]
    settings: Tree
    writes: tuple[tuple[str, Writer], ...]  # each path that was written over `base`, in order

    @property
    def labels(self) -> dict[str, str]:
        return {arm.axis: arm.label for arm in self.arms}

    @property
    def title(self) -> str:
        return ", ".join(f"{arm.axis}={arm.label}" for arm in self.arms) or "base"

    def writer_of(self, path: str) -> Writer | None:
        """Returns who had the last word on `path`, or None if it is as in `base`."""
        return next((writer for written, writer in reversed(self.writes) if overlap(path, written)), None)

    def setter_of(self, path: str) -> Writer | None:
        """Returns the writer of `path` if that gave it a value, and did not just replace its section."""
        writer = self.writer_of(path)
        return writer if writer and writer.sets(path) else None

    def place_of(self, inside: Place) -> Place:
        """Returns where in the file a place inside the run was typed."""
        for written, writer in reversed(self.writes):
            if overlap(".".join(map(str, inside)), written):
                return (*writer.place_of(written), *inside[written.count(".") + 1 :])
        return ("base", *inside)

    def is_switched_off(self, path: str) -> bool:
        """Returns whether `path` belongs to something that the cell goes without, such as pretraining."""
        section = optional_section(path)
        if section and not isinstance(read(self.settings, section), Mapping):
            return True
        return path in _OF_LABEL_NOISE and str(read(self.settings, "noise.kind")).lower() == "none"


Takes = Callable[[TypedCell, str, TypedCell], bool]
"""Whether a cell can take the override of a path, given the cell as it would then be."""


def merge(
    base: Tree, axes: Axes, overrides: Values, takes: Takes, fixed: Arm | None = None
) -> Iterator[TypedCell]:
    """Yields every cell. With `fixed`, each is as if it had that arm in place of its own on that axis."""
    # An entry that names that axis is for its own arms alone.
    adjust = [entry for entry in axes.adjust if not (fixed and fixed.axis in entry.where)]
    base = expand("", base)
    switches = {stage: axes.touching(stage) for stage in STAGES if base.get(stage) is None}
    fillers = {
        path: Writer("`overrides`", {}, {path: value}, ("overrides",)) for path, value in overrides.items()
    }
    for own in axes.combinations:
        arms = tuple(fixed if fixed and arm.axis == fixed.axis else arm for arm in own)
        for stage, names in switches.items():
            _check_stays_off(stage, [arm for arm in arms if arm.axis in names])
        cell = _written(TypedCell(arms, base, ()), arms)
        for entry in adjust:
            if applies(entry.where, cell.labels):
                _check_starts_no_stage(entry, cell)
                cell = _written(cell, [entry])
        for path, filler in fillers.items():
            if _has_dropped(cell, path, overrides[path]):
                filled = _written(cell, [filler])
                cell = filled if takes(cell, path, filled) else cell
        yield cell


def _has_dropped(cell: TypedCell, path: str, value: object) -> bool:
    """Returns whether the cell lacks a value of `base` that none of its writers meant to change."""
    is_meant = cell.is_switched_off(path) or any(writer.sets(path) for _, writer in cell.writes)
    return not is_meant and read(cell.settings, path) != value


def _written(cell: TypedCell, writers: Sequence[Writer]) -> TypedCell:
    """Returns the cell after writers of equal rank. Sections go in before the fields inside them."""
    writes = [(path, writer) for writer in writers for path in writer.patch]
    writes.sort(key=lambda write: write[0].count("."))
    settings = patched(cell.settings, {path: writer.patch[path] for path, writer in writes})
    return replace(cell, settings=settings, writes=(*cell.writes, *writes))


def _check_stays_off(stage: str, arms: Sequence[Arm]) -> None:
    """Refuses an edit, such as one under `pretrain.`, that would add the stage to the row without it."""
    plain = [arm for arm in arms if not arm.touches(stage)]
    editing = [arm for arm in arms if arm.touches(stage)]
    if plain and editing and not any(stage in arm.patch for arm in arms):
        raise SpaceError(
            editing[0].place,
            f"this would switch {STAGES[stage]} on for '{plain[0].label}' of the axis '{plain[0].axis}'. "
            f"Put these settings in the arms that have it, or set base.{stage}",
        )


def _check_starts_no_stage(entry: Writer, cell: TypedCell) -> None:
    for stage, name in STAGES.items():
        if entry.touches(stage) and stage not in entry.patch and cell.settings.get(stage) is None:
            raise SpaceError(entry.place, f"this would switch {name} on in the cell {cell.title}")
