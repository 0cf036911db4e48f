"""Counts the jobs, epochs and arithmetic that a plan has left to do."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder

from ..search.trials import Search
from ..store.records import JobKind, Stage
from .cell_data import split_sizes
from .jobs import EmbeddingJob, EncoderJob, Job, RunJob
from .plan import CellPlan, Plan

# A head's time goes into the overhead of its steps. For each vector that is like this much arithmetic.
_HEAD_FLOP = 2e5


class EncoderFacts(NamedTuple):
    multiply_adds: int  # in the forward pass of one image
    features: int


def training_flop(network: NetworkConfig, shape: tuple[int, int, int]) -> float:
    """Returns the floating-point operations to train on one image.

    A multiply-add counts as two, and the backward pass costs twice the forward pass.
    """
    return 6.0 * encoder_facts(network, shape).multiply_adds


@cache
def encoder_facts(network: NetworkConfig, shape: tuple[int, int, int]) -> EncoderFacts:
    channels, height, width = shape
    counts = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: torch.Tensor) -> None:
        counts.append(output.numel() * layer.weight[0].numel())

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        encoder = Encoder(network, height, [0.0] * channels, [1.0] * channels).eval()
        for layer in encoder.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(count)
        encoder(torch.zeros(1, channels, height, width))
    return EncoderFacts(max(1, sum(counts)), encoder.features)  # a plug-in may have no such layer


def images_visited(job: Job, planned: CellPlan) -> int:
    """Returns the training images of each epoch, summed over the job's epochs."""
    return job.images_visited(split_sizes(planned.cell.config, planned.data)[0])


def trains_a_head(job: Job) -> bool:
    """Returns whether the job works on vectors alone, and so never builds an encoder."""
    return job.config.on_vectors and not isinstance(job, EncoderJob | EmbeddingJob)


def image_flop(job: Job, planned: CellPlan) -> float:
    """Returns the arithmetic for each image that the job visits."""
    one_pass = _HEAD_FLOP if trains_a_head(job) else training_flop(job.config.network, planned.info.shape)
    return job.passes * one_pass


def job_flop(job: Job, planned: CellPlan) -> float:
    return images_visited(job, planned) * image_flop(job, planned)


class Work(NamedTuple):
    """A job that is left, or one like it where a search has yet to choose its settings."""

    job: Job
    planned: CellPlan
    is_trial: bool  # of a fine-tuning search, so ASHA may stop it early


