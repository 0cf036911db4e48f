"""The study's queue of jobs, which decides what runs next, and announces each start and end."""

import heapq
import itertools
import time
from collections import defaultdict, deque
from typing import Literal, NamedTuple

from ..jobs.base import Job
from ..planning.cost import tally
from ..planning.plan import News, Plan, Task
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.records import ERROR_FILE, RESULT_FILE, Result
from .events import Event, Listener, Notice
from .time_limit import DEADLINE_FILE

_RESTART = 0  # the first priority
_LISTED_AHEAD = 32  # jobs whose folders are listed together


class _Ready(NamedTuple):
    """A job that may start. The least goes first."""

    priority: int
    chain: float  # negated, so that the job which heads the longest chain of work is the least
    arrival: int
    key: str


class JobQueue:
    """Queues a job only once its inputs exist, so that no job holds a GPU while it waits for another.

    With `only`, it has just those tasks, and saves no manifest.
    """

    def __init__(self, plan: Plan, slots: int, listener: Listener, only: list[Task] | None = None) -> None:
        self._plan, self.store, self.listener = plan, plan.store, listener
        self._items: dict[str, Task] = {}  # submitted and not ended
        self._ready: list[_Ready] = []  # a heap
        self._files_before: dict[str, list[str]] = {}  # in the folders of the jobs that start soon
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

    def peek(self) -> Job | None:
        """Returns the job that `start` would take, or None if no job is ready."""
        return self._items[self._ready[0].key].job if self._ready else None

    def start(self) -> tuple[Job, list[int]]:
        """Takes the next job, with the epochs after which it must pause and ask `survives`."""
        item = self._items[self._ready[0].key]
        has_trained = self._clear_last_start(item.job)
        rungs = []
        if item.search:
            rungs = item.search.rungs_ahead(item.job) if has_trained else item.search.rungs(item.job)
        heapq.heappop(self._ready)  # only now, so that the job stays queued if the store fails above
        self._announce("started", item)
        return item.job, rungs

    def survives(self, job: Job, epoch: int) -> bool:
        """Returns whether ASHA lets a paused trial go on. If not, the trial is recorded as pruned."""
        search = self._items[job.key].search
        assert search
        if (job.key, epoch) in self._passed or search.survives(job, epoch):
            self._passed.add((job.key, epoch))  # a restarted trial may stand at this rung again
            return True
        write_result(job.folder(self.store), Status.PRUNED)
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
        self._take(self._plan.record(job, result), job)
        if time.monotonic() >= self._bookkeeping_due or self.finished:
            self.save()
        self._announce("ended", item)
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
                error = f"its {needed.as_input} {result.status}: {result.error}"
                result = write_result(job.folder(self.store), result.status, error)
                del self._items[job.key]
                tasks += self._admitted(self._plan.record(job, result), job)

    def _admitted(self, news: News, ended: Job | None) -> list[Task]:
        self._items |= {task.job.key: task for task in news.tasks}
        self._news += [Notice(text) for text in news.notices]
        return [*(self._waiting_for.pop(ended.key, []) if ended else []), *news.tasks]

    def _clear_last_start(self, job: Job) -> bool:
        """Removes what an earlier, failed start of the next job left behind. Returns whether there was one.

        The checkpoint stays. On S3 the folders of the next few jobs are listed together.
        """
        store = self.store
        if job.key not in self._files_before:
            soon = self._ready[:1] if store.is_local else heapq.nsmallest(_LISTED_AHEAD, self._ready)
            unlisted = [each.key for each in soon if each.key not in self._files_before]
            listings = store.read_each(lambda key: self._items[key].job.folder(store).files(), unlisted)
            self._files_before |= zip(unlisted, listings, strict=True)
        files = self._files_before.pop(job.key)
        for name in {RESULT_FILE, ERROR_FILE, DEADLINE_FILE}.intersection(files):
            job.folder(store).remove(name)
        return bool(files)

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
            best=item.search.best_so_far(self._plan.results) if item.search else "",
        )
        self.listener(event)
