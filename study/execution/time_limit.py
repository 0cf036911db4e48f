"""Enforces `resources.max_minutes`, by ending the process that trains a job for too long.

A job can hang in C code that holds Python's lock, where no Python thread or signal handler runs. The timer is
therefore `faulthandler`'s, which needs neither. As that timer cannot write a result, the worker first leaves
its deadline in the job's folder. The driver reads it when it finds the worker dead.
"""

import faulthandler
import time
from collections.abc import Iterator
from contextlib import contextmanager

from trainables import distributed

from ..store.folders import Folder
from ..store.records import CHECKPOINT_FILE

DEADLINE_FILE = ".deadline"
STDERR = 2
_CLOCK_SLACK_SECONDS = 1.0  # between the worker's node and the driver's
_PEER_GRACE_SECONDS = 30.0  # the first worker of a run keeps the time, and the others end after it
_LONGEST_SECONDS = 1e8  # faulthandler refuses infinity


@contextmanager
def time_limit(folder: Folder, minutes: float | None, stack_file: int = STDERR) -> Iterator[None]:
    """Ends this process when the job's time is up, after writing where it stood to `stack_file`.

    The epochs before the job's checkpoint count too, so a restart or a pause gives a job no more time.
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
