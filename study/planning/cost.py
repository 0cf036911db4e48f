"""Counts the jobs, epochs and arithmetic that a plan has left to do."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from ..jobs.base import Job
from ..jobs.cost import Cost
from ..jobs.run import RunJob
from ..store.facts import Stage
from ..store.keys import digest
from ..store.manifest import RunEntry
from ..store.records import JobKind
from .cell_plan import CellPlan
from .plan import Plan

_Job = TypeVar("_Job", bound=Job)


class Work(NamedTuple):
    """A job that is left, or one like it where a search has yet to choose its settings."""

    job: Job
    cost: Cost
    planned: CellPlan
    is_trial: bool  # of a fine-tuning search, so ASHA may stop it early


def _counts_of(kind: JobKind) -> tuple[property, property]:
    return property(lambda tally: tally.cached[kind]), property(lambda tally: tally.new[kind])


@dataclass
class Tally:
    """Counts jobs. One that several cells share counts once, and the new work is an upper bound."""

    cached: Counter[str] = field(default_factory=Counter)
    new: Counter[str] = field(default_factory=Counter)
    epochs: int = 0
    flop: float = 0
    head_flop: float = 0  # the part of `flop` that only stands for the heads' time
    new_vectors: int = 0  # images and views to embed
    least: "Tally | None" = None  # with planned looks: the work if every contrast closes at its next one
    _stored_vectors: dict[str | None, np.ndarray] = field(default_factory=dict, repr=False)  # by their key
    work: list[Work] = field(default_factory=list, repr=False)
    _seen: set[object] = field(default_factory=set, repr=False)

    cached_encoders, new_encoders = _counts_of(JobKind.ENCODER)
    cached_runs, new_runs = _counts_of(JobKind.RUN)
    cached_theory, new_theory = _counts_of(JobKind.THEORY)
    cached_scorings, new_scorings = _counts_of(JobKind.SCORES)  # of kept weights, for a measure they lack

    @property
    def new_jobs(self) -> int:
        return self.new.total()

    @property
    def cached_vectors(self) -> int:
        return sum(map(len, self._stored_vectors.values()))

    def span(self, amount: Callable[["Tally"], float], spec: str = "") -> str:
        """Returns an amount as text: from its least to its most, if planned looks leave that open."""
        least, most = (format(amount(each), spec) for each in (self.least or self, self))
        return most if least == most else f"{least} to {most}"

    def add_cell(self, plan: Plan, planned: CellPlan, with_later_looks: bool = True) -> None:
        for entry, job in [*planned.entries(), *(planned.later_entries() if with_later_looks else [])]:
            is_trial = entry.role == "search" and entry.stage == Stage.FINETUNE
            self._add(plan, planned, job or _stand_in(planned, entry), is_trial)
        scorings = plan.scorings([*planned.finals, *planned.varied])
        for other in [*scorings, *planned.further.values(), *_jobs_ahead(plan, planned)]:
            self._add(plan, planned, other)

    def _add(self, plan: Plan, planned: CellPlan, job: Job, is_trial: bool = False) -> None:
        if job.key in self._seen:
            return
        self._seen.add(job.key)
        is_cached = job.key in plan.results
        for each in plan.inputs(job, planned):
            if not is_cached or each.key in plan.results:
                self._add(plan, planned, each)
        if job.reads_features and (demand := plan.shards.demand_of(job, planned.data)) not in self._seen:
            self._seen.add(demand)
            earlier = self._stored_vectors.get(job.features, demand.stored)
            self._stored_vectors[job.features] = np.union1d(earlier, demand.stored)
        if is_cached:
            self.cached[job.kind] += 1
            return
        self.new[job.kind] += 1
        cost = job.cost(planned.size)
        self.work.append(Work(job, cost, planned, is_trial))
        self.new_vectors += job.vectors
        self.epochs += 0 if job.vectors else job.epochs * getattr(job, "folds", 1)
        self.flop += cost.flop
        self.head_flop += cost.flop if cost.trains == "head" else 0


def tally(plan: Plan, cells: list[CellPlan] | None = None) -> Tally:
    """Returns the most work that these cells can have left, or by default all cells."""
    counts = Tally(least=Tally() if plan.study.spec.seed_plan else None)
    for planned in plan.cells if cells is None else cells:
        counts.add_cell(plan, planned)
        if counts.least:
            counts.least.add_cell(plan, planned, with_later_looks=False)
    return counts


def _stand_in(planned: CellPlan, entry: RunEntry) -> RunJob:
    """Returns a run like one that a search has yet to choose. Its keys are made up where they are unknown."""
    cell, job = planned.cell, planned.typical
    if entry.stage == Stage.PRETRAIN:
        search = planned.searches[0]
        # Searches that differ only in their labels draw the same encoders.
        encoder = digest(
            search.typical.encoder, repr([search.space, search.starts, search.kept]), entry.trial
        )
        return _renamed(search.typical, f"{search.key} {entry.trial}", encoder)
    # Cells of equal settings may differ in what is tuned.
    name = f"{job.key} {list(cell.samples)} {entry.role} {entry.seed} {entry.trial}"
    folds = planned.folds if entry.role in ("search", "audit") else 1
    if not cell.encoder_space:
        follows_seed = cell.config.encoder_follows_seed or cell.config.data.split_seed == "run"
        job = RunJob.of(cell.config, planned.data, entry.seed) if follows_seed else job
        return job.model_copy(update={"key": name, "folds": folds})
    # The winner of the pretraining search is counted there, but not its other seeds.
    has_its_own = cell.config.encoder_follows_seed and entry.role == "final"
    encoder = f"{planned.searches[0].key} seed {entry.seed}" if has_its_own else ""
    return _renamed(job, name, encoder or None).in_folds(folds)


def _jobs_ahead(plan: Plan, planned: CellPlan) -> list[Job]:
    """Returns stand-ins for the audits and further jobs of a cell that waits for a search."""
    cell, spec = planned.cell, plan.study.spec.search
    if planned.finals or not spec:
        return []
    jobs = plan.further_jobs(planned.typical, planned)
    if cell.encoder_space:
        jobs = [_renamed(job, f"{job.key} ahead", encoder=None) for job in jobs]
    if spec.asha and cell.space:
        for number in range(math.ceil(spec.asha.audit * (planned.stages[Stage.FINETUNE] - 1))):
            jobs.append(_stand_in(planned, RunEntry(role="audit", seed=spec.seed, trial=number)))
    return jobs


def _renamed(job: _Job, key: str, encoder: str | None) -> _Job:
    """Returns the job on another encoder, or on one that is counted elsewhere."""
    features = job.features and encoder and f"{encoder} features"
    return job.model_copy(update={"key": key, "encoder": encoder, "features": features})
