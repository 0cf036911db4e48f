"""Allocates for each kind of job. From a job's memory it packs small ones on a card, and warns of large."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from search_spaces.paths import within
from trainables.checks.costs import footprint
from trainables.data.examples import STREAMED_BYTES
from trainables.data.split import evaluation_batch
from trainables.runtime.cards import GIB

from ..config.loading import Study
from ..errors import StudyError
from ..jobs.base import job_kinds
from ..jobs.resources import Allocation, Capacity, Node
from ..store.facts import Stage
from .cell_plan import CellPlan
from .cost import Work, tally
from .plan import Plan

_MOST_PER_CARD = 8  # processes take turns on a card, so more would only wait
_CONTEXT_BYTES = 0.5 * GIB  # what CUDA itself takes of the card in each process
_SPARE_BYTES = 0.75 * GIB  # cuDNN's workspace, heads, neighbour searches and the state for each image
_HOST_BYTES = 2.5 * GIB  # of a process that has loaded CUDA
_FRAGMENTATION = 1.25  # what torch's allocator holds, over what tensors need
_FEWEST_COPIES, _MOST_COPIES = 3, 6  # of the weights: gradients, optimizer state, and the best epochs
_GRAPH_COPIES = 4  # more of them: a graph's gradients, and those of the three passes that check it
_LIVE_TENSORS = 4  # at once, in a pass without gradients
_WIDEST = 4096  # features of an encoder, assumed so that it need not be built


class Need(NamedTuple):
    """Bounds on one worker's bytes on a card. They differ as a method need not hold all its views at once."""

    least: float
    most: float
    graphs: float = 0  # on top of `most`. A job that lacks room for them trains eagerly

    def overflow(self, card: float) -> tuple[bool, float]:
        """Returns a key that sorts a job that cannot fit above one that only may not."""
        return self.least > card, self.most / card


def allocate(study: Study, capacity: Capacity, inline: bool) -> dict[str, Allocation]:
    """Returns the allocation for each kind of job, without packing. Refuses one that could never be met."""
    kinds = [kind for kind in job_kinds() if kind.is_wanted(study)]
    kinds.sort(key=lambda kind: kind.stage is None)  # first those that the study file has a section for
    return {kind.kind: kind.allocation(study.spec.resources, capacity, inline) for kind in kinds}


