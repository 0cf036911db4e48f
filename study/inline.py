"""The engine that runs every job in this process, one after another."""

import torch

from .agenda import Agenda
from .events import Listener
from .plan import Plan
from .resources import Allocation
from .worker import work


def run_inline(plan: Plan, allocations: dict[str, Allocation], listener: Listener) -> None:
    agenda = Agenda(plan, 1, listener)
    while not agenda.finished:
        job, rungs = agenda.start()
        allocation = allocations[job.kind]
        device = torch.device("cuda", torch.cuda.current_device()) if allocation.gpus else torch.device("cpu")
        for rung in [*rungs, None]:
            work(job, plan.store, allocation, device, until=rung)
            if rung is None or job.folder(plan.store).result() or not agenda.survives(job, rung):
                break
        agenda.end(job)
