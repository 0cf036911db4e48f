"""Reads a study's runs and measures from the store into DataFrames."""

import json
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..store.evidence import final_run, trial_evidence
from ..store.facts import MEASURE_COLUMNS, RUN_COLUMNS, TEST_SIZES, column_of
from ..store.folders import Folder, Store
from ..store.manifest import CellEntry, Manifest, RunEntry, TableLayout, result_of
from ..store.records import JobKind, Result, Status
from ..store.scores import Reported, reported

_WHOLE_NUMBERS = ["epochs_run", "trial", "selected_epoch", "parameters", "epochs_planned"]
_WHOLE_NUMBERS += ["environment/threads", "environment/workers"]
_ENVIRONMENT = ("device", "threads", "workers", "compiled", "precision")


def runs_and_curves(store: Store, manifest: Manifest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns what runs.csv and curves.csv hold."""

    @cache
    def encoder_seconds(key: str) -> float | None:
        result = store.folder(JobKind.ENCODER, key).result()
        return result.seconds if result else None

    rows, epochs = [], []
    searched: set[str] = set()
    pairs = [(cell, run) for cell in manifest.cells for run in cell.runs]
    found = store.read_each(lambda pair: _reported(store, *pair, manifest.layout), pairs)
    for (cell, run), (result, curves) in zip(pairs, found, strict=True):
        values = {path: json.dumps(v) if isinstance(v, list | dict) else v for path, v in run.values.items()}
        searched.update(values)
        planned = {
            **run.model_dump(mode="json", include={"role", "stage", "seed", "trial", "key", "encoder"}),
            "tested_on": f"{cell.tested_on} labels",
            "epochs_planned": run.epochs,
            "rungs": " ".join(map(str, run.rungs)) or None,
            "encoder_seconds": encoder_seconds(run.encoder) if run.encoder else None,
        }
        rows.append({"epochs_run": len(curves), **result, **planned, **values, **cell.labels})
        epochs.append(pd.DataFrame(curves))
    computed_on = [f"environment/{name}" for name in _ENVIRONMENT]  # no axis can have a "/" in its name
    further = _further_measures(manifest)
    filled = set[str]().union(*rows)
    sizes = [name for name in TEST_SIZES if name in filled]
    evidence = [*sizes, "curves/digest", *sorted(name for name in filled if name.startswith("swings/"))]
    runs = pd.DataFrame(
        rows, columns=[*manifest.axes, *RUN_COLUMNS, *further, *computed_on, *sorted(searched), *evidence]
    )
    runs = runs.astype(
        dict.fromkeys([*_WHOLE_NUMBERS, *sizes], "Int64")
        | dict.fromkeys([*MEASURE_COLUMNS, *further], "float64")
    )

    owners = np.repeat(runs.index, [len(each) for each in epochs])
    identity = runs.loc[owners, [*manifest.axes, "seed", "role", "key"]].reset_index(drop=True)
    measures = pd.concat([each for each in epochs if len(each)] or [pd.DataFrame()], ignore_index=True)
    first = ["epoch", "val_acc", "test_acc", "train_loss"]
    measures = measures.reindex(columns=[*first, *sorted(set(measures.columns) - set(first))])
    return runs, pd.concat([identity, measures], axis=1)


def _environment(folder: Folder) -> dict[str, str | int | None]:
    """Returns how a run was computed, as columns of runs.csv."""
    saved = folder.read_json("environment.json") or {}
    return {f"environment/{name}": saved.get(name) for name in _ENVIRONMENT}


def _reported(store: Store, cell: CellEntry, run: RunEntry, layout: TableLayout) -> Reported:
    """Returns a run's columns of runs.csv and its curves: the ensemble's, if the cell reports that."""
    result = result_of(store, run)  # read first, because the curves are whole once there is a result
    if not run.key or run.role != "final":
        # A cell with the ensemble shares its search with the cell without, so trials score one network.
        columns, curves = reported(store, run.key, result, False, cell.measures)
        return Reported(columns | (trial_evidence(store, run.key, result) if run.key else {}), curves)
    columns, curves = final_run(store, run.key, result, cell.ensemble, cell.measures, layout)
    if result.status == Status.DONE:  # only these are in the table
        columns |= _environment(store.folder(JobKind.RUN, run.key))
    return Reported(columns, curves)


def _further_measures(manifest: Manifest) -> list[str]:
    """Returns the columns that only some studies have: their plug-ins', and the one that the table shows."""
    own = (name for cell in manifest.cells for name in cell.measures)
    columns = [column_of(metric, name) for name in own for metric in ("selected", "last")]
    columns.append(column_of(manifest.layout.metric, manifest.layout.measure))
    return [column for column in dict.fromkeys(columns) if column not in RUN_COLUMNS]


def _names(manifest: Manifest, groups: dict[str, list[CellEntry]]) -> dict[str, str]:
    """Returns a name for each group of cells, made of the labels that all of them have."""
    return {
        key: ", ".join(
            f"{axis} = {cells[0].labels[axis]}"
            for axis, labels in manifest.axes.items()
            if len(labels) > 1 and len({cell.labels[axis] for cell in cells}) == 1
        )
        or "all cells"
        for key, cells in groups.items()
    }


def _grouped(manifest: Manifest, field: str) -> dict[str, tuple[str, list[CellEntry]]]:
    """Returns, for each value of this field, a distinct name and the cells that have that value."""
    groups: dict[str, list[CellEntry]] = {}
    for cell in manifest.cells:
        if key := getattr(cell, field):
            groups.setdefault(key, []).append(cell)
    names = _names(manifest, groups)
    taken = list(names.values())
    return {
        key: (name if taken.count(name) == 1 else f"{name} ({key[:6]})", groups[key])
        for key, name in names.items()
    }


def noise_counts(store: Store, manifest: Manifest) -> pd.DataFrame:
    """Counts training labels by true and given class for each setting of the noise, over all its seeds."""
    frames = []
    for name, cells in _grouped(manifest, "task").values():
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
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def theory(store: Store, manifest: Manifest) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a row for each measured encoder, and the points of their curves."""
    rows, points = [], []
    for key, (name, _) in _grouped(manifest, "theory").items():
        folder = store.folder(JobKind.THEORY, key)
        result = folder.result() or Result(status=Status.MISSING)
        measures = folder.read_json("measures.json") if result.status == Status.DONE else {}
        outcome = {"status": result.status.value, "error": result.error, "key": key}
        rows.append({"encoder": name, **measures.get("summary", {}), **outcome})
        points += [
            (name, curve, *point) for curve, each in measures.get("curves", {}).items() for point in each
        ]
    return pd.DataFrame(rows), pd.DataFrame(points, columns=["encoder", "curve", "x", "y"])
