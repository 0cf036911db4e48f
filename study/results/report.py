"""Builds the report of one study or several: reads the store, and puts `analysis`'s files in place."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from search_spaces.axes import label_of
from search_spaces.paths import leaves, patched

from ..errors import StudyError
from ..imports import own_analysis
from ..store.facts import MEASURES, METRICS, CellFacts, Status
from ..store.folders import Store
from ..store.manifest import Manifest, open_study
from ..store.records import RESOLVED_FILE, SUSPECTS_FILE
from ..store.scores import showing
from ..store.seed_plans import plan_changes
from ..version import release
from .frames import read_frames, stacked
from .report_files import ReportFolder

if TYPE_CHECKING:
    from analysis import Design, Findings

# Frames whose rows belong to no cell, with the column that names their subject.
_NAMED_BY = {"noise": "setting", "theory": "encoder", "theory_curves": "encoder"}
_OF_CELLS, _OF_JOBS = ("runs", "curves"), ("confusion", "pretraining")


@dataclass(frozen=True)
class StudyResult:
    """A study's report. `runs`, `curves` and `table` are what the CSV files of those names hold."""

    directory: Path | str  # a URI where the store is not a folder
    runs: pd.DataFrame
    curves: pd.DataFrame
    table: pd.DataFrame
    text: str  # the table as it is printed
    report: str  # where the files are
    warnings: list[str]
    findings: "Findings"  # what the functions of `analysis` take

    @property
    def theory_faults(self) -> list[str]:
        return [
            f"the theory of {row['encoder']} is {row['status']}: {row['error']}"
            for row in self.findings.theory.to_dict("records")
            if not Status(row["status"]).is_settled
        ]

    @property
    def complete(self) -> bool:
        """Whether nothing is missing or failed. Divergence is a result, not a failure."""
        is_open = any(each.verdict == "open" for each in self.findings.contrasts.values())
        has_ended = all(Status(each).is_settled for each in self.runs["status"])
        # A finished run has an error only if scoring its kept weights failed.
        is_unscored = self.runs.loc[self.runs["status"] == Status.DONE, "error"].notna().any()
        return has_ended and not (self.theory_faults or is_open or is_unscored)


def report_study(
    study_dir: str | Path,
    to: str | Path | None = None,
    metric: str | None = None,
    *,
    measure: str | None = None,
    redraw: bool = True,
) -> StudyResult:
    """Rebuilds `report/` from the store, also for an unfinished study.

    `to` is another place for it, and `metric` and `measure` replace those of the study's `table`. Without
    `redraw`, a report that is up to date is left as it is. A file that the user wrote or edited is never
    overwritten: the report's version goes beside it, and `warnings` says so.
    """
    store, manifest = open_study(study_dir)
    folder, layout = store.folder("studies", manifest.name), manifest.layout
    findings = _findings(store, manifest, metric or layout.metric, measure or layout.measure)

    # The stamp changes whenever anything that the report shows has changed.
    outcomes = findings.runs.to_csv() + findings.theory.to_csv() + ("ranked" if findings.suspects else "")
    stamp = hashlib.sha256((release() + manifest.model_dump_json() + outcomes).encode()).hexdigest()
    place = ReportFolder(Store(to).root if to else folder / "report", is_own=not to, stores=[store])
    if redraw or not place.is_current(stamp):
        with place.writing(stamp) as staging:
            own_analysis().write_report(findings, staging, "review.html" in place.folder.names())
            if any(cell.space for cell in manifest.cells):
                from .optuna_journal import write_journal

                write_journal(store, manifest, staging / "optuna.journal")
    return _result(findings, folder.path, place, [])


