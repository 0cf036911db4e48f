"""Writes a study's searches as an Optuna journal, which optuna-dashboard opens."""

import json
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from search_spaces.ranges import Range

from ..store.facts import Stage, Status
from ..store.folders import Store
from ..store.manifest import CellEntry, Manifest, RunEntry, result_of
from ..store.records import JobKind


def write_journal(store: Store, manifest: Manifest, file: Path) -> None:
    """Writes an Optuna study for each cell and stage, with the trials that have ended."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(str(file)))
    for cell in manifest.cells:
        trials = [run for run in cell.runs if run.role == "search"]
        for stage in dict.fromkeys(run.stage for run in trials):
            study = optuna.create_study(
                storage=storage, study_name=f"{cell.title} ({stage})", direction="maximize"
            )
            study.add_trials(filter(None, (_trial(store, cell, run) for run in trials if run.stage == stage)))


def _trial(store: Store, cell: CellEntry, run: RunEntry) -> FrozenTrial | None:
    result = result_of(store, run)
    if run.key is None or result.status == Status.MISSING:
        return None
    params, distributions = {}, {}
    for path, (kind, values) in cell.space.items():
        # Optuna takes no value outside its range, where the start point `defaults` may lie.
        if path in run.values and Stage.of(path) == run.stage and _lies_in(run.values[path], kind, values):
            params[path] = _shown(run.values[path])
            distributions[path] = (
                optuna.distributions.CategoricalDistribution([_shown(value) for value in values])
                if kind == "choice"
                else Range(kind, tuple(values)).distribution()
            )
    curves = store.folder(JobKind.RUN, run.key).curves()
    return optuna.trial.create_trial(
        state=TrialState[result.status.in_optuna],
        # A pruned trial has the score that ASHA last judged. The dashboard plots only trials with a value.
        value=result.score if result.status.is_scored else None,
        params=params,
        distributions=distributions,
        intermediate_values={
            row["epoch"]: row["val_score" if "val_score" in row else "val_acc"] for row in curves
        },
        user_attrs={"key": run.key, "status": result.status.value},
    )


def _lies_in(value: Any, kind: str, values: list[Any]) -> bool:
    if kind == "choice":
        return value in values
    return isinstance(value, int if kind == "int" else int | float) and values[0] <= value <= values[1]


def _shown(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value
