"""Switches a report to another measure, and reads the runs' confusion matrices."""

import pandas as pd

from ..errors import StudyError
from ..store.facts import MEASURES, METRICS
from ..store.folders import Store
from ..store.manifest import CellEntry, Manifest, RunEntry, result_of
from ..store.records import JobKind, Status
from ..store.scores import CONFUSION_FILE, scoring_key, showing


def switch(manifest: Manifest, metric: str | None, measure: str | None) -> None:
    """Puts `--metric` and `--measure` in place of the study's own, where they are given."""
    layout = manifest.layout
    if metric and metric.lower() not in METRICS:
        hint = f"; write --measure {metric}" if metric.lower() in MEASURES else ""
        raise StudyError(f"the metric {metric!r} is not one of {', '.join(METRICS)}{hint}")
    directions = [
        {name: each.lower_is_better for name, each in cell.measures.items()} for cell in manifest.cells
    ]
    manifest.layout = showing(
        layout, (metric or layout.metric).lower(), measure or layout.measure, directions
    )


def confusion_counts(store: Store, manifest: Manifest) -> pd.DataFrame:
    """Counts each final run's test images by true and predicted class. An absent pair has no row."""
    finals = {
        (run.key, cell.ensemble): (cell, run)
        for cell in manifest.cells
        for run in cell.runs
        if run.role == "final" and run.key
    }
    found = store.read_each(lambda pair: _counts(store, *pair), finals.values())
    frames = [
        pd.DataFrame({"key": key, "ensemble": ensemble, **counts})
        for (key, ensemble), counts in zip(finals, found, strict=True)
        if counts
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _counts(store: Store, cell: CellEntry, run: RunEntry) -> dict[str, list[int]] | None:
    assert run.key
    if (result := result_of(store, run)).status != Status.DONE:
        return None
    by_head = store.folder(JobKind.RUN, run.key).read_json(CONFUSION_FILE)
    if by_head is None:
        scoring = store.folder(JobKind.SCORES, scoring_key(run.key, result, cell.measures))
        by_head = scoring.read_json(CONFUSION_FILE) or {}
    counts: dict[str, list[int]] | None = by_head.get("ensemble" if cell.ensemble else "")
    return counts
