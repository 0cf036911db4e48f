"""The `status` command: which studies run, how far each cell has come, and what its trials scored."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from search_spaces.ranges import in_words

from ..errors import StoreError, StudyError
from ..store.facts import Stage, Status
from ..store.folders import Store
from ..store.leases import Lease
from ..store.manifest import (
    CellEntry,
    Manifest,
    RunEntry,
    best_trial,
    epochs_in_words,
    open_study,
    result_of,
    score_in_words,
    trial_in_words,
)
from ..store.records import BUNDLE_FILE, JobKind
from ..store.vector_files import VectorFiles

TRIAL_COLUMNS = ["trial", "status", "epochs", "validation", "values"]


class SearchStatus(NamedTuple):
    title: str  # with its best trial so far
    rows: list[list[str]]  # one for each trial that has been drawn, unless another cell shows them


class StudyStatus(NamedTuple):
    summary: str
    header: list[str]
    rows: list[list[str]]  # one for each cell
    encoders: list[str]  # a line for each
    features: list[str]  # a line for each frozen encoder
    searches: list[SearchStatus]


def store_status(out: str | Path) -> list[str]:
    """Returns a line for each study of a store, and nothing for a bundle or any other folder."""
    store, lines = Store(out), []
    for name in [] if store.root.read(BUNDLE_FILE) else store.keys("studies"):
        try:
            lines.append(_summary(store, open_study(store.folder("studies", name).path)[1]))
        except StoreError:
            raise
        except StudyError as error:
            lines.append(f"{name}: {error}")
    return lines


def _summary(store: Store, manifest: Manifest) -> str:
    lease = Lease.of(
        store, manifest.name
    )  # first, so that a study which ends meanwhile is not called stopped
    is_running = lease is not None and lease.seems_alive
    runs = [run for cell in manifest.cells for run in cell.runs]
    statuses = store.read_each(lambda run: result_of(store, run).status, runs)
    ended = sum(status.is_settled for status in statuses)
    state = "running" if is_running else "finished" if ended == len(runs) else "stopped"
    parts = [state, f"{ended}/{len(runs)} runs"]
    if failed := statuses.count(Status.FAILED):
        parts.append(f"{failed} failed")
    if lease:
        moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(lease.renewed))
        parts.append(f"last sign of life {moment} ({_span(time.time() - lease.renewed)} ago)")
        if is_running and lease.seconds_left is not None:
            parts.append(f"about {_span(lease.seconds_left)} left")
        if is_running or lease.job:
            parts.append(lease.where)
    return f"{manifest.name}: {', '.join(parts)}"


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=max(0, round(seconds)))


def study_status(study_dir: str | Path) -> StudyStatus:
    store, manifest = open_study(study_dir)
    encoders: dict[str, RunEntry] = {}  # each with the first run that needs it
    for run in (run for cell in manifest.cells for run in cell.runs):
        if run.encoder:
            encoders.setdefault(run.encoder, run)
    features = dict.fromkeys(run.features for cell in manifest.cells for run in cell.runs if run.features)
    return StudyStatus(
        _summary(store, manifest),
        ["cell", "trials", "seeds", *Status, "at epoch"],
        [_cell_row(store, cell) for cell in manifest.cells],
        [_encoder_line(store, key, run) for key, run in encoders.items()],
        [f"Features {key}: {len(VectorFiles(store, key).addresses()):,} images embedded" for key in features],
        list(_searches(store, manifest)),
    )


def _cell_row(store: Store, cell: CellEntry) -> list[str]:
    outcomes = [(run, result_of(store, run).status) for run in cell.runs]
    counts = Counter(status for _, status in outcomes)
    ended = Counter(run.role for run, status in outcomes if status.is_settled)
    planned = Counter(run.role for run in cell.runs)
    progress = [f"{ended[role]}/{planned[role]}" for role in ("search", "final")]
    unfinished = [run.key for run, status in outcomes if run.key and status == Status.MISSING]
    epochs = [len(store.folder(JobKind.RUN, key).curves()) for key in unfinished]
    at_epoch = ", ".join(str(epoch) for epoch in epochs if epoch)
    return [cell.title, *progress, *(str(counts[status]) for status in Status), at_epoch]


def _encoder_line(store: Store, key: str, run: RunEntry) -> str:
    folder = store.folder(JobKind.ENCODER, key)
    result = folder.result()
    name = f"Encoder {key}"
    if run.stage == Stage.PRETRAIN:
        name += f" of {trial_in_words(run.stage, run.trial or 0, run.values)}"
    return f"{name}: {result.status if result else 'unfinished'}, {epochs_in_words(len(folder.curves()))}"


def _searches(store: Store, manifest: Manifest) -> Iterator[SearchStatus]:
    shown_by: dict[tuple[str | None, ...], str] = {}
    titles = {tuple(cell.labels.values()): cell.title for cell in manifest.cells}
    for cell in manifest.cells:
        if cell.tuning.borrowed:
            leader, values = titles[tuple(cell.tuning.tuned_in.values())], cell.runs[-1].values
            yield SearchStatus(
                f"{cell.title} takes the winner of {leader}{f': {in_words(values)}' if values else ''}", []
            )
        for stage in Stage:
            trials = [run for run in cell.runs if run.role == "search" and run.stage == stage and run.key]
            if trials:
                first = shown_by.setdefault(tuple(run.key for run in trials), cell.title)
                search = _search(store, cell, stage, trials)
                yield (
                    search
                    if first == cell.title
                    else SearchStatus(f"{search.title}, shared with {first}", [])
                )


def _search(store: Store, cell: CellEntry, stage: Stage, trials: list[RunEntry]) -> SearchStatus:
    results = store.read_each(lambda run: result_of(store, run), trials)
    origins, rows = dict(enumerate(cell.tuning.origins.get(stage, []))), []
    for number, (run, result) in enumerate(zip(trials, results, strict=True)):
        assert run.key
        has_ended = result.status != Status.MISSING
        epochs = result.epochs_run if has_ended else len(store.folder(JobKind.RUN, run.key).curves())
        values = in_words({path: value for path, value in run.values.items() if Stage.of(path) == stage})
        rows.append(
            [
                f"{number} ({origins[number]})" if number in origins else str(number),
                result.status if has_ended else "unfinished",
                f"{epochs}/{run.epochs}",
                score_in_words(result),
                values or "defaults",
            ]
        )
    if (best := best_trial(results)) is None:
        return SearchStatus(f"{cell.title}: no trial has finished", rows)
    name = trial_in_words(stage, best, trials[best].values)
    return SearchStatus(f"{cell.title}: best so far {score_in_words(results[best])} in {name}", rows)
