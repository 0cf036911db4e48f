"""Starts, calls and ends the child processes of a study: the driver, the doctor's, and that of `--inline`.

Each child leads a POSIX session of its own. That session then holds exactly the processes that the child
started, such as local Ray's. This module imports no torch, so that a child can start early.
"""

import contextlib
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from ..errors import StudyError, causes
from ..imports import importing_quickly
from .events import Event, Listener, Notice

_PACKAGES_FOLDER = Path(__file__).parents[2]
_MAX_TEMP_LENGTH = 25  # Ray adds to this path, and a socket's may have 107 bytes (103 on macOS)
_STDERR = 2


class ChildDiedError(Exception):
    """The child ended in the middle of a call."""


class Child:
    """A process that imports `entry`, given as "module:function", and calls it whenever it is asked to.

    `apart` gives the variables of a child that works in its folder `scratch`, and whose output is kept in
    `log`. Any other child shares this process's folder and terminal.
    """

    def __init__(self, entry: str, apart: Callable[[Path], dict[str, str]] | None = None) -> None:
        is_short = len(tempfile.gettempdir().encode()) <= _MAX_TEMP_LENGTH
        self.scratch = Path(tempfile.mkdtemp(prefix="ns-", dir=None if is_short else "/tmp"))
        self.log = b""  # known once it is closed
        self._connection, theirs = Pipe()
        with theirs, (self.scratch / "log").open("wb") as log:
            self._process = subprocess.Popen(
                # -P keeps the working folder, which may hold the user's own `study.py`, off the import path.
                [sys.executable, "-P", "-m", __name__, entry, self.scratch, str(theirs.fileno())],
                cwd=self.scratch if apart else None,
                env=apart(self.scratch) if apart else child_environment(),
                stdin=subprocess.PIPE,
                stdout=log if apart else _STDERR,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def call(self, *arguments: object, listener: Listener | None = None, seconds: float | None = None) -> Any:
        """Returns what the function returns, or raises its StudyError. A listener is its last argument."""
        with contextlib.suppress(ConnectionError):  # the child has died, which is reported below
            self._connection.send((arguments, listener is not None))
        while self._connection.poll(seconds):
            try:
                reply = self._connection.recv()
            except (EOFError, OSError):
                raise ChildDiedError from None
            if isinstance(reply, StudyError):
                raise reply
            if not (listener and isinstance(reply, Event | Notice)):
                return reply
            listener(reply)
        raise TimeoutError

    def close(self) -> None:
        """Ends the child with all that it has started."""
        if self._process.returncode is None:
            kill_session(self._process.pid)
            self._process.communicate()
            self._connection.close()
            self.log = (self.scratch / "log").read_bytes()
            shutil.rmtree(self.scratch, ignore_errors=True)


def refuse_windows() -> None:
    """Raises StudyError on Windows, which has no POSIX sessions, and where Ray's support is partial."""
    if sys.platform == "win32":
        raise StudyError(
            "studies do not run on Windows itself. Run `wsl --install` to get Linux inside Windows (WSL 2), "
            "and install noisestudy there. An NVIDIA GPU works there too"
        )


def child_environment() -> dict[str, str]:
    """Returns this process's environment, made safe for a child that must import our packages."""
    environment = dict(os.environ)
    if paths := environment.get("PYTHONPATH"):
        # A folder with the user's own `analysis.py` may be among these, so ours come first.
        folders = [str(Path(path).absolute()) for path in paths.split(os.pathsep)]
        environment["PYTHONPATH"] = os.pathsep.join([str(_PACKAGES_FOLDER), *folders])
    return environment


def _members(session: int) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            is_alive = os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
            if is_alive and process.pid != os.getpid():
                yield process


def kill_session(session: int) -> None:
    """Kills every process of a session but the caller. That is safe, as writes to the store are atomic."""
    deadline = time.monotonic() + 20
    while (members := list(_members(session))) and time.monotonic() < deadline:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)


def _end_with_parent(lifeline: int, scratch: str) -> None:
    """Ends this session once the parent has gone, and with it the right to write to the store."""
    os.read(lifeline, 1)  # the pipe closes even if the parent is killed
    kill_session(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _serve(entry: str, scratch: str, descriptor: str) -> None:
    # This thread outlasts the function, so that the session ends only when the parent says or goes.
    threading.Thread(target=_end_with_parent, args=(os.dup(0), scratch)).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # for a plug-in that reads
    # No other process may hold the connection open, or the parent would miss this one's death.
    connection = Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)
    try:
        with importing_quickly():
            function = pkgutil.resolve_name(entry)
        while True:
            try:
                arguments, listens = connection.recv()
            except EOFError:  # the parent has gone
                return
            reply = function(*arguments, connection.send) if listens else function(*arguments)
            sys.stdout.flush()
            connection.send(reply)
    except BaseException as error:
        traceback.print_exc()
        if known := [each for each in causes(error) if isinstance(each, StudyError)]:  # Tune wraps ours
            connection.send(StudyError(str(known[0])))
    finally:
        connection.close()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
