"""Joins the findings of several studies, for one report over all of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import pandas as pd

from search_spaces.axes import label_of
from search_spaces.paths import leaves

from ..errors import StudyError
from ..imports import own_analysis

if TYPE_CHECKING:
    from analysis import CellFacts, Design, Findings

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
    analysis, designs = own_analysis(), [each.design for each in studies.values()]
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
    cells = {
        name: [replace(cell, labels=_labels(cell, axes)) for cell in each.design.cells]
        for name, each in studies.items()
    }
    study_axis = ""
    if _must_name_studies(cells, columns):
        study_axis = next(name for name in ("study", "from study", "study/name") if name not in axes)
        axes, rows = [study_axis, *axes], [study_axis, *rows]
        for name, own in cells.items():
            own[:] = [replace(cell, labels={study_axis: name} | cell.labels) for cell in own]

    every_cell = [cell for own in cells.values() for cell in own]
    design = replace(
        designs[0],
        name=" + ".join(studies),
        axes={axis: list(dict.fromkeys(cell.labels[axis] for cell in every_cell)) for axis in axes},
        rows=rows,
        columns=columns,
        cells=every_cell,
        baseline=next((each.baseline for each in designs if each.baseline), {}),
        published_source="; ".join(dict.fromkeys(filter(None, (each.published_source for each in designs)))),
        extras=list(dict.fromkeys(extra for each in designs for extra in each.extras)),
        components=designs[0].components
        if all(each.components == designs[0].components for each in designs)
        else {},
        maths={word: text for each in reversed(designs) for word, text in each.maths.items()},
        studies={tuple(cell.labels.values()): name for name, own in cells.items() for cell in own},
        study_axis=study_axis,
        looks={
            tuple(cell.labels.values()): each.design.looks[own]
            for name, each in studies.items()
            for own, cell in zip(each.design.facts, cells[name], strict=True)
            if own in each.design.looks
        },
        plan_changes=[change for each in designs for change in each.plan_changes],
    )
    runs, curves = (
        _stacked(
            [_relabelled(getattr(each, frame), each.design, cells[name]) for name, each in studies.items()],
            axes,
        )
        for frame in ("runs", "curves")
    )
    others = {
        frame: _stacked([_of_study(getattr(each, frame), column, name) for name, each in studies.items()], [])
        for frame, column in _NAMED_BY.items()
    }
    # These rows belong to a run, which two studies may share.
    others["confusion"] = _stacked([each.confusion for each in studies.values()], []).drop_duplicates()
    findings = analysis.Findings(design.recorded_in(runs), design, curves, **others)
    return findings, _other_baselines(studies, design)


def _labels(cell: "CellFacts", axes: list[str]) -> dict[str, str]:
    """Returns the cell's label on every axis. One that its study lacks is read from its settings."""
    settings = {path: label_of(value) for path, value in leaves(cell.config) if path in axes}
    if "noise.rate" in settings and not cell.noise_rate:  # the setting has no effect on this kind of noise
        settings["noise.rate"] = "0" if cell.noise == "none" else own_analysis().NO_LABEL
    return {axis: cell.labels.get(axis, settings.get(axis, own_analysis().NO_LABEL)) for axis in axes}


def _must_name_studies(cells: dict[str, list["CellFacts"]], columns: list[str]) -> bool:
    """Returns whether two cells have the same labels, or a column would mix the studies' data or noise."""
    labels = [tuple(cell.labels.values()) for own in cells.values() for cell in own]
    tasks: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, own in cells.items():
        for cell in own:
            tasks[tuple(cell.labels[axis] for axis in columns)][name].add(cell.task)
    is_mixed = any(len(set(map(frozenset, by_study.values()))) > 1 for by_study in tasks.values())
    return is_mixed or len(set(labels)) < len(labels)


def _relabelled(frame: pd.DataFrame, design: "Design", cells: list["CellFacts"]) -> pd.DataFrame:
    """Returns one study's runs or curves with the labels that its cells have in the joined table."""
    labels = pd.DataFrame([cell.labels for cell in cells])
    if not design.axes:
        return frame.assign(**cells[0].labels)
    return frame.merge(labels, "left", on=list(design.axes))


def _of_study(frame: pd.DataFrame, column: str, study: str) -> pd.DataFrame:
    return frame.assign(**{column: f"{study}: " + frame[column]}) if len(frame) else frame


def _stacked(frames: list[pd.DataFrame], first: list[str]) -> pd.DataFrame:
    whole = pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)
    return whole[[*first, *(column for column in whole if column not in first)]]


def _other_baselines(studies: dict[str, "Findings"], design: "Design") -> list[str]:
    return [
        f"The baseline is {design.baseline_name}, although that of {name} is {each.design.baseline_name}."
        for name, each in studies.items()
        if each.design.baseline not in ({}, design.baseline)
    ]
