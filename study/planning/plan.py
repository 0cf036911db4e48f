"""Works out which jobs a study needs and which of them the store holds, and hands out the rest."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from search_spaces.ranges import in_words
from trainables.data.examples import Examples

from ..config.cells import Cell
from ..config.loading import Study
from ..config.sensitivity import steps_around
from ..jobs.base import LAST_PRIORITY, Job, job_kinds
from ..jobs.embedding import Shards
from ..jobs.run import RunJob
from ..jobs.scoring import ScoreJob, measure_facts
from ..search.kept_trials import TrialHistory
from ..search.trials import Search
from ..store import upgrade
from ..store.facts import Stage
from ..store.folders import Store
from ..store.manifest import Manifest
from ..store.records import Result, Row
from ..store.scores import final_run
from .cell_data import study_data
from .cell_facts import suited_to_classes
from .cell_plan import CellPlan
from .looks import SeedCounts


@dataclass(frozen=True)
class Task:
    """A job that is left, with all that a queue must know of it."""

    job: Job
    title: str
    cell: str  # the title of the first cell that needs it
    priority: int  # the lowest goes first
    flop: float
    chain: float  # the arithmetic of the job, and of its cell's runs that can only follow it in turn
    inputs: list[Job]  # it waits until these are in the plan's `results`
    search: Search | None  # if it is a trial


class News(NamedTuple):
    """The tasks that have become known, each after its inputs, and the looks that were taken, in words."""

    tasks: list[Task]
    notices: list[str]


class Plan:
    """Every cell's jobs, with the results that the store has for them.

    Only `begin` and `record` write to the store, when they draw a trial or let a stopped one go on.
    `known` is what another plan has just read under the same claim on the store. It is not read again.
    """

    def __init__(
        self,
        study: Study,
        store: Store,
        download: bool = False,
        *,
        known: Mapping[str, Result | None] | None = None,
    ) -> None:
        folder = store.folder("studies", study.name)
        self.plugin_digests = upgrade.recognise_plugins(store, folder, study.plugins)
        data_of = study_data(study, download)
        self.study = study = suited_to_classes(study, data_of)
        self.store = store
        self.kinds = [kind for kind in job_kinds() if kind.is_wanted(study)]
        self.results: dict[str, Result] = {}  # by key, for every job that needs no more work
        self.shards = Shards(store)
        self.history = TrialHistory(store, study.name)
        self._given = dict(known or {})
        self._asked: set[str] = set()
        self._rows: dict[object, Row] = {}  # of runs.csv, by `_as_reported`
        self._scorings: dict[object, ScoreJob | None] = {}  # likewise
        self._handed_out: set[str] = set()
        self._waiting: dict[str, dict[CellPlan, None]] = defaultdict(dict)  # by a job's or search's key
        self._trials_at_once = 1
        self._failed: dict[str, Result] = {}  # the trials that are to be tried again, by key
        # Until the study begins, those are taken to fail again, so that the finished work behind them shows.
        self._ended: Mapping[str, Result] = ChainMap(self.results, self._failed)
        self._lay_out(data_of)
        self._given.clear()

    def _lay_out(self, data_of: Sequence[Examples | None]) -> None:
        """Takes every cell as far as the store's results allow."""
        study = self.study
        self.searches: dict[str, Search] = {}  # by key; cells may share one
        self._seed_counts = SeedCounts(study)
        self.cells = [
            CellPlan(cell, data, study, self._seed_counts)
            for cell, data in zip(study.cells, data_of, strict=True)
        ]
        self._by_cell = {planned.cell: planned for planned in self.cells}
        for cell, planned in self._by_cell.items():
            planned.leader = self._by_cell[cell.leader] if cell.leader and cell.borrowed else None
        self._extend(self.cells)
        self._look_up([each for planned in self.cells for each in self._encoders_ahead(planned)])
        self._read_scores()
        self._seed_counts.take_looks(self._ended_runs)

    @property
    def known(self) -> dict[str, Result | None]:
        """What the store holds for each job that was looked up; None if that job needs work."""
        return {key: self.results.get(key) for key in self._asked}

    def begin(self, slots: int) -> News:
        """Returns every task that can be named now. `slots` is how many runs the machines can take at once.

        As few trials of a search run together as keep those busy. One at a time is reproducible, and lets
        the sampler learn from every earlier trial.
        """
        self._ended = self.results
        if self._failed:
            self._lay_out([planned.data for planned in self.cells])
        searches = {planned.searches[0].key for planned in self.cells if planned.searches}
        self._trials_at_once = math.ceil(slots / max(1, len(searches)))
        return self._advance(self.cells)

    def record(self, job: Job, result: Result) -> News:
        """Takes in a job's result, and returns the tasks that follow from it.

        None is returned twice, but for a stopped trial that goes on after all.
        """
        self.results[job.key] = result
        if isinstance(job, RunJob) and (search := self.searches.get(job.search or "")):
            self._forget(search.take([job], self.results))
            return self._advance(self._waiting.pop(search.key, {}))
        return self._advance(self._waiting.pop(job.key, {}))

    def inputs_of(self, job: Job, planned: CellPlan) -> list[Task]:
        """Returns only the tasks that `job` waits for. Without `begin`, no others follow from them."""
        self._look_up([job])
        return [task for each in self.inputs(job, planned) for task in self._tasks_for(each, planned)]

    def inputs(self, job: Job, planned: CellPlan) -> list[Job]:
        """Returns the jobs whose results this one needs. Those in `results` have ended already."""
        shards = self.shards.demand_of(job, planned.data).shards if job.reads_features else []
        return [*job.inputs(), *shards]

    def scorings(self, runs: Iterable[RunJob]) -> list[ScoreJob]:
        """Returns the jobs that score those of these final runs that have ended and lack a measure."""
        ended = {_as_reported(job): job for job in runs if job.key in self.results}
        if new := {name: job for name, job in ended.items() if name not in self._scorings}:
            layout, results = self.study.layout, self.results
            found = self.store.read_each(
                lambda job: ScoreJob.of(self.store, job, results[job.key], layout), new.values()
            )
            self._scorings |= zip(new, found, strict=True)
            self._look_up(list(filter(None, found)))
        return list(filter(None, map(self._scorings.get, ended)))

    def further_jobs(self, run: RunJob, planned: CellPlan) -> list[Job]:
        """Returns the jobs that a cell has beside its runs, if `run` is its first final one."""
        return list(filter(None, (kind.for_cell(run, planned.data, self.study) for kind in self.kinds)))

    def manifest(self) -> Manifest:
        study, searches = self.study, self.searches.values()
        cells = [planned.manifest_entry() for planned in self.cells]
        return Manifest(
            name=study.name,
            axes={name: [arm.label for arm in arms] for name, arms in study.axes.items()},
            layout=study.layout,
            published_source=study.spec.published.source if study.spec.published else "",
            cells=cells,
            kept_trials={each.plain_key: each.kept for each in searches if each.spec.keep},
            dropped_trials=self.history.dropped_trials(cells, searches),
        )

    def _advance(self, cells: Iterable[CellPlan]) -> News:
        """Hands out what these cells can do next, and then the seeds that any new look calls for."""
        news = News([], [])
        while True:
            for planned in sorted(cells, key=lambda each: each.leader is not None):  # leaders first
                self._draw_trials(planned)
                news.tasks.extend(self._next_tasks(planned))
            if not (looks := self._seed_counts.take_looks(self._ended_runs)):
                return news
            news.notices.extend(looks.values())
            cells = dict.fromkeys(self._by_cell[cell] for pair in looks for cell in reversed(pair))

    def _draw_trials(self, planned: CellPlan) -> None:
        self._extend([planned])
        while (search := planned.awaited_search) and search.wants_trial(self._trials_at_once):
            self._look_up(drawn := [search.propose()])
            self._forget(search.take(drawn, self.results))
            self._extend([planned])  # the store may hold that trial already

    def _next_tasks(self, planned: CellPlan) -> Iterator[Task]:
        """Yields the cell's new tasks, and notes which results it waits for."""
        title, search = planned.cell.title, planned.awaited_search
        if search:
            self._waiting[search.key][planned] = None
            for number in search.hand_out():
                later = 1 + (search.budget - number - 1) / (search.spec.concurrency or self._trials_at_once)
                name = f"{title}, {search.name_of(number)}"
                yield from self._tasks_for(search.trials[number], planned, name, search, later)
        for job in planned.finals:
            if job.key not in self.results:
                self._waiting[job.key][planned] = None
                yield from self._tasks_for(job, planned)
        for step, jobs in planned.steps:
            for job in jobs[: len(planned.finals)]:
                name = job.title(f"{title}, {in_words({step.path: step.value})}")
                yield from self._tasks_for(job, planned, name, is_last=True)
        for other in [*self.scorings([*planned.finals, *planned.varied]), *planned.further.values()]:
            yield from self._tasks_for(other, planned)
        for number, job in planned.audits.items():
            yield from self._tasks_for(job, planned, f"{title}, audit of trial {number}", is_last=True)

    def _tasks_for(
        self,
        job: Job,
        planned: CellPlan,
        title: str = "",
        search: Search | None = None,
        later_runs: float = 0,
        is_last: bool = False,
    ) -> Iterator[Task]:
        """Yields a job's task after those of its inputs. `later_runs` of the cell can only follow in turn."""
        if job.key in self.results or job.key in self._handed_out:
            return
        self._handed_out.add(job.key)
        cell, inputs, flop = planned.cell.title, self.inputs(job, planned), job.cost(planned.size).flop
        purpose = f" for {title}" if search and search.stage == Stage.PRETRAIN else ""
        for each in inputs:
            yield from self._tasks_for(each, planned, each.title(cell) + purpose, None, max(1, later_runs))
        chain = flop + (later_runs and later_runs * planned.typical.cost(planned.size).flop)
        priority = LAST_PRIORITY if is_last else job.priority
        yield Task(job, title or job.title(cell), cell, priority, flop, chain, inputs, search)

    def _extend(self, cells: Sequence[CellPlan]) -> None:
        """Works out the cells' next stages, as far as the results so far allow.

        All cells move one stage at a time, so that the store is read for many of them at once.
        """
        with_leaders = dict.fromkeys([*(each.leader for each in cells if each.leader), *cells])
        while moving := [planned for planned in with_leaders if self._takes_next_values(planned)]:
            searches, jobs = [], []
            for planned in moving:
                if len(planned.searches) < len(planned.stages):
                    searches += self._add_search(planned)
                else:
                    jobs += self._add_finals(planned)
            self.store.read_each(Search.read, searches)
            self._look_up([*(job for search in searches for job in search.add_trials()), *jobs])
            for reopened in self.store.read_each(lambda each: each.take(each.trials, self._ended), searches):
                self._forget(reopened)

    def _forget(self, reopened: list[RunJob]) -> None:
        """Makes work again of trials whose stop no longer holds."""
        for job in reopened:
            self.results.pop(job.key, None)
            self._handed_out.discard(job.key)
            self._asked.discard(job.key)

    def _takes_next_values(self, planned: CellPlan) -> bool:
        """Takes the winner that the cell waits for, if any. Returns whether its next stage can be added."""
        if planned.seed_jobs or (planned.leader and not planned.leader.seed_jobs):
            return False
        if planned.leader:
            offered = planned.leader.chosen
            planned.chosen = {path: offered[path] for path in offered if path in planned.cell.borrowed}
        if planned.searches:
            if (search := planned.searches[-1]).winner is None:
                return False
            planned.chosen |= search.values(search.winner)
        return True

    def _add_search(self, planned: CellPlan) -> list[Search]:
        """Gives the cell its next search, and returns it unless another cell has it already."""
        spec, stage = self.study.spec.search, list(planned.stages)[len(planned.searches)]
        assert spec
        spec, kept_by = spec.model_copy(update={"folds": planned.folds}), self.history.kept_by
        search = Search(
            stage, planned.cell, dict(planned.chosen), spec, planned.data, planned.labels, self.store, kept_by
        )
        planned.searches.append(self.searches.setdefault(search.key, search))
        return [search] if planned.searches[-1] is search else []

    def _add_finals(self, planned: CellPlan) -> list[Job]:
        """Gives the cell its final runs, audits, varied runs and further jobs, and returns them."""
        planned.config, spec = planned.cell.configure(planned.chosen), self.study.spec
        planned.seed_jobs = RunJob.for_seeds(planned.config, planned.data, spec.seeds)
        asked = spec.sensitivity
        steps = steps_around(planned.cell, planned.chosen, asked, planned.size.trained) if asked else []
        planned.steps = [(each, RunJob.for_seeds(each.config, planned.data, spec.seeds)) for each in steps]
        planned.audits = planned.searches[-1].audits() if planned.searches else {}
        planned.further = {job.kind: job for job in self.further_jobs(planned.seed_jobs[0], planned)}
        varied = [job for _, jobs in planned.steps for job in jobs]
        return [*planned.seed_jobs, *varied, *planned.audits.values(), *planned.further.values()]

    def _encoders_ahead(self, planned: CellPlan) -> list[Job]:
        """Returns the encoders of runs that are not known yet, so that those in the store are not counted."""
        config, spec = planned.cell.config, self.study.spec
        if planned.seed_jobs or not (config.pretrain and spec.search):
            return []
        seeds = [*spec.seeds[: None if config.encoder_follows_seed else 1], spec.search.seed]
        return [each for job in RunJob.for_seeds(config, planned.data, seeds) for each in job.inputs()]

    def _look_up(self, jobs: Sequence[Job]) -> None:
        """Adds to `results` whatever the store holds for these jobs and their inputs."""
        wanted = [*jobs, *(each for job in jobs for each in job.inputs())]
        unknown = {job.key: job for job in wanted if job.key not in self.results}
        self._asked.update(unknown)
        unread = [job for key, job in unknown.items() if key not in self._given]
        found = self.store.read_each(lambda job: job.folder(self.store).result(), unread)
        read = {job.key: result for job, result in zip(unread, found, strict=True)}
        for key, job in unknown.items():
            result = read.get(key) or self._given.get(key)
            if result and result.status.is_settled and not result.is_doubtful:
                self.results[key] = result
            elif result and isinstance(job, RunJob) and job.search:
                self._failed[key] = result

    def _read_scores(self) -> None:
        """Reads, many at a time, what `scorings` and the looks would ask of each finished run in turn."""
        ended = [job for planned in self.cells for job in planned.seed_jobs if job.key in self.results]
        self.scorings(ended)
        if self.study.spec.seed_plan:
            self.store.read_each(self._row, [job for job in ended if not self.scorings([job])])

    def _ended_runs(self, cell: Cell) -> Iterator[Row]:
        """Yields the cell's seeds that have ended, as its report will read them."""
        for job in self._by_cell[cell].seed_jobs:
            # A look waits for a scoring as for a run that failed.
            scored = [self.results.get(each.key) for each in self.scorings([job])]
            if job.key in self.results and all(each and each.status.is_settled for each in scored):
                yield self._row(job)

    def _row(self, job: RunJob) -> Row:
        if _as_reported(job) not in self._rows:
            result, measures = self.results[job.key], measure_facts(job.config)
            run = final_run(self.store, job.key, result, job.config.ensemble, measures, self.study.layout)
            self._rows[_as_reported(job)] = run.columns | {"seed": job.seed}
        return self._rows[_as_reported(job)]


def _as_reported(job: RunJob) -> object:
    """Tells apart the cells that share a run, but report other predictions or measures of it."""
    return job.key, job.config.ensemble, job.config.measures
