"""The study's queue of jobs, which decides what runs next, and announces each start and end."""

import contextlib
import heapq
import itertools
import math
import time
from collections import defaultdict, deque
from typing import NamedTuple

from ..errors import StoreError, StudyError
from ..jobs.base import Job
from ..planning.cost import tally
from ..planning.plan import News, Plan, Task
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.leases import beat_of
from ..store.records import Result
from .claims import Claim, Claims
from .events import Event, Listener, Notice

_RESTART = 0  # the first priority
_WIDEST_STACK = 64  # beyond this a head's time hardly falls

Started = tuple[Job, list[int]]
"""A job, with the epochs after which it must pause and ask `survives`."""


class _Ready(NamedTuple):
    """A job that may start. The least goes first."""

    priority: int
    chain: float  # negated, so that the job which heads the longest chain of work is the least
    arrival: int
    key: str


class JobQueue:
    """Queues a job only once its inputs exist, so that no job holds a GPU while it waits for another.

    A job that another study has claimed is set aside, until that study has done it or has gone. `token` is
    that of this study's lease. With `only`, it has just those tasks, and saves no manifest.
    """

    def __init__(
        self, plan: Plan, slots: int, listener: Listener, only: list[Task] | None = None, token: str = ""
    ) -> None:
        self._plan, self.store, self.listener, self._slots = plan, plan.store, listener, slots
        self._items: dict[str, Task] = {}  # submitted and not ended
        self._ready: list[_Ready] = []  # a heap
        self._claims = Claims(plan.store, token)
        self._elsewhere: list[_Ready] = []  # the jobs that other studies have
        self._arrivals = itertools.count()
        self._waiting_for: dict[str, list[Task]] = defaultdict(list)  # by the key of an input
        self._is_whole_study = only is None
        self._ahead: dict[str, list[int]] = {}  # by key, the rungs that a started job has yet to pass
        self._news: list[Notice] = []  # of looks, to follow the line for the job that completed them
        self._bookkeeping_due = self._retry_due = 0.0
        self._take(plan.begin(slots) if only is None else News(only, []))
        self.save()

    @property
    def finished(self) -> bool:
        return not self._items

    def peek(self) -> Job | None:
        """Returns the job that `start` would take, or None if no job is ready."""
        if self._elsewhere and time.monotonic() >= self._retry_due:
            claims, self._elsewhere = self._claim(self._elsewhere), []
            for each in self._ours(claims):
                heapq.heappush(self._ready, each)
            self._retry_due = time.monotonic() + beat_of(self.store)
        return self._items[self._ready[0].key].job if self._ready else None

    def start(self) -> Started | None:
        """Takes the next job. Returns None if another study has it, or has done it meanwhile."""
        claims = self._claim(self._ready[:1])
        heapq.heappop(self._ready)
        return next(iter(self._start(claims)), None)

    def start_mates(self, job: Job) -> list[Started]:
        """Does `start` for the ready jobs that can share a worker with `job`, which has just started."""
        with contextlib.suppress(StoreError):  # they stay queued
            if claims := self._claim(self._mates_of(self._items[job.key])):
                self._ready = sorted(set(self._ready) - claims.keys())
                return self._start(claims)
        return []

    def _mates_of(self, item: Task) -> list[_Ready]:
        """Takes no more than leaves work for every slot, and first those of the same seed, which cost least.

        Trials that ASHA compares stay together all the same, so that no verdict depends on a worker's pace.
        """
        width, ladder = math.ceil(len(self._items) / max(1, self._slots)), _ladder(item)
        if item.job.stack_key is None or (width == 1 and not ladder):
            return []
        alike = [
            (task.job.seed != item.job.seed, each.arrival, each, task.search)
            for each in self._ready
            if (task := self._items[each.key]).job.stack_key == item.job.stack_key
            and each.priority != _RESTART
            and _ladder(task) == ladder
        ]
        alike.sort()
        searches = {item.search, *(search for *_, search in alike[: width - 1])} if ladder else set()
        mates = [
            each for place, (*_, each, search) in enumerate(alike, 1) if place < width or search in searches
        ]
        return mates[: _WIDEST_STACK - 1]

    def survives(self, job: Job, epoch: int) -> bool:
        """Returns whether ASHA lets a paused trial go on. If not, the trial is recorded as pruned."""
        search, ahead = self._items[job.key].search, self._ahead[job.key]
        if search and epoch in ahead:  # after a restart, it may have passed more rungs than its mates
            if (bar := search.bar_missed(job, epoch)) is not None:
                write_result(job.folder(self.store), Status.PRUNED, rung_bar=bar)
                return False
            ahead.remove(epoch)
        return True

    def start_again(self, job: Job) -> None:
        """Queues a job that was interrupted, ahead of all that have not started."""
        heapq.heappush(self._ready, _Ready(_RESTART, 0, next(self._arrivals), job.key))

    def end(self, job: Job, result: Result | None = None) -> None:
        """Takes in a job's result, by default from the store, and queues whatever that makes possible."""
        item, was_started = self._items.pop(job.key), self._ahead.pop(job.key, None) is not None
        result = result or job.folder(self.store).result()
        assert result, "a job ends by writing its result"
        self._flop_left -= item.flop
        self._jobs_left -= 1
        try:
            self._claims.release(item, was_started and result.status.is_settled)
            self._take(self._plan.record(job, result), job)
            if time.monotonic() >= self._bookkeeping_due or self.finished:
                self.save()
        except StoreError as error:  # the queue is half updated, so the study cannot wait and go on
            raise StudyError(str(error)) from None
        self._announce(item, result)
        while self._news:
            self.listener(self._news.pop(0))

    def save(self) -> None:
        """Writes the manifest, and recounts the work that is left.

        Both take longer as a study grows, so saves are spaced to take a twentieth of the time at most.
        """
        started = time.monotonic()
        if self._is_whole_study:
            self._plan.manifest().save(self.store)
            left = tally(self._plan)
            self._flop_left, self._jobs_left = left.flop, left.new_jobs
        else:
            self._flop_left, self._jobs_left = sum(each.flop for each in self._items.values()), 0
        spent = time.monotonic() - started
        self._bookkeeping_due = started + (20 * spent if spent > 0.05 else 0)

    def _take(self, news: News, ended: Job | None = None) -> None:
        """Queues the new tasks and those that waited for `ended`, or lets each wait for its next input.

        If an input failed or diverged, the job ends in the same way, and more may follow from that.
        """
        results, tasks = self._plan.results, deque(self._admitted(news, ended))
        while tasks:
            task = tasks.popleft()
            job = task.job
            unmet = (
                each
                for each in task.inputs
                if each.key not in results or results[each.key].status != Status.DONE
            )
            if (needed := next(unmet, None)) is None:
                heapq.heappush(self._ready, _Ready(task.priority, -task.chain, next(self._arrivals), job.key))
            elif (result := results.get(needed.key)) is None:
                self._waiting_for[needed.key].append(task)
            else:
                error = f"its {needed.as_input.format(key=needed.key)} {result.status}: {result.error}"
                result = self._give_up(self._items.pop(job.key), result.status, error)
                tasks += self._admitted(self._plan.record(job, result), job)

    def _admitted(self, news: News, ended: Job | None) -> list[Task]:
        for task in news.tasks:
            self._items[task.job.key] = task
            self._claims.want(task)
        self._news += [Notice(text) for text in news.notices]
        return [*(self._waiting_for.pop(ended.key, []) if ended else []), *news.tasks]

    def _give_up(self, task: Task, status: Status, error: str) -> Result:
        """Ends a job whose input failed. Another study may have had more luck, and its work is left alone."""
        rival, result, _ = self._claims.take(task)
        if is_ours := not (rival or result):
            result = write_result(task.job.folder(self.store), status, error)
        self._claims.release(task, is_ours and status.is_settled)
        return result or Result(status=status, error=error)

    def _claim(self, jobs: list[_Ready]) -> dict[_Ready, Claim]:
        """Leaves the queue as it is, so that no job is lost if the store fails."""
        claims = self.store.read_each(lambda each: self._claims.take(self._items[each.key]), jobs)
        return dict(zip(jobs, claims, strict=True))

    def _ours(self, claims: dict[_Ready, Claim]) -> list[_Ready]:
        """Ends the jobs that another study has done, sets aside those that one has, and returns the rest."""
        for each, (rival, result, _) in claims.items():
            if result:
                self.end(self._items[each.key].job, result)
            elif rival:
                self._elsewhere.append(each)
        return [each for each, claim in claims.items() if not (claim.rival or claim.result)]

    def _start(self, claims: dict[_Ready, Claim]) -> list[Started]:
        for each, (rival, _, _) in claims.items():
            if rival:
                title = self._items[each.key].title
                self.listener(
                    Notice(f"{title}: waiting for {rival.name} ({rival.where}), which does the same")
                )
        started = []
        for each in self._ours(claims):
            # An earlier start may have passed the rung at which the job's curves end.
            rungs = claims[each].rungs
            self._ahead[each.key] = [epoch for epoch in self._ahead.get(each.key, rungs) if epoch in rungs]
            self._announce(item := self._items[each.key])
            started.append((item.job, list(self._ahead[each.key])))
        return started

    def _announce(self, item: Task, result: Result | None = None) -> None:
        job = item.job
        event = Event(
            result=result,
            kind=job.kind,
            key=job.key,
            title=item.title,
            epochs=job.epochs,
            images=job.vectors,
            flop=item.flop,
            flop_left=max(0.0, self._flop_left),
            jobs_left=0 if self.finished else max(self._jobs_left, len(self._items)),
            tunes=item.cell if item.search else "",
            best=item.search.best_so_far() if item.search else "",
        )
        self.listener(event)


def _ladder(item: Task) -> list[int]:
    return item.search.rungs(item.job) if item.search else []
