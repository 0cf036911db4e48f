"""The study's queue of jobs, which decides what runs next.

An engine (inline, or Ray) only takes jobs from the queue, and tells it when they pause or end.
"""

import heapq
import itertools
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from ..planning.cost import job_flop, tally
from ..planning.jobs import EmbeddingJob, Job
from ..planning.plan import CellPlan, Plan
from ..search.trials import Search
from ..store.job_files import write_result
from ..store.records import ERROR_FILE, RESULT_FILE, JobKind, Result, Stage, Status
from .events import Event, Listener, Notice
from .time_limit import DEADLINE_FILE

# Priorities. Within one, the job that heads the longest chain of work goes first.
_RESTART, _ENCODER, _EMBEDDING, _RUN, _EXTRA = range(5)
_LISTED_AHEAD = 32  # jobs whose folders are listed together


@dataclass(frozen=True)
class _Item:
    job: Job
    priority: int
    title: str
    owner: CellPlan
    search: Search | None = None


class JobQueue:
    """Queues a job only once its inputs exist, so that no job holds a GPU while it waits for another."""

    def __init__(self, plan: Plan, slots: int, listener: Listener) -> None:
        self._plan = plan
        self._listener = listener
        self._items: dict[str, _Item] = {}  # submitted and not ended
        self._ready: list[tuple[int, float, int, str]] = []  # a heap, whose entries end with a key
        self._files_before: dict[str, list[str]] = {}  # in the folders of the jobs that start soon
        self._arrivals = itertools.count()
        self._waiting_for: dict[str, list[_Item]] = defaultdict(list)  # by the key of an input
        self._concurrency = self._trials_at_once(slots)
        self._passed: set[tuple[str, int]] = set()
        self._news: list[Notice] = []  # of looks, to follow the line for the job that completed them
        self._bookkeeping_due = 0.0
        self._advance(plan.cells)
        self.save()

    def _trials_at_once(self, slots: int) -> int:
        """Returns how many trials of one search may run together: as few as keep the machine busy.

        One at a time is reproducible, and lets the sampler learn from every earlier trial.
        """
        spec = self._plan.study.spec.search
        searches = {planned.searches[0].key for planned in self._plan.cells if planned.searches}
        return (spec and spec.concurrency) or math.ceil(slots / max(1, len(searches)))

    @property
    def finished(self) -> bool:
        return not self._items

    def peek(self) -> Job | None:
        """Returns the job that `start` would take, or None if no job is ready."""
        return self._items[self._ready[0][-1]].job if self._ready else None

    def start(self) -> tuple[Job, list[int]]:
        """Takes the next job, with the epochs after which it must pause and ask `survives`."""
        item = self._items[self._ready[0][-1]]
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
        write_result(job.folder(self._plan.store), Status.PRUNED)
        return False

    def start_again(self, job: Job) -> None:
        """Queues a job that was interrupted, ahead of all that have not started."""
        heapq.heappush(self._ready, (_RESTART, 0, next(self._arrivals), job.key))

    def end(self, job: Job, result: Result | None = None) -> None:
        """Takes in a job's result, by default from the store, and queues whatever that makes possible."""
        item = self._items.pop(job.key)
        result = result or job.folder(self._plan.store).result()
        assert result, "a job ends by writing its result"
        self._plan.results[job.key] = result
        self._left.flop -= job_flop(job, item.owner)
        self._jobs_left -= 1
        self._wake(job)
        self._advance([planned for planned in self._plan.cells if self._depends_on(planned, item)])
        if time.monotonic() >= self._bookkeeping_due or self.finished:
            self.save()
        self._announce("ended", item)
        while self._news:
            self._listener(self._news.pop(0))

    def save(self) -> None:
        """Writes the manifest, and recounts the work that is left.

        Both take longer as a study grows, so saves are spaced to take a twentieth of the time at most.
        """
        started = time.monotonic()
        self._plan.manifest().save(self._plan.store)
        self._left = tally(self._plan)
        self._jobs_left = self._left.new_jobs
        spent = time.monotonic() - started
        self._bookkeeping_due = started + (20 * spent if spent > 0.05 else 0)

    def _depends_on(self, planned: CellPlan, item: _Item) -> bool:
        if planned.finals:  # a run that has just ended may still lack a measure
            has_measures = planned.finals[0].config.measures or self._plan.study.layout.measure != "accuracy"
            return bool(has_measures) and any(job.key == item.job.key for job in planned.finals)
        searches = (planned.leader or planned).searches
        return item.job.kind in (JobKind.ENCODER, JobKind.FEATURES) or item.search in searches

    def _advance(self, cells: list[CellPlan]) -> None:
        """Submits what these cells can do next, and then the seeds that any new look calls for."""
        # A job whose input has failed ends as it is submitted, so this goes on until nothing moves.
        while True:
            for planned in sorted(cells, key=lambda each: each.leader is not None):  # leaders first
                while self._submit_next_stage(planned):
                    pass
            if not (looks := self._plan.take_looks()):
                return
            self._news += [Notice(notice=str(look)) for look in looks]
            judged = dict.fromkeys(cell for look in looks for cell in (look.baseline, look.cell))
            cells = [self._plan.by_cell[cell] for cell in judged]

    def _submit_next_stage(self, planned: CellPlan) -> bool:
        """Submits a cell's next trial or its final runs. Returns whether there may be more to submit."""
        self._plan.extend(planned)
        title, results = planned.cell.title, self._plan.results
        if planned.finals:
            for job in planned.finals:
                self._submit(_Item(job, _RUN, f"{title}, seed {job.seed}", planned))
                if scoring := self._plan.scoring(job):
                    self._submit(_Item(scoring, _RUN, f"{title}, scoring seed {job.seed}", planned))
            for number, job in planned.audits.items():
                self._submit(_Item(job, _EXTRA, f"{title}, audit of trial {number}", planned))
            if planned.theory:
                self._submit(_Item(planned.theory, _EXTRA, f"{title}, theory", planned))
            return False
        if planned.leader:
            return False
        search = planned.searches[-1]
        for number, job in enumerate(search.trials):
            if job.key not in results:
                self._submit(_Item(job, _RUN, f"{title}, {search.name_of(number)}", planned, search))
        unfinished = sum(job.key not in results for job in search.trials)
        unlimited = search.next_is_independent and not search.spec.concurrency
        if len(search.trials) < search.budget and (unlimited or unfinished < self._concurrency):
            self._plan.look_up([search.propose(results)])
            return True
        return search.winner(results) is not None

    def _submit(self, item: _Item) -> None:
        job = item.job
        if job.key in self._plan.results or job.key in self._items:
            return
        self._items[job.key] = item
        inputs = self._plan.inputs(job, item.owner)
        shards = [each.key for each in inputs if isinstance(each, EmbeddingJob)]
        of_trial = f" for {item.title}" if item.search and item.search.stage == Stage.PRETRAIN else ""
        for each in inputs:
            title = f"{job.config.network.name} on {job.config.data.dataset}"
            if each.key in shards:
                title = f"embedding with {title}, shard {shards.index(each.key) + 1} of {len(shards)}"
                self._submit(_Item(each, _EMBEDDING, title, item.owner))
            else:
                self._submit(_Item(each, _ENCODER, f"pretraining {title}{of_trial}", item.owner))
        self._release(item)

    def _release(self, item: _Item) -> None:
        """Makes a job ready to start, or lets it wait for the next input that has not ended.

        If an input failed or diverged, the job ends in the same way.
        """
        job, results = item.job, self._plan.results
        for each in self._plan.inputs(job, item.owner):
            if (result := results.get(each.key)) is None:
                self._waiting_for[each.key].append(item)
                return
            if result.status != Status.DONE:
                what = "embedding" if isinstance(each, EmbeddingJob) else f"encoder {each.key}"
                error = f"its {what} {result.status}: {result.error}"
                results[job.key] = write_result(job.folder(self._plan.store), result.status, error)
                del self._items[job.key]
                self._wake(job)
                return
        heapq.heappush(self._ready, (item.priority, -self._chain(item), next(self._arrivals), job.key))

    def _chain(self, item: _Item) -> float:
        """Returns the arithmetic of a job and of its cell's jobs that can only come after it, in turn."""
        owner, own = item.owner, job_flop(item.job, item.owner)
        if item.priority == _RUN and not item.search:
            return own
        later_runs = 1.0  # the final ones, which run side by side
        if search := None if owner.finals or not owner.searches else owner.searches[-1]:
            later_runs += (search.budget - len(search.trials)) / self._concurrency
        return own + later_runs * job_flop(owner.typical(self._plan.study.spec.seeds[0]), owner)

    def _wake(self, ended: Job) -> None:
        for waiting in self._waiting_for.pop(ended.key, []):
            self._release(waiting)

    def _clear_last_start(self, job: Job) -> bool:
        """Removes what an earlier, failed start of the next job left behind. Returns whether there was one.

        The checkpoint stays. On S3 the folders of the next few jobs are listed together.
        """
        store = self._plan.store
        if job.key not in self._files_before:
            soon = (
                [job.key]
                if store.is_local
                else [each[-1] for each in heapq.nsmallest(_LISTED_AHEAD, self._ready)]
            )
            unlisted = [key for key in soon if key not in self._files_before]
            listings = store.read_each(lambda key: self._items[key].job.folder(store).files(), unlisted)
            self._files_before |= zip(unlisted, listings, strict=True)
        files = self._files_before.pop(job.key)
        for name in {RESULT_FILE, ERROR_FILE, DEADLINE_FILE}.intersection(files):
            job.folder(store).remove(name)
        return bool(files)

    def _announce(self, what: Literal["started", "ended"], item: _Item) -> None:
        job = item.job
        event = Event(
            what=what,
            kind=job.kind,
            key=job.key,
            title=item.title,
            epochs=job.epochs,
            images=len(job.addresses) if isinstance(job, EmbeddingJob) else 0,
            flop=job_flop(job, item.owner),
            flop_left=max(0.0, self._left.flop),
            jobs_left=0 if self.finished else max(self._jobs_left, len(self._items)),
            tunes=item.owner.cell.title if item.search else "",
            best=item.search.best_so_far(self._plan.results) if item.search else "",
        )
        self._listener(event)
