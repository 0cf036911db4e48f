"""Works out which jobs a study needs, and which of them the store holds. It writes nothing to the store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from search_spaces.paths import Values
from trainables.data.catalog import DatasetInfo
from trainables.data.config import DataConfig
from trainables.data.examples import Examples
from trainables.networks.weights import loaded_by_plugin
from trainables.run_config import RunConfig

from ..config.cells import Cell
from ..config.loading import Study
from ..config.published import published_notes, tuned_before
from ..search.kept_trials import TrialHistory
from ..search.trials import Search
from ..store import upgrade
from ..store.evidence import final_run
from ..store.folders import Store
from ..store.manifest import CellEntry, Manifest, RunEntry
from ..store.records import Result, Row, Stage
from ..store.search_records import Tuning
from .cell_data import check_tuning_rows, checked_data
from .cell_facts import cell_facts
from .class_facts import measure_facts, suited_to_classes
from .jobs import EmbeddingJob, Job, RunJob, ScoreJob, TheoryJob
from .looks import Look, SeedCounts
from .scoring import scoring_job
from .shards import Shards


@dataclass(eq=False)
class CellPlan:
    """A cell's work, as far as it is known. Each stage of its search waits for the winner of the last."""

    cell: Cell
    data: Examples | None
    stages: list[Stage]
    searches: list[Search] = field(default_factory=list)
    leader: "CellPlan | None" = None  # with `tune_in`, the cell whose winner it takes
    chosen: Values = field(default_factory=dict)
    config: RunConfig | None = None  # of its final runs, once its searches have chosen
    seed_jobs: list[RunJob] = field(default_factory=list)  # for each of the study's seeds, needed or not
    finals: list[RunJob] = field(default_factory=list)  # the first of those, as many as it needs so far
    audits: dict[int, RunJob] = field(default_factory=dict)  # by trial
    theory: TheoryJob | None = None
    _typical: RunJob | None = None

    def typical(self, first_seed: int) -> RunJob:
        """Returns a run that stands for those whose settings a search has yet to choose."""
        if self.seed_jobs and not self.chosen:
            return self.seed_jobs[0]
        self._typical = self._typical or RunJob.of(self.cell.config, self.data, first_seed)
        return self._typical

    @property
    def info(self) -> DatasetInfo:
        return (self.data or self.cell.config.data).info


