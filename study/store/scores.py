"""Reads a run's measures: those of its curves, and those that were taken later from its kept weights.

Beside them stands the evidence, which tells `analysis.outcomes` how much a score shows.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from ..errors import StudyError
from .facts import (
    AT_SELECTED_EPOCH,
    MEASURES,
    MEASURES_OF_TOP5,
    TEST_SIZES,
    MeasureFacts,
    Status,
    TableLayout,
    column_of,
)
from .folders import Folder, Store
from .records import JobKind, Result, Row, short_hash

SCORES_FILE = "scores.json"  # in a scoring job's folder: rows like those of the curves
CONFUSION_FILE = "confusion.json"  # in a final run's folder, or in that of its scoring job
PARTS_FILE = "parts.json"  # of a run or its scoring job: rows like the curves', with swings for values
LAST = "last"  # names the weights of the last epoch, which a run keeps only for a user's measures

_MOST_ROWS = 1_000_000
_LEAST_ACCURACIES = 3  # fewer often share a factor with the rows, as 50% does
_VERSIONED = re.compile(r"(?P<column>test2?_(?P<measure>\w+))@(?P<version>[0-9a-f]{12})(?P<suffix>(/.*)?)")
_SYNONYMS = {"balancedaccuracy": "balanced", "f1macro": "macro_f1", "calibrationerror": "ece"}

Measures = Mapping[str, MeasureFacts]
"""A cell's plug-in measures, by their names."""


class Reported(NamedTuple):
    columns: dict[str, object]  # of runs.csv
    curves: list[Row]


def scoring_key(run_key: str, result: Result, measures: Measures) -> str:
    """Returns the key of the job that scores a finished run from its kept weights.

    The run's result is in it, so that a run that was deleted and trained again is scored again.
    """
    ended = {name: value for name, value in result.as_json().items() if name not in TEST_SIZES}
    parts = [ended, {name: each.version for name, each in measures.items()}]
    return f"{run_key}/{short_hash(json.dumps(parts, sort_keys=True).encode())}"


def scoring_of(store: Store, key: str, result: Result, measures: Measures) -> Folder:
    return store.folder(JobKind.SCORES, scoring_key(key, result, measures))


def reported(store: Store, key: str | None, result: Result, ensemble: bool, measures: Measures) -> Reported:
    """Returns a run's columns of runs.csv, for every metric and measure that it has, and its curves.

    With `ensemble`, the plain names hold the ensemble's measures.
    """
    curves = store.folder(JobKind.RUN, key).curves() if key else []
    curves, error = _current(curves, measures), None
    if key and result.status == Status.DONE and _has_gaps(curves, measures):
        scoring = scoring_of(store, key, result, measures)
        if (later := scoring.read_json(SCORES_FILE)) is None and (ended := scoring.result()):
            error = f"scoring its kept weights failed: {ended.error}"
        for row in _current(later or [], measures):
            curves[row["epoch"] - 1] = row | curves[row["epoch"] - 1]
    if ensemble:
        result, curves = result.of_ensemble(), list(map(_as_ensemble, curves))
    columns = result.as_json() | ({"error": error} if error else {})
    if result.status == Status.DONE and result.selected_epoch and curves:
        selected = curves[result.selected_epoch - 1]
        columns |= {name: selected.get(name) for name in AT_SELECTED_EPOCH}
        rows = [row for row in curves if not row.get("preparatory")] or curves[-1:]
        for measure in ("accuracy", *MEASURES, *measures):
            is_loss = measure == "ece" or (measure in measures and measures[measure].lower_is_better)
            columns |= _by_metric(rows, selected, measure, is_loss)
    return Reported(columns, curves)


def final_run(
    store: Store, key: str, result: Result, ensemble: bool, measures: Measures, layout: TableLayout
) -> Reported:
    """Returns a final run as `reported` does, with its evidence for the table's metric and the last epoch."""
    run = reported(store, key, result, ensemble, measures)
    if result.status != Status.DONE or not run.curves:
        return run
    columns = run.columns
    columns["curves/digest"] = _digest(run.curves)
    if columns.get("test/rows") is None:
        columns["test/rows"] = least_rows(row["test_acc"] for row in run.curves if "test_acc" in row)
    saved = store.folder(JobKind.RUN, key).read_json(PARTS_FILE) or []
    if measures or not saved:
        saved += scoring_of(store, key, result, measures).read_json(PARTS_FILE) or []
    by_epoch: dict[object, Row] = {}
    for row in _current(saved, measures):
        by_epoch.setdefault(row["epoch"], {}).update(_as_ensemble(row) if ensemble else row)
    for metric in (layout.metric, "last"):
        # A mean over the last epochs takes the swings of the last, and the oracle those of the selected one.
        epoch = len(run.curves) if metric.startswith("last") else columns.get("selected_epoch")
        if swings := by_epoch.get(epoch, {}).get(_curve_of(metric, layout.measure)):
            columns[f"swings/{column_of(metric, layout.measure)}"] = _as_text(swings)
    return run


def trial_evidence(store: Store, key: str, result: Result) -> dict[str, object]:
    """Returns the swings of a finished trial's validation score, if it recorded them."""
    saved = store.folder(JobKind.RUN, key).read_json(PARTS_FILE) if result.status == Status.DONE else None
    return {"swings/val_score": _as_text(saved[0]["val_score"])} if saved and "val_score" in saved[0] else {}


