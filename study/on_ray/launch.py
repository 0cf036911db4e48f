"""Starts the driver, the child process that runs a plan on Ray, and relays its events.

A separate process gets Ray's settings before Ray is imported, whatever the caller has imported. It also
keeps Ray's logs, signal handlers and working folder away from the caller. This module imports no torch, so
that the driver can do its imports while the command does.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from site import getuserbase
from typing import TYPE_CHECKING

from huggingface_hub import constants as hub_constants

from ..errors import StoreError, StudyError
from ..execution.events import Listener
from ..execution.processes import Child, ChildDiedError, child_environment, refuse_windows
from ..store.folders import Store
from .internals import skip_cloud_probe

if TYPE_CHECKING:
    from ..execution.worker_setup import WorkerSetup
    from ..planning.plan import Plan

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE = {
    # Binds every port to 127.0.0.1, and skips the probe for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "OMP_NUM_THREADS": "1",  # as Ray sets it in a worker, but a forked one has loaded its libraries by then
    # Only a dashboard would read these, and they keep three of Ray's processes busy.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "HF_HUB_OFFLINE": "1",  # pretrained weights are fetched before Ray starts
}
FOR_WORKERS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_FOR_DRIVER = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_COLOR_PREFIX": "0",
    # The store holds the state and the curves, so Tune need keep neither.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",  # pending trials are what makes an autoscaler grow
}
# Ray Train says this every second when Ray has no dashboard. The executor does that clean-up itself.
_HARMLESS = b"Failed to query Ray Train Controller actor state"

_early: ContextVar[Child | None] = ContextVar("early driver", default=None)


@contextlib.contextmanager
def started_early(out: str, address: str | None) -> Iterator[None]:
    """Starts the driver for the one study inside this block. If there is no work, it ends unused."""
    refuse_windows()
    with contextlib.closing(_new_driver(Store(out), address)) as driver:
        before = _early.set(driver)
        try:
            yield
        finally:
            _early.reset(before)


def run_on_ray(plan: "Plan", setup: "WorkerSetup", listener: Listener) -> None:
    """Runs a plan on the cluster at `setup.address`, or else on a private Ray that ends with this call."""
    from trainables.data.cache import cache_folder

    study, folder = plan.study, plan.store.folder("studies", plan.study.name)
    driver = _early.get() or _new_driver(plan.store, setup.address)
    try:
        driver.call((study.document, study.folder), plan.known, setup, cache_folder(), listener=listener)
    except ChildDiedError:
        log = (folder / "ray.log").path
        raise StudyError(f"Ray stopped early; its log is {log}. The same command goes on from here") from None
    finally:
        driver.close()
        with contextlib.suppress(StoreError):
            lines = driver.log.splitlines(keepends=True)
            folder.write("ray.log", b"".join(line for line in lines if _HARMLESS not in line))


def _new_driver(store: Store, address: str | None) -> Child:
    def variables(scratch: Path) -> dict[str, str]:
        return cluster_environment() if address else private_environment(scratch, store)

    return Child(f"{__package__}.executor:drive", apart=variables)


def cluster_environment() -> dict[str, str]:
    """Returns the variables of a process that joins a standing cluster."""
    return child_environment() | FOR_WORKERS | _FOR_DRIVER


def private_environment(home: Path, store: Store) -> dict[str, str]:
    """Prepares `home` as the home folder of a private Ray, and returns that Ray's variables."""
    skip_cloud_probe(home)
    variables = cluster_environment()
    unwanted = ["RAY_ADDRESS", "RAY_REDIS_ADDRESS"]
    if store.is_local:
        unwanted += [name for name in variables if name.lower().endswith("_proxy")]
    else:
        (home / ".aws").symlink_to(Path.home() / ".aws")  # profiles, and the tokens of a sign-in
        direct = variables.get("no_proxy") or variables.get("NO_PROXY")
        if direct != "*":  # a proxy may serve S3, but not Ray's own ports
            direct = ",".join(filter(None, [direct, "localhost,127.0.0.1,::1"]))
            variables |= {"no_proxy": direct, "NO_PROXY": direct}
    return {
        **{name: value for name, value in variables.items() if name not in unwanted},
        **_PRIVATE,
        "HOME": str(home),
        # The user may have given this folder with ~, or as a relative path.
        "HF_HUB_CACHE": str(Path(hub_constants.HF_HUB_CACHE).absolute()),
        "NOISESTUDY_HOME": str(Path.home()),
        "PYTHONUSERBASE": getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
    }
