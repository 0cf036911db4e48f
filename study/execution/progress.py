"""Follows a running study: feeds TensorBoard, and shows progress with the time left."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from types import TracebackType
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..errors import StoreError
from ..store.folders import Store
from ..store.leases import Lease
from ..store.manifest import epochs_in_words, score_in_words
from ..store.outages import without_waiting
from ..store.records import Result
from .events import Event, Notice
from .tensorboard_logs import TensorBoardLogs

_TICK_SECONDS, _REMOTE_TICK_SECONDS = 1.0, 10.0  # an object store charges for each request
_PLAIN_LINE_SECONDS = 30.0
_WARNING_SECONDS = 300.0
_JOIN_SECONDS = 5.0
_SHOWN_JOBS = 8


class Progress:
    """Prints a line for each job that ends. A terminal gets those of trials and faults, and a live display.

    A fault in here never ends the study. TensorBoard's logs are rebuilt from the store by the next run.
    Work that belongs to no stored study has no name, and no logs. Only a thread of its own reads the store,
    since the driver would stall if its events had to wait.
    """

    def __init__(
        self, store: Store, study_name: str | None, console: Console, lease: Lease | None = None
    ) -> None:
        self._store, self._console, self._lease = store, console, lease
        self._tensorboard = TensorBoardLogs(store, study_name) if study_name else None
        self._live = (
            Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._running: dict[str, Event] = {}
        self._unlogged = deque[Event]()  # jobs that have ended since TensorBoard's logs were last updated
        self._epochs_done: dict[str, int] = {}
        self._best: dict[str, str] = {}  # by the title of a search
        self._latest: Event | None = None
        self._wait = ""  # why no job trains, if that is known
        self._ended = 0
        self._warning_due = 0.0
        self._started = self._last_line = time.monotonic()
        self._first_progress: tuple[float, float] | None = None  # when, and the work then left

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stopping.set()
        # The thread may be waiting for a failing store, which must not hold up Ctrl-C or an error.
        self._thread.join(_JOIN_SECONDS if error else None)
        if self._live:
            self._live.stop()
        if not self._thread.is_alive() and not isinstance(error, StoreError):
            self._synchronise()

    def __call__(self, event: Event | Notice) -> None:
        with self._forgiving():
            if isinstance(event, Notice):
                self._wait = event.notice if event.is_wait else self._wait
                if event.notice:
                    self._say(event.notice)
                return
            self._latest, result = event, event.result
            if event.best:
                self._best[event.tunes] = event.best
            if result is None:
                self._running[event.key] = event
                return
            self._running.pop(event.key, None)  # another study may have done it
            self._unlogged.append(event)
            self._ended += 1
            if not self._live or event.tunes or not result.status.is_scored:
                self._say(_ending(event, result))

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """Turns an exception into a warning, of which it gives one every few minutes at most."""
        try:
            yield
        except Exception as error:
            if time.monotonic() >= self._warning_due:
                self._warning_due = time.monotonic() + _WARNING_SECONDS
                logging.getLogger(__name__).warning("Could not update the progress or TensorBoard: %s", error)

    def _synchronise(self) -> None:
        if self._tensorboard:
            with self._forgiving():
                self._tensorboard.synchronise()

    def _follow(self) -> None:
        self._synchronise()
        while not self._stopping.wait(_TICK_SECONDS if self._store.is_local else _REMOTE_TICK_SECONDS):
            with self._forgiving(), without_waiting():
                self._read_progress()
            with self._forgiving():
                self._show_progress()

    @property
    def _jobs(self) -> list[Event]:
        """A copy of the running jobs, which the other thread may change."""
        return list(self._running.values())

    def _read_progress(self) -> None:
        running, ended = self._jobs, [self._unlogged.popleft() for _ in range(len(self._unlogged))]
        epochs = self._store.read_each(
            lambda job: len(self._store.folder(job.kind, job.key).curves()), running
        )
        self._epochs_done = {job.key: done for job, done in zip(running, epochs, strict=True)}
        if self._tensorboard:  # embedding has no curves to show
            self._tensorboard.update({job.key for job in [*running, *ended] if not job.images})

    def _show_progress(self) -> None:
        if self._lease:  # for `status`
            self._lease.seconds_left = self._seconds_left()
        if self._live:
            self._live.update(self._display(), refresh=True)
        elif time.monotonic() - self._last_line >= _PLAIN_LINE_SECONDS:
            jobs = "; ".join(f"{job.title}: {self._epoch_of(job)}" for job in self._jobs[:_SHOWN_JOBS])
            self._say(self._wait or jobs or ("waiting" if self._latest else "starting"))

    def _say(self, text: str) -> None:
        self._console.print(Text(f"[{self._headline()}] {text}"), soft_wrap=True)
        self._last_line = time.monotonic()

    def _epoch_of(self, job: Event) -> str:
        if job.images:
            return f"{self._epochs_done.get(job.key, 0) * job.images // job.epochs:,}/{job.images:,} images"
        return f"epoch {self._epochs_done.get(job.key, 0)}/{job.epochs}" if job.epochs else "measuring"

    def _headline(self) -> str:
        elapsed = _clock(time.monotonic() - self._started)
        if self._latest is None:
            return f"{elapsed} elapsed"
        left = self._seconds_left()
        estimate = "" if left is None else f", about {_clock(left)} left"
        return f"{self._ended}/{self._ended + self._latest.jobs_left}, {elapsed} elapsed{estimate}"

    def _seconds_left(self) -> float | None:
        """Estimates the time left from the pace so far. Pruned epochs count as done, to allow for ASHA."""
        done = self._epochs_done
        under_way = sum(job.flop * done.get(job.key, 0) / (job.epochs or 1) for job in self._jobs)
        left, now = max(0.0, self._latest.flop_left - under_way) if self._latest else 0.0, time.monotonic()
        if self._first_progress is None:
            if under_way or self._ended:  # start-up and resumed epochs say nothing about the pace
                self._first_progress = now, left
            return None
        since, left_then = self._first_progress
        return left * (now - since) / (left_then - left) if left_then > left and now - since > 2 else None

    def _display(self) -> Group:
        jobs, table = self._jobs, Table.grid(padding=(0, 2))
        for job in jobs[:_SHOWN_JOBS]:
            bar = ProgressBar(job.epochs or 1, self._epochs_done.get(job.key, 0), width=20)
            table.add_row(bar, self._epoch_of(job), _line(job.title))
        if len(jobs) > _SHOWN_JOBS:
            table.add_row("", "", f"and {len(jobs) - _SHOWN_JOBS} more")
        searching = list(dict.fromkeys(job.tunes for job in jobs if job.tunes in self._best))
        best = [_line(f"Best so far in {title}: {self._best[title]}") for title in searching[:_SHOWN_JOBS]]
        state = self._wait or ("" if self._latest else "starting")
        return Group(Text(self._headline() + (state and f", {state}"), style="bold"), table, *best)


_line = partial(Text, no_wrap=True, overflow="ellipsis")


def _ending(event: Event, result: Result) -> str:
    reason = f" ({result.error})" if result.error else ""
    after = f" after {epochs_in_words(result.epochs_run)}" if event.epochs and not event.images else ""
    score = f", validation {text}" if event.tunes and (text := score_in_words(result)) else ""
    best = f"; best so far {event.best}" if event.best else ""
    return f"{event.title}: {result.status}{after}{reason}{score}{best}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
