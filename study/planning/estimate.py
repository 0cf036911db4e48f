"""How long the work that is left would take on this machine, from a short measurement."""

import time
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import torch

from trainables.checks.costs import Pace, Sample, embedding_seconds, rough_pace
from trainables.runtime.compute import settings_for
from trainables.runtime.replay import Replay

from ..errors import StudyError
from ..jobs.cost import Cost, training_flop
from ..jobs.resources import Allocation, Capacity
from ..jobs.setbacks import SetbackError, replaying
from ..search.rungs import rung_epochs
from ..store.facts import Stage
from .cost import Work
from .packing import allocate
from .plan import Plan

_TIMING_SECONDS = 2.0  # after this, the remaining kinds of epoch are scaled from those that were timed
_SAMPLE_FLOP = {"cpu": 1e10, "cuda": 2e12}  # the most work in a timed epoch
_SAMPLE_STEPS = 8
_DAYS_OF_CPU_FLOP = 1e16  # about two days on one core
_START_SECONDS, _JOB_SECONDS = 30, 0.15  # Ray and the report; a job's set-up and files


class _EpochKind(NamedTuple):
    """Jobs that agree in all of this train at one pace."""

    trains: str
    method: str
    settings: str
    flop: float  # for each image in an epoch

    @classmethod
    def of(cls, cost: Cost) -> "_EpochKind":
        return cls(cost.trains, cost.method, repr(cost.settings), cost.image_flop)


def estimate_seconds(plan: Plan, work: list[Work]) -> float | None:
    """Returns the time for `work`, or None if this machine cannot give what the study asks for.

    The theory's measurements are left out.
    """
    capacity, work = Capacity.of_this_machine(), [each for each in work if each.cost.flop]
    kinds = [_EpochKind.of(each.cost) for each in work]
    try:
        allocations = allocate(plan.study, capacity, inline=False)
        paces = _paces(work, kinds, allocations)
    except (StudyError, torch.OutOfMemoryError, torch.AcceleratorError):
        return None
    busy = after_encoder = longest = longest_encoder = longest_after = 0.0
    for (job, cost, planned, is_trial), kind in zip(work, kinds, strict=True):
        pace, allocation = paces[kind], allocations[job.kind]
        seconds = cost.images * pace.training / allocation.workers + cost.scored * pace.scoring
        is_encoder = job.stage == Stage.PRETRAIN
        waits = job.config.pretrain and not is_encoder
        longest = max(longest, seconds)
        longest_encoder = max(longest_encoder, seconds if is_encoder else 0)
        longest_after = max(longest_after, seconds if waits else 0)
        if is_trial and (search := plan.study.spec.search) and search.asha:
            stops = (*rung_epochs(search.asha, job.config), job.epochs)
            seconds *= _share_trained(stops, search.asha.reduction, planned.stages[Stage.FINETUNE])
        if allocation.compile and allocation.gpus and cost.trains == "network":
            seconds *= allocation.per_card  # one replayed job keeps a card busy, so those on it take turns
        share = (seconds + _JOB_SECONDS) / allocation.slots(capacity)
        busy += share
        after_encoder += share if waits else 0
    chain = longest_encoder + max(after_encoder, longest_after)
    return _START_SECONDS + max(busy, longest, chain) if work else 0.0


@cache
def _share_trained(stops: tuple[int, ...], reduction: int, trials: int) -> float:
    """Returns the share of a search's epochs that ASHA lets train, if the trials arrive in random order.

    `stops` are the rungs and the last epoch. The first trial at a rung always passes.
    """
    reached, epochs, alive = 0, 0.0, float(trials)
    for rung in stops:
        epochs, reached = epochs + alive * (rung - reached), rung
        alive = 1 + sum((earlier / reduction + 1) / (earlier + 2) for earlier in range(round(alive) - 1))
    return epochs / stops[-1] / trials


def _paces(
    work: list[Work], kinds: list[_EpochKind], allocations: dict[str, Allocation]
) -> dict[_EpochKind, Pace]:
    """Times the kinds of epoch that make up most of the work, and scales the rest from the most similar."""
    flop: dict[_EpochKind, float] = defaultdict(float)
    examples = {}
    for each, kind in zip(work, kinds, strict=True):
        flop[kind] += each.cost.flop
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
    examples: dict[_EpochKind, Work], allocations: dict[str, Allocation]
) -> dict[_EpochKind, Pace]:
    """Scales every kind of epoch from a plain training pass of the first one's network.

    It is for a study that would take days on this machine, where the answer is to find another.
    """
    work = next(iter(examples.values()))
    network, shape, allocation = work.job.config.network, work.planned.info.shape, allocations[work.job.kind]
    with settings_for(allocation.cpus, allocation.precision):
        each_flop = rough_pace(network, shape) / training_flop(network, shape)
    return {
        kind: Pace(kind.flop * each_flop, kind.flop * each_flop / 3 / max(1, each.cost.passes))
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
    job, cost, planned, _ = work
    device = torch.device("cuda:0" if allocation.gpus else "cpu")
    affordable = int(_SAMPLE_FLOP[device.type] / cost.image_flop)
    images = max(2, min(max(4, affordable), planned.size.trained))
    batch_size = min(cost.batch_size, images)
    sample = Sample(batch_size, min(_SAMPLE_STEPS, images // batch_size))
    info = planned.info if planned.info.classes else replace(planned.info, classes=10)  # of absent data
    replays = allocation.compile and allocation.workers == 1  # the compiler would keep the user waiting
    with settings_for(allocation.cpus, allocation.precision):
        try:
            with replaying(Replay("auto" if replays else False, device, batch_size)):
                if affordable and (pace := job.pace(info, sample, device)):
                    return pace
        except SetbackError:  # the job would go on eagerly too
            return _measured(work, replace(allocation, compile=False))
        # Even a few steps would keep the user waiting, and beside so large a network the method costs little.
        forward = embedding_seconds(job.config.network, info.shape, affordable, device)
    return Pace(3 * forward * cost.passes, forward)
