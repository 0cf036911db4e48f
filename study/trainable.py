"""A job as a Tune trial.

A Tune step trains a job up to its next rung and leaves a checkpoint. A trial is therefore idle whenever ASHA
stops it, and no Ray Train worker is ever cut off with its resources still reserved.
"""

from pathlib import Path
from typing import Any

import ray
import torch
from pydantic import BaseModel
from ray import tune
from ray.util.placement_group import PlacementGroup

from .errors import NodeError, StoreError
from .jobs import Job
from .journal import write_result
from .resources import Allocation
from .sites import Site
from .worker import work


class Order(BaseModel):
    site: Site
    job: str  # as text, because it can only be read once the site's plug-ins are in place
    rungs: list[int]
    allocation: Allocation
    scratch: Path
    tag: int  # bytes that each Ray Train worker reserves, by which `release_workers` finds them

    def carry_out(self, device: torch.device, until: int | None) -> None:
        store, job = self.site.enter(), Job.model_validate_json(self.job)
        if self.site.address:
            self.site.check([job], ray.util.get_node_ip_address())
            job.folder(store).refresh()
        work(job, store, self.allocation, device, until)


class JobTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        allocation = Order.model_validate_json(config["order"]).allocation
        if allocation.engine == "train":
            # This actor only waits for Ray Train's workers. Any CPU that it held could starve them.
            return tune.PlacementGroupFactory([{"memory": 2**20}])
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])

    def setup(self, config: dict[str, Any]) -> None:
        self._order = Order.model_validate_json(config["order"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        """Its `epoch` is the rung at which the job now stands, or 0 if it has ended or met a fault."""
        order = self._order
        until = order.rungs[self.iteration] if self.iteration < len(order.rungs) else None
        try:
            if order.allocation.engine == "train":
                _under_ray_train(order, until)
            else:
                order.carry_out(torch.device("cuda:0" if order.allocation.gpus else "cpu"), until)
        except (StoreError, NodeError) as fault:
            return {"epoch": 0, "done": True, "fault": str(fault)}
        return {"epoch": until or 0, "done": until is None}


def _under_ray_train(order: Order, until: int | None) -> None:
    from trainables.ray_train import run_on_workers

    allocation = order.allocation
    try:
        run_on_workers(
            lambda device: order.carry_out(device, until),
            allocation.workers,
            {"CPU": allocation.cpus, "GPU": allocation.gpus, "memory": order.tag},
            order.scratch,
            one_machine=order.site.address is None,
        )
    except Exception as error:
        for cause in getattr(error, "worker_failures", {}).values():
            if isinstance(cause, StoreError | NodeError):
                raise cause from None
        store = order.site.enter()
        folder = Job.model_validate_json(order.job).folder(store)
        if not (trace := folder.read("error.txt")):
            raise  # a worker died, and the job will be started again
        write_result(folder, "failed", trace.decode().strip().splitlines()[-1])


def release_workers(tag: int) -> None:
    """Frees what a lost trial's workers held. Without Ray's dashboard it would stay reserved for good."""
    for key, group in ray.util.placement_group_table().items():
        if group["state"] != "REMOVED" and {each.get("memory") for each in group["bundles"].values()} == {
            tag
        }:
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(key)))
