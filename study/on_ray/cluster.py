"""Looks at the Ray cluster: what it has, what it can grow to, and whether its nodes can do the work."""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple, Self

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..errors import NodeError, StudyError
from ..execution.events import Listener, Notice
from ..execution.node_checks import Finding
from ..execution.worker_setup import WorkerSetup
from ..jobs.resources import Allocation, Capacity, Node
from ..jobs.run import RunJob
from ..planning.plan import Plan
from ..version import release
from . import internals

_JOIN_SECONDS = 300
_EXAMINING_SECONDS = 90
_SHARED = ("CPU", "GPU")
FIRST_TAG = 2**21  # no other placement group of ours reserves this much memory


class Others(NamedTuple):
    """The other jobs of a cluster, as far as they concern this one."""

    holding: int = 0  # how many of them hold CPUs or GPUs
    least_share: float | None = None  # of the cluster, held by one that waits for what this one holds


class RayCluster:
    """The Ray that this process has joined. `machine` is the one node of a private Ray."""

    def __init__(self, machine: Node | None = None) -> None:
        self._machine = machine
        self._launcher = {} if machine else internals.launcher_config()
        self._blockers: dict[str, list[PlacementGroup]] = {}  # by node
        self.addresses: dict[str, str] = {}  # of the nodes that `nodes` has found, by id

    @classmethod
    def joined(cls, address: str, **options: object) -> Self:
        """Joins a standing cluster. The options are those of `ray.init`."""
        try:
            ray.init(address=address, **options)
        except Exception as error:
            raise StudyError(f"cannot join the Ray cluster at {address}: {error}") from None
        return cls()

    def nodes(self) -> dict[str, Node]:
        """Returns each live node's size, by its id. Of this machine we know more than Ray does."""
        live = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        self.addresses |= {key: node["NodeManagerAddress"] for key, node in live.items()}
        return {key: self._machine or Node.from_ray(node["Resources"]) for key, node in live.items()}

    def reachable(self, live: list[Node]) -> Capacity:
        """Returns the live nodes, and as many more of each type of known size as the launcher may add."""
        nodes, running = list(live), Counter(live)
        limit: int = self._launcher.get("max_workers", 0)
        for name, kind in self._launcher.get("available_node_types", {}).items():
            size = Node.from_ray(kind.get("resources", {}))
            if size.cpus and name != self._launcher.get("head_node_type"):
                room = limit + 1 - len(nodes)  # the limit leaves out the head
                most = kind.get("max_workers", limit)
                nodes += [size] * min(room, most - running[size])
        return Capacity(tuple(nodes))

    def others(self) -> Others:
        if self._machine:
            return Others()
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        ours = ray.get_runtime_context().get_job_id()
        return others_among(
            internals.placement_groups() + internals.waiting_tasks(), ours, nodes, ray.available_resources()
        )

    def keep_train_workers(self, tags: Collection[int]) -> set[int]:
        """Returns those of these tags whose Ray Train workers have their nodes, and frees all others of ours.

        Without Ray's dashboard a lost trial's would stay reserved, and its Train controller may ask for more.
        """
        ours, placed = ray.get_runtime_context().get_job_id(), set()
        for job, is_waiting, bundles, group in internals.placement_groups():
            if job == ours and (tag := int(bundles[0].get("memory", 0))) >= FIRST_TAG:
                if tag not in tags:
                    ray.util.remove_placement_group(group)
                elif not is_waiting:
                    placed.add(tag)
        return placed

    def block(self, nodes: dict[str, Node]) -> None:
        """Keeps new jobs off exactly these nodes, by reserving each of their CPUs as it comes free.

        Tune has no way to say where a trial must not go.
        """
        for key in self._blockers.keys() - nodes.keys():
            for group in self._blockers.pop(key):
                ray.util.remove_placement_group(group)
        for key in nodes.keys() - self._blockers.keys():
            # The first autoscaler ignores the selector. But no new node offers this one's address, so a
            # reservation that waits launches none.
            bundle = {"CPU": 1, f"node:{self.addresses[key]}": 0.001}
            self._blockers[key] = [
                ray.util.placement_group([bundle], bundle_label_selector=[{"ray.io/node-id": key}])
                for _ in range(int(nodes[key].cpus))
            ]

    def why_no_node_comes(self) -> str:
        """Returns a few sentences for the user: the cause if it is known, and where to look further."""
        if self._machine:
            return "This machine may be overloaded or short of memory"
        news = internals.autoscaler_news(internals.autoscaler_status(ray.get_runtime_context().gcs_address))
        return (
            f"{news} See `ray status -v` on the head, or `ray monitor` with the cluster's file. In a cloud, "
            "check the account's quota for GPU instances. The head is billed meanwhile"
        )

    def await_own_machines(self, listener: Listener) -> None:
        """Waits for the machines that a launcher file lists without their sizes.

        Only a machine that has joined tells its size, and that decides whether runs get GPUs.
        """
        types = self._launcher.get("available_node_types", {}).values()
        expected = 1 + sum(kind.get("min_workers", 0) for kind in types if not kind.get("resources"))
        if len(self.nodes()) < expected:
            listener(Notice(f"waiting up to {_JOIN_SECONDS} s for all {expected} nodes to join"))
        deadline = time.monotonic() + _JOIN_SECONDS
        while len(self.nodes()) < expected and time.monotonic() < deadline:
            time.sleep(1)

    def check_nodes(
        self, setup: WorkerSetup, plan: Plan, allocations: list[Allocation], listener: Listener
    ) -> None:
        """Checks every node that could get a job, before any training. A later node checks itself."""
        jobs = {}  # one for each thing that a node must read
        for planned in plan.cells:
            config, noise = planned.cell.config, planned.cell.config.noise
            inputs = config.data, noise.outliers, noise.path, noise.corruption, config.network
            jobs[inputs] = RunJob.of(config, planned.data, seed=0).model_dump_json()
        checks = {}
        for key, size in self.nodes().items():
            if fitting := tuple(each for each in allocations if each.workers_on(size)):
                checks[key] = partial(setup.check, list(jobs.values()), self.addresses[key], fitting)
        for key, findings in self.examine(checks, listener).items():
            if findings and findings[0].topic != "Ray":  # a node that has gone needs no check
                raise NodeError(f"the node {self.addresses[key]} cannot take jobs: {findings[0]}")

    def examine(
        self, checks: Mapping[str, Callable[[], list[Finding] | None]], listener: Listener | None = None
    ) -> dict[str, list[Finding]]:
        """Calls each check on the node with that id. Only with a listener does it wait for slow nodes."""
        calls = [_start_on(key, check) for key, check in checks.items()]
        while (slow := ray.wait(calls, num_returns=len(calls), timeout=_EXAMINING_SECONDS)[1]) and listener:
            listener(Notice(f"still checking {len(slow)} node(s), which may be reading the data"))
        return dict(zip(checks, map(_findings, calls), strict=True))


