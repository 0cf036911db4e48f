"""What every worker must know of its driver: the store, the plug-ins and the versions.

A node of a cluster checks itself against this before it trains.
"""

import socket
from collections.abc import Sequence
from functools import cache

import torch
from pydantic import BaseModel

from trainables.config import InputError
from trainables.data.cache import cache_folder, join_command
from trainables.data.config import DataConfig
from trainables.data.examples import Examples
from trainables.networks.weights import starting_weights
from trainables.plugins import loader
from trainables.sources.registry import examples_for

from ..disks import explain
from ..errors import NodeError, StoreError
from ..imports import shared_versions
from ..jobs.base import Job, read_job
from ..jobs.resources import Allocation
from ..jobs.setbacks import Setback, SetbackError, as_setback
from ..jobs.worker import Worker
from ..planning.plan import Plan
from ..store.folders import Store
from ..store.kept_arrays import arrays_in, restore_arrays
from ..store.leases import is_held_by, work_for
from .node_checks import other_versions, require_fit
from .time_limit import STDERR, time_limit


class WorkerSetup(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    out: str
    token: str  # of the driver's lease
    plugins: dict[str, bytes]
    digests: dict[str, str] = {}  # see `loader.use_digests`
    arrays: list[str] = []  # the keys of those that were given in memory
    address: str | None  # None is a private Ray on this machine
    versions: dict[str, str]

    @classmethod
    def of(cls, plan: Plan, token: str = "", address: str | None = None) -> "WorkerSetup":
        return cls(
            out=plan.store.root.path,
            token=token,
            plugins=loader.sources(plan.study.plugins),
            digests=plan.plugin_digests,
            arrays=arrays_in(plan.study.document),
            address=address,
            versions=shared_versions(),
        )

    def enter(self) -> Store:
        """Makes the driver's plug-ins and arrays available in this process, and returns its store."""
        loader.pin(self.plugins)
        loader.use_digests(self.digests)
        restore_arrays(store := Store(self.out), self.arrays)
        if self.token:
            join_command(self.token)
            work_for(store, self.token)
        return store

    def carry_out(
        self,
        text: str,
        allocation: Allocation,
        device: torch.device,
        until: int | None,
        node: str | None = None,
        stack_file: int = STDERR,
        mates: Sequence[str] = (),
    ) -> Setback | None:
        """Works on a job that the driver has sent, within its time limit. `node` is this one's address.

        The job comes as JSON, because it can only be read once the plug-ins are in place.
        """
        try:
            store, job = self.enter(), read_job(text)
            jobs = [job, *map(read_job, mates)]
            if node:  # it may have joined the cluster after the study began
                _require_fit_once(allocation, _describe_node(node))
                self._check(store, job, _describe_node(node))
                for each in jobs:
                    each.folder(store).refresh()
            with time_limit(job.folder(store), allocation.max_minutes, stack_file):
                _worker(self.out, device).work_on(jobs, allocation, until)
        except (SetbackError, StoreError, NodeError) as error:
            return as_setback(error)
        return None

    def check_thoroughly(self, jobs: list[str], node: str, allocations: Sequence[Allocation] = ()) -> None:
        """Raises NodeError unless this node has the hardware and the data for these jobs, and can write."""
        where = _describe_node(node)
        require_fit(allocations, where)
        try:
            store = self.enter()
            for job in jobs:
                self._check(store, read_job(job), where)
            store.root.write(f".probe-{node}", b"")
            store.root.remove(f".probe-{node}")
        except StoreError as error:
            raise NodeError(f"{where} {error}") from None

    def _check(self, store: Store, job: Job, where: str) -> None:
        """Raises NodeError unless this node has the driver's versions, its store and the same data.

        A data set that needs no `data.root` is downloaded if the node lacks it.
        """
        if finding := other_versions(self.versions):
            raise NodeError(f"on {where}, {finding}")
        if not is_held_by(store, self.token):
            raise NodeError(
                f"{where} does not see this driver's store at {self.out}. Give --out a folder that every "
                "node mounts or an s3:// URI"
            )
        try:
            data = examples_for(job.config.data, job.config.noise, _find_or_fetch)
            if not job.trains_a_head:
                starting_weights(job.config.network, (data or job.config.data).info.shape)
            is_same = data and job.key_for(data) == job.key
        except InputError as error:
            raise NodeError(f"{where}: {error}") from None
        except OSError as error:
            raise NodeError(f"{where}: {explain(error, cache_folder())}") from None
        if not is_same:
            raise NodeError(f"{where} has other data, weights or installed plug-ins than the driver")


@cache
def _worker(out: str, device: torch.device) -> Worker:
    return Worker(Store(out), device)


@cache
def _require_fit_once(allocation: Allocation, where: str) -> None:
    require_fit([allocation], where)


def _describe_node(address: str) -> str:
    """Returns this node's name for messages."""
    return f"the node {socket.gethostname()} ({address})"


def _find_or_fetch(config: DataConfig) -> Examples:
    if config.root is None:
        return config.fetch_examples()
    if examples := config.find_examples():
        return examples
    raise InputError(
        f"{config.dataset} is not in {config.root}. Mount that folder on every node, "
        "or leave data.root out so that each node downloads a copy"
    )
