"""What every worker must know of its driver: the store, the plug-ins and the versions.

A node of a cluster checks itself against this before it trains, and a worker keeps its job's time limit.
"""

import faulthandler
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from pydantic import BaseModel

from trainables import distributed
from trainables.config import InputError
from trainables.data.cache import cache_folder, join_command
from trainables.data.config import DataConfig
from trainables.data.examples import Examples
from trainables.networks.weights import starting_weights
from trainables.plugins import loader
from trainables.plugins.modules import Unit
from trainables.sources.registry import examples_for

from ..disks import explain
from ..errors import NodeError, StoreError
from ..imports import shared_versions
from ..jobs.base import Job, read_job
from ..jobs.resources import Allocation
from ..jobs.setbacks import Setback, SetbackError, as_setback
from ..jobs.worker import Worker
from ..planning.plan import Plan
from ..store.folders import Folder, Store
from ..store.kept_arrays import arrays_in, restore_arrays
from ..store.leases import is_held_by, work_for
from ..store.records import CHECKPOINT_FILE, DEADLINE_FILE
from .node_checks import other_versions, require_fit

STDERR = 2
_CLOCK_SLACK_SECONDS = 1.0  # between the worker's node and the driver's
_PEER_GRACE_SECONDS = 30.0  # the first worker of a run keeps the time, and the others end after it
_LONGEST_SECONDS = 1e8  # faulthandler refuses infinity


class WorkerSetup(BaseModel):
    out: str
    token: str  # of the driver's lease
    plugins: dict[str, Unit]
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
        return SentOrder(self, [job.model_dump_json() for job in jobs], allocation, rungs)

    def check(self, jobs: list[str], node: str, allocations: tuple[Allocation, ...] = ()) -> None:
        """Raises StudyError unless this node has the driver's versions, store and data, and the hardware.

        `node` is its address. A data set that needs no `data.root` is downloaded if the node lacks it.
        """
        where, store = f"the node {socket.gethostname()} ({node})", self.enter()
        if finding := other_versions(self.versions):
            raise NodeError(f"on {where}, {finding}")
        if not is_held_by(store, self.token):
            raise NodeError(
                f"{where} does not see this driver's store at {self.out}. Give --out a folder that every "
                "node mounts or an s3:// URI"
            )
        _require_fit_once(allocations, where, store)
        try:
            for job in map(read_job, jobs):
                data = examples_for(job.config.data, job.config.noise, _find_or_fetch)
                if not job.reads_features:
                    starting_weights(job.config.network, (data or job.config.data).info.shape)
                if not (data and job.key_for(data) == job.key):
                    raise NodeError(f"{where} has other data, weights or installed plug-ins than the driver")
        except InputError as error:
            raise NodeError(f"{where}: {error}") from None
        except OSError as error:
            raise NodeError(f"{where}: {explain(error, cache_folder())}") from None


@dataclass(frozen=True)
class SentOrder:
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
                self.setup.check(self.jobs[:1], node, (self.allocation,))
                for job in jobs:
                    job.folder(store).refresh()
            with time_limit(jobs[0].folder(store), self.allocation.max_minutes, stack_file):
                _worker(store, device).work_on(jobs, self.allocation, until)
        except (SetbackError, StoreError, NodeError) as error:
            return as_setback(error)
        return None


@contextmanager
def time_limit(folder: Folder, minutes: float | None, stack_file: int = STDERR) -> Iterator[None]:
    """Ends this process when the job's time is up, after writing where it stood to `stack_file`.

    The epochs before the job's checkpoint count too, so a restart or a pause gives a job no more time.

    A job can hang in C code that holds Python's lock, where no Python thread or signal handler runs. The
    timer is therefore `faulthandler`'s, which needs neither. As that timer cannot write a result, the worker
    first leaves its deadline in the job's folder. The driver reads it when it finds the worker dead.
    """
    if minutes is None:
        yield
        return
    resumes = CHECKPOINT_FILE in folder.files()
    spent = sum(row["seconds"] for row in folder.curves()) if resumes else 0.0
    seconds = min(max(60 * minutes - spent, 0.001), _LONGEST_SECONDS)
    keeps_time = distributed.rank() == 0
    if keeps_time:
        folder.write_json(DEADLINE_FILE, time.time() + seconds)
    grace = 0.0 if keeps_time else _PEER_GRACE_SECONDS
    faulthandler.dump_traceback_later(seconds + grace, exit=True, file=stack_file)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
    if keeps_time:
        folder.remove(DEADLINE_FILE)


def ran_out_of_time(folder: Folder) -> bool:
    """Returns whether a job whose worker has just died had reached its deadline."""
    deadline = folder.read_json(DEADLINE_FILE)
    return deadline is not None and time.time() >= deadline - _CLOCK_SLACK_SECONDS


@cache
def _store(out: str, token: str) -> Store:
    store = Store(out)
    if token:
        work_for(store, token)
    return store


_worker = cache(Worker)


@cache
def _require_fit_once(allocations: tuple[Allocation, ...], where: str, store: Store) -> None:
    require_fit(allocations, where)
    store.root.write(probe := f".probe-{uuid.uuid4().hex}", b"")
    store.root.remove(probe)


def _find_or_fetch(config: DataConfig) -> Examples:
    if config.root is None:
        return config.fetch_examples()
    if examples := config.find_examples():
        return examples
    raise InputError(
        f"{config.dataset} is not in {config.root}. Mount that folder on every node, "
        "or leave data.root out so that each node downloads a copy"
    )
