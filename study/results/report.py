"""Builds a study's report: reads the store, has `analysis` write the files, and puts them in place."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from search_spaces.paths import patched

from ..errors import StudyError
from ..imports import own_analysis
from ..store.facts import MEASURES, METRICS, Status
from ..store.folders import Store
from ..store.manifest import Manifest, open_study
from ..store.records import RESOLVED_FILE, SUSPECTS_FILE
from ..store.scores import showing
from ..store.seed_plans import plan_changes
from ..version import release
from .frames import read_frames
from .report_files import ReportFolder
from .several import joined, study_names

if TYPE_CHECKING:
    from analysis import Design, Findings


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
    names, target = study_names([each.path for each in folders]), Store(to)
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
    findings, notes = joined(studies)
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
