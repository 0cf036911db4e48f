"""Joins the findings of several studies, for one report over all of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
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
_OF_CELLS, _OF_JOBS = ("runs", "curves"), ("confusion", "pretraining")


def study_names(folders: Sequence[str]) -> list[str]:
    """Returns a distinct name for each study: its own, with its store's in front where two share one."""
    if len(set(folders)) < len(folders):
        raise StudyError(f"{Counter(folders).most_common(1)[0][0]} is given twice")
    paths = [(each.partition("?")[0] if "://" in each else each).split("/") for each in folders]
    own = Counter(name for *_, name in paths)
    names = [name if own[name] == 1 else f"{store}/{name}" for *_, store, _, name in paths]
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
    in_columns = dict.fromkeys(axis for each in designs for axis in each.columns)
    columns = [axis for axis in in_columns if axis not in designs[0].rows]
    rows = [axis for axis in dict.fromkeys(a for each in designs for a in each.rows) if axis not in columns]
    cells = {name: [_on_axes(c, e.design, axes) for c in e.design.cells] for name, e in studies.items()}
    study_axis = ""
    if _must_name_studies(cells, columns):
        study_axis = next(name for name in ("study", "from study", "study/name") if name not in axes)
        axes, rows = [study_axis, *axes], [study_axis, *rows]
        for name, own in cells.items():
            for cell in own:
                cell.labels = {study_axis: name} | cell.labels

    every_cell = [cell for own in cells.values() for cell in own]
    owners = {tuple(cell.labels.values()): name for name, own in cells.items() for cell in own}
    design = replace(
        designs[0],
        name=" + ".join(studies),
        axes={axis: list(dict.fromkeys(cell.labels[axis] for cell in every_cell)) for axis in axes},
        rows=rows,
        columns=columns,
        cells=every_cell,
        configs=dict(zip(owners, (one for each in designs for one in each.configs.values()), strict=True)),
        baseline=next((each.baseline for each in designs if each.baseline), {}),
        ours=next((each.ours for each in designs if each.ours), {}),
        compare=[pair for each in designs for pair in each.compare],
        published_source="; ".join(dict.fromkeys(filter(None, (each.published_source for each in designs)))),
        extras=list(dict.fromkeys(extra for each in designs for extra in each.extras)),
        components=designs[0].components
        if all(e.components == designs[0].components for e in designs)
        else {},
        maths={word: text for each in reversed(designs) for word, text in each.maths.items()},
        studies=owners,
        study_axis=study_axis,
        plan_changes=[
            f"in {name}, {one}" for name, each in studies.items() for one in each.design.plan_changes
        ],
    )
    frames = {}
    for name in (*_OF_CELLS, *_OF_JOBS, *_NAMED_BY):
        frame = stacked([_frame_of(study, each, name, cells[study]) for study, each in studies.items()])
        frames[name] = frame.drop_duplicates() if name in _OF_JOBS else frame  # studies may share a job
    warnings = [
        f"The baseline is {design.baseline_name}, although that of {name} is {each.design.baseline_name}."
        for name, each in studies.items()
        if each.design.baseline not in ({}, design.baseline)
    ]
    return own_analysis().Findings(design.recorded_in(frames.pop("runs")), design, **frames), warnings


def _on_axes(cell: CellFacts, design: "Design", axes: list[str]) -> CellFacts:
    """Returns a copy with a label on every axis. One that its study lacks is read from its settings."""
    config, nothing = design.configs[design.cell(cell.labels)], own_analysis().NO_LABEL
    settings = {path: label_of(value) for path, value in leaves(config) if path in axes}
    if "noise.rate" in settings and not cell.noise_rate:  # the setting has no effect on this kind of noise
        settings["noise.rate"] = "0" if cell.noise == "none" else nothing
    return cell.model_copy(update={"labels": dict.fromkeys(axes, nothing) | settings | cell.labels})


def _must_name_studies(cells: dict[str, list[CellFacts]], columns: list[str]) -> bool:
    """Returns whether two cells have the same labels, or a column would mix the studies' data or noise."""
    labels = [tuple(cell.labels.values()) for own in cells.values() for cell in own]
    tasks: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, own in cells.items():
        for cell in own:
            tasks[tuple(cell.labels[axis] for axis in columns)][name].add(cell.task)
    is_mixed = any(len(set(map(frozenset, by_study.values()))) > 1 for by_study in tasks.values())
    return is_mixed or len(set(labels)) < len(labels)


def _frame_of(study: str, findings: "Findings", name: str, cells: list[CellFacts]) -> pd.DataFrame:
    """Returns one of a study's frames, with the names that its rows have in the joined report."""
    frame: pd.DataFrame = getattr(findings, name)
    if name in _OF_CELLS:
        labels, own_axes = pd.DataFrame([cell.labels for cell in cells]), list(findings.design.axes)
        frame = frame.merge(labels, "left", on=own_axes) if own_axes else frame.assign(**cells[0].labels)
        return frame[[*labels, *frame.columns.drop(labels.columns)]]
    column = _NAMED_BY.get(name)
    return frame.assign(**{column: f"{study}: " + frame[column]}) if column and len(frame) else frame
