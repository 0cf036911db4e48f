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
        restore_arrays(store := _store(self.out, self.token), self.arrays)
        if self.token:
            join_command(self.token)
        return store

    def send(self, jobs: list[Job], allocation: Allocation, rungs: list[int]) -> "SentOrder":
        texts = [job.model_dump_json() for job in jobs]
        return SentOrder(setup=self, jobs=texts, allocation=allocation, rungs=rungs)

    def check_thoroughly(self, jobs: list[str], node: str, allocations: Sequence[Allocation] = ()) -> None:
        """Raises NodeError unless this node has the hardware and the data for these jobs, and can write."""
        where = _describe_node(node)
        require_fit(allocations, where)
        try:
            store = self.enter()
            for job in jobs:
                self.check(store, read_job(job), where)
            store.root.write(f".probe-{node}", b"")
            store.root.remove(f".probe-{node}")
        except StoreError as error:
            raise NodeError(f"{where} {error}") from None

    def check(self, store: Store, job: Job, where: str) -> None:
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


class SentOrder(BaseModel, ser_json_inf_nan="constants"):
    """An `Order`, as another process gets it."""

    setup: WorkerSetup
    jobs: list[str]  # as JSON, because they can only be read once the plug-ins are in place
    allocation: Allocation
    rungs: list[int]

    def carry_out(
        self, device: torch.device, until: int | None, node: str | None = None, stack_file: int = STDERR
    ) -> Setback | None:
        """Works on the jobs within their time limit. On a cluster, `node` is this one's address."""
        try:
            store, jobs = self.setup.enter(), [read_job(text) for text in self.jobs]
            if node:  # it may have joined the cluster after the study began
                _require_fit_once((self.allocation,), _describe_node(node))
                self.setup.check(store, jobs[0], _describe_node(node))
                for job in jobs:
                    job.folder(store).refresh()
            with time_limit(jobs[0].folder(store), self.allocation.max_minutes, stack_file):
                _worker(store, device).work_on(jobs, self.allocation, until)
        except (SetbackError, StoreError, NodeError) as error:
            return as_setback(error)
        return None


@cache
def _store(out: str, token: str) -> Store:
    store = Store(out)
    if token:
        work_for(store, token)
    return store


_worker, _require_fit_once = cache(Worker), cache(require_fit)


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