class Plan:
    """Every cell's jobs, with the results that the store has for them.

    `known` is what another plan has just read under the same claim on the store. It is not read again.
    Without `with_results` the plan takes every job for new, which is enough to check a study's data.
    """

    def __init__(
        self,
        study: Study,
        store: Store,
        download: bool = False,
        *,
        known: Mapping[str, Result | None] | None = None,
        with_results: bool = True,
    ) -> None:
        folder = store.folder("studies", study.name)
        self.plugin_digests = upgrade.recognise_plugins(store, folder, study.plugins)
        loaded_by_plugin.cache_clear()
        find = cache(DataConfig.fetch_examples if download else DataConfig.find_examples)
        data_of = [checked_data(cell, study.spec, find, download) for cell in study.cells]
        self.study = study = suited_to_classes(study, data_of)
        self.store = store
        self.results: dict[str, Result] = {}  # by key, for every job that needs no more work
        self.shards = Shards(store)
        self.seed_counts = SeedCounts(study)
        self._given, self._with_results = dict(known or {}), with_results
        self._asked: set[str] = set()
        self._history = TrialHistory(store, study.name)
        self._searches: dict[str, Search] = {}
        self._rows: dict[object, Row] = {}  # of runs.csv, by `_as_reported`
        self._tuned_before = tuned_before(study.spec.tuned, study.axes, study.replaced_axes)
        self._scorings: dict[object, ScoreJob | None] = {}
        self.cells, encoders = [], []
        for cell, data in zip(study.cells, data_of, strict=True):
            stages = [stage for stage in Stage if cell.space_of(stage)]
            planned = CellPlan(cell, data, stages)
            self.cells.append(planned)
            if cell.config.pretrain and (stages or cell.borrowed):  # else its final runs lead to them
                seeds = study.spec.seeds[: None if cell.config.encoder_follows_seed else 1]
                seeds += [study.spec.search.seed] if study.spec.search else []
                encoders += [job.encoder_job() for job in RunJob.for_seeds(cell.config, planned.data, seeds)]
        self.look_up(encoders)
        by_labels = {tuple(planned.cell.labels.values()): planned for planned in self.cells}
        for planned in self.cells:
            if planned.cell.borrowed:
                planned.leader = by_labels[tuple(planned.cell.tuned_in.values())]
                check_tuning_rows(planned.cell, planned.leader.cell, planned.data, planned.leader.data)
        self.extend(*self.cells)
        self.by_cell = {planned.cell: planned for planned in self.cells}
        self._read_scores()
        self.take_looks()
        self._given.clear()

    @property
    def known(self) -> dict[str, Result | None]:
        """What the store holds for each job that was looked up; None if that job needs work."""
        return {key: self.results.get(key) for key in self._asked}

    def extend(self, *cells: CellPlan) -> None:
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
            self.store.read_each(Search.read, searches if self._with_results else [])
            self.look_up([*(job for search in searches for job in search.trials), *jobs])

    def _takes_next_values(self, planned: CellPlan) -> bool:
        """Takes the winner that the cell waits for, if any. Returns whether its next stage can be added."""
        if planned.finals or (planned.leader and not planned.leader.finals):
            return False
        if planned.leader:
            planned.chosen = planned.cell.taken_from(planned.leader.chosen)
        if planned.searches:
            if (winner := planned.searches[-1].winner(self.results)) is None:
                return False
            planned.chosen |= winner
        return True

    def _add_search(self, planned: CellPlan) -> list[Search]:
        """Gives the cell its next search, and returns it unless another cell has it already."""
        spec, stage = self.study.spec.search, planned.stages[len(planned.searches)]
        assert spec
        search = Search(stage, planned.cell, planned.chosen, spec, planned.data, self.store, self._history)
        planned.searches.append(self._searches.setdefault(search.key, search))
        return [search] if planned.searches[-1] is search else []

    def _add_finals(self, planned: CellPlan) -> list[Job]:
        """Gives the cell its final runs, audits and theory, and returns them."""
        spec = self.study.spec
        planned.config = planned.cell.configure(planned.chosen)
        planned.seed_jobs = RunJob.for_seeds(planned.config, planned.data, spec.seeds)
        planned.finals = planned.seed_jobs[: self.seed_counts.due(planned.cell)]
        planned.audits = planned.searches[-1].audits(self.results) if planned.searches else {}
        if spec.theory:
            planned.theory = planned.finals[0].theory_job(planned.data, spec.theory)
        return [*planned.seed_jobs, *planned.audits.values(), *filter(None, [planned.theory])]

    def _read_scores(self) -> None:
        """Reads, many at a time, what `scoring` and the looks would ask of each finished run in turn."""
        ended = [job for planned in self.cells for job in planned.seed_jobs if job.key in self.results]
        layout, results = self.study.layout, self.results
        found = self.store.read_each(
            lambda job: scoring_job(self.store, job, results[job.key], layout), ended
        )
        self._scorings = dict(zip(map(_as_reported, ended), found, strict=True))
        self.look_up(list(filter(None, found)))
        if self.study.spec.seed_plan:
            scored = [job for job, scoring in zip(ended, found, strict=True) if scoring is None]
            self.store.read_each(lambda job: self._row(job, results[job.key]), scored)

    def take_looks(self) -> list[Look]:
        """Judges the open contrasts by the results so far, and adds the final runs that they call for."""
        looks = self.seed_counts.take_looks(lambda cell: self._ended_runs(self.by_cell[cell]))
        for cell in {cell for look in looks for cell in (look.cell, look.baseline)}:
            planned = self.by_cell[cell]
            planned.finals = planned.seed_jobs[: self.seed_counts.due(cell)]
        return looks

    def _ended_runs(self, planned: CellPlan) -> Iterator[Row]:
        """Yields the cell's seeds that have ended, as its report will read them."""
        for job in planned.seed_jobs:
            if result := self.results.get(job.key):
                scoring = self.scoring(job)
                if not scoring or self._is_settled(scoring):  # else a look waits, as for a run that failed
                    yield self._row(job, result)

    def _is_settled(self, job: Job) -> bool:
        return job.key in self.results and self.results[job.key].status.is_settled

    def _row(self, job: RunJob, result: Result) -> Row:
        if _as_reported(job) not in self._rows:
            measures, layout = measure_facts(job.config), self.study.layout
            run = final_run(self.store, job.key, result, job.config.ensemble, measures, layout)
            self._rows[_as_reported(job)] = run.columns | {"seed": job.seed}
        return self._rows[_as_reported(job)]

    def scoring(self, job: RunJob) -> ScoreJob | None:
        """Returns the job that scores a finished final run's kept weights, if the run lacks a measure."""
        if (result := self.results.get(job.key)) and _as_reported(job) not in self._scorings:
            scoring = self._scorings[_as_reported(job)] = scoring_job(
                self.store, job, result, self.study.layout
            )
            self.look_up([scoring] if scoring else [])
        return self._scorings.get(_as_reported(job))

    def look_up(self, jobs: Sequence[Job]) -> None:
        """Adds to `results` whatever the store holds for these jobs and their encoders."""
        users = {job.encoder: job for job in jobs if job.encoder}
        wanted = [*jobs, *(job.encoder_job() for job in users.values())]
        unknown = {job.key: job for job in wanted if job.key not in self.results}
        self._asked.update(unknown)
        unread = [job for key, job in unknown.items() if key not in self._given and self._with_results]
        found = self.store.read_each(lambda job: job.folder(self.store).result(), unread)
        read = {job.key: result for job, result in zip(unread, found, strict=True)}
        for key in unknown:
            result = read.get(key) or self._given.get(key)
            if result and result.status.is_settled and not result.is_doubtful:
                self.results[key] = result

    def inputs(self, job: Job, planned: CellPlan) -> list[Job]:
        """Returns the jobs whose results this one needs. Those in `results` have ended already."""
        inputs: list[Job] = [job.encoder_job()] if job.encoder else []
        if job.features and not isinstance(job, EmbeddingJob):
            inputs += self.shards.demand_of(job, planned.data).shards
        return inputs

    def entries(self, planned: CellPlan) -> Iterator[tuple[RunEntry, Job | None]]:
        """Yields every run that the cell will have, with its job if that is known yet."""
        spec = self.study.spec
        for position, stage in enumerate(planned.stages):
            assert spec.search
            search = planned.searches[position] if position < len(planned.searches) else None
            budget = search.budget if search else planned.cell.budget(stage, spec.search.trials)
            for number in range(budget):
                entry = RunEntry(role="search", stage=stage, seed=spec.search.seed, trial=number)
                if search and number < len(search.trials):
                    entry.rungs = search.rungs(search.trials[number])
                    yield _filled(entry, search.trials[number], search.fixed | search.values(number))
                else:
                    yield entry, None
        for number, job in planned.audits.items():
            search, entry = planned.searches[-1], RunEntry(role="audit", seed=job.seed, trial=number)
            yield _filled(entry, job, search.fixed | search.values(number))
        yield from self._final_entries(planned, range(self.seed_counts.due(planned.cell)))

    def later_entries(self, planned: CellPlan) -> Iterator[tuple[RunEntry, Job | None]]:
        """Yields the final runs that the cell gets only if a contrast is still open at a later look."""
        cell, counts = planned.cell, self.seed_counts
        return self._final_entries(planned, range(counts.due(cell), counts.possible(cell)))

    def _final_entries(self, planned: CellPlan, positions: range) -> Iterator[tuple[RunEntry, Job | None]]:
        jobs = planned.seed_jobs
        for position in positions:
            entry = RunEntry(role="final", seed=self.study.spec.seeds[position])
            yield _filled(entry, jobs[position], planned.chosen) if jobs else (entry, None)

    def search_warnings(self) -> list[str]:
        """Returns the trials that a changed search would drop, and how to keep them."""
        return self._history.warnings(self._searches.values())

    def manifest(self) -> Manifest:
        cells = [self._cell_entry(planned) for planned in self.cells]
        return Manifest(
            name=self.study.name,
            axes={name: [arm.label for arm in arms] for name, arms in self.study.axes.items()},
            layout=self.study.layout,
            published_source=self.study.spec.published.source if self.study.spec.published else "",
            cells=cells,
            kept_trials={each.plain_key: each.kept for each in self._searches.values() if each.spec.keep},
            dropped_trials=self._history.dropped_trials(cells, self._searches.values()),
        )

    def _cell_entry(self, planned: CellPlan) -> CellEntry:
        cell = planned.cell
        space = cell.encoder_space | cell.space
        return CellEntry(
            labels=cell.labels,
            title=cell.title,
            **cell_facts(planned.config or cell.config, planned.data).model_dump(),
            published=self.study.published.get(tuple(cell.labels.values())),
            published_notes=published_notes(
                self.study.spec.published, self.study.axes, self.study.replaced_axes, cell.labels
            ),
            searches=[search.key for search in planned.searches],
            theory=planned.theory and planned.theory.key,
            space={path: (each.kind, list(each.values)) for path, each in space.items()},
            tuning=Tuning(
                sampler=self.study.spec.search.sampler if self.study.spec.search else "tpe",
                origins={search.stage: search.origins for search in planned.searches},
                limits=cell.limits,
                tuned_in=cell.tuned_in,
                borrowed=list(cell.borrowed),
            ),
            tuned_before=self._tuned_before.get(tuple(cell.labels.values())),
            runs=[entry for entry, _ in self.entries(planned)],
            looks=self.seed_counts.record(cell),
            later=[entry for entry, _ in self.later_entries(planned)],
        )


def _as_reported(job: RunJob) -> object:
    """Tells apart the cells that share a run, but report other predictions or measures of it."""
    return job.key, job.config.ensemble, job.config.measures


def _filled(entry: RunEntry, job: Job, values: Values) -> tuple[RunEntry, Job]:
    entry.key, entry.encoder, entry.epochs, entry.values = job.key, job.encoder, job.epochs, values
    entry.features = job.features
    return entry, job