def confusion_of(store: Store, key: str, result: Result, ensemble: bool, measures: Measures) -> Row | None:
    """Returns a finished run's test images as the lists `true`, `predicted` and `count`."""
    saved = store.folder(JobKind.RUN, key).read_json(CONFUSION_FILE)
    saved = saved or scoring_of(store, key, result, measures).read_json(CONFUSION_FILE) or {}
    return saved.get("ensemble" if ensemble else "")


def showing(
    layout: TableLayout, metric: str, typed: str, plugins: Sequence[Mapping[str, bool]]
) -> TableLayout:
    """Returns the layout with this metric and the measure that `typed` spells, or raises StudyError.

    `plugins` has each cell's own measures, with whether a lower value is better.
    """
    own = {name: lower for cell in plugins for name, lower in cell.items()}
    names = ["accuracy", *MEASURES, *own]
    spellings = {_letters(each): name for name in names for each in (f"test_{name}", name)} | _SYNONYMS
    measure = typed if typed in names else spellings.get(_letters(typed.rpartition(":")[2]))
    if measure is None:
        raise StudyError(
            f"the measure {typed!r} is not one of {', '.join(names)}; a function of your own must first be "
            "listed under `measures` in `base`"
        )
    if metric.endswith("top5") and measure not in MEASURES_OF_TOP5:
        raise StudyError(
            f"{measure} has no top-5 form. The metric {metric} goes with {', '.join(MEASURES_OF_TOP5)}"
        )
    if measure in own and {cell.get(measure) for cell in plugins} != {own[measure]}:
        raise StudyError(f"every cell needs {measure} among its `measures`, with one `lower_is_better`")
    lower_is_better = own.get(measure, measure == "ece")
    return replace(layout, metric=metric, measure=measure, lower_is_better=lower_is_better)


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _has_gaps(curves: list[Row], measures: Measures) -> bool:
    wanted = {f"test_{name}" for name in (*MEASURES, *measures)}
    return any(not wanted <= row.keys() for row in curves)


def _by_metric(rows: list[Row], selected: Row, measure: str, lower_is_better: bool) -> dict[str, float]:
    """Returns one measure's columns. A mean or a best over epochs needs every one of those epochs."""
    curve = column_of("selected", measure)
    at_selected = ("selected", "top5", "second", "second_top5", "knn")
    found = {metric: selected.get(_curve_of(metric, measure)) for metric in at_selected}
    found["last"] = rows[-1].get(curve)
    if all(curve in row for row in rows[-10:]):
        found["last10"] = fmean(row[curve] for row in rows[-10:])
    with suppress(KeyError):
        found["oracle"] = (min if lower_is_better else max)(map(itemgetter(curve), rows))
    return {column_of(metric, measure): value for metric, value in found.items() if value is not None}


def _current(rows: list[Row], measures: Measures) -> list[Row]:
    """Takes the version off a plug-in's `test_NAME@VERSION`, and drops the values of any other version."""
    for match in filter(None, map(_VERSIONED.fullmatch, set[str]().union(*rows))):
        facts = measures.get(match["measure"])
        is_current = facts and facts.version == match["version"]
        for row in rows:
            if (value := row.pop(match.string, None)) is not None and is_current:
                row[match["column"] + match["suffix"]] = value
    return rows


def _as_ensemble(row: Row) -> Row:
    """Puts the ensemble's measures under the plain names, and the single network's under `/single`."""
    for name in [name for name in row if "/" not in name and name.startswith(("val_", "test_", "test2_"))]:
        if f"{name.partition('_')[0]}_acc/ensemble" in row:
            row[f"{name}/single"] = row.pop(name)
    for name in [name for name in row if name.endswith("/ensemble") and name.startswith(("val_", "test"))]:
        row[name.removesuffix("/ensemble")] = row[name]
    return row


def least_rows(accuracies: Iterable[float]) -> int | None:
    """Returns the fewest test rows that can give these accuracies, or None if they are too few to tell."""
    rows, distinct = 1, set(accuracies)
    for accuracy in distinct:
        share = Fraction(accuracy / 100).limit_denominator(_MOST_ROWS)
        rows = math.lcm(rows, share.denominator)
        if rows > _MOST_ROWS or abs(100 * share - accuracy) > 1e-12:
            return None
    return rows if len(distinct) >= _LEAST_ACCURACIES else None


def _curve_of(metric: str, measure: str) -> str:
    if metric in ("top5", "second", "second_top5"):
        return column_of(metric, measure)
    return column_of("selected", measure) + ("/knn" if metric == "knn" else "")


def _digest(curves: list[Row]) -> str:
    """Returns a digest of the first and last epochs' numbers. Five digits hide the order of a sum."""
    numbers = [
        sorted((name, f"{value:z.5g}") for name, value in row.items() if name != "seconds")
        for row in (curves[0], curves[-1])
    ]
    return "#" + short_hash(json.dumps(numbers).encode())[:12]  # never read as a number


def _as_text(swings: list[float]) -> str:
    return json.dumps(swings, separators=(",", ":"))
