"""How long the work that is left would take on this machine, from a short measurement."""

import math
import time
from collections import Counter
from dataclasses import replace
from functools import cache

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


def estimate_seconds(plan: Plan, work: list[Work]) -> float | None:
    """Returns the time for `work`, or None if this machine cannot give what the study asks for.

    The theory's measurements are left out.
    """
    capacity, work = Capacity.of_this_machine(), [each for each in work if each.cost.flop]
    if not work:
        return 0.0
    try:
        allocations = allocate(plan.study, capacity, inline=False)
        paces = _paces(work, allocations)
    except (StudyError, torch.OutOfMemoryError, torch.AcceleratorError):
        return None
    stacks = Counter((each.job.stack_key, each.is_trial) for each in work)
    lanes = Counter(((each.job.stack_key, each.is_trial), each.job.seed) for each in work)
    busy = after_encoder = longest = longest_encoder = longest_after = 0.0
    for (job, cost, planned, is_trial), pace in zip(work, paces, strict=True):
        allocation = allocations[job.kind]
        seconds = cost.images * pace.training / allocation.workers + cost.scored * pace.scoring
        if job.stack_key and not allocation.gpus:
            slots, alike = allocation.slots(capacity), (job.stack_key, is_trial)
            seconds *= _share_in_a_stack(stacks[alike] / slots, lanes[alike, job.seed] / slots)
        is_encoder = job.stage == Stage.PRETRAIN
        waits = job.config.pretrain and not is_encoder
        longest = max(longest, seconds)
        longest_encoder = max(longest_encoder, seconds if is_encoder else 0)
        longest_after = max(longest_after, seconds if waits else 0)
        if is_trial and (search := plan.study.spec.search) and search.asha:
            stops = (*rung_epochs(search, job.config), job.epochs)
            seconds *= _share_trained(stops, search.asha.reduction, planned.stages[Stage.FINETUNE])
        if allocation.compile and allocation.gpus and cost.trains == "network":
            seconds *= allocation.per_card  # one replayed job keeps a card busy, so those on it take turns
        share = (seconds + _JOB_SECONDS) / allocation.slots(capacity)
        busy += share
        after_encoder += share if waits else 0
    chain = longest_encoder + max(after_encoder, longest_after)
    return _START_SECONDS + max(busy, longest, chain)


def _share_in_a_stack(heads: float, of_its_seed: float) -> float:
    """Returns a head's time over a plain loop's. A stack shares Python's work, and a seed the batches."""
    return 0.15 + 0.5 / max(1, heads) + 0.35 / max(1, of_its_seed)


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


def _paces(work: list[Work], allocations: dict[str, Allocation]) -> list[Pace]:
    """Times the kinds of epoch that make up most of the work, and scales the rest from the most similar."""
    kinds = [repr(each.cost._replace(images=0, scored=0)) for each in work]  # each has one pace
    example, flop = dict(zip(kinds, work, strict=True)), Counter[str]()
    for kind, each in zip(kinds, work, strict=True):
        flop[kind] += round(each.cost.flop)
    costs = {kind: example[kind].cost for kind, _ in flop.most_common()}
    job, cost, planned, _ = example[next(iter(costs))]
    takes_days = flop.total() > _DAYS_OF_CPU_FLOP and not any(each.gpus for each in allocations.values())
    if takes_days and cost.trains == "network" and cost.image_flop < _SAMPLE_FLOP["cpu"]:
        # The answer is to find another machine, so one plain training pass is exact enough.
        network, shape = job.config.network, planned.info.shape
        with settings_for(allocations[job.kind].cpus, allocations[job.kind].precision):
            rate = rough_pace(network, shape) / training_flop(network, shape)
        return [Pace(rate * each.cost.image_flop, rate * each.cost.pass_flop / 3) for each in work]
    # Each method's largest kind goes first, since another method's pace says little about it.
    leaders = {(cost.method, cost.trains): kind for kind, cost in reversed(costs.items())}.values()
    timed: list[tuple[Cost, Pace]] = []
    paces, deadline = {}, time.monotonic() + _TIMING_SECONDS
    for kind in sorted(costs, key=lambda kind: kind not in leaders):
        alike = [each for each in timed if each[0].trains == costs[kind].trains]
        if alike and time.monotonic() > deadline:
            paces[kind] = _scaled(costs[kind], alike)
        else:
            paces[kind] = _measured(example[kind], allocations[example[kind].job.kind])
            timed.append((costs[kind], paces[kind]))
    return [paces[kind] for kind in kinds]


def _scaled(cost: Cost, timed: list[tuple[Cost, Pace]]) -> Pace:
    def distance(other: Cost) -> tuple[bool, bool, float]:
        ratio = abs(math.log(other.image_flop / cost.image_flop))
        return other.method != cost.method, not other.method, ratio

    like, pace = min(timed, key=lambda each: distance(each[0]))
    training, scoring = (seconds * cost.image_flop / like.image_flop for seconds in pace)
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
