"""All that we use of Ray without a promise from Ray. Check each function before raising Ray's pin.

Ray is imported inside the functions, because the command calls some of them and loads no Ray.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from search_spaces.paths import Tree

_LAUNCHER_FILE = "ray_bootstrap_config.yaml"  # in the head's home folder
_STATUS_SECONDS = 45


class Demand(NamedTuple):
    """What a job of the cluster holds or waits for."""

    job: str  # Ray's id, or "" if this is in no placement group
    is_waiting: bool
    bundles: list[dict[str, float]]  # each must lie on one node
    group: Any = None


def submitted_job() -> str:
    """Returns the id under which this process was submitted to a cluster, if it was."""
    config = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    return str(config.get("metadata", {}).get("job_submission_id", ""))


def skip_cloud_probe(home: Path) -> None:
    """Keeps a Ray with this home folder from asking the clouds' metadata addresses where it runs."""
    (home / _LAUNCHER_FILE).write_text("{}")


def start_private_ray(cpus: int, gpus: int, scratch: Path) -> None:
    """Starts a Ray whose files all lie in `scratch`.

    It is told its size, since its own count ignores CPU affinity, and includes GPUs that torch cannot use.
    """
    import ray

    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=gpus,
        include_dashboard=False,
        object_store_memory=2**27,
        _temp_dir=str(scratch),
    )


def start_workers_with(script: str) -> str:
    """Makes the Ray that this process starts next run `script` for each worker. Returns Ray's own script.

    Ray has no setting for this. If it stops reading the name below, workers start in the usual way.
    """
    from ray._private import ray_constants

    usual = Path(ray_constants.__file__).parent / "workers" / ray_constants.SETUP_WORKER_FILENAME
    ray_constants.SETUP_WORKER_FILENAME = script
    return str(usual)


def launcher_config() -> Tree:
    """Returns the file that `ray up` leaves on the head. Ray has no API for what its autoscaler may add."""
    import ray

    def read() -> str:  # nested, so that it is sent whole and the head imports nothing
        file = Path.home() / _LAUNCHER_FILE
        return file.read_text() if file.is_file() else ""

    on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(read)
    return yaml.safe_load(ray.get(on_head.remote())) or {}


def placement_groups() -> list[Demand]:
    import ray
    from ray.util.placement_group import PlacementGroup

    return [
        Demand(
            key[-2 * ray.JobID.size() :],  # a group's id ends with its job's
            group["state"] != "CREATED",
            list(group["bundles"].values()),
            PlacementGroup(ray.PlacementGroupID.from_hex(key)),
        )
        for key, group in ray.util.placement_group_table().items()
        if group["state"] != "REMOVED"
    ]


def waiting_tasks() -> list[Demand]:
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    state = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client)
    return [
        Demand("", True, [dict(each.request.resources_bundle)]) for each in state.pending_resource_requests
    ]


def end_idle_actors(tune_controller: Any) -> None:
    """Ends the actors that Tune keeps for reuse, and so frees what they hold."""
    tune_controller._cleanup_cached_actors(force_all=True)
    # Without a trial, Tune only polls its searcher, for up to 10 minutes, and notices no actor's end.
    has_trials = tune_controller._pending_trials or tune_controller._running_trials
    while not has_trials and tune_controller._actor_manager.next(timeout=0.1):
        pass


def worker_errors(error: Exception) -> list[Exception]:
    """Returns what the workers raised, if `error` is how Ray Train reports their failure."""
    return list(getattr(error, "worker_failures", {}).values())


def usual_score(*arguments: Any, **options: Any) -> tuple[float, ...] | None:
    """Returns how well a type of node suits the waiting work, by the first autoscaler's own rule."""
    from ray.autoscaler._private.resource_demand_scheduler import _default_utilization_scorer

    return _default_utilization_scorer(*arguments, **options)


def autoscaler_status(address: str) -> str:
    """Returns the text of `ray status`, which alone tells why no node comes."""
    command = [sys.executable, "-m", "ray.scripts.scripts", "status", "--verbose", "--address", address]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=_STATUS_SECONDS).stdout
    except subprocess.TimeoutExpired:
        return ""


def autoscaler_news(status: str) -> str:
    """Returns the autoscaler's last error, or else the nodes it is starting, from `ray status --verbose`."""
    if crash := status.partition("The autoscaler failed with the following error:")[2].strip():
        return f"The autoscaler has stopped: {crash.splitlines()[-1]}."
    for heading, meaning in (
        ("Recent failures", "The autoscaler's last error"),
        ("Pending", "Still starting"),
    ):
        # The newest entry comes first. An empty list reads "(no failures)" or "(no pending nodes)".
        if entry := re.search(rf"^{heading}:\n (?!\(no )(.+)", status, re.MULTILINE):
            return f"{meaning}: {entry[1].rstrip('. ')}."
    if "Recent failures" not in status:
        return "The autoscaler's status could not be read."
    return "The autoscaler reports no error and no node on its way."
