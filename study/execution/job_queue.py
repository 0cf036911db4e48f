"""The study's queue of jobs, which decides what runs next, and announces each start and end."""

import contextlib
import heapq
import itertools
import math
import time
from collections import defaultdict, deque
from typing import Literal, NamedTuple

from ..errors import StoreError, StudyError
from ..jobs.base import Job
from ..planning.cost import tally
from ..planning.plan import News, Plan, Task
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.leases import Lease
from ..store.records import Result
from .claims import Claim, Claims
from .events import Event, Listener, Notice

_RESTART = 0  # the first priority
_CLAIMED_AHEAD = 32  # jobs that are claimed together on S3, where each request waits
_WIDEST_STACK = 64  # beyond this a head's time hardly falls
RETRY_SECONDS = 1.0  # between looks at the jobs that other studies have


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
        self._plan, self.store, self.listener = plan, plan.store, listener
        self._slots = slots
        self._items: dict[str, Task] = {}  # submitted and not ended
        self._ready: list[_Ready] = []  # a heap
        self._claims = Claims(plan.store, token)
        self._claimed: dict[str, Claim] = {}  # by key, for the jobs that start soon
        self._ahead = 1 if plan.store.is_local else min(slots, _CLAIMED_AHEAD)
        self._elsewhere: list[_Ready] = []  # the jobs that other studies have
        self._told: set[tuple[str, str]] = set()  # the claims and their tokens that the user knows of
        self._retry_due = 0.0
        self._arrivals = itertools.count()
        self._waiting_for: dict[str, list[Task]] = defaultdict(list)  # by the key of an input
        self._is_whole_study = only is None
        self._passed: set[tuple[str, int]] = set()
        self._news: list[Notice] = []  # of looks, to follow the line for the job that completed them
        self._bookkeeping_due = 0.0
        self._take(plan.begin(slots) if only is None else News(only, []))
        self.save()

    @property
    def finished(self) -> bool:
        return not self._items

    @property
    def awaits_others(self) -> bool:
        return bool(self._elsewhere)

    def peek(self) -> Job | None:
        """Claims and returns the job that `start` would take, or None if no job is ready."""
        if time.monotonic() >= self._retry_due:
            while self._elsewhere:
                heapq.heappush(self._ready, self._elsewhere.pop())
        while self._ready:
            item = self._items[self._ready[0].key]
            claim = self._claim_next()
            if claim.is_ours:
                return item.job
            if claim.rival:
                self._set_aside(item, claim.rival)
            else:
                self._claims.release(item.job)
                self._pop()
                self.end(item.job, claim.result)
        return None

    def start(self) -> tuple[Job, list[int]]:
        """Takes the next job, with the epochs after which it must pause and ask `survives`."""
        item, rungs = self._items[self._ready[0].key], []
        claim = self._claim_next()
        assert claim.is_ours, "only the job that `peek` returns can start"
        if item.search:
            rungs = item.search.rungs_ahead(item.job) if claim.has_trained else item.search.rungs(item.job)
            self._passed |= {(item.job.key, epoch) for epoch in self._ladder(item) if epoch not in rungs}
        self._pop()  # only now, so that the job stays queued if the store fails above
        self._announce("started", item)
        return item.job, rungs

    def start_mates(self, job: Job) -> list[tuple[Job, list[int]]]:
        """Does `start` for the ready jobs that can share a worker with `job`, which has just started."""
        mates = self._mates_of(self._items[job.key])
        places = {each.key: _Ready(_RESTART - 1, 0, each.arrival, each.key) for each in mates}
        if places:
            self._ready = sorted(places.get(each.key, each) for each in self._ready)
        started = []
        with contextlib.suppress(StoreError):  # the rest stay queued
            while self._ready and self._ready[0].key in places and (top := self.peek()) and top.key in places:
                started.append(self.start())
        return started

    def _mates_of(self, item: Task) -> list[_Ready]:
        """Takes no more than leaves work for every slot, and first those of the same seed, which cost least.

        Trials that ASHA compares stay together all the same, so that no verdict depends on a worker's pace.
        """
        width, ladder = math.ceil(len(self._items) / max(1, self._slots)), self._ladder(item)
        if item.job.stack_key is None or (width == 1 and not ladder):
            return []
        alike = [
            (task.job.seed != item.job.seed, each.arrival, each, task.search)
            for each in self._ready
            if (task := self._items[each.key]).job.stack_key == item.job.stack_key
            and each.priority != _RESTART
            and self._ladder(task) == ladder
        ]
        alike.sort()
        searches = {item.search, *(search for *_, search in alike[: width - 1])} if ladder else set()
        mates = [
            each for place, (*_, each, search) in enumerate(alike, 1) if place < width or search in searches
        ]
        return mates[: _WIDEST_STACK - 1]

    @staticmethod
    def _ladder(item: Task) -> list[int]:
        return item.search.rungs(item.job) if item.search else []

    def survives(self, job: Job, epoch: int) -> bool:
        """Returns whether ASHA lets a paused trial go on. If not, the trial is recorded as pruned."""
        search = self._items[job.key].search
        assert search
        if (job.key, epoch) in self._passed or (bar := search.bar_missed(job, epoch)) is None:
            self._passed.add((job.key, epoch))  # a restarted trial may stand at this rung again
            return True
        write_result(job.folder(self.store), Status.PRUNED, rung_bar=bar)
        return False

    def start_again(self, job: Job) -> None:
        """Queues a job that was interrupted, ahead of all that have not started."""
        heapq.heappush(self._ready, _Ready(_RESTART, 0, next(self._arrivals), job.key))

    def end(self, job: Job, result: Result | None = None) -> None:
        """Takes in a job's result, by default from the store, and queues whatever that makes possible."""
        item = self._items.pop(job.key)
        result = result or job.folder(self.store).result()
        assert result, "a job ends by writing its result"
        self._flop_left -= item.flop
        self._jobs_left -= 1
        try:
            self._release(job, result)
            self._take(self._plan.record(job, result), job)
            if time.monotonic() >= self._bookkeeping_due or self.finished:
                self.save()
        except StoreError as error:  # the queue is half updated, so the study cannot wait and go on
            raise StudyError(str(error)) from None
        self._announce("ended", item)
        while self._news:
            self.listener(self._news.pop(0))

    def close(self) -> None:
        self._claims.close()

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
                del self._items[job.key]
                result = self._give_up(
                    job, result.status, f"its {needed.as_input} {result.status}: {result.error}"
                )
                tasks += self._admitted(self._plan.record(job, result), job)

    def _admitted(self, news: News, ended: Job | None) -> list[Task]:
        self._items |= {task.job.key: task for task in news.tasks}
        self._news += [Notice(text) for text in news.notices]
        return [*(self._waiting_for.pop(ended.key, []) if ended else []), *news.tasks]

    def _give_up(self, job: Job, status: Status, error: str) -> Result:
        """Ends a job whose input failed. Another study may have had more luck, and its work is left alone."""
        claim = self._claims.take(job)
        result = write_result(job.folder(self.store), status, error) if claim.is_ours else claim.result
        self._claims.release(job)
        return result or Result(status=status, error=error)

    def _claim_next(self) -> Claim:
        """Returns what came of claiming the next job. On S3 the next few are claimed together."""
        key = self._ready[0].key
        if key not in self._claimed:
            soon = self._ready[:1] if self._ahead == 1 else heapq.nsmallest(self._ahead, self._ready)
            keys = [each.key for each in soon if each.key not in self._claimed]
            found = self.store.read_each(lambda each: self._claims.take(self._items[each].job), keys)
            self._claimed |= zip(keys, found, strict=True)
        return self._claimed[key]

    def _pop(self) -> _Ready:
        del self._claimed[self._ready[0].key]
        return heapq.heappop(self._ready)

    def _set_aside(self, item: Task, rival: Lease) -> None:
        if not self._elsewhere:
            self._retry_due = time.monotonic() + RETRY_SECONDS
        self._elsewhere.append(self._pop())
        if (news := (Claims.name_of(item.job), rival.token)) not in self._told:
            self._told.add(news)
            self.listener(
                Notice(f"{item.title}: waiting for {rival.name} ({rival.where}), which does the same")
            )

    def _release(self, job: Job, result: Result) -> None:
        """Gives up the claim of a job that has ended, unless it also stands for other shards."""
        name = Claims.name_of(job)
        if name == job.key:
            self._claims.release(job, is_removed=result.status.is_settled)
        elif not any(Claims.name_of(each.job) == name for each in self._items.values()):
            self._claims.release(job)

    def _announce(self, what: Literal["started", "ended"], item: Task) -> None:
        job = item.job
        event = Event(
            what=what,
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
