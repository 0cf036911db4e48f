"""Reads a study's runs from the store into DataFrames, and has `analysis` write the report."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from .manifest import RUN_COLUMNS, Manifest, open_study, result_of
from .siblings import own_analysis
from .store import Folder, Store

_CONTENTS = ".contents.json"
_WHOLE_NUMBERS = ["epochs_run", "trial", "selected_epoch", "parameters"]
_MEASURES = ["val_acc", "test_acc", "test_acc_last", "test_acc_knn", "noise_realised", "seconds"]


@dataclass(frozen=True)
class StudyResult:
    """A study's report. `runs`, `curves` and `table` are what the CSV files of those names hold."""

    directory: Path | str  # a URI where the store is not a folder
    runs: pd.DataFrame
    curves: pd.DataFrame
    table: pd.DataFrame
    text: str  # the table as it is printed
    report: str  # where the files are

    @property
    def complete(self) -> bool:
        """Whether no run is missing or failed. Divergence is a result, not a failure."""
        return not self.runs["status"].isin(["missing", "failed"]).any()


def report_study(study_dir: str | Path, to: str | Path | None = None) -> StudyResult:
    """Rebuilds `report/` from the store, also for an unfinished study. `to` is another place for it."""
    store, manifest = open_study(study_dir)
    folder = store.folder("studies", manifest.name)
    target = Store(to).root if to else folder / "report"
    runs, curves = _frames(store, manifest)
    analysis = own_analysis()
    design = analysis.Design(
        axes=manifest.axes,
        **manifest.layout,
        cells=[
            analysis.CellFacts(**cell.model_dump(exclude={"title", "runs", "space"}))
            for cell in manifest.cells
        ],
        published_source=manifest.published_source,
    )
    with tempfile.TemporaryDirectory() as staging:
        table, text = analysis.write_report(runs, curves, design, Path(staging))
        if any(cell.space for cell in manifest.cells):
            from .history import write_journal

            write_journal(store, manifest, Path(staging, "optuna.journal"))
        _publish(Path(staging), target)
    directory = Path(folder.path) if store.is_local else folder.path
    return StudyResult(directory, runs, curves, table, text, target.path)


def _publish(staging: Path, target: Folder) -> None:
    """Files of an earlier report that this one lacks would mislead, so they go. A user's own stay."""
    names = sorted(file.name for file in staging.iterdir())
    earlier = target.read_json(_CONTENTS) or []
    for name in names:
        target.write(name, (staging / name).read_bytes())
    for name in set(earlier) - set(names):
        target.remove(Path(name).name)
    target.write_json(_CONTENTS, names)


def _frames(store: Store, manifest: Manifest) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows, epochs = [], []
    searched: set[str] = set()
    for cell in manifest.cells:
        for run in cell.runs:
            entry = run.model_dump(exclude={"values"})
            curves = store.folder("runs", run.key).curves() if run.key else []
            values = {path: _flat(value) for path, value in run.values.items()}
            searched.update(values)
            result = result_of(store, run)
            # Both rows of a two-network run share its search too, which therefore scores the single network.
            if cell.ensemble and run.role == "final":
                result, curves = result | result.get("ensemble", {}), list(map(_as_ensemble, curves))
            rows.append({"epochs_run": len(curves), **result, **entry, **values, **cell.labels})
            identity = cell.labels | {"seed": run.seed, "role": run.role, "key": run.key}
            epochs += [identity | row for row in curves]
    runs = pd.DataFrame(rows, columns=[*manifest.axes, *RUN_COLUMNS, *sorted(searched)])
    runs = runs.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64") | dict.fromkeys(_MEASURES, "float64"))
    frame = pd.DataFrame(epochs)
    first = [*manifest.axes, "seed", "role", "key", "epoch", "val_acc", "test_acc", "train_loss"]
    return runs, frame.reindex(columns=[*first, *sorted(set(frame.columns) - set(first))])


def _as_ensemble(row: dict[str, Any]) -> dict[str, Any]:
    for name in ("val_acc", "test_acc"):
        if f"{name}/ensemble" in row:
            row[f"{name}/single"], row[name] = row[name], row[f"{name}/ensemble"]
    return row


def _flat(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value
