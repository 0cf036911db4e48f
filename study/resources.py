"""What each job gets, and whether the machine can give it."""

import os
from dataclasses import dataclass
from typing import Literal

import torch

from .errors import StudyError
from .loading import Study


@dataclass(frozen=True)
class Capacity:
    cpus: float
    gpus: float

    @classmethod
    def of_this_machine(cls) -> "Capacity":
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return cls(cpus or 1, torch.cuda.device_count())


@dataclass(frozen=True)
class Allocation:
    engine: Literal["inline", "tune", "train"]
    workers: int
    cpus: int  # for each worker
    gpus: float
    checkpoint_seconds: float

    def slots(self, capacity: Capacity) -> int:
        """How many such jobs fit at once."""
        by_cpu = capacity.cpus // self.cpus
        by_gpu = capacity.gpus * int(1 / self.gpus + 1e-6) if self.gpus else by_cpu
        return int(min(by_cpu, by_gpu) // self.workers)


def allocate(study: Study, capacity: Capacity, inline: bool) -> dict[str, Allocation]:
    """The allocation for each kind of job. Refuses a request that could never be met."""
    resources = study.spec.resources
    stages = {"runs": ("finetune", resources.finetune)}
    if any(cell.config.pretrain for cell in study.cells):
        stages["encoders"] = ("pretrain", resources.pretrain)
    allocations = {}
    for kind, (stage, asked) in stages.items():
        gpus = min(1, capacity.gpus) if asked.gpus is None else asked.gpus
        if inline:
            allocation = Allocation("inline", 1, asked.cpus, gpus, resources.checkpoint_seconds)
        else:
            engine: Literal["tune", "train"] = "train" if asked.workers or stage == "pretrain" else "tune"
            allocation = Allocation(
                engine, asked.workers or 1, asked.cpus, gpus, resources.checkpoint_seconds
            )
        if not allocation.slots(capacity):
            raise StudyError(
                f"resources.{stage} asks for {allocation.workers} worker(s) with {allocation.cpus} CPU(s) "
                f"and {gpus:g} GPU(s) each, but this machine has {capacity.cpus:g} CPU(s) and "
                f"{capacity.gpus:g} GPU(s)"
            )
        if allocation.workers > 1 and 0 < gpus < 1:
            raise StudyError(f"resources.{stage}: the workers of one run cannot share a GPU; set gpus to 1")
        allocations[kind] = allocation
    return allocations
