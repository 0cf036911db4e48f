"""One cell's work, as far as it is known."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, zip_longest

import numpy as np

from search_spaces.paths import Values
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Examples, Side
from trainables.run_config import RunConfig

from ..config.cells import Cell
from ..config.loading import Study
from ..config.sensitivity import Step, ranges_of
from ..errors import StudyError
from ..jobs.base import Job
from ..jobs.cost import DataSize
from ..jobs.run import RunJob
from ..search.trials import Search
from ..store.facts import Stage, Tuning
from ..store.manifest import CellEntry, RunEntry
from ..store.records import JobKind
from .cell_data import before_noise, data_size
from .cell_facts import cell_facts
from .looks import SeedCounts

_FOLDS, _ENOUGH_LABELS = 5, 2000


@dataclass(eq=False)
class CellPlan:
    """Each stage of the cell's search waits for the winner of the last, and its final runs for all."""

    cell: Cell
    data: Examples | None
    study: Study
    seed_counts: SeedCounts
    searches: list[Search] = field(default_factory=list)
    leader: "CellPlan | None" = None  # with `tune_in`, the cell whose winner it takes
    chosen: Values = field(default_factory=dict)
    config: RunConfig | None = None  # of its final runs, once its searches have chosen
    seed_jobs: list[RunJob] = field(default_factory=list)  # for each of the study's seeds, needed or not
    audits: dict[int, RunJob] = field(default_factory=dict)  # by trial
    steps: list[tuple[Step, list[RunJob]]] = field(default_factory=list)  # of `sensitivity`, by seed
    further: dict[str, Job] = field(default_factory=dict)  # by kind; see `Job.for_cell`

    @cached_property
    def stages(self) -> dict[Stage, int]:
        """The stages that it searches, each with the trials that the study file gives it."""
        spec = self.study.spec.search
        return {
            each: self.cell.budget(each, spec.trials_of(each))
            for each in Stage
            if spec and self.cell.space_of(each)
        }

    @property
    def finals(self) -> list[RunJob]:
        """The first of `seed_jobs`, as many as it needs so far."""
        return self.seed_jobs[: self.seed_counts.due(self.cell)]

    @property
    def varied(self) -> list[RunJob]:
        """The runs of `sensitivity`, on the seeds of `finals`."""
        return [job for _, jobs in self.steps for job in jobs[: self.seed_counts.due(self.cell)]]

    @cached_property
    def folds(self) -> int:
        """In how many folds its trials train. Unasked, none replace validation data of the user's own."""
        spec, config, data = self.study.spec.search, self.cell.config, self.data
        if not (spec and self.stages) or spec.folds == 1:
            return 1
        pool = data and before_noise(config, data).on(Side.TRAIN, Side.VALIDATION)
        most = 1 if config.data.trusted_validation else len(np.unique(pool.group)) if pool else math.inf
        if spec.folds and spec.folds > most:
            limit = (
                "trusted_validation chooses by checked labels alone" if most == 1 else f"it has {most} groups"
            )
            raise StudyError(
                f"{self.cell.title} cannot have {spec.folds} folds, as {limit}; lower search.folds"
            )
        is_worth = config.on_vectors and self.size.validated < _ENOUGH_LABELS and most >= _FOLDS
        return spec.folds or (_FOLDS if is_worth and not (data and data.count(Side.VALIDATION)) else 1)

    @property
    def labels(self) -> int:
        """How many noisy labels score one of its trials."""
        return self.size.validated + (self.size.trained if self.folds > 1 else 0)

    @property
    def awaited_search(self) -> Search | None:
        """The search, its own or its leader's, that must end before the cell can go on."""
        return None if self.seed_jobs else (self.leader or self).searches[-1]

    @cached_property
    def size(self) -> DataSize:
        return data_size(self.cell.config, self.data)

    @property
    def info(self) -> DatasetInfo:
        return self.size.info

    @cached_property
    def typical(self) -> RunJob:
        """A run like those whose settings a search has yet to choose."""
        if self.seed_jobs and not self.chosen:
            return self.seed_jobs[0]
        return RunJob.of(self.cell.config, self.data, self.study.spec.seeds[0])

    def entries(self) -> Iterator[tuple[RunEntry, RunJob | None]]:
        """Yields every run that the cell will have, with its job if that is known yet."""
        spec = self.study.spec
        for stage, search in zip_longest(self.stages, self.searches):
            assert spec.search
            for number in range(search.budget if search else self.stages[stage]):
                entry = RunEntry(role="search", stage=stage, seed=spec.search.seed, trial=number)
                if search and number < len(search.trials):
                    entry.rungs = search.rungs(search.trials[number])
                    yield self._filled(entry, search.trials[number], search.fixed | search.values(number))
                else:
                    yield entry, None
        for number, job in self.audits.items():
            search, entry = self.searches[-1], RunEntry(role="audit", seed=job.seed, trial=number)
            yield self._filled(entry, job, search.fixed | search.values(number))
        yield from self._seed_entries(range(self.seed_counts.due(self.cell)))

    def later_entries(self) -> Iterator[tuple[RunEntry, RunJob | None]]:
        """Yields the final runs that the cell gets only if a contrast is still open at a later look."""
        counts = self.seed_counts
        return self._seed_entries(range(counts.due(self.cell), counts.possible(self.cell)))

    def _seed_entries(self, positions: range) -> Iterator[tuple[RunEntry, RunJob | None]]:
        seeds, spec = self.study.spec.seeds, self.study.spec.sensitivity
        for (number, (step, jobs)), position in product(enumerate(self.steps), positions):
            entry = RunEntry(role="sensitivity", seed=seeds[position], trial=number, varied=step.path)
            yield self._filled(entry, jobs[position], self.chosen | {step.path: step.value})
        unknown = len(ranges_of(self.cell, spec)) * (spec.points - 1) if spec and not self.seed_jobs else 0
        for number, position in product(range(unknown), positions):
            yield RunEntry(role="sensitivity", seed=seeds[position], trial=number), None
        for position in positions:
            job = self.seed_jobs[position] if self.seed_jobs else None
            entry = RunEntry(role="final", seed=seeds[position])
            yield self._filled(entry, job, self.chosen) if job else (entry, None)

    def manifest_entry(self) -> CellEntry:
        cell, study, remarks = self.cell, self.study, self.study.remarks[self.cell.title]
        space, theory = cell.encoder_space | cell.space, self.further.get(JobKind.THEORY)
        return CellEntry(
            labels=cell.labels,
            title=cell.title,
            **cell_facts(self.config or cell.config, self.data).model_dump(exclude_unset=True),
            published=remarks.figure,
            published_notes=remarks.notes,
            searches=[search.key for search in self.searches],
            theory=theory and theory.key,
            jobs=[job.key for job in self.further.values()],
            space={path: (each.kind, list(each.values)) for path, each in space.items()},
            tuning=Tuning(
                sampler=study.spec.search.sampler if study.spec.search else "tpe",
                is_steady=bool(study.spec.search and study.spec.search.score == "steady"),
                folds=self.folds,
                labels=self.labels,
                winners={search.stage: search.winner for search in self.searches},
                origins={search.stage: search.origins for search in self.searches},
                limits=cell.limits,
                tuned_in=cell.leader.labels if cell.leader else {},
                borrowed=list(cell.borrowed),
            ),
            tuned_before=remarks.tuned,
            runs=[entry for entry, _ in self.entries()],
            looks=self.seed_counts.record(cell),
            later=[entry for entry, _ in self.later_entries()],
        )

    def _filled(self, entry: RunEntry, job: RunJob, values: Values) -> tuple[RunEntry, RunJob]:
        entry.key, entry.encoder, entry.epochs, entry.values = job.key, job.encoder, job.epochs, values
        entry.features = job.features
        cost = job.cost(self.size)
        entry.passes = cost.images * cost.passes
        if cost.trains != "head":  # a frozen encoder has no backward pass, unless `passes` already says so
            is_frozen = job.config.freeze_encoder and "freeze_encoder" not in job.config.method_class.ignores
            entry.pass_flop = cost.pass_flop / (3 if is_frozen else 1)
        entry.encoder_flop = next((each.cost(self.size).flop for each in job.inputs()), None)
        return entry, job
