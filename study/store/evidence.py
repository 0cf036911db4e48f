"""The columns of runs.csv that tell how much a run's score shows. `analysis.outcomes` reads them."""

import hashlib
import json
import math
from collections.abc import Iterable
from fractions import Fraction

from .columns import column_of
from .folders import Store
from .manifest import TableLayout
from .records import JobKind, Result, Row, Status
from .scores import Measures, Reported, as_ensemble, current, reported, scoring_key

PARTS_FILE = "parts.json"  # of a run or its scoring job: rows like the curves', with swings for values
_MOST_ROWS = 1_000_000
_LEAST_ACCURACIES = 3  # fewer often share a factor with the rows, as 50% does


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
        saved += store.folder(JobKind.SCORES, scoring_key(key, result, measures)).read_json(PARTS_FILE) or []
    by_epoch: dict[object, Row] = {}
    for row in current(saved, measures):
        by_epoch.setdefault(row["epoch"], {}).update(as_ensemble(row) if ensemble else row)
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
    return "#" + hashlib.sha256(json.dumps(numbers).encode()).hexdigest()[:12]  # never read as a number


def _as_text(swings: list[float]) -> str:
    return json.dumps(swings, separators=(",", ":"))
