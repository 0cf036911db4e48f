"""What every worker must know of its driver: the store, the plug-ins and the release.

A node of a cluster checks itself against this before it trains.
"""

import socket
from collections.abc import Sequence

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
from ..planning.cost import trains_a_head
from ..planning.jobs import Job, read_job
from ..planning.plan import Plan
from ..planning.resources import Allocation
from ..store.driver_lock import is_held_by, work_for
from ..store.folders import Store
from ..store.kept_arrays import arrays_in, restore_arrays
from ..version import release
from .node_checks import require_fit


class WorkerSetup(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    out: str
    token: str  # the driver's claim on the store
    plugins: dict[str, bytes]
    digests: dict[str, str] = {}  # see `loader.use_digests`
    arrays: list[str] = []  # the keys of those that were given in memory
    address: str | None  # None is a private Ray on this machine
    release: str

    @classmethod
    def of(cls, plan: Plan, token: str = "", address: str | None = None) -> "WorkerSetup":
        return cls(
            out=plan.store.root.path,
            token=token,
            plugins=loader.sources(plan.study.plugins),
            digests=plan.plugin_digests,
            arrays=arrays_in(plan.study.document),
            address=address,
            release=release(),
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

    def check(self, jobs: list[Job], node: str) -> None:
        """Raises NodeError unless this node sees the driver's store and the same data.

        A data set that needs no `data.root` is downloaded if the node lacks it.
        """
        where = describe_node(node)
        if release() != self.release:
            raise NodeError(f"{where} has noisestudy {release()}, and the driver {self.release}")
        store = self.enter()
        if not is_held_by(store, self.token):
            raise NodeError(
                f"{where} does not see this driver's store at {self.out}. Give --out a folder that every "
                "node mounts or an s3:// URI, and run one driver at a time"
            )
        for job in jobs:
            try:
                data = examples_for(job.config.data, job.config.noise, _find_or_fetch)
                if not trains_a_head(job):
                    starting_weights(job.config.network, (data or job.config.data).info.shape)
                is_same = data and job.key_for(data) == job.key
            except InputError as error:
                raise NodeError(f"{where}: {error}") from None
            except OSError as error:
                raise NodeError(f"{where}: {explain(error, cache_folder())}") from None
            if not is_same:
                raise NodeError(f"{where} has other data, weights or installed plug-ins than the driver")

    def check_thoroughly(self, jobs: list[str], node: str, allocations: Sequence[Allocation] = ()) -> None:
        """Does `check`, tries the node's hardware for these allocations, and tries a write to the store.

        The jobs come as JSON, because they can only be read once the plug-ins are in place.
        """
        require_fit(allocations, describe_node(node))
        try:
            root = self.enter().root
            self.check([read_job(job) for job in jobs], node)
            root.write(f".probe-{node}", b"")
            root.remove(f".probe-{node}")
        except StoreError as error:
            raise NodeError(f"{describe_node(node)} {error}") from None


def describe_node(address: str) -> str:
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