@dataclass
class Tally:
    """Counts jobs. One that several cells share counts once, and the new work is an upper bound."""

    cached: Counter[JobKind] = field(default_factory=Counter)
    new: Counter[JobKind] = field(default_factory=Counter)
    epochs: int = 0
    flop: float = 0
    head_flop: float = 0  # the part of `flop` that only stands for the heads' time
    new_vectors: int = 0  # images and views to embed
    least: "Tally | None" = None  # with planned looks: the work if every contrast closes at its next one
    _stored_vectors: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # by their key
    work: list[Work] = field(default_factory=list, repr=False)
    _seen: set[object] = field(default_factory=set, repr=False)

    @property
    def new_jobs(self) -> int:
        return self.new.total()

    @property
    def cached_encoders(self) -> int:
        return self.cached[JobKind.ENCODER]

    @property
    def new_encoders(self) -> int:
        return self.new[JobKind.ENCODER]

    @property
    def cached_runs(self) -> int:
        return self.cached[JobKind.RUN]

    @property
    def new_runs(self) -> int:
        return self.new[JobKind.RUN]

    @property
    def new_scorings(self) -> int:
        """The finished runs whose kept weights are to be scored for a measure that they lack."""
        return self.new[JobKind.SCORES]

    @property
    def cached_theory(self) -> int:
        return self.cached[JobKind.THEORY]

    @property
    def new_theory(self) -> int:
        return self.new[JobKind.THEORY]

    @property
    def cached_vectors(self) -> int:
        return sum(map(len, self._stored_vectors.values()))

    def span(self, amount: Callable[["Tally"], float], spec: str = "") -> str:
        """Returns an amount as text: from its least to its most, if planned looks leave that open."""
        least, most = (format(amount(each), spec) for each in (self.least or self, self))
        return most if least == most else f"{least} to {most}"

    def add_cell(self, plan: Plan, planned: CellPlan, with_later_looks: bool = True) -> None:
        config = planned.cell.config
        follows_seed = config.encoder_follows_seed or config.data.split_seed == "run"
        typical = planned.typical(plan.study.spec.seeds[0])
        unchosen = typical.key, *planned.cell.samples  # cells of equal settings may differ in what is tuned
        for entry, known in [
            *plan.entries(planned),
            *(plan.later_entries(planned) if with_later_looks else []),
        ]:
            job: Job = known or (RunJob.of(config, planned.data, entry.seed) if follows_seed else typical)
            identity: object = known.key if known else (*unchosen, entry.role, entry.seed, entry.trial)
            encoder: object = job.encoder
            if not known and entry.stage == Stage.PRETRAIN:
                search = planned.searches[0]
                job, identity = search.typical, (search.key, entry.trial)
                encoder = identity, "encoder"
            elif not known and planned.cell.encoder_space:
                # The winner of the pretraining search is counted there, but not its other seeds.
                has_its_own = config.encoder_follows_seed and entry.role == "final"
                encoder = (planned.searches[0].key, "seed", entry.seed) if has_its_own else None
            self._add(plan, planned, job, identity, is_trial=entry.may_be_pruned)
            if encoder and (identity not in plan.results or encoder in plan.results):
                self._add(plan, planned, job.encoder_job(), encoder)
            if job.features and (encoder or not job.encoder):
                self._add_features(plan, planned, job, identity, None if encoder == job.encoder else encoder)
        for scoring in filter(None, map(plan.scoring, planned.finals)):
            self._add(plan, planned, scoring, scoring.key)
            if scoring.features:
                self._add_features(plan, planned, scoring, scoring.key)
        spec = plan.study.spec
        if spec.search and spec.search.asha and planned.cell.space and not planned.finals:
            trials = Search.budget_for(planned.cell.space, spec.search)
            for number in range(math.ceil(spec.search.asha.audit * (trials - 1))):
                self._add(plan, planned, typical, (typical.key, "audit", number))
        if spec.theory:
            job = planned.theory or typical.theory_job(planned.data, spec.theory)
            is_open = (
                planned.cell.encoder_space and not planned.theory
            )  # a search has yet to pick the encoder
            self._add(plan, planned, job, (job.key, "theory") if is_open else job.key)
            if job.features and not is_open:
                self._add_features(plan, planned, job, job.key)

    def _add_features(
        self, plan: Plan, planned: CellPlan, job: Job, identity: object, unknown_encoder: object = None
    ) -> None:
        """Counts the vectors that a job reads. `unknown_encoder` names one that a search has yet to draw."""
        assert job.features
        demand = plan.shards.demand_of(job, planned.data)
        if demand not in self._seen and not unknown_encoder:
            self._seen.add(demand)
            earlier = self._stored_vectors.get(job.features)
            stored = demand.stored if earlier is None else np.union1d(earlier, demand.stored)
            self._stored_vectors[job.features] = stored
        if identity not in plan.results:
            for shard in demand.shards:
                self._add(
                    plan, planned, shard, (unknown_encoder, shard.key) if unknown_encoder else shard.key
                )

    def _add(self, plan: Plan, planned: CellPlan, job: Job, identity: object, is_trial: bool = False) -> None:
        if identity in self._seen:
            return
        self._seen.add(identity)
        if identity in plan.results:
            self.cached[job.kind] += 1
            return
        self.new[job.kind] += 1
        self.work.append(Work(job, planned, is_trial))
        if isinstance(job, EmbeddingJob):
            self.new_vectors += len(job.addresses)
        else:
            self.epochs += job.epochs
        flop = job_flop(job, planned)
        self.flop += flop
        self.head_flop += flop if trains_a_head(job) else 0


def tally(plan: Plan, cells: list[CellPlan] | None = None) -> Tally:
    """Returns the most work that these cells can have left, or by default all cells."""
    counts = Tally(least=Tally() if plan.study.spec.seed_plan else None)
    for planned in plan.cells if cells is None else cells:
        counts.add_cell(plan, planned)
        if counts.least:
            counts.least.add_cell(plan, planned, with_later_looks=False)
    return counts
