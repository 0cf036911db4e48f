"""How long the work that is left would take on this machine, from a short measurement."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import torch

from trainables.checks.pace import Pace, Sample, finetuning_pace, pretraining_pace, rough_pace
from trainables.data.examples import Side
from trainables.features.embedding import embedding_seconds
from trainables.measures.truth import FIT_SAMPLE
from trainables.methods.base import MethodConfig
from trainables.run_config import RunConfig
from trainables.runtime.compute import settings_for

from ..config.search_spec import AshaSpec
from ..errors import StudyError
from ..search.rungs import rung_epochs
from ..search.trials import Search
from ..store.records import JobKind
from .cell_data import split_sizes
from .corrected_facts import before_noise
from .cost import Work, encoder_facts, image_flop, images_visited, training_flop, trains_a_head
from .jobs import EmbeddingJob, EncoderJob, RunJob
from .plan import CellPlan, Plan
from .resources import Allocation, Capacity, allocate

_TIMING_SECONDS = 2.0  # after this, the remaining kinds of epoch are scaled from those that were timed
_SAMPLE_FLOP = {"cpu": 1e10, "cuda": 2e12}  # the most work in a timed epoch
_SAMPLE_STEPS = 8
_DAYS_OF_CPU_FLOP = 1e16  # about two days on one core
_START_SECONDS, _JOB_SECONDS = 30, 0.15  # Ray and the report; a job's set-up and files
_TEST_SHARE = 0.2  # of data that is yet to be downloaded


class _EpochKind(NamedTuple):
    """Jobs that agree in all of this train at one pace."""

    method: str  # "" for pretraining and embedding
    settings: str
    flop: float  # for each image in an epoch
    trains: Literal["network", "head", "nothing"] = "network"


def estimate_seconds(plan: Plan, work: list[Work]) -> float | None:
    """Returns the time for `work`, or None if this machine cannot give what the study asks for.

    The theory's measurements are left out.
    """
    capacity, work = Capacity.of_this_machine(), [each for each in work if each.job.epochs]
    try:
        allocations = allocate(plan.study, capacity, inline=False)
        paces = _paces(work, allocations)
    except (StudyError, torch.OutOfMemoryError):
        return None
    test_size = cache(_test_size)
    busy = after_encoder = longest = longest_encoder = longest_after = 0.0
    for each in work:
        job, config, data = each.job, each.job.config, each.planned.data
        pace, allocation = paces[_kind_of(each)], allocations[job.kind]
        seconds = images_visited(job, each.planned) * pace.training / allocation.workers
        if isinstance(job, RunJob):
            trained, validated = split_sizes(config, data)
            scored = job.epochs * (validated + test_size(each.planned) + min(trained, FIT_SAMPLE))
            seconds += scored * pace.scoring
        longest = max(longest, seconds)
        longest_after = max(longest_after, seconds if job.encoder else 0)
        if each.is_trial and (search := plan.study.spec.search) and search.asha:
            trials = Search.budget_for(each.planned.cell.space, search)
            seconds *= _share_trained(search.asha, config, trials)
        share = (seconds + _JOB_SECONDS) / allocation.slots(capacity)
        busy += share
        if isinstance(job, EncoderJob):
            longest_encoder = max(longest_encoder, seconds)
        elif job.encoder:
            after_encoder += share
    chain = longest_encoder + max(after_encoder, longest_after)
    return _START_SECONDS + max(busy, longest, chain) if work else 0.0


def _test_size(planned: CellPlan) -> float:
    if planned.data is None:
        return _TEST_SHARE * planned.info.images
    return int((before_noise(planned.cell.config, planned.data).side == Side.TEST).sum())


def _share_trained(asha: AshaSpec, config: RunConfig, trials: int) -> float:
    """Returns the share of a search's epochs that ASHA lets train, if the trials arrive in random order.

    The first trial at a rung always passes.
    """
    reached, epochs, alive = 0, 0.0, float(trials)
    for rung in [*rung_epochs(asha, config), config.total_epochs]:
        epochs, reached = epochs + alive * (rung - reached), rung
        alive = 1 + sum((earlier / asha.reduction + 1) / (earlier + 2) for earlier in range(round(alive) - 1))
    return epochs / config.total_epochs / trials


def _kind_of(work: Work) -> _EpochKind:
    config, flop = work.job.config, image_flop(work.job, work.planned)
    if isinstance(work.job, EmbeddingJob):
        return _EpochKind("", repr(config.network), flop, "nothing")
    if isinstance(work.job, EncoderJob):
        return _EpochKind("", repr((config.network, work.job.pretrain.views, work.job.batch_size)), flop)
    settings = config.network, config.method, config.augment, config.batch_size, config.freeze_encoder
    return _EpochKind(config.method.name, repr(settings), flop, "head" if config.on_vectors else "network")


def _paces(work: list[Work], allocations: dict[JobKind, Allocation]) -> dict[_EpochKind, Pace]:
    """Times the kinds of epoch that make up most of the work, and scales the rest from the most similar."""
    flop: dict[_EpochKind, float] = defaultdict(float)
    examples = {}
    for each in work:
        kind = _kind_of(each)
        flop[kind] += images_visited(each.job, each.planned) * kind.flop
        examples[kind] = each
    largest_first = sorted(flop, key=lambda kind: -flop[kind])
    takes_days = sum(flop.values()) > _DAYS_OF_CPU_FLOP and not any(
        each.gpus for each in allocations.values()
    )
    if takes_days and largest_first[0].trains == "network" and largest_first[0].flop < _SAMPLE_FLOP["cpu"]:
        return _rough_paces({kind: examples[kind] for kind in largest_first}, allocations)
    # Each method's largest kind goes first, since another method's pace says little about it.
    leaders = {(kind.method, kind.trains): kind for kind in reversed(largest_first)}.values()
    timed: dict[_EpochKind, Pace] = {}
    deadline = time.monotonic() + _TIMING_SECONDS
    for kind in sorted(largest_first, key=lambda kind: kind not in leaders):
        if time.monotonic() > deadline and any(other.trains == kind.trains for other in timed):
            continue
        timed[kind] = _measured(examples[kind], allocations[examples[kind].job.kind])
    return {kind: timed.get(kind) or _scaled(kind, timed) for kind in flop}


def _rough_paces(
    examples: dict[_EpochKind, Work], allocations: dict[JobKind, Allocation]
) -> dict[_EpochKind, Pace]:
    """Scales every kind of epoch from a plain training pass of the first one's network.

    It is for a study that would take days on this machine, where the answer is to find another.
    """
    work = next(iter(examples.values()))
    network, shape, allocation = work.job.config.network, work.planned.info.shape, allocations[work.job.kind]
    with settings_for(allocation.cpus, allocation.precision):
        each_flop = rough_pace(network, shape) / training_flop(network, shape)
    return {
        kind: Pace(kind.flop * each_flop, kind.flop * each_flop / 3 / max(1, each.job.passes))
        for kind, each in examples.items()
    }


def _scaled(kind: _EpochKind, timed: dict[_EpochKind, Pace]) -> Pace:
    def distance(other: _EpochKind) -> tuple[bool, bool, float]:
        ratio = max(other.flop / kind.flop, kind.flop / other.flop)
        return other.method != kind.method, not other.method, ratio

    like = min((other for other in timed if other.trains == kind.trains), key=distance)
    training, scoring = (seconds * kind.flop / like.flop for seconds in timed[like])
    return Pace(training, scoring or training / 3)  # a forward pass is a third of a training pass


def _measured(work: Work, allocation: Allocation) -> Pace:
    config, info = work.job.config, work.planned.info
    device = torch.device("cuda:0" if allocation.gpus else "cpu")
    if isinstance(work.job, EmbeddingJob):
        with settings_for(allocation.cpus, allocation.precision):
            images = int(_SAMPLE_FLOP[device.type] / _kind_of(work).flop)
            return Pace(embedding_seconds(config.network, info.shape, images, device), 0.0)
    if _kind_of(work).flop > _SAMPLE_FLOP[device.type]:
        # Even a few steps would keep the user waiting, and beside so large a network the method costs little.
        with settings_for(allocation.cpus, allocation.precision):
            forward = embedding_seconds(config.network, info.shape, 2, device)
        return Pace(3 * forward * work.job.passes, forward)
    if config.features and trains_a_head(work.job):
        dimension = encoder_facts(config.network, info.shape).features
    else:
        dimension = None
    images = max(4, int(_SAMPLE_FLOP[device.type] / _kind_of(work).flop))
    images = max(2, min(images, split_sizes(config, work.planned.data)[0]))
    batch_size = min(work.job.batch_size, images)
    sample = Sample(batch_size, min(_SAMPLE_STEPS, images // batch_size))
    info = info if info.classes else replace(info, classes=10)  # of data that was not found
    with settings_for(allocation.cpus, allocation.precision):
        if isinstance(work.job, EncoderJob):
            return pretraining_pace(config, info, sample, device)
        try:
            return finetuning_pace(config, info, sample, device, dimension)
        except Exception:  # a method need not work in a late epoch without the ones before it
            plain = config.model_copy(update={"method": MethodConfig(name="ce")})
            pace = finetuning_pace(plain, info, sample, device, dimension)
            return Pace(pace.training * work.job.passes, pace.scoring)