def allocate_for(plan: Plan, capacity: Capacity, inline: bool) -> dict[str, Allocation]:
    """Returns the allocation for each kind of job. Small jobs are packed if the study leaves `gpus` unset."""
    allocations = allocate(plan.study, capacity, inline)
    if inline or not capacity.gpus:
        return allocations
    by_kind = _work_by_kind(plan)
    # Runs that wait for no encoder can share a card with one.
    from_scratch = sum(not each.job.config.pretrain for work in by_kind.values() for each in work)
    for kind, work in by_kind.items():
        if getattr(plan.study.spec.resources, str(stage := work[0].job.stage)).gpus is None:
            at_once = len(work) + (from_scratch if stage == Stage.PRETRAIN else 0)
            count = _jobs_per_card(work, at_once, allocations[kind], capacity)
            if count > 1:  # rounded down, because Ray counts in ten-thousandths
                allocations[kind] = replace(allocations[kind], gpus=10_000 // count / 10_000, packed=True)
    return allocations


def gpu_warnings(plan: Plan, capacity: Capacity, inline: bool = False) -> list[str]:
    """Returns a warning, with its remedy, for each stage whose largest job may not fit the smallest card."""
    if not capacity.gpus:
        return []
    try:
        allocations = allocate(plan.study, capacity, inline)
    except StudyError:  # which `run` reports
        return []
    warnings: list[str] = []
    for kind, work in _work_by_kind(plan).items():
        allocation = allocations[kind]
        known = [node for node in capacity.nodes if node.card_bytes and allocation.workers_on(node)]
        if known and allocation.gpus:
            fits = [(need(each, allocation, node), node, each) for node in _distinct(known) for each in work]
            worst = max(fits, key=lambda fit: fit[0].overflow(fit[1].card_bytes or math.inf))
            warnings += filter(None, [_warning(*worst, allocation)])
    return warnings


def _work_by_kind(plan: Plan) -> dict[str, list[Work]]:
    """Returns the work that is left of the kinds that have a section of `resources`."""
    found = defaultdict(list)
    for each in tally(plan).work:
        if each.job.stage:
            found[each.job.kind].append(each)
    return found


def need(work: Work, allocation: Allocation, node: Node) -> Need:
    """Returns bounds on the memory that each worker of this job takes on one of `node`'s cards."""
    job, cost, planned, _ = work
    fixed = _CONTEXT_BYTES + _resident_bytes(planned, cost.trains == "head")
    if cost.trains == "head":
        return Need(_CONTEXT_BYTES, fixed)
    bfloat16 = node.has_bfloat16 and allocation.precision != "float32"
    size = footprint(job.config.network, planned.info.shape, bfloat16)
    fewest_views, most_views = cost.views_held
    each_view = size.activations * math.ceil(_batch_size(work) / allocation.workers)
    scored = min(planned.info.images, evaluation_batch(*planned.info.shape[1:], torch.device("cuda")))
    peak = max(most_views * each_view, _LIVE_TENSORS * size.widest * scored)
    weights = cost.networks * size.weights
    return Need(
        fixed + (_FEWEST_COPIES if fewest_views else 1) * weights + fewest_views * each_view,
        fixed + _MOST_COPIES * weights + peak,
        _GRAPH_COPIES * weights + max(1, most_views) * each_view if allocation.compile else 0,
    )


def _batch_size(work: Work) -> int:
    """Returns the job's batch size, or the largest that its search may draw."""
    path = "pretrain.batch_size" if work.job.stage == Stage.PRETRAIN else "batch_size"
    drawn = _still_searched(work).get(path, [])
    return min(int(max([work.cost.batch_size, *drawn])), work.planned.info.images)


def _still_searched(work: Work) -> dict[str, list[Any]]:
    return {} if work.planned.finals else work.planned.cell.samples


@lru_cache(maxsize=2)  # a cell's jobs come one after another
def _resident_bytes(planned: CellPlan, is_head: bool) -> float:
    """Returns a bound on the images or vectors that the card holds. Larger sets stream from the host."""
    config, data = planned.cell.config, planned.data
    sets = [each.inputs for each in (data, data.second_test) if each] if data else []
    if is_head and config.features:
        rows = [len(each) for each in sets] or [planned.info.images]
        return sum(min(STREAMED_BYTES, 4 * count * (1 + config.stored_views) * _WIDEST) for count in rows)
    sizes = [each.nbytes for each in sets] or [planned.info.images * math.prod(planned.info.shape)]
    return sum(size for size in sizes if size <= STREAMED_BYTES)


def _distinct(nodes: list[Node]) -> list[Node]:
    return list({(node.card_bytes, node.has_bfloat16): node for node in nodes}.values())


def _jobs_per_card(work: list[Work], at_once: int, allocation: Allocation, capacity: Capacity) -> int:
    """Returns how many jobs of this kind can share a card on every node: 1 if anything is unknown."""
    nodes = [node for node in capacity.nodes if allocation.workers_on(node)]
    is_drawn = any(within(path, "network") for each in work for path in _still_searched(each))
    if allocation.workers > 1 or is_drawn or not all(node.card_bytes for node in nodes):
        return 1
    # Ray fills one card before it takes the next, so a few small jobs would leave the other cards idle.
    limits = [_MOST_PER_CARD, at_once // capacity.gpus]
    for node in nodes:
        limits.append(node.cpus // allocation.cpus // node.gpus)
        if node.memory_bytes:
            limits.append(node.memory_bytes // _HOST_BYTES // node.gpus)
    if min(limits) > 1:  # only then is it worth building the networks
        for node in _distinct(nodes):
            needs = [need(each, allocation, node) for each in work]
            most = max(each.most + each.graphs for each in needs)
            limits.append((node.card_bytes or 0) // (_FRAGMENTATION * most + _SPARE_BYTES))
    return max(1, int(min(limits)))


def _warning(needed: Need, node: Node, work: Work, allocation: Allocation) -> str | None:
    assert node.card_bytes
    share = node.card_bytes / allocation.per_card
    if needed.most <= share:
        return None
    stage, is_encoder = work.job.stage, work.job.stage == Stage.PRETRAIN
    verdict, size, amount = "may not", "up to", needed.most
    if needed.least > share:
        verdict, size, amount = "will not", "at least", needed.least
    room, remedies = f"a card has {node.card_bytes / GIB:.1f} GiB", []
    if allocation.per_card > 1:
        room += f" for {allocation.per_card} jobs"
        remedies.append(f"raise resources.{stage}.gpus or leave it unset")
    elif work.cost.can_be_split:
        count = allocation.workers * math.ceil(amount / share)
        remedies.append(f"set resources.{stage}.workers to {count}, to split each batch over that many cards")
    remedies.append(f"lower base.{'pretrain.' if is_encoder else ''}batch_size")
    if node.has_bfloat16 and allocation.precision == "float32":
        remedies.append("set resources.precision to auto")
    job = "an encoder" if is_encoder else "a run"
    cell = f" of the cell {work.planned.cell.title}" if work.planned.cell.arms else ""
    return (
        f"{job}{cell} {verdict} fit the GPU: it needs {size} {amount / GIB:.1f} GiB, and {room}. "
        f"To make it fit, {', or '.join(remedies)}"
    )
