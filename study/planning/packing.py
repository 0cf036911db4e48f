"""Allocates for each kind of job. From a job's memory it packs small ones on a card, and warns of large."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch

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
            worst = max(fits, key=lambda fit: _overflow(fit[0], fit[1]))
            warnings += filter(None, [_warning(*worst, allocation)])
    return warnings


def _work_by_kind(plan: Plan) -> dict[str, list[Work]]:
    """Returns the work that is left of the kinds that have a section of `resources`."""
    work = tally(plan).work
    found = {
        kind.kind: [each for each in work if each.job.kind == kind.kind] for kind in plan.kinds if kind.stage
    }
    return {kind: own for kind, own in found.items() if own}


def need(work: Work, allocation: Allocation, node: Node) -> Need:
    """Returns bounds on the memory that each worker of this job takes on one of `node`'s cards."""
    job, cost, planned, _ = work
    if cost.trains == "head":
        return Need(_CONTEXT_BYTES, _CONTEXT_BYTES + _vector_bytes(planned))
    bfloat16 = node.has_bfloat16 and allocation.precision != "float32"
    size = footprint(job.config.network, planned.info.shape, bfloat16)
    fewest_views, most_views = cost.views_held
    each_view = size.activations * math.ceil(_batch_size(work) / allocation.workers)
    scored = min(planned.info.images, evaluation_batch(*planned.info.shape[1:], torch.device("cuda")))
    peak = max(most_views * each_view, _LIVE_TENSORS * size.widest * scored)
    fixed, weights = _CONTEXT_BYTES + _resident_bytes(planned), cost.networks * size.weights
    return Need(
        fixed + (_FEWEST_COPIES if fewest_views else 1) * weights + fewest_views * each_view,
        fixed + _MOST_COPIES * weights + peak,
        _GRAPH_COPIES * weights + max(1, most_views) * each_view if allocation.compile else 0,
    )


def _batch_size(work: Work) -> int:
    """Returns the job's batch size, or the largest that its search may draw."""
    path = "pretrain.batch_size" if work.job.stage == Stage.PRETRAIN else "batch_size"
    own, searched = work.cost.batch_size, work.planned.cell.space_of(Stage.of(path)).get(path)
    drawn = searched.values if searched and not work.planned.finals else ()
    return min(int(max([own, *drawn])), work.planned.info.images)


@lru_cache(maxsize=1)  # a cell's jobs come one after another
def _resident_bytes(planned: CellPlan) -> float:
    """Returns the size of the images that are held on the card. Larger sets stream from the host."""
    if planned.data is None:
        sizes = [planned.info.images * math.prod(planned.info.shape)]
    else:
        sizes = [each.inputs.nbytes for each in (planned.data, planned.data.second_test) if each]
    return sum(size for size in sizes if size <= STREAMED_BYTES)


@lru_cache(maxsize=1)
def _vector_bytes(planned: CellPlan) -> float:
    """Returns a bound on the size of the vectors that a head's run holds on the card."""
    config = planned.cell.config
    if not config.features:
        return _resident_bytes(planned)
    rows = [planned.info.images]
    if planned.data:
        rows = [len(each.inputs) for each in (planned.data, planned.data.second_test) if each]
    return sum(min(STREAMED_BYTES, 4 * count * (1 + config.stored_views) * _WIDEST) for count in rows)


def _distinct(nodes: list[Node]) -> list[Node]:
    return list({(node.card_bytes, node.has_bfloat16): node for node in nodes}.values())


def _jobs_per_card(work: list[Work], at_once: int, allocation: Allocation, capacity: Capacity) -> int:
    """Returns how many jobs of this kind can share a card on every node: 1 if anything is unknown."""
    nodes = [node for node in capacity.nodes if allocation.workers_on(node)]
    if allocation.workers > 1 or not all(node.card_bytes for node in nodes):
        return 1
    if any(_searches_networks(each.planned) for each in work):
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


def _searches_networks(planned: CellPlan) -> bool:
    paths = [] if planned.finals else [*planned.cell.space, *planned.cell.encoder_space]
    return any(path.partition(".")[0] == "network" for path in paths)


def _overflow(needed: Need, node: Node) -> tuple[bool, float]:
    """Returns a key that sorts a job that cannot fit above one that only may not."""
    card = node.card_bytes or math.inf
    return needed.least > card, needed.most / card


def _warning(needed: Need, node: Node, work: Work, allocation: Allocation) -> str | None:
    assert node.card_bytes
    share = node.card_bytes / allocation.per_card
    if needed.most <= share:
        return None
    stage, is_encoder = work.job.stage, work.job.stage == Stage.PRETRAIN
    verdict, size = ("will not", "at least") if needed.least > share else ("may not", "up to")
    amount = needed.least if needed.least > share else needed.most
    room = f"a card has {node.card_bytes / GIB:.1f} GiB"
    if allocation.per_card > 1:
        room += f" for {allocation.per_card} jobs"
    remedies = [f"lower base.{'pretrain.' if is_encoder else ''}batch_size"]
    if allocation.per_card > 1:
        remedies.insert(0, f"raise resources.{stage}.gpus or leave it unset")
    elif work.cost.can_be_split:
        workers = allocation.workers * math.ceil(amount / share)
        remedies.insert(
            0, f"set resources.{stage}.workers to {workers}, which splits each batch over that many cards"
        )
    if node.has_bfloat16 and allocation.precision == "float32":
        remedies.append("set resources.precision to auto")
    job = "an encoder" if is_encoder else "a run"
    cell = f" of the cell {work.planned.cell.title}" if work.planned.cell.arms else ""
    return (
        f"{job}{cell} {verdict} fit the GPU: it needs {size} {amount / GIB:.1f} GiB, and {room}. "
        f"To make it fit, {', or '.join(remedies)}"
    )
