"""How soon the commands get to work."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .commands import NOISESTUDY, cold_home, watched
from .figures import Figure
from .whole_study import study_in

_ROUNDS = 3


def first_step_seconds(study: dict[str, Any]) -> float:
    """Returns the time from the command to the encoder's first step, and then stops the study.

    That is when its first epoch is in the store, less the time of its second. So the one scoring after the
    first epoch counts as start-up, and the code needs no probe.
    """
    with cold_home(study) as (file, options):
        started, first_epoch = time.perf_counter(), None
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([NOISESTUDY, "run", str(file)], **quiet, **options) as process:
            try:
                while process.poll() is None:
                    time.sleep(0.05)
                    for curves in file.parent.glob("results/encoders/*/curves.json"):
                        if rows := json.loads(curves.read_bytes()):
                            first_epoch = first_epoch or time.perf_counter() - started
                            if len(rows) > 1:
                                return float(first_epoch - rows[1]["seconds"])
            finally:
                process.terminate()
    raise subprocess.SubprocessError("the study ended before its encoder's second epoch")


def _plan_seconds() -> float:
    with cold_home({}) as (_, options):
        return watched([NOISESTUDY, "plan", "xue-table1"], **options).seconds


def measure(folder: Path) -> Iterator[Figure]:
    study, work = study_in(folder), "From the command to the encoder's first step, in `study`"
    yield Figure("first_step", work, [first_step_seconds(study) for _ in range(_ROUNDS)], "s")
    yield Figure("plan", "`noisestudy plan xue-table1`", [_plan_seconds() for _ in range(_ROUNDS)], "s")
