"""How long the work that is left would take on this machine, from a short measurement."""

import time
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import torch

from trainables.audit import FIT_SAMPLE
from trainables.augment.views import ViewConfig
from trainables.compute import settings_for
from trainables.networks.config import NetworkConfig
from trainables.pace import Pace, measure_pace
from trainables.run_config import RunConfig

from .cell_data import split_sizes
from .cost import Work, images_trained, training_flop
from .errors import StudyError
from .plan import CellPlan, Plan
from .resources import Allocation, Capacity, allocate
from .search import Search, rung_epochs
from .spec import AshaSpec

_PROBE_SECONDS = 1.5  # after which the remaining kinds of step are scaled from those measured
_PROBE_FLOP = {"cpu": 2e10, "cuda": 2e12}  # a larger batch is timed on a part of it
_START_SECONDS, _JOB_SECONDS = 30, 0.15  # Ray and the report; a job's set-up and files
_TEST_SHARE = 0.2  # of data that is yet to be downloaded


class _Step(NamedTuple):
    kind: str
    network: NetworkConfig
    shape: tuple[int, int, int]
    views: ViewConfig
    batch: int

    @property
    def flop(self) -> float:
        return training_flop(self.network, self.shape)


def estimate_seconds(plan: Plan, work: list[Work]) -> float | None:
    """None where this machine cannot give what the study asks for. Theory's measurements are left out."""
    capacity, work = Capacity.of_this_machine(), [each for each in work if each.job.kind != "theory"]
    try:
        allocations = allocate(plan.study, capacity, inline=False)
    except StudyError:
        return None
    paces, test_size = _paces(work, allocations), cache(_test_size)
    busy = after_encoder = longest = longest_encoder = longest_after = 0.0
    for each in work:
        job, config, data = each.job, each.job.config, each.planned.data
        pace, allocation = paces[_step(each)], allocations[job.kind]
        seconds = images_trained(job, each.planned) * pace.training / allocation.workers
        if job.kind == "runs":
            trained, validated = split_sizes(config, data)
            scored = job.epochs * (validated + test_size(each.planned) + min(trained, FIT_SAMPLE))
            seconds += scored * config.method_class.network_count(config.method) * pace.scoring
        longest = max(longest, seconds)
        longest_after = max(longest_after, seconds if job.encoder else 0)
        if each.is_trial and (search := plan.study.spec.search) and search.asha:
            trials = Search.budget_for(each.planned.cell.space, search)
            seconds *= _share_trained(search.asha, config, trials)
        share = (seconds + _JOB_SECONDS) / allocation.slots(capacity)
        busy += share
        if job.kind == "encoders":
            longest_encoder = max(longest_encoder, seconds)
        elif job.encoder:
            after_encoder += share
    chain = longest_encoder + max(after_encoder, longest_after)
    return _START_SECONDS + max(busy, longest, chain) if work else 0.0


def _test_size(planned: CellPlan) -> float:
    if planned.data is None:
        return _TEST_SHARE * planned.info.images
    test = planned.data.parts().get("test")
    return len(test.rows) if test else planned.data.split_sizes(planned.cell.config.data)[2]


def _share_trained(asha: AshaSpec, config: RunConfig, trials: int) -> float:
    """Of a search's epochs, if its trials arrive in random order. The first at a rung always passes."""
    reached, epochs, alive = 0, 0.0, float(trials)
    for rung in [*rung_epochs(asha, config), config.total_epochs]:
        epochs, reached = epochs + alive * (rung - reached), rung
        alive = 1 + sum((earlier / asha.reduction + 1) / (earlier + 2) for earlier in range(round(alive) - 1))
    return epochs / config.total_epochs / trials


def _step(work: Work) -> _Step:
    config, shape = work.job.config, work.planned.info.shape
    if work.job.kind == "encoders" and config.pretrain:
        return _Step("encoders", config.network, shape, config.pretrain.views, 2 * config.pretrain.batch_size)
    return _Step("runs", config.network, shape, config.augment, config.batch_size)


def _paces(work: list[Work], allocations: dict[str, Allocation]) -> dict[_Step, Pace]:
    flop: dict[_Step, float] = defaultdict(float)
    for each in work:
        flop[_step(each)] += images_trained(each.job, each.planned) * _step(each).flop
    paces: dict[_Step, Pace] = {}
    deadline = time.monotonic() + _PROBE_SECONDS
    for step in sorted(flop, key=lambda step: -flop[step]):
        if not paces or time.monotonic() < deadline:
            paces[step] = _measured(step, allocations[step.kind])
        else:
            like = min(paces, key=lambda other: max(other.flop / step.flop, step.flop / other.flop))
            paces[step] = Pace(*(seconds * step.flop / like.flop for seconds in paces[like]))
    return paces


def _measured(step: _Step, allocation: Allocation) -> Pace:
    device = torch.device("cuda:0" if allocation.gpus else "cpu")
    batch = min(step.batch, max(2, int(_PROBE_FLOP[device.type] / step.flop)))
    with settings_for(allocation.cpus):
        return measure_pace(step.network, step.shape, step.views, batch, device)
