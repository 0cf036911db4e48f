"""Reads a study's runs and measures from the store into DataFrames."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..store.facts import (
    ENVIRONMENT,
    MEASURE_COLUMNS,
    RUN_COLUMNS,
    TEST_SIZES,
    Status,
    TableLayout,
    column_of,
)
from ..store.folders import Store
from ..store.manifest import CellEntry, Manifest, RunEntry, result_of
from ..store.records import JobKind, Result, Row
from ..store.scores import confusion_of, final_run, reported, trial_evidence

_WHOLE_NUMBERS = ["epochs_run", "trial", "selected_epoch", "parameters", "epochs_planned"]
_WHOLE_NUMBERS += ["environment/threads", "environment/workers"]
_COSTS = ["cost/flop", "cost/encoder_flop"]  # no axis can have a "/" in its name
_VARIED = "varied/setting"


class _Run(NamedTuple):
    columns: dict[str, object]  # of runs.csv
    curves: list[Row]
    confusion: Row | None = None  # of a finished final run


def read_frames(store: Store, manifest: Manifest) -> dict[str, pd.DataFrame]:
    """Returns the frames that `analysis.Findings` takes, by their names."""
    keys = list(dict.fromkeys(run.encoder for cell in manifest.cells for run in cell.runs if run.encoder))
    encoders = dict(zip(keys, store.read_each(lambda key: _encoder(store, key), keys), strict=True))
    frames = _of_runs(store, manifest, encoders) | _theory(store, manifest)
    epochs = pd.DataFrame([row for each in encoders.values() for row in each.curves])
    return frames | {"noise": _noise_counts(store, manifest), "pretraining": epochs}


def _encoder(store: Store, key: str) -> _Run:
    folder = store.folder(JobKind.ENCODER, key)
    result, device = folder.result(), (folder.read_json("environment.json") or {}).get("device")
    objective = (folder.read_json("config.json") or {}).get("pretrain", {}).get("objective")
    columns = {"encoder_seconds": result and result.seconds, "environment/encoder_device": device}
    return _Run(columns, [{"encoder": key, "objective": objective} | row for row in folder.curves()])


def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Returns the rows of all the frames. There may be none."""
    return pd.concat(
        [each for each in frames if len(each)] or frames[:1] or [pd.DataFrame()], ignore_index=True
    )


def _of_runs(store: Store, manifest: Manifest, encoders: dict[str, _Run]) -> dict[str, pd.DataFrame]:
    rows, epochs, confusion = [], [], {}
    searched: set[str] = set()
    pairs = [(cell, run) for cell in manifest.cells for run in cell.runs]
    found = store.read_each(lambda pair: _read(store, *pair, manifest.layout), pairs)
    for (cell, run), (result, curves, counts) in zip(pairs, found, strict=True):
        values = {path: json.dumps(v) if isinstance(v, list | dict) else v for path, v in run.values.items()}
        searched.update(values)
        planned = {
            **run.model_dump(mode="json", include={"role", "stage", "seed", "trial", "key", "encoder"}),
            "tested_on": f"{cell.tested_on} labels",
            "epochs_planned": run.epochs,
            "rungs": " ".join(map(str, run.rungs)) or None,
            **(encoders[run.encoder].columns if run.encoder else {}),
            _VARIED: run.varied,
            "cost/encoder_flop": run.encoder_flop,
            "cost/flop": _flop(run, result),
        }
        rows.append({"epochs_run": len(curves), **result, **planned, **values, **cell.labels})
        epochs.append(pd.DataFrame(curves))
        if counts:  # once, if cells share the run
            confusion[run.key, cell.ensemble] = pd.DataFrame(
                {"key": run.key, "ensemble": cell.ensemble, **counts}
            )
    computed_on = [f"environment/{name}" for name in (*ENVIRONMENT, "encoder_device")]
    further = _further_measures(manifest)
    filled = set[str]().union(*rows)
    sizes = [name for name in TEST_SIZES if name in filled]
    evidence = [*sizes, "curves/digest", *sorted(name for name in filled if name.startswith("swings/"))]
    settings = sorted(searched) + ([_VARIED] if any(run.varied for _, run in pairs) else [])
    runs = pd.DataFrame(
        rows,
        columns=[*manifest.axes, *RUN_COLUMNS, *further, *computed_on, *_COSTS, *settings, *evidence],
    )
    runs = runs.astype(
        dict.fromkeys([*_WHOLE_NUMBERS, *sizes], "Int64")
        | dict.fromkeys([*MEASURE_COLUMNS, *further, *_COSTS], "float64")
    )

    owners = np.repeat(runs.index, [len(each) for each in epochs])
    identity = runs.loc[owners, [*manifest.axes, "seed", "role", "key"]].reset_index(drop=True)
    measures = stacked(epochs)
    first = ["epoch", "val_acc", "test_acc", "train_loss"]
    measures = measures.reindex(columns=[*first, *sorted(set(measures.columns) - set(first))])
    by_epoch = pd.concat([identity, measures], axis=1)
    return {"runs": runs, "curves": by_epoch, "confusion": stacked(list(confusion.values()))}


