"""Looks at the Ray cluster: what it has, what it can grow to, and whether its nodes can do the work."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .errors import NodeError
from .events import Listener, Notice
from .jobs import Job
from .plan import Plan
from .resources import Allocation, Capacity, Node
from .sites import Site

_JOIN_SECONDS = 300


def live_nodes() -> dict[str, tuple[str, Node]]:
    """Each node's address and size, by its id."""
    return {
        node["NodeID"]: (node["NodeManagerAddress"], _size(node["Resources"]))
        for node in ray.nodes()
        if node["Alive"]
    }


def _size(resources: dict[str, float]) -> Node:
    return Node(resources.get("CPU", 0), resources.get("GPU", 0))


def launcher_config() -> dict[str, Any]:
    """The file that `ray up` leaves on the head. Ray has no API for what its autoscaler may add."""

    def read() -> str:  # nested, so that it is sent whole and the head imports nothing
        file = Path("~/ray_bootstrap_config.yaml").expanduser()
        return file.read_text() if file.is_file() else ""

    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(read)
    return yaml.safe_load(ray.get(on_head.remote())) or {}


def _worker_types(config: dict[str, Any]) -> list[dict[str, Any]]:
    types = config.get("available_node_types", {})
    return [each for name, each in types.items() if name != config.get("head_node_type")]


def reachable(live: list[Node], config: dict[str, Any]) -> Capacity:
    """The live nodes, and as many more of each type of known size as the launcher's limits allow."""
    nodes, running, limit = list(live), Counter(live), config.get("max_workers", 0)
    for kind in _worker_types(config):
        size = _size(kind.get("resources", {}))
        if size.cpus:
            room = limit + 1 - len(nodes)  # the limit leaves out the head
            nodes += [size] * min(room, kind.get("max_workers", limit) - running[size])
    return Capacity(tuple(nodes))


def await_own_machines(config: dict[str, Any], listener: Listener) -> None:
    """Only a machine that has joined tells its size, and with it whether runs get GPUs."""
    types = config.get("available_node_types", {}).values()
    expected = 1 + sum(kind.get("min_workers", 0) for kind in types if not kind.get("resources"))
    if len(live_nodes()) < expected:
        listener(Notice(notice=f"waiting up to {_JOIN_SECONDS} s for all {expected} nodes to join"))
    deadline = time.monotonic() + _JOIN_SECONDS
    while len(live_nodes()) < expected and time.monotonic() < deadline:
        time.sleep(1)


def check_nodes(site: Site, plan: Plan, allocations: list[Allocation]) -> None:
    """Before any training, on every node that could get a job. A node that joins later checks itself."""
    inputs = {}
    for planned in plan.cells:
        config = planned.cell.config
        source = (
            config.data,
            config.noise.outliers,
            config.noise.path,
            config.noise.corruption,
            config.network,
        )
        inputs[source] = Job.run(config, planned.data, seed=0).model_dump_json()
    message, jobs = site.model_dump_json(), list(inputs.values())

    def check(address: str) -> str | None:  # nested, so that it runs even where the package is missing
        try:
            from study.errors import StudyError
            from study.sites import Site
        except ImportError as error:
            return f"the node {address} cannot import noisestudy ({error}); install it on every node"
        try:
            Site.model_validate_json(message).check_thoroughly(jobs, address)
        except (StudyError, ValueError) as error:
            return str(error) if isinstance(error, StudyError) else f"the node {address}: {error}"
        return None

    task = ray.remote(num_cpus=0, max_calls=1)(check)
    pending = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(key, soft=False)).remote(address)
        for key, (address, size) in live_nodes().items()
        if any(allocation.workers_on(size) for allocation in allocations)
    ]
    for each in pending:
        try:
            fault = ray.get(each)
        except (
            ray.exceptions.TaskUnschedulableError,
            ray.exceptions.WorkerCrashedError,
            ray.exceptions.NodeDiedError,
        ):
            continue  # the node has gone, and needs no check
        if fault:
            raise NodeError(fault)
