"""The inline executor, which runs jobs one after another, without Ray.

Jobs run in this process as long as that is safe. They run in a child process if they have a time limit, which
only ending a process can enforce, and after a GPU fault, which leaves this process unable to use the card.
"""

import contextlib
import time
from pathlib import Path

import torch

from trainables.plugins import loader

from ..errors import StoreError
from ..jobs.resources import Allocation
from ..jobs.setbacks import Setback, SetbackError
from ..jobs.worker import Worker
from ..store.records import ERROR_FILE
from .dispatcher import Dispatcher, Order
from .node_checks import current_card
from .processes import Child, ChildDiedError
from .worker_setup import SentOrder


class InlineExecutor:
    slots = 1

    def __init__(self) -> None:
        self._card = current_card()  # asked while the card still answers
        self._gpu_has_failed = False
        self._workers: dict[torch.device, Worker] = {}
        self._child: Child | None = None

    def run(self, dispatcher: Dispatcher) -> None:
        with loader.pinned(dispatcher.setup.plugins), contextlib.closing(self):
            while not dispatcher.finished:
                if order := dispatcher.next_order(stacks=not self._gpu_has_failed):
                    dispatcher.ended(order, self._carry_out(order, dispatcher))
                elif not dispatcher.finished:  # other studies have the jobs that are ready
                    time.sleep(0.1)

    def device_for(self, allocation: Allocation) -> torch.device:
        return torch.device("cuda", self._card) if allocation.gpus else torch.device("cpu")

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _carry_out(self, order: Order, dispatcher: Dispatcher) -> Setback | None:
        try:
            for rung in [*order.rungs, None]:
                self._work(order, dispatcher, rung)
                if rung is None or not dispatcher.goes_on(order, rung):
                    break
        except ChildDiedError:  # the dispatcher finds out whether the time limit ended it
            assert self._child
            stack = self._child.scratch / ERROR_FILE
            if stack.is_file() and stack.stat().st_size:
                order.job.folder(dispatcher.store).write(ERROR_FILE, stack.read_bytes())
            self.close()
        except SetbackError as error:
            if not error.setback.is_on_gpu:
                raise StoreError(error.setback.message) from None
            self._gpu_has_failed = True
            self.close()
            return error.setback
        return None

    def _work(self, order: Order, dispatcher: Dispatcher, until: int | None) -> None:
        allocation, device = order.allocation, self.device_for(order.allocation)
        if not (self._gpu_has_failed or allocation.max_minutes):
            worker = self._workers.setdefault(device, Worker(dispatcher.store, device))
            worker.work_on(order.jobs, allocation, until)
            return
        self._child = self._child or Child(f"{__name__}:{_in_child.__name__}")
        if setback := self._child.call(dispatcher.setup.send(*order), device, until, self._child.scratch):
            raise SetbackError(setback)


def _in_child(order: SentOrder, device: torch.device, until: int | None, scratch: Path) -> Setback | None:
    with (scratch / ERROR_FILE).open("wb") as stack:  # for where the job stood when its time ran out
        return order.carry_out(device, until, stack_file=stack.fileno())
