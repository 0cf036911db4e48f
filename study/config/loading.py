"""Reads a study from a file, a recipe or a mapping, and checks every cell as far as its settings show.

What only the data, a network or its weights can show is checked in planning.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from search_spaces.axes import Axes
from search_spaces.merge import merge
from search_spaces.paths import VIEW_SECTIONS, SpaceError, Tree, Values, empty_sections, patched, read
from trainables.theory.config import MAX_JACOBIAN_ROWS

from ..errors import StudyError, for_users
from ..store.facts import TableLayout
from ..store.folders import Store
from ..store.kept_arrays import arrays_in, restore_arrays
from .cell_spaces import tune_in_warnings, with_spaces
from .cells import Cell, resolved_cells
from .label_check import check_every_arm_matters, check_labels
from .origin import Locator, StudySource, read_source
from .overrides import Overrides, note_departures
from .sensitivity import check_sensitivity
from .spec import StudySpec, read_sections
from .table import Remarks, remarks_on, table_layout, with_measure
from .variation import value_at
from .yaml_file import parse_yaml


@dataclass(frozen=True)
class Study:
    """A validated study. Make one with `load_study`."""

    document: Tree  # as typed, with the overrides applied
    folder: Path  # what its paths are relative to
    spec: StudySpec
    axes: Axes
    cells: list[Cell]
    layout: TableLayout
    remarks: dict[str, Remarks]  # by the cell's title
    warnings: list[str]  # where a cell may not be what the user meant
    source: str = ""  # the file's absolute path, or "recipe NAME"; empty for a mapping
    locator: Locator = field(default_factory=Locator)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def plugins(self) -> list[str]:
        """The absolute names of the plug-ins that its cells use."""
        return sorted({name for cell in self.cells for name in cell.config.plugins.values()})

    @property
    def has_overrides(self) -> bool:
        return bool(self.locator.edited)


def load_study(source: StudySource, overrides: Iterable[str] = ()) -> Study:
    """Reads and validates a YAML file, a recipe's name or a mapping.

    `overrides` are what `--set` takes, such as "base.epochs=5". Raises StudyError, naming the place at fault.
    """
    content, name, folder, lasting_name = read_source(source)
    document, lines = parse_yaml(content, name)
    if not isinstance(document, dict):
        raise StudyError(
            f"{name}: expected a mapping with `name` and `base`; `noisestudy recipes demo` prints one"
        )
    if arrays := arrays_in(document):  # they lie in the store of a stored study, and beside a submitted one
        with for_users():
            restore_arrays(Store(folder.parents[1] if folder.parent.name == "studies" else folder), arrays)
    edits = Overrides(document)
    for override in [overrides] if isinstance(overrides, str) else overrides:
        edits.apply(override)
    locator = Locator(name, lines if lasting_name else {}, edits.places)
    with locator.locating():
        edits.finish(folder)
        if edits.places:
            note_departures(document, edits.original, folder)
        study = build_study(document, folder)
    warnings = edits.check(study.cells) + study.warnings
    return replace(study, warnings=warnings, source=lasting_name, locator=locator)


def as_study(study: Study | StudySource) -> Study:
    """Returns a study that is loaded already, and loads any other."""
    return study if isinstance(study, Study) else load_study(study)


def build_study(document: Tree, folder: Path) -> Study:
    """Returns the study that a parsed file describes. Raises SpaceError with the place at fault.

    Overrides have their whole effect in `document`, so another process gets the same cells from it.
    """
    spec, axes = read_sections(document)
    layout = table_layout(spec, axes)
    cells = with_spaces(resolved_cells(spec, axes, folder), axes, spec.search)
    warnings = check_labels(spec.base, axes, cells) + _empty_view_warnings(spec.base, cells)
    warnings += tune_in_warnings(cells)
    if not any(cell.has_inputs_in_key for cell in cells):  # else planning does it, which may read them
        check_every_arm_matters(cells, axes)
    for cell in cells:
        _check_workers(spec, cell)
        check_jacobian(spec, cell.config.data.info.classes)
    if spec.sensitivity:
        check_sensitivity(spec.sensitivity, cells, axes)
    layout = with_measure(layout, spec.table.measure, cells)
    return Study(document, folder, spec, axes, cells, layout, remarks_on(cells, spec, axes), warnings)


def typed_settings(document: Tree) -> dict[frozenset[tuple[str, str]], Tree]:
    """Returns what a parsed file types for each cell, by the cell's labels. Raises SpaceError.

    It loads no plug-in, so it does not ask whether an entry of `overrides` suits the cell.
    """
    spec, axes = read_sections(document)
    cells = merge(spec.base, axes, spec.overrides, lambda *_: True)
    return {frozenset(cell.labels.items()): cell.settings for cell in cells}


def with_settings(study: Study, settings: Mapping[Cell, Values]) -> Study:
    """Returns the study as if these settings, by path, had been typed for its cells. Raises SpaceError."""
    cells = []
    for cell in study.cells:
        own = settings.get(cell, {})
        typed = patched(cell.settings, own)
        cells.append(Cell(cell.arms, typed, cell.writes, cell.folder, cell.configure(own), cell.kept))
    return replace(study, cells=with_spaces(cells, study.axes, study.spec.search))


def _empty_view_warnings(base: Tree, cells: list[Cell]) -> list[str]:
    """Returns a warning for each `augment: {}` and the like, which looks off but takes the defaults."""
    found = {}
    for cell in cells:
        for section in (each for each in VIEW_SECTIONS if read(cell.settings, each) == {}):
            writer = cell.writer_of(section)
            is_empty = section in empty_sections(writer.patch if writer else base)  # and not `default`
            if is_empty and value_at(cell.config, section).changes_images:
                found[section] = (
                    f"`{section}: {{}}` takes the default views of {cell.config.data.dataset}, which change "
                    f"the images; write `{section}: none` for no augmentation, or `{section}: default`"
                )
    return sorted(found.values())


def _check_workers(spec: StudySpec, cell: Cell) -> None:
    config = cell.config
    parts = {"finetune": config.method_class, "pretrain": config.pretrain and config.objective_class}
    for stage, kind in parts.items():
        if kind and not kind.data_parallel and (getattr(spec.resources, stage).workers or 1) > 1:
            name = config.method.name if stage == "finetune" else kind.__name__
            raise SpaceError(("resources", stage, "workers"), f"{name} runs on one worker only")


def check_jacobian(spec: StudySpec, classes: int) -> None:
    if spec.theory and spec.theory.jacobian and spec.theory.jacobian.images * classes > MAX_JACOBIAN_ROWS:
        most = MAX_JACOBIAN_ROWS // classes
        raise SpaceError(("theory", "jacobian", "images"), f"with {classes} classes the limit is {most:,}")
