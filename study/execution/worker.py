"""Moved."""

import torch

from ..jobs.base import Job
from ..jobs.resources import Allocation
from ..jobs.worker import Worker
from ..store.folders import Store


def work(
    job: Job, store: Store, allocation: Allocation, device: torch.device, until: int | None = None
) -> None:
    Worker(store, device).work(job, allocation, until)