def _flop(run: RunEntry, result: dict[str, Any]) -> float | None:
    """Returns the arithmetic of the epochs that a run trained. A head takes 6 operations a parameter."""
    each = run.pass_flop or 6 * result.get("parameters", 0)
    share = result.get("epochs_run", 0) / (run.epochs or 1)
    return (run.passes or 0) * each * share or None


def _read(store: Store, cell: CellEntry, run: RunEntry, layout: TableLayout) -> _Run:
    """Returns what the store has of a run: the ensemble's measures, if the cell reports that."""
    result = result_of(store, run)  # read first, because the curves are whole once there is a result
    if not run.key or run.role in ("search", "audit"):
        # A cell with the ensemble shares its search with the cell without, so trials score one network.
        columns, curves = reported(store, run.key, result, False, cell.measures)
        return _Run(columns | (trial_evidence(store, run.key, result) if run.key else {}), curves)
    columns, curves = final_run(store, run.key, result, cell.ensemble, cell.measures, layout)
    if result.status != Status.DONE or run.role != "final":
        return _Run(columns, curves)
    saved = store.folder(JobKind.RUN, run.key).read_json("environment.json") or {}
    columns |= {f"environment/{name}": saved.get(name) for name in ENVIRONMENT}
    return _Run(columns, curves, confusion_of(store, run.key, result, cell.ensemble, cell.measures))


def _further_measures(manifest: Manifest) -> list[str]:
    """Returns the columns that only some studies have: their plug-ins', and the one that the table shows."""
    own = (name for cell in manifest.cells for name in cell.measures)
    columns = [column_of(metric, name) for name in own for metric in ("selected", "last")]
    columns.append(column_of(manifest.layout.metric, manifest.layout.measure))
    return [column for column in dict.fromkeys(columns) if column not in RUN_COLUMNS]


def _grouped(manifest: Manifest, field: str) -> list[tuple[str, str, list[CellEntry]]]:
    """Returns each value of this field, with a distinct name and the cells that have it."""
    groups = defaultdict(list)
    for cell in manifest.cells:
        if key := getattr(cell, field):
            groups[key].append(cell)

    def shared_labels(cells: list[CellEntry]) -> str:
        axes = (axis for axis, labels in manifest.axes.items() if len(labels) > 1)
        shared = (axis for axis in axes if len({cell.labels[axis] for cell in cells}) == 1)
        return ", ".join(f"{axis} = {cells[0].labels[axis]}" for axis in shared) or "all cells"

    names = list(map(shared_labels, groups.values()))
    return [
        (key, name if names.count(name) == 1 else f"{name} ({key[:6]})", cells)
        for name, (key, cells) in zip(names, groups.items(), strict=True)
    ]


def _noise_counts(store: Store, manifest: Manifest) -> pd.DataFrame:
    """Counts training labels by true and given class for each setting of the noise, over all its seeds."""
    frames = []
    for _, name, cells in _grouped(manifest, "task"):
        by_seed: dict[int, Any] = {}
        for run in (run for cell in cells if cell.noise != "none" for run in cell.runs):
            if run.role == "final" and run.key and not by_seed.get(run.seed):
                by_seed[run.seed] = store.folder(JobKind.RUN, run.key).read_json("noise.json")
        if matrices := [each["counts"] for each in by_seed.values() if each]:
            counts = np.sum(matrices, axis=0)
            true, given = np.indices(counts.shape).reshape(2, -1)
            frames.append(
                pd.DataFrame({"setting": name, "true": true, "given": given, "count": counts.ravel()})
            )
    return stacked(frames)


def _theory(store: Store, manifest: Manifest) -> dict[str, pd.DataFrame]:
    """Returns a row for each measured encoder, and the points of their curves."""
    rows, points = [], []
    for key, name, _ in _grouped(manifest, "theory"):
        folder = store.folder(JobKind.THEORY, key)
        result = folder.result() or Result(status=Status.MISSING)
        measures = folder.read_json("measures.json") if result.status == Status.DONE else {}
        outcome = {"status": result.status.value, "error": result.error, "key": key}
        rows.append({"encoder": name, **measures.get("summary", {}), **outcome})
        points += [
            (name, curve, *point) for curve, each in measures.get("curves", {}).items() for point in each
        ]
    curves = pd.DataFrame(points, columns=["encoder", "curve", "x", "y"])
    return {"theory": pd.DataFrame(rows), "theory_curves": curves}
