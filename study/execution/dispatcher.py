"""Hands the queue's jobs to an executor, and takes them back when they end or are interrupted.

An interrupted job is started again, is recorded as failed, or ends the study.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from ..errors import StudyError
from ..jobs.base import Job
from ..jobs.resources import Allocation, Capacity, Node
from ..jobs.setbacks import Setback
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.records import Result
from .events import Notice
from .job_queue import JobQueue
from .worker_setup import WorkerSetup, ran_out_of_time

# Limits on starts in a row that get no further. A job that moves on may lose any number of spot nodes.
_STARTS_AFTER_DEATHS = 5
_STARTS_AFTER_GPU_FAULTS = 3
_NODES_TO_TRY = 3  # a fault that follows a job to this many nodes is not one bad node's
_DEATH = Setback("death", "its worker was lost")


class Order(NamedTuple):
    """One start of a job, or of several that train in one worker as one computation."""

    jobs: list[Job]
    allocation: Allocation
    rungs: list[int]  # the epochs after which they pause for ASHA's verdict

    @property
    def job(self) -> Job:
        return self.jobs[0]


class Executor(Protocol):
    """A way to carry out orders."""

    slots: int  # how many runs it trains at once

    def run(self, dispatcher: "Dispatcher") -> None:
        """Takes orders until no job is left. It calls `goes_on` at each rung, and `ended` for each."""


class _Stop(NamedTuple):
    """One job of an order that has ended, as `Dispatcher.ended` describes it."""

    job: Job
    allocation: Allocation
    setback: Setback
    sound_nodes: dict[str, Node]


@dataclass
class _Streak:
    """The interruptions of one kind that a job has met since it last got further."""

    epoch: int
    since: float
    count: int = 0
    nodes: set[str | None] = field(default_factory=set)


class Dispatcher:
    """`patience` is for how many seconds a job is tried again while the store or the nodes fail.

    After a StoreError from any method, nothing is lost, and the executor may call it again.
    """

    def __init__(
        self,
        queue: JobQueue,
        allocations: dict[str, Allocation],
        setup: WorkerSetup,
        patience: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.store, self.setup, self.patience, self.clock = queue.store, setup, patience, clock
        self._queue = queue
        self._allocations = allocations
        self._stops: deque[_Stop] = deque()  # not yet looked up in the store
        self._streaks: dict[tuple[str, str], _Streak] = {}  # by the job's key and the kind of interruption
        self._needs_whole_gpu: set[str] = set()  # keys of jobs that ran out of memory on a shared card
        self._blame_replay: dict[str, str] = {}  # by key, the kind of each job that replay may have stopped

    @property
    def finished(self) -> bool:
        return self._queue.finished

    def next_order(
        self, has_room: Callable[[Allocation], bool] = lambda _: True, stacks: bool = False
    ) -> Order | None:
        """Returns the next job, or None if none is ready or the executor has no room for it.

        With `stacks`, an order on CPUs may have several jobs, unless the first has lost a worker before.
        """
        for result in self.store.read_each(lambda stop: self._result_of(stop.job), self._stops):
            self._take_back(result)
        while job := self._queue.peek():
            allocation, deaths = self._allocations[job.kind], self._streaks.get((job.key, "death"))
            if job.key in self._needs_whole_gpu:
                allocation = allocation.with_whole_card()
            # A capture may also crash its process.
            if job.kind in self._blame_replay.values() or (deaths and deaths.count > 1):
                allocation = replace(allocation, compile=False)
            if not has_room(allocation):
                break
            if first := self._queue.start():
                is_plain = allocation.engine != "train" and not (allocation.gpus or allocation.max_minutes)
                mates = self._queue.start_mates(job) if stacks and is_plain and not deaths else []
                started = [first, *mates]
                rungs = sorted({epoch for _, own in started for epoch in own})
                return Order([each for each, _ in started], allocation, rungs)
        return None

    def goes_on(self, order: Order, epoch: int) -> bool:
        """Returns whether any job of an order that has paused at a rung is to be trained further."""
        paused = [job for job in order.jobs if self._result_of(job) is None]
        return bool([job for job in paused if self._queue.survives(job, epoch)])

    def ended(
        self, order: Order, setback: Setback | None = None, sound_nodes: dict[str, Node] | None = None
    ) -> None:
        """Notes that a job has stopped. With neither a result nor a setback, its worker has died.

        `sound_nodes` are the nodes of a cluster that do not keep failing. A job is not given up while it
        fits on some that it has not tried.
        """
        setback = setback or _DEATH
        if setback.cause == "memory" and 0 < order.allocation.gpus < 1:
            self._needs_whole_gpu.add(order.job.key)
        if setback.cause == "replay":
            self._blame_replay[order.job.key] = order.job.kind
        self._stops += [_Stop(job, order.allocation, setback, sound_nodes or {}) for job in order.jobs]

    def has_broken_another_gpu(self, job: Job, node: str | None) -> bool:
        """Returns whether the job met a GPU fault on another node too, which points to the job itself."""
        streak = self._streaks.get((job.key, "gpu"))
        return streak is not None and bool(streak.nodes - {node})

    def say(self, text: str, is_wait: bool = False) -> None:
        self._queue.listener(Notice(text, is_wait))

    def _result_of(self, job: Job) -> Result | None:
        folder = job.folder(self.store)
        if self.setup.address:
            folder.refresh()
        return folder.result()

    def _take_back(self, result: Result | None) -> None:
        """Ends the job that stopped first, or queues it again."""
        job = self._stops[0].job
        if result is None and (reason := self._why_give_up(self._stops[0])):
            result = write_result(job.folder(self.store), Status.FAILED, reason)
        self._stops.popleft()
        if result is None:
            self._queue.start_again(job)
            return
        if result.status == Status.FAILED:  # eagerly too, so replay was not at fault
            self._blame_replay.pop(job.key, None)
        self._queue.end(job, result)

    def _why_give_up(self, stop: _Stop) -> str | None:
        """Returns the error of a job that stopped without a result, or else announces its restart."""
        job, allocation, setback, sound_nodes = stop
        if setback == _DEATH and allocation.max_minutes and ran_out_of_time(job.folder(self.store)):
            return f"it passed its time limit of {allocation.max_minutes:g} minute(s) (resources.max_minutes)"
        streak = self._extend_streak(job, setback)
        untried = tuple(size for node, size in sound_nodes.items() if node not in streak.nodes)
        may_move = len(streak.nodes) < _NODES_TO_TRY and allocation.slots(Capacity(untried)) > 0
        blames_node = may_move and setback.cause == "device" and setback.node is not None
        has_lasted = streak.count > 1 and self.clock() - streak.since >= self.patience
        match setback.cause:
            case "death" if streak.count >= _STARTS_AFTER_DEATHS:
                return "its worker died repeatedly; it may be out of memory"
            case "device" | "memory" if streak.count >= _STARTS_AFTER_GPU_FAULTS and not blames_node:
                return setback.message
            case "outage" if has_lasted and not may_move:
                raise StudyError(setback.message)
        eagerly = f", with it and the later {job.kind} in eager mode" if setback.cause == "replay" else ""
        self.say(f"restarting {job.key} from its checkpoint{eagerly}, after this fault: {setback.message}")
        return None

    def _extend_streak(self, job: Job, setback: Setback) -> _Streak:
        kind, epoch = "gpu" if setback.is_on_gpu else setback.cause, len(job.folder(self.store).curves())
        streak = self._streaks.get((job.key, kind))
        if streak is None or epoch > streak.epoch:
            streak = self._streaks[job.key, kind] = _Streak(epoch, self.clock())
        streak.count += 1
        streak.nodes.add(setback.node)
        return streak
