"""Runs a study as a user would, and watches the machine meanwhile. Linux only."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

NOISESTUDY = str(Path(sys.executable).with_name("noisestudy"))
CHECKOUT = Path(__file__).parent.parent


@dataclass
class Usage:
    seconds: float
    busy: float  # the share of all cores' time
    private_bytes: int  # the peak of the largest process
    peak_bytes: int  # the same, with what it shares
    output: str


def _bytes(process: psutil.Process, field: str) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return 1024 * int(found[1])
    return 0


def watched(command: list[str], pause: float = 0.5, **options: Any) -> Usage:
    with tempfile.TemporaryFile("w+") as log:
        psutil.cpu_percent()
        started, peaks = time.perf_counter(), {"RssAnon": 0, "VmHWM": 0}
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                for each in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
                    peaks = {field: max(peak, _bytes(each, field)) for field, peak in peaks.items()}
                process.wait(pause)
        seconds, busy = time.perf_counter() - started, psutil.cpu_percent() / 100
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise subprocess.SubprocessError(output)
    return Usage(seconds, busy, peaks["RssAnon"], peaks["VmHWM"], output)


@contextlib.contextmanager
def cold_home(study: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields the study's file, and Popen's options for a command that runs this checkout.

    The store and the cache are empty, and the settings keep any Ray on loopback.
    """
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        file = Path(home, "study.yaml")
        file.write_text(json.dumps(study))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "NOISESTUDY_CACHE": f"{home}/cache",
            "PYTHONPATH": str(CHECKOUT),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        yield file, {"cwd": home, "env": os.environ | settings}


def cold(study: dict[str, Any], *command: str, pause: float = 0.5) -> Usage:
    """Runs the study, or another command on its file, in a `cold_home`."""
    with cold_home(study) as (file, options):
        return watched([*(command or [NOISESTUDY, "run"]), str(file)], pause, **options)
