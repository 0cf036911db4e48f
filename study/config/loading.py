"""Reads a study from a file, a recipe or a mapping, and checks that every cell of it is valid."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from search_spaces.adjustments import Adjustment, read_adjustment
from search_spaces.axes import Axes, read_axes
from search_spaces.paths import Place, SpaceError, Tree, Values, patched
from trainables.run_config import RunConfig
from trainables.theory.config import MAX_JACOBIAN_ROWS

from .. import recipes
from ..errors import StudyError, for_users
from ..store.folders import Store
from ..store.kept_arrays import arrays_in, restore_arrays
from ..store.manifest import TableLayout
from ..store.records import Stage
from .cell_spaces import with_spaces
from .cells import Cell, build_cells, check_every_arm_matters, typed_cells
from .given_arrays import without_arrays
from .label_check import check_labels, check_requests, empty_view_warnings
from .measure_check import with_measure
from .overrides import Overrides
from .published import Figure, published_figures, tuned_before
from .spec import MAX_CELLS, MAX_RUNS, StudySpec
from .table_layout import table_layout
from .tune_in import tune_in_warnings
from .validation_errors import field_paths, first_problem
from .yaml_file import MAX_BYTES, parse_yaml

StudySource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Study:
    """A validated study. Make one with `load_study`."""

    document: Tree  # as typed, with the overrides applied
    folder: Path  # what its paths are relative to
    spec: StudySpec
    axes: Axes
    cells: list[Cell]
    layout: TableLayout
    published: dict[tuple[str, ...], Figure]
    replaced_axes: set[str]  # by --set
    warnings: list[str] = field(default_factory=list)  # where a cell may not be what the user meant
    source: str = ""  # the file's absolute path, or "recipe NAME"; empty for a mapping
    has_overrides: bool = False  # whether --set changed it

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def plugins(self) -> list[str]:
        """The absolute names of the plug-ins that its cells use."""
        return sorted({name for cell in self.cells for name in cell.config.plugins.values()})


def load_study(source: StudySource, overrides: Iterable[str] = ()) -> Study:
    """Reads and validates a YAML file, a recipe's name or a mapping.

    `overrides` are what `--set` takes, such as "base.epochs=5". Raises StudyError, naming the place at fault.
    """
    content, origin, folder = read_source(source)
    document, lines = parse_yaml(content, origin)
    if not isinstance(document, dict):
        raise StudyError(
            f"{origin}: expected a mapping with `name` and `base`; `noisestudy recipes demo` prints one"
        )
    if arrays := arrays_in(document):  # they lie in the store of a stored study, and beside a submitted one
        with for_users():
            restore_arrays(Store(folder.parents[1] if folder.parent.name == "studies" else folder), arrays)
    edits = Overrides(document)
    for override in [overrides] if isinstance(overrides, str) else overrides:
        edits.apply(override)
    try:
        if edits.requests:
            _, axes, adjustments = _read_sections(document, edits.replaced_axes)
            edits.reach_cells(axes, adjustments, folder)
        study = build_study(document, folder, edits.replaced_axes)
        warnings = [*edits.warnings, *check_requests(edits.requests, study.cells), *study.warnings]
        return replace(
            study, warnings=warnings, source=_source_name(source, origin), has_overrides=bool(edits.places)
        )
    except SpaceError as error:
        place = error.place
        if any(place[: len(each)] == each or each[: len(place)] == place for each in edits.places):
            origin += " with --set"
        elif not isinstance(source, Mapping):
            origin += f":{_line(place, lines)}"
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        raise StudyError(f"{origin}: {path}: {error}") from None


def read_source(source: StudySource) -> tuple[bytes, str, Path]:
    """Returns a study's text, its name for messages, and the folder that its paths are relative to."""
    if isinstance(source, Mapping):
        try:
            return (
                json.dumps(without_arrays(source), default=_plain, ensure_ascii=False).encode(),
                "study",
                Path.cwd(),
            )
        except (TypeError, ValueError, RecursionError, OSError) as error:
            raise StudyError(f"study: {error}") from None
    path = Path(source).expanduser()
    if not path.is_file() and str(source).lower() in recipes.names():
        return recipes.text(str(source)).encode(), f"recipe {source}", Path.cwd()
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1), str(source), path.absolute().parent
    except OSError as error:
        raise StudyError(
            f"cannot read {source}: {error.strerror}. {recipes.suggestion(str(source))}"
        ) from None


def _source_name(source: StudySource, origin: str) -> str:
    if isinstance(source, Mapping):
        return ""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() and origin == str(source) else origin.lower()


def _plain(value: Any) -> Any:
    """Converts for JSON the paths, ranges and NumPy values that a program may put in a mapping."""
    if isinstance(value, range | Mapping):
        return list(value[: MAX_RUNS + 1]) if isinstance(value, range) else dict(value)
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _line(place: Place, lines: dict[Place, int]) -> int:
    """Returns the line of `place`, or of the nearest section around it that was typed."""
    by_path = {".".join(map(str, each)): line for each, line in lines.items()}
    paths = (".".join(map(str, place[:length])) for length in range(len(place), -1, -1))
    return next(by_path[path] for path in paths if path in by_path)


