"""Runs one job as a Tune trial, in the trial's own actor or on Ray Train's workers.

ASHA stops poor trials early. It compares them at fixed epochs, called rungs. One Tune step trains a job to
its next rung and saves a checkpoint. So no trial is stopped while it trains, and no Ray Train worker is cut
off with its resources still reserved.
"""

import os
from functools import cache
from pathlib import Path
from typing import NotRequired, TypedDict

import ray
import torch
from ray import tune

from ..errors import StoreError
from ..execution.worker_setup import SentOrder
from ..jobs.base import read_job
from ..jobs.setbacks import SetbackError, as_setback
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.records import ERROR_FILE
from .internals import worker_errors

_NICENESS = 5


class TrialConfig(TypedDict):
    order: str  # a SentOrder, as JSON
    tag: int  # see `Attempt`
    scratch: str  # the driver's folder


class StepReport(TypedDict):
    """What a Tune trial reports after each of its steps."""

    epoch: int  # the rung at which the job has paused, or 0
    done: bool
    setback: NotRequired[str]  # a Setback, as JSON


class JobTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: TrialConfig) -> tune.PlacementGroupFactory:
        allocation = SentOrder.model_validate_json(config["order"]).allocation
        if allocation.engine == "train":
            # This actor only waits for Ray Train's workers. Any CPU that it held could starve them.
            return tune.PlacementGroupFactory([{"memory": 2**20}])
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])

    def setup(self, config: TrialConfig) -> None:
        self._config, self._order = config, SentOrder.model_validate_json(config["order"])
        self._was_set_back = False

    def reset_config(self, new_config: TrialConfig) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> StepReport:
        """Trains to the next rung or to the end. Reports that rung as `epoch`, or else a setback."""
        if self._was_set_back:
            # Tune reuses an actor unless it raises, and this one may hold a broken GPU or sit on a bad node.
            raise RuntimeError("this actor ends after a setback, and its job starts again in another")
        order = self._order
        until = order.rungs[self.iteration] if self.iteration < len(order.rungs) else None
        try:
            if order.allocation.engine == "train":
                _under_ray_train(order, until, self._config["tag"], Path(self._config["scratch"]))
            else:
                if not order.setup.address:
                    _yield_to_encoders()
                _carry_out(order, torch.device("cuda:0" if order.allocation.gpus else "cpu"), until)
        except (SetbackError, StoreError) as error:
            setback = as_setback(error)
            assert setback
            self._was_set_back = True
            return {"epoch": 0, "done": False, "setback": setback.model_dump_json()}
        return {"epoch": until or 0, "done": until is None}


def _carry_out(order: SentOrder, device: torch.device, until: int | None) -> None:
    """Trains the job in this process. On a cluster, a setback is raised with the id of this node."""
    address = order.setup.address and ray.util.get_node_ip_address()
    if setback := order.carry_out(device, until, address):
        node = address and ray.get_runtime_context().get_node_id()
        raise SetbackError(setback.model_copy(update={"node": node}))


@cache
def _yield_to_encoders() -> None:
    """Lowers this actor's priority, so that an encoder, for which other jobs wait, gets the cores first."""
    os.nice(_NICENESS)


def _under_ray_train(order: SentOrder, until: int | None, tag: int, scratch: Path) -> None:
    from trainables.runtime.ray_train import run_on_workers

    allocation = order.allocation
    try:
        run_on_workers(
            lambda device: _carry_out(order, device, until),
            allocation.workers,
            {"CPU": allocation.cpus, "GPU": allocation.gpus, "memory": tag},
            scratch,
            one_machine=order.setup.address is None,
        )
    except Exception as error:
        for cause in worker_errors(error):
            if setback := as_setback(cause):
                raise SetbackError(setback) from None
        store = order.setup.enter()
        folder = read_job(order.jobs[0]).folder(store)
        if not (trace := folder.read(ERROR_FILE)):
            raise  # a worker died, and the dispatcher decides whether the job starts again
        write_result(folder, Status.FAILED, trace.decode().strip().splitlines()[-1])
