"""The `status` command: which studies run, how far each cell has come, and what its trials scored."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from search_spaces.ranges import in_words

from ..errors import StoreError, StudyError
from ..store.facts import Stage, Status
from ..store.folders import Store
from ..store.leases import Lease
from ..store.manifest import (
    CellEntry,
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

_TRIAL_COLUMNS = ["trial", "status", "epochs", "validation", "values"]
Table = list[list[str]]
"""A header, and the rows."""


def status_of(place: str | Path) -> Iterator[str | Table]:
    """Yields the lines and tables to print: of a store a line for each study, and of a study everything."""
    store = Store(place)
    names = [] if store.root.read(BUNDLE_FILE) else store.keys("studies")
    for name in names:
        try:
            yield _Progress(store.folder("studies", name).path).summary()
        except StoreError:
            raise
        except StudyError as error:
            yield f"{name}: {error}"
    if not names:
        yield from _Progress(place).whole()


def _span(seconds: float) -> timedelta:
    return timedelta(seconds=max(0, round(seconds)))


class _Progress:
    """A study's runs as the store has them now."""

    def __init__(self, study_dir: str | Path) -> None:
        self.store, self.manifest = open_study(study_dir)
        # The lease is read first, so that a study which ends meanwhile is not called stopped.
        self.lease = Lease.of(self.store, self.manifest.name)
        self.runs = [run for cell in self.manifest.cells for run in cell.runs]
        results = self.store.read_each(lambda run: result_of(self.store, run), self.runs)
        self.results = {run.key: result for run, result in zip(self.runs, results, strict=True)}

    def summary(self) -> str:
        lease, statuses = self.lease, [self.results[run.key].status for run in self.runs]
        is_running, ended = lease is not None and lease.seems_alive, sum(each.is_settled for each in statuses)
        state = "running" if is_running else "finished" if ended == len(statuses) else "stopped"
        parts = [state, f"{ended}/{len(statuses)} runs"]
        if failed := statuses.count(Status.FAILED):
            parts.append(f"{failed} failed")
        if lease:
            moment = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(lease.renewed))
            parts.append(f"last sign of life {moment} ({_span(time.time() - lease.renewed)} ago)")
            if is_running and lease.seconds_left is not None:
                parts.append(f"about {_span(lease.seconds_left)} left")
            if is_running or lease.job:
                parts.append(lease.where)
        return f"{self.manifest.name}: {', '.join(parts)}"

    def whole(self) -> Iterator[str | Table]:
        yield f"{self.summary()}\n"
        yield [["cell", "trials", "seeds", *Status, "at epoch"], *map(self._row, self.manifest.cells)]
        for key in filter(None, dict.fromkeys(run.encoder for run in self.runs)):
            name, run = f"Encoder {key}", next(run for run in self.runs if run.encoder == key)
            if run.stage == Stage.PRETRAIN:
                name += f" of {trial_in_words(run.stage, run.trial or 0, run.values)}"
            folder = self.store.folder(JobKind.ENCODER, key)
            status = result.status if (result := folder.result()) else "unfinished"
            yield f"{name}: {status}, {epochs_in_words(len(folder.curves()))}"
        for key in filter(None, dict.fromkeys(run.features for run in self.runs)):
            yield f"Features {key}: {len(VectorFiles(self.store, key).addresses()):,} images embedded"
        shown_by: dict[tuple[str | None, ...], str] = {}  # the first cell with these trials
        for cell in self.manifest.cells:
            if cell.tuning.borrowed:
                [leader] = (each.title for each in self.manifest.cells if each.labels == cell.tuning.tuned_in)
                values = in_words(cell.runs[-1].values)
                yield f"\n{cell.title} takes the winner of {leader}{values and f': {values}'}"
            drawn = [run for run in cell.runs if run.role == "search" and run.key]
            for trials in filter(None, ([run for run in drawn if run.stage == stage] for stage in Stage)):
                first = shown_by.setdefault(tuple(run.key for run in trials), cell.title)
                title = f"\n{cell.title}: {self._best_so_far(trials, cell)}"
                if first == cell.title:
                    yield from (title, [_TRIAL_COLUMNS, *(self._trial_row(run, cell) for run in trials)])
                else:
                    yield f"{title}, shared with {first}"

    def _epochs(self, run: RunEntry) -> int:
        if run.key and self.results[run.key].status == Status.MISSING:
            return len(self.store.folder(JobKind.RUN, run.key).curves())
        return self.results[run.key].epochs_run

    def _row(self, cell: CellEntry) -> list[str]:
        outcomes = [(run, self.results[run.key].status) for run in cell.runs]
        counts, planned = Counter(status for _, status in outcomes), Counter(run.role for run in cell.runs)
        ended = Counter(run.role for run, status in outcomes if status.is_settled)
        progress = [f"{ended[role]}/{planned[role]}" for role in ("search", "final")]
        epochs = filter(None, (self._epochs(run) for run, status in outcomes if status == Status.MISSING))
        return [cell.title, *progress, *(str(counts[each]) for each in Status), ", ".join(map(str, epochs))]

    def _best_so_far(self, trials: list[RunEntry], cell: CellEntry) -> str:
        best = cell.tuning.winners.get(trials[0].stage)
        if best is None and (best := best_trial([self.results[run.key] for run in trials])) is None:
            return "no trial has finished"
        name = trial_in_words(trials[best].stage, best, trials[best].values)
        return f"best so far {score_in_words(self.results[trials[best].key])} in {name}"

    def _trial_row(self, run: RunEntry, cell: CellEntry) -> list[str]:
        result, origins = self.results[run.key], cell.tuning.origins.get(run.stage, [])[run.trial :]
        name = f"{run.trial} ({origins[0]})" if origins else str(run.trial)
        status = "unfinished" if result.status == Status.MISSING else result.status
        values = in_words({path: value for path, value in run.values.items() if Stage.of(path) == run.stage})
        epochs = f"{self._epochs(run)}/{run.epochs}"
        return [name, status, epochs, score_in_words(result), values or "defaults"]