def _read_sections(document: Tree, replaced_axes: set[str]) -> tuple[StudySpec, Axes, list[Adjustment]]:
    try:
        spec = StudySpec.model_validate(document)
    except ValidationError as error:
        known = [path.replace("seed_plan", "seeds") for path in field_paths(StudySpec) if path != "seed_plan"]
        known += [f"base.{key}" for key in RunConfig.model_fields]
        raise first_problem(error, known) from None
    _check_size(spec)
    if spec.search and spec.search.seed in spec.seeds:
        raise SpaceError(("search", "seed"), "the search needs a seed of its own, not one of `seeds`")
    axes = read_axes(spec.axes, spec.ablate.arms if spec.ablate else [])
    adjustments = [
        read_adjustment(number, each.where, each.set, axes, replaced_axes)
        for number, each in enumerate(spec.adjust)
    ]
    return spec, axes, adjustments


def as_study(study: Study | StudySource) -> Study:
    """Returns a study that is loaded already, and loads any other."""
    return study if isinstance(study, Study) else load_study(study)


def build_study(document: Tree, folder: Path, replaced_axes: set[str]) -> Study:
    """Returns the study that a parsed file describes. Raises SpaceError with the place at fault.

    Overrides have their whole effect in `document`, so another process gets the same cells from it.
    """
    spec, axes, adjustments = _read_sections(document, replaced_axes)
    layout = table_layout(spec.table, axes)
    if spec.seed_plan and not any(len(axes[axis]) > 1 for axis in layout.baseline):
        raise SpaceError(
            ("seeds",),
            "looks compare cells with a baseline: name it under table.baseline, on an axis with two or more "
            "labels, or list the seeds, as in [0, 1, 2]",
        )
    published = published_figures(spec.published, axes, replaced_axes)
    tuned_before(spec.tuned, axes, replaced_axes)  # refuses an unknown axis or label
    cells = build_cells(spec.base, axes, adjustments, folder)
    if spec.search:
        cells = with_spaces(cells, spec.search)
    warnings = check_labels(spec.base, axes, adjustments, cells) + empty_view_warnings(spec.base, cells)
    warnings += tune_in_warnings(cells)
    check_every_arm_matters(cells, axes)
    for cell in cells:
        if shared := [path for path in cell.samples if path in axes]:
            raise SpaceError(("axes", shared[0]), "a searched setting has this name too; choose another")
        if (spec.resources.finetune.workers or 1) > 1 and not cell.config.method_class.data_parallel:
            raise SpaceError(
                ("resources", "finetune", "workers"), f"{cell.config.method.name} runs on one worker only"
            )
        objective = cell.config.objective_class if cell.config.pretrain else None
        if (spec.resources.pretrain.workers or 1) > 1 and objective and not objective.data_parallel:
            raise SpaceError(
                ("resources", "pretrain", "workers"), f"{objective.__name__} runs on one worker only"
            )
    _check_measurable(spec, cells)
    layout = with_measure(layout, spec.table.measure, cells)
    return Study(document, folder, spec, axes, cells, layout, published, replaced_axes, warnings)


def typed_settings(document: Tree) -> dict[frozenset[tuple[str, str]], Tree]:
    """Returns what a parsed file types for each cell, by the cell's labels. Raises SpaceError."""
    spec, axes, adjustments = _read_sections(document, replaced_axes=set(document.get("axes") or ()))
    return {
        frozenset((arm.axis, arm.label) for arm in arms): settings
        for arms, _, settings in typed_cells(spec.base, axes, adjustments)
    }


def with_settings(study: Study, settings: Mapping[Cell, Values]) -> Study:
    """Returns the study as if these settings, by path, had been typed for its cells. Raises SpaceError."""
    cells = []
    for cell in study.cells:
        own = settings.get(cell, {})
        cells.append(
            Cell(cell.arms, cell.adjustments, patched(cell.settings, own), cell.folder, cell.configure(own))
        )
    return replace(study, cells=with_spaces(cells, study.spec.search) if study.spec.search else cells)


def _check_measurable(spec: StudySpec, cells: list[Cell]) -> None:
    if spec.table.metric.startswith("second") and not any(cell.config.data.second_test for cell in cells):
        raise SpaceError(("table", "metric"), "there is no second test set; set base.data.second_test")
    if "published" in spec.table.extras and not spec.published:
        raise SpaceError(("table", "extras"), "there are no published figures; add a `published` section")
    for cell in cells:
        check_jacobian(spec, cell.config.data.info.classes)


def check_jacobian(spec: StudySpec, classes: int) -> None:
    if spec.theory and spec.theory.jacobian and spec.theory.jacobian.images * classes > MAX_JACOBIAN_ROWS:
        most = MAX_JACOBIAN_ROWS // classes
        raise SpaceError(("theory", "jacobian", "images"), f"with {classes} classes the limit is {most:,}")


def _check_size(spec: StudySpec) -> None:
    if len(spec.axes) > 20:
        raise SpaceError(("axes",), f"{len(spec.axes)} axes; the limit is 20")
    cells = math.prod(len(arms) for arms in spec.axes.values() if isinstance(arms, list | dict))
    cells *= len(spec.ablate.arms) if spec.ablate else 1
    if cells > MAX_CELLS:
        raise SpaceError(("axes",), f"{cells:,} cells; the limit is {MAX_CELLS:,}")
    trials = 0
    if spec.search:
        paths = spec.search.space if isinstance(spec.search.space, dict) else ["default"]
        trials = spec.search.trials * len({Stage.of(path) for path in paths})
    if (runs := cells * (len(spec.seeds) + trials)) > MAX_RUNS:
        place = ("search", "trials") if trials > len(spec.seeds) else ("seeds",)
        raise SpaceError(place, f"{runs:,} runs in all; the limit is {MAX_RUNS:,}")
