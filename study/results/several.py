"""Joins the findings of several studies, for one report over all of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import pandas as pd

from search_spaces.axes import label_of
from search_spaces.paths import leaves

from ..errors import StudyError
from ..imports import own_analysis
from ..store.facts import CellFacts
from .frames import stacked

if TYPE_CHECKING:
    from analysis import Design, Findings

# Frames whose rows belong to no cell, with the column that names their subject.
_NAMED_BY = {"noise": "setting", "theory": "encoder", "theory_curves": "encoder"}


def study_names(folders: Sequence[str]) -> list[str]:
    """Returns a distinct name for each study: its own, with its store's in front where two share one."""
    paths = [
        PurePosixPath(folder.partition("?")[0] if "://" in folder else folder).parts for folder in folders
    ]
    if len(set(folders)) < len(folders):
        raise StudyError(f"{Counter(folders).most_common(1)[0][0]} is given twice")
    own = [path[-1] for path in paths]
    names = [
        name if own.count(name) == 1 else f"{path[-3]}/{name}" for name, path in zip(own, paths, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]


def joined(studies: dict[str, "Findings"]) -> tuple["Findings", list[str]]:
    """Returns one study with the cells of all, and warnings. The first study's layout leads."""
    designs = [each.design for each in studies.values()]
    axes = list(dict.fromkeys(axis for design in designs for axis in design.axes))
    for name, each in studies.items():
        if shared := [axis for axis in axes if axis in each.runs and axis not in each.design.axes]:
            raise StudyError(
                f"{name} searches or records {shared[0]}, which is an axis of another of the studies"
            )
    columns = [
        axis for axis in axes if any(axis in each.columns for each in designs) and axis not in designs[0].rows
    ]
    columns.sort(key=lambda axis: [*designs[0].columns, *axes].index(axis))
    rows = list(
        dict.fromkeys(axis for each in designs for axis in each.rows + each.columns if axis not in columns)
    )
    cells = {name: _on_axes(each.design, axes) for name, each in studies.items()}
    study_axis = ""
    if _must_name_studies(cells, columns):
        study_axis = next(name for name in ("study", "from study", "study/name") if name not in axes)
        axes, rows = [study_axis, *axes], [study_axis, *rows]
        for name, own in cells.items():
            for cell in own:
                cell.labels = {study_axis: name} | cell.labels

    every_cell = [cell for own in cells.values() for cell in own]
    labels = [tuple(cell.labels.values()) for cell in every_cell]
    has_same_components = all(each.components == designs[0].components for each in designs)
    design = replace(
        designs[0],
        name=" + ".join(studies),
        axes={axis: list(dict.fromkeys(cell.labels[axis] for cell in every_cell)) for axis in axes},
        rows=rows,
        columns=columns,
        cells=every_cell,
        configs=dict(
            zip(labels, (config for each in designs for config in each.configs.values()), strict=True)
        ),
        baseline=next((each.baseline for each in designs if each.baseline), {}),
        ours=next((each.ours for each in designs if each.ours), {}),
        compare=[pair for each in designs for pair in each.compare],
        published_source="; ".join(dict.fromkeys(filter(None, (each.published_source for each in designs)))),
        extras=list(dict.fromkeys(extra for each in designs for extra in each.extras)),
        components=designs[0].components if has_same_components else {},
        maths={word: text for each in reversed(designs) for word, text in each.maths.items()},
        studies={tuple(cell.labels.values()): name for name, own in cells.items() for cell in own},
        study_axis=study_axis,
        plan_changes=[change for each in designs for change in each.plan_changes],
    )
    parts = [_frames_of(name, each, cells[name]) for name, each in studies.items()]
    frames = {name: stacked([each[name] for each in parts]) for name in parts[0]}
    frames["confusion"] = frames["confusion"].drop_duplicates()  # two studies may share a run
    warnings = [
        f"The baseline is {design.baseline_name}, although that of {name} is {each.design.baseline_name}."
        for name, each in studies.items()
        if each.design.baseline not in ({}, design.baseline)
    ]
    return own_analysis().Findings(design.recorded_in(frames.pop("runs")), design, **frames), warnings


def _on_axes(design: "Design", axes: list[str]) -> list[CellFacts]:
    """Returns copies of the study's cells, with a label on every axis."""
    return [
        cell.model_copy(update={"labels": _labels(cell, design.configs[design.cell(cell.labels)], axes)})
        for cell in design.cells
    ]


def _labels(cell: CellFacts, config: Mapping[str, object], axes: list[str]) -> dict[str, str]:
    """Returns the cell's label on every axis. One that its study lacks is read from its settings."""
    settings = {path: label_of(value) for path, value in leaves(config) if path in axes}
    if "noise.rate" in settings and not cell.noise_rate:  # the setting has no effect on this kind of noise
        settings["noise.rate"] = "0" if cell.noise == "none" else own_analysis().NO_LABEL
    return {axis: cell.labels.get(axis, settings.get(axis, own_analysis().NO_LABEL)) for axis in axes}


def _must_name_studies(cells: dict[str, list[CellFacts]], columns: list[str]) -> bool:
    """Returns whether two cells have the same labels, or a column would mix the studies' data or noise."""
    labels = [tuple(cell.labels.values()) for own in cells.values() for cell in own]
    tasks: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, own in cells.items():
        for cell in own:
            tasks[tuple(cell.labels[axis] for axis in columns)][name].add(cell.task)
    is_mixed = any(len(set(map(frozenset, by_study.values()))) > 1 for by_study in tasks.values())
    return is_mixed or len(set(labels)) < len(labels)


def _frames_of(study: str, findings: "Findings", cells: list[CellFacts]) -> dict[str, pd.DataFrame]:
    """Returns one study's frames, with the labels that its cells have in the joined table."""
    frames, labels = {"confusion": findings.confusion}, pd.DataFrame([cell.labels for cell in cells])
    own_axes = list(findings.design.axes)
    for name, frame in {"runs": findings.runs, "curves": findings.curves}.items():
        frame = frame.merge(labels, "left", on=own_axes) if own_axes else frame.assign(**cells[0].labels)
        frames[name] = frame[[*labels, *frame.columns.drop(labels.columns)]]
    for name, column in _NAMED_BY.items():
        frame = getattr(findings, name)
        frames[name] = frame.assign(**{column: f"{study}: " + frame[column]}) if len(frame) else frame
    return frames
