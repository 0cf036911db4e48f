"""Reads a run's measures: those of its curves, and those that were taken later from its kept weights."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from statistics import fmean
from typing import NamedTuple

from ..errors import StudyError
from .columns import AT_SELECTED_EPOCH, MEASURES, MEASURES_OF_TOP5, TEST_SIZES, column_of
from .folders import Store
from .manifest import MeasureFacts, TableLayout
from .records import JobKind, Result, Row, Status

SCORES_FILE = "scores.json"  # in a scoring job's folder: rows like those of the curves
CONFUSION_FILE = "confusion.json"  # in a final run's folder, or in that of its scoring job
LAST = "last"  # names the weights of the last epoch, which a run keeps only for a user's measures

_VERSIONED = re.compile(r"(?P<column>test2?_(?P<measure>\w+))@(?P<version>[0-9a-f]{12})(?P<head>(/.*)?)")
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
    return f"{run_key}/{hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]}"


def reported(store: Store, key: str | None, result: Result, ensemble: bool, measures: Measures) -> Reported:
    """Returns a run's columns of runs.csv, for every metric and measure that it has, and its curves.

    With `ensemble`, the plain names hold the ensemble's measures.
    """
    curves = store.folder(JobKind.RUN, key).curves() if key else []
    curves, fault = current(curves, measures), None
    if key and result.status == Status.DONE and _has_gaps(curves, measures):
        scoring = store.folder(JobKind.SCORES, scoring_key(key, result, measures))
        if (later := scoring.read_json(SCORES_FILE)) is None and (ended := scoring.result()):
            fault = f"scoring its kept weights failed: {ended.error}"
        for row in current(later or [], measures):
            curves[row["epoch"] - 1] = row | curves[row["epoch"] - 1]
    if ensemble:
        result, curves = result.of_ensemble(), list(map(as_ensemble, curves))
    columns = result.as_json() | ({"error": fault} if fault else {})
    if result.status == Status.DONE and result.selected_epoch and curves:
        selected = curves[result.selected_epoch - 1]
        columns |= {name: selected.get(name) for name in AT_SELECTED_EPOCH}
        rows = [row for row in curves if not row.get("preparatory")] or curves[-1:]
        for measure in ("accuracy", *MEASURES, *measures):
            is_loss = measure == "ece" or (measure in measures and measures[measure].lower_is_better)
            columns |= _by_metric(rows, selected, measure, is_loss)
    return Reported(columns, curves)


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
    return layout.model_copy(
        update={"metric": metric, "measure": measure, "lower_is_better": lower_is_better}
    )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _has_gaps(curves: list[Row], measures: Measures) -> bool:
    wanted = {f"test_{name}" for name in (*MEASURES, *measures)}
    return any(not wanted <= row.keys() for row in curves)


def _by_metric(rows: list[Row], selected: Row, measure: str, lower_is_better: bool) -> dict[str, float]:
    """Returns one measure's columns. A mean or a best over epochs needs every one of those epochs."""
    curve = column_of("selected", measure)
    found = {
        metric: selected.get(column_of(metric, measure))
        for metric in ("selected", "top5", "second", "second_top5")
    }
    found |= {"knn": selected.get(f"{curve}/knn"), "last": rows[-1].get(curve)}
    if all(curve in row for row in rows[-10:]):
        found["last10"] = fmean(row[curve] for row in rows[-10:])
    with suppress(KeyError):
        found["oracle"] = (min if lower_is_better else max)(map(itemgetter(curve), rows))
    return {column_of(metric, measure): value for metric, value in found.items() if value is not None}


def current(rows: list[Row], measures: Measures) -> list[Row]:
    """Takes the version off a plug-in's `test_NAME@VERSION`, and drops the values of any other version."""
    for stored in set[str]().union(*rows):
        if match := _VERSIONED.fullmatch(stored):
            facts = measures.get(match["measure"])
            for row in rows:
                if (
                    (value := row.pop(stored, None)) is not None
                    and facts
                    and facts.version == match["version"]
                ):
                    row[match["column"] + match["head"]] = value
    return rows


def as_ensemble(row: Row) -> Row:
    """Puts the ensemble's measures under the plain names, and the single network's under `/single`."""
    for name in [name for name in row if "/" not in name and name.startswith(("val_", "test_", "test2_"))]:
        if f"{name.partition('_')[0]}_acc/ensemble" in row:
            row[f"{name}/single"] = row.pop(name)
    for name in [name for name in row if name.endswith("/ensemble") and name.startswith(("val_", "test"))]:
        row[name.removesuffix("/ensemble")] = row[name]
    return row
