"""Tells a user when a changed default makes new work, and which values keep the runs that the store has."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import combinations
from textwrap import indent

import yaml
from pydantic import BaseModel, ValidationError

from search_spaces.paths import (
    MISSING,
    SpaceError,
    Tree,
    Values,
    leaves,
    merged,
    patched,
    read,
    within,
    write,
)
from search_spaces.ranges import Range
from search_spaces.writers import wheres
from trainables.baseline import rows_of
from trainables.config import InputError
from trainables.run_config import FILE_PATHS, RunConfig

from ..config.cells import Cell, resolved_cells
from ..config.loading import Study, typed_settings, with_settings
from ..config.spec import StudySpec, read_sections
from ..config.yaml_file import parse_yaml
from ..errors import StudyError
from ..search.rungs import ladder, settled, shapes_of
from ..store.facts import Stage
from ..store.folders import Folder
from ..store.manifest import Manifest
from ..store.records import MANIFEST_FILE, RESOLVED_FILE
from .cost import Tally, tally
from .plan import Plan

_Labels = frozenset[tuple[str, str]]


def changed_defaults_notice(plan: Plan, left: Tally) -> str | None:
    """Returns what keeps the work that changed defaults set aside. `left` is the plan's tally.

    It compares with the study's last run, so it must be asked before this one is recorded.
    """
    if not left.new_jobs:
        return None
    study = plan.study
    try:
        by_cell = _former_values(study, plan.store.folder("studies", study.name))
        former = list(_former_of_study(plan, by_cell))
        # The study's own settings are named only if they keep more, since the store does not record them.
        counts = range(0 if by_cell else 1, len(former) + 1)
        options = [dict(each) for count in counts for each in combinations(former, count)]
        kept = [(_finished_with(plan, by_cell, each), each) for each in options]
    except (SpaceError, StudyError, InputError, ValidationError):  # the study was edited, and they do not fit
        return None
    finished, of_study = max(kept, key=lambda each: each[0], default=(0, {}))
    if (unused := finished - left.cached.total()) <= 0:
        return None
    paths = dict.fromkeys([*(path for values in by_cell.values() for path in values), *of_study])
    additions = yaml.safe_dump(
        _nested(of_study) | _additions(study, by_cell),
        default_flow_style=None,
        sort_keys=False,
        allow_unicode=True,
    )
    return (
        f"the default of {', '.join(paths)} has changed since this study last ran, so {unused:,} finished "
        f"job(s) are not reused. To keep them, add the old values to the study:\n{indent(additions, '  ')}"
    ).rstrip()


def former_settings(study: Study, folder: Folder) -> Tree:
    """Returns the `base` and `adjust` that give the cells the defaults with which `folder`'s study ran."""
    return _additions(study, _former_values(study, folder))


def _nested(values: Values) -> Tree:
    """Returns the values as sections. The paths inside a `search.space` stay whole."""
    tree: Tree = {}
    for path, value in values.items():
        write(tree, path, value)
    return tree


def _finished_with(plan: Plan, by_cell: dict[Cell, Values], of_study: Values) -> int:
    """Returns how many of the study's jobs the store holds, if these values are spelt out."""
    return tally(Plan(_spelt_out(plan.study, by_cell, of_study), plan.store)).cached.total()


def _spelt_out(study: Study, by_cell: dict[Cell, Values], of_study: Values) -> Study:
    spec = StudySpec.model_validate(merged(study.document, _nested(of_study)))
    return with_settings(replace(study, spec=spec), by_cell)


def _former_of_study(plan: Plan, by_cell: dict[Cell, Values]) -> Iterator[tuple[str, object]]:
    """Yields the study's own former values. Each multiplies the plans to try, so none that is idle."""
    search = plan.study.spec.search
    folder = plan.store.folder("studies", plan.study.name)
    former = dict(_former_of_section(plan.study.spec)) if folder.read("study.yaml") else {}
    yield from (each for each in former.items() if not within(each[0], "search"))
    if not search or not plan.history.absent(plan.searches.values()):
        return
    if search.pretrain and not search.has_default_space:
        former["search.pretrain"] = False  # it added only to the default space
    spelt_out = _spelt_out(plan.study, by_cell, {})
    if ranges := _former_ranges(spelt_out, folder):
        former["search.space"] = {"default": True} | ranges
    now = _searched(spelt_out)
    for path, value in former.items():
        with suppress(SpaceError):  # a typed range is refused where an arm sets the same
            if within(path, "search") and _searched(_spelt_out(plan.study, by_cell, {path: value})) != now:
                yield path, value


