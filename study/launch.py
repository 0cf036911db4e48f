"""Starts a private Ray in a process of its own, and relays its events.

A separate process gets Ray's settings before Ray is imported, whatever the caller has imported. It also
keeps Ray's logs, signal handlers and working folder away from the caller, and lets one POSIX session hold all
its processes.
"""

import json
import os
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from trainables.data.cache import cache_folder

from .errors import StudyError
from .events import Event, Listener
from .plan import Plan
from .processes import kill_session

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_SETTINGS = {
    # Binds every port to 127.0.0.1, and skips the probe for a route to the internet.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "HF_HUB_OFFLINE": "1",  # pretrained weights are fetched before Ray starts
    # The store holds the state and the curves, so Tune need keep neither.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",
}
_MAX_TEMP_LENGTH = 25  # Ray adds to this path, and a socket's may have 107 bytes


def _environment(scratch: Path) -> dict[str, str]:
    # Ray asks the clouds' metadata addresses where it runs unless this file is in the home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("RAY_ADDRESS", "RAY_REDIS_ADDRESS") and not name.lower().endswith("_proxy")
    }
    if paths := inherited.get("PYTHONPATH"):
        # A folder with the user's own `analysis.py` may be among these, so ours come first.
        folders = [str(Path(path).absolute()) for path in paths.split(os.pathsep)]
        inherited["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent.parent), *folders])
    return {
        **inherited,
        **_SETTINGS,
        "HOME": str(scratch),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "NOISESTUDY_CACHE": str(cache_folder()),
    }


def run_on_local_ray(plan: Plan, listener: Listener) -> None:
    log_path = Path(plan.store.folder("studies", plan.study.name).path) / "ray.log"
    temp = tempfile.gettempdir() if len(tempfile.gettempdir().encode()) <= _MAX_TEMP_LENGTH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ns-", dir=temp, ignore_cleanup_errors=True) as scratch:
        order = {
            "document": plan.study.document,
            "folder": str(plan.study.folder),
            "replaced_axes": sorted(plan.study.replaced_axes),
            "out": str(plan.store.root),
        }
        Path(scratch, "order.json").write_text(json.dumps(order))
        with log_path.open("wb") as log:
            engine = subprocess.Popen(
                [sys.executable, "-m", "study.engine"],
                cwd=scratch,  # Ray puts the working folder on every worker's import path
                env=_environment(Path(scratch)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        with engine:
            try:
                _relay(engine, listener, log_path)
            finally:
                kill_session(engine.pid)


def _relay(engine: "subprocess.Popen[bytes]", listener: Listener, log_path: Path) -> None:
    assert engine.stdout
    for line in engine.stdout:
        message = json.loads(line)
        if "finished" in message:
            return
        if "error" in message:
            raise StudyError(message["error"])
        listener(Event.model_validate(message))
    raise StudyError(f"Ray stopped early; its log is {log_path}. The same command goes on from here")