def report_studies(
    study_dirs: Sequence[str | Path], to: str | Path, metric: str | None = None, *, measure: str | None = None
) -> StudyResult:
    """Writes one report over several studies into `to`. They may be in different stores.

    Cells of different studies are paired or ranked only where their data and noise are the same.
    """
    if isinstance(study_dirs, str | Path) or len(study_dirs) < 2:
        raise StudyError("give a list of at least two studies; `report_study` takes one")
    opened = [open_study(each) for each in study_dirs]
    folders = [store.folder("studies", manifest.name) for store, manifest in opened]
    names, target = _study_names([each.path for each in folders]), Store(to)
    if target.root.path in [(folder / "report").path for folder in folders]:
        raise StudyError(f"--to {to} is one study's own report; choose another folder")
    warnings, lead, studies = [], opened[0][1].layout, {}
    wanted = metric or lead.metric, measure or lead.measure
    for name, (store, manifest) in zip(names, opened, strict=True):
        own = manifest.layout.metric, manifest.layout.measure
        if (metric or own[0], measure or own[1]) != wanted:
            warnings.append(
                f"{name} is shown with the first study's metric and measure ({', '.join(wanted)}), not with "
                f"its own ({', '.join(own)}). --metric and --measure choose others."
            )
        try:
            studies[name] = _findings(store, manifest, *wanted)
        except StudyError as error:
            raise StudyError(f"{name}: {error}") from None
    findings, notes = _joined(studies)
    place = ReportFolder(target.root, is_own=False, stores=[store for store, _ in opened])
    with place.writing("several studies") as staging:
        own_analysis().write_report(findings, staging)
    return _result(findings, target.root.path, place, warnings + notes)


def _result(findings: "Findings", folder: str, place: ReportFolder, warnings: list[str]) -> StudyResult:
    frames, text = (findings.runs, findings.curves, findings.summary), own_analysis().printed(findings)
    warnings = warnings + own_analysis().cautions(findings) + place.warnings()
    directory = folder if "://" in folder else Path(folder)
    return StudyResult(directory, *frames, text, place.folder.path, warnings, findings)


def design_of(manifest: Manifest, **more: object) -> "Design":
    """Returns the manifest in the form that `analysis` takes."""
    own = {name: getattr(manifest, name) for name in ("axes", "cells", "name", "published_source")}
    design: Design = own_analysis().Design(**asdict(manifest.layout), **own, **more)
    return design


def _findings(store: Store, manifest: Manifest, metric: str, measure: str) -> "Findings":
    """Returns the study's findings under this metric and measure, which it puts into the manifest."""
    if metric.lower() not in METRICS:
        hint = f"; write --measure {metric}" if metric.lower() in MEASURES else ""
        raise StudyError(f"the metric {metric!r} is not one of {', '.join(METRICS)}{hint}")
    folder, changes = store.folder("studies", manifest.name), plan_changes(store, manifest)
    own = [{name: each.lower_is_better for name, each in cell.measures.items()} for cell in manifest.cells]
    manifest.layout = showing(manifest.layout, metric.lower(), measure, own)
    typed = {tuple(each["labels"].values()): each["config"] for each in folder.read_json(RESOLVED_FILE) or []}
    winners = {tuple(cell.labels.values()): cell.runs[-1].values for cell in manifest.cells}
    configs = {cell: patched(typed.get(cell, {}), values) for cell, values in winners.items()}
    design, frames = design_of(manifest, configs=configs, plan_changes=changes), read_frames(store, manifest)
    runs, suspects = design.recorded_in(frames.pop("runs")), None
    saved = folder.read_json(SUSPECTS_FILE)
    if saved and set(saved["keys"]) <= set(runs["key"]):  # else the study has changed since
        suspects = own_analysis().Suspects.from_saved(saved)
    findings: Findings = own_analysis().Findings(runs, design, **frames, suspects=suspects)
    return findings


def _study_names(folders: Sequence[str]) -> list[str]:
    """Returns a distinct name for each study: its own, with its store's in front where two share one."""
    if len(set(folders)) < len(folders):
        raise StudyError(f"{Counter(folders).most_common(1)[0][0]} is given twice")
    paths = [(each.partition("?")[0] if "://" in each else each).split("/") for each in folders]
    own = Counter(name for *_, name in paths)
    names = [name if own[name] == 1 else f"{store}/{name}" for *_, store, _, name in paths]
    return [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]


def _joined(studies: dict[str, "Findings"]) -> tuple["Findings", list[str]]:
    """Returns one study with the cells of all, and warnings. The first study's layout leads."""
    designs = [each.design for each in studies.values()]
    lead, axes = designs[0], list(dict.fromkeys(axis for design in designs for axis in design.axes))
    for name, each in studies.items():
        if shared := [axis for axis in axes if axis in each.runs and axis not in each.design.axes]:
            raise StudyError(
                f"{name} searches or records {shared[0]}, which is an axis of another of the studies"
            )
    in_columns = dict.fromkeys(axis for each in designs for axis in each.columns)
    columns = [axis for axis in in_columns if axis not in lead.rows]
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
        lead,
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
        components=lead.components if all(each.components == lead.components for each in designs) else {},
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
