"""Ends the processes of one session, which are exactly those that local Ray started."""

import contextlib
import os
import time

import psutil


def _members(session: int) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_alive = os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
            if is_alive and process.pid != os.getpid():
                found.append(process)
    return found


def kill_session(session: int) -> None:
    """Spares the caller. Killing is safe because every write to the store is atomic."""
    deadline = time.monotonic() + 20
    while (members := _members(session)) and time.monotonic() < deadline:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)