def _findings(call: ray.ObjectRef) -> list[Finding]:
    """Returns what a check has found. If it raised or did not end, that is a failure."""
    try:
        return ray.get(call, timeout=1) or []
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, StudyError):
            return [Finding("node", str(error.cause), "failure")]
        text = f"it cannot run this release of noisestudy ({error.cause!r})"
        return [Finding("versions", text, "failure", f"Install noisestudy {release()} on every node")]
    except ray.exceptions.RayError as error:
        text = f"no answer in {_EXAMINING_SECONDS} s: {str(error).strip().splitlines()[-1]}"
        remedy = "See `ray status`, and the node's logs under /tmp/ray/session_latest/logs"
        return [Finding("Ray", text, "failure", remedy)]


def others_among(
    demands: list[internals.Demand], ours: str, nodes: list[dict[str, float]], free: dict[str, float]
) -> Others:
    """Counts a job as waiting only if it fits on these nodes, and lacks something that `ours` holds."""
    total, held = _summed(nodes), defaultdict[str, dict[str, float]](lambda: _summed([]))
    for demand in demands:
        if not demand.is_waiting:
            held[demand.job] = _summed([held[demand.job], *demand.bundles])
    in_groups = _summed(list(held.values()))
    held[""] = {name: round(total[name] - free.get(name, 0) - in_groups[name], 3) for name in _SHARED}

    def needs_ours(bundles: list[dict[str, float]]) -> bool:
        asked = _summed(bundles)
        wanted = [name for name in _SHARED if asked[name]]
        lacking = [name for name in wanted if asked[name] > free.get(name, 0)] or wanted  # or it is scattered
        return any(held[ours][name] for name in lacking) and all(map(fits_a_node, bundles))

    def fits_a_node(bundle: dict[str, float]) -> bool:
        is_blocker = any(name.startswith("node:") for name in bundle)  # see `block`
        return not is_blocker and any(all(node.get(n, 0) >= bundle[n] for n in bundle) for node in nodes)

    shares = {job: max(each[name] / (total[name] or 1) for name in _SHARED) for job, each in held.items()}
    waiting = [
        each.job for each in demands if each.is_waiting and each.job != ours and needs_ours(each.bundles)
    ]
    holding = sum(share > 0 for job, share in shares.items() if job != ours)
    return Others(holding, min((max(0.0, shares.get(job, 0.0)) for job in waiting), default=None))


def _summed(bundles: list[dict[str, float]]) -> dict[str, float]:
    return {name: sum(bundle.get(name, 0.0) for bundle in bundles) for name in _SHARED}


def _start_on(node: str, function: Callable[[], object]) -> ray.ObjectRef:
    """Calls a function in a new process on that node."""

    # Nested, and given only bytes, so that a node without the package raises its own ImportError.
    def call(pickled: bytes) -> object:
        return pickle.loads(pickled)()

    there = NodeAffinitySchedulingStrategy(node, soft=False)
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, scheduling_strategy=there)(call)
    return task.remote(pickle.dumps(function))
