"""What each job gets, and whether the machine or the cluster can give it."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import psutil

from trainables.runtime.cards import Card, card_of_type, described_cards
from trainables.runtime.compute import Precision, has_bfloat16
from trainables.runtime.replay import Compile

from ..config.spec import ResourcesSpec
from ..errors import StudyError
from ..store.facts import Stage

Engine = Literal["inline", "tune", "train"]

_ACCELERATOR = "accelerator_type:"  # how Ray's resources name a node's kind of card
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Node:
    """One machine's size. Its memory is None where it is not known, and is no part of a comparison."""

    cpus: float
    gpus: float
    card_bytes: int | None = field(default=None, compare=False)  # of its smallest card
    memory_bytes: float | None = field(default=None, compare=False)
    has_bfloat16: bool = field(default=False, compare=False)  # whether all its cards do

    @classmethod
    def from_ray(cls, resources: Mapping[str, float]) -> "Node":
        """Returns the node with these Ray resources. It may be one that the autoscaler has yet to start."""
        types = [name.removeprefix(_ACCELERATOR) for name in resources if name.startswith(_ACCELERATOR)]
        node = cls(resources.get("CPU", 0), resources.get("GPU", 0), memory_bytes=resources.get("memory"))
        return node.with_cards([card_of_type(name) for name in types])

    def with_cards(self, cards: list[Card]) -> "Node":
        """Returns this node with the memory and the precision of these cards, where they are known."""
        if not (sizes := [card.total_bytes for card in cards if card.total_bytes]):
            return self
        bfloat16 = all(has_bfloat16(card.capability) for card in cards if card.capability)
        return replace(self, card_bytes=min(sizes), has_bfloat16=bfloat16)


@dataclass(frozen=True)
class Capacity:
    """The nodes that are running, and those that an autoscaler may add."""

    nodes: tuple[Node, ...]

    @classmethod
    def of_this_machine(cls) -> "Capacity":
        cards = described_cards()
        return cls((Node(usable_cpus(), len(cards), memory_bytes=usable_memory()).with_cards(cards),))

    @property
    def cpus(self) -> float:
        return sum(node.cpus for node in self.nodes)

    @property
    def gpus(self) -> float:
        return sum(node.gpus for node in self.nodes)

    def __str__(self) -> str:
        totals = f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"
        return totals if len(self.nodes) == 1 else f"{totals} on {len(self.nodes)} nodes"


@dataclass(frozen=True)
class Allocation:
    """What one job gets."""

    engine: Engine
    workers: int
    cpus: int  # for each worker
    gpus: float
    checkpoint_seconds: float
    compile: Compile = False
    precision: Precision = "auto"
    max_minutes: float | None = None
    packed: bool = False  # whether `gpus` is a share that was chosen from the job's memory, not by the user

    def workers_on(self, node: Node) -> int:
        """Returns how many workers of this size fit on `node` at once."""
        by_cpu = node.cpus // self.cpus
        return int(min(by_cpu, node.gpus * self.per_card) if self.gpus else by_cpu)

    @property
    def per_card(self) -> int:
        """How many workers of this size share a card; 0 if they use none."""
        return int(1 / self.gpus + 1e-6) if self.gpus else 0

    def slots(self, capacity: Capacity) -> int:
        """Returns how many such jobs fit at once."""
        return sum(map(self.workers_on, capacity.nodes)) // self.workers

    def with_whole_card(self) -> "Allocation":
        """Returns the allocation for a job that ran out of memory on a shared card."""
        return replace(self, gpus=1, packed=False)

    def __str__(self) -> str:
        size = f"{self.workers} worker(s) with {self.cpus} CPU(s) and {self.gpus:g} GPU(s) each"
        return f"{size} ({self.per_card} to a card, from a step's memory)" if self.packed else size


def allocation_for(stage: Stage, resources: ResourcesSpec, capacity: Capacity, inline: bool) -> Allocation:
    """Returns what each job of this stage gets. Refuses a request that could never be met.

    With `gpus` unset a job gets a whole card here. `packing.allocate_for` then shares cards among small jobs.
    """
    asked = getattr(resources, stage)
    engine: Engine = "train" if asked.workers or stage == Stage.PRETRAIN else "tune"
    allocation = Allocation(
        engine="inline" if inline else engine,
        workers=1 if inline else asked.workers or 1,
        cpus=asked.cpus,
        gpus=min(1, capacity.gpus) if asked.gpus is None else asked.gpus,
        checkpoint_seconds=resources.checkpoint_seconds,
        compile=asked.compile,
        precision=resources.precision,
        max_minutes=resources.max_minutes,
    )
    if not allocation.slots(capacity):
        owner = "this machine has" if len(capacity.nodes) == 1 else "the cluster has at most"
        raise StudyError(f"resources.{stage} asks for {allocation}, but {owner} {capacity}")
    if allocation.workers > 1 and 0 < allocation.gpus < 1:
        raise StudyError(f"resources.{stage}: the workers of one run cannot share a GPU; set gpus to 1")
    return allocation


def usable_cpus() -> int:
    """Returns the CPUs that this process may run on, but no more than its container's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us") + _limits("cpu/cpu.cfs_period_us")
    if len(limits) < 2:
        return cpus
    quota, period = limits
    return min(cpus, max(1, quota // period))


def usable_memory() -> int:
    """Returns the machine's memory in bytes, or its container's limit if that is less."""
    limits = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limits])


def _limits(name: str) -> list[int]:
    """Returns the numbers in a control group's file, or none if it is absent or sets no limit."""
    with contextlib.suppress(OSError):
        words = (_CGROUP / name).read_text().split()
        if all(word.isdecimal() for word in words):  # no limit is written "max" or "-1"
            return [int(word) for word in words]
    return []