def _former_ranges(study: Study, folder: Folder) -> Values:
    """Returns the ranges that the default space had when the study ran, where it has others now."""
    text, manifest = folder.read("study.yaml"), folder.load(MANIFEST_FILE, Manifest)
    if not text or not manifest:
        return {}
    now, before = study.spec.search, read_sections(parse_yaml(text, "study.yaml")[0])[0].search
    if not (now and before and now.has_default_space and before.has_default_space):
        return {}
    stored = {frozenset(cell.labels.items()): cell.space for cell in manifest.cells}
    return {
        path: {kind: values}
        for cell in study.cells
        for path, (kind, values) in stored.get(frozenset(cell.labels.items()), {}).items()
        if path not in now.typed_ranges | before.typed_ranges
        if (cell.variation.space | cell.borrowed).get(path) != Range(kind, tuple(values))
    }


def _searched(study: Study) -> list[object]:
    """Returns what the `search` section comes to in each cell: its ranges, its rungs and its encoders."""
    search = study.spec.search
    assert search
    return [
        (
            cell.variation.space,
            search.score,
            cell.config.on_vectors and search.folds,
            ladder(settled(search, shapes_of(cell)), shapes_of(cell)),
            cell.encoder_space and search.trials_of(Stage.PRETRAIN),
        )
        for cell in study.cells
    ]


def _former_values(study: Study, folder: Folder) -> dict[Cell, Values]:
    """Returns the settings that each cell left out and still does, and that had another value when it ran."""
    text, resolved = folder.read("study.yaml"), folder.read_json(RESOLVED_FILE)
    if not text or not resolved:
        return {}
    stored: dict[_Labels, Tree] = {frozenset(each["labels"].items()): each["config"] for each in resolved}
    before = parse_yaml(text, "study.yaml")[0]
    typed = [typed_settings(each) for each in (before, study.document)]
    if manifest := folder.load(MANIFEST_FILE, Manifest):  # what a search chose was no default either
        typed.append({frozenset(each.labels.items()): each.runs[-1].values for each in manifest.cells})
        typed.append({frozenset(each.labels.items()): each.space for each in manifest.cells})
    for arm in resolved_cells(*read_sections(before), study.folder) if before.get("ablate") else []:
        ran = dict(leaves(stored.get(labels := frozenset(arm.labels.items()), {})))
        # Nor was what it took from the full arm, if that file still gives the same.
        typed.append({labels: {path: value for path, value in leaves(arm.kept) if ran.get(path) == value}})
    found = {}
    for cell in study.cells:
        if (labels := frozenset(cell.labels.items())) in stored:
            found[cell] = _former_of_cell(cell, stored[labels], [each.get(labels, {}) for each in typed])
    return {cell: values for cell, values in found.items() if values}


def _former_of_cell(cell: Cell, stored: Tree, typed: list[Tree]) -> Values:
    if stored == cell.config.model_dump(mode="json"):
        return {}
    plugins = {path: name for path, name in cell.config.plugins.items() if not within(path, "measures")}
    try:
        former = RunConfig.model_validate(patched(stored, plugins), context={"stored": True})
    except (ValidationError, InputError):  # the cell is of another kind now
        return {}
    others = {*FILE_PATHS, "measures", *cell.samples, *(path for each in typed for path, _ in leaves(each))}
    others |= former.unused_paths() - cell.variation.conditional
    left_out = {
        path: value
        for path, value in leaves(former.model_dump(mode="json"))
        if not any(within(path, each) for each in others)
    }
    values: Values = {}
    while True:  # one value can move another's default, as `batch_size` does that of `min_steps`
        now = cell.configure(values).model_dump(mode="json")
        moved = {path: value for path, value in left_out.items() if read(now, path) not in (value, MISSING)}
        if moved.keys() <= values.keys():
            return values
        values |= moved


def _former_of_section(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yields the study's own settings, such as a search's, that were left out and are off their baseline."""
    rows = rows_of(type(section))
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _former_of_section(value, f"{prefix}{name}.")
        elif name not in section.model_fields_set and value != rows.get(name, value):
            yield f"{prefix}{name}", rows[name]


def _additions(study: Study, by_cell: dict[Cell, Values]) -> Tree:
    """Returns the values as settings of `base`, or as entries of `adjust` if `base` cannot give them."""
    shared: dict[tuple[Cell, ...], Values] = defaultdict(dict)
    base: Values = {}
    distinct = {(path, repr(value)): value for values in by_cell.values() for path, value in values.items()}
    for (path, _), value in distinct.items():
        cells = tuple(cell for cell, values in by_cell.items() if values.get(path, MISSING) == value)
        is_replaced = any(cell.writer_of(path) for cell in cells)
        (shared[cells] if is_replaced or len(cells) < len(study.cells) else base)[path] = value
    adjust = [
        {"where": where, "set": deepcopy(values)}
        for cells, values in shared.items()
        for where in wheres([cell.labels for cell in cells], [cell.labels for cell in study.cells])
    ]
    return {name: section for name, section in {"base": base, "adjust": adjust}.items() if section}
