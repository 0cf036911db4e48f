"""Starts a private Ray's workers by forking a process that has imported torch, Ray and our code.

Each worker would otherwise spend seconds on those imports, and Ray Train starts several of them in turn for
every job. Ray launches `fork_client` in place of its own script. The client hands its arguments, environment
and output to this server, and then stands for the forked worker: each ends when the other does.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

from . import fork_client, internals

# Only workers need these. torch imports its compiler when the first optimizer is made.
_FOR_WORKERS = ("torch._dynamo", "trainables.runtime.ray_train")


def start(scratch: Path) -> None:
    """Forks the server, and makes the Ray that this process starts next use it.

    A forked process inherits no thread and no GPU, so the caller must have touched no GPU, and its other
    threads must be waiting.
    """
    address = str(scratch / "forks")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        if os.fork() == 0:
            _serve(listener)
    os.environ[fork_client.ADDRESS] = address
    os.environ[fork_client.USUAL_SCRIPT] = internals.start_workers_with(fork_client.__file__)


def _serve(listener: socket.socket) -> NoReturn:
    try:
        gc.disable()
        for name in _FOR_WORKERS:
            importlib.import_module(name)
        gc.freeze()  # so that the workers' collections leave these pages shared
        gc.enable()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system then clears away workers that have ended
        while True:
            client, _ = listener.accept()
            with client:
                if os.fork() == 0:
                    listener.close()
                    _become_worker(client)
    except SystemExit as ending:
        os._exit(ending.code if isinstance(ending.code, int) else 0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _become_worker(client: socket.socket) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(client, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with client.makefile("rb") as lines:
        arguments, environment = json.loads(lines.readline())
    os.environ.update(environment)
    threading.Thread(target=_end_with, args=(client,), daemon=True).start()
    client.sendall(fork_client.STARTED)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
    sys.exit()


def _end_with(client: socket.socket) -> None:
    try:
        client.recv(1)
    finally:
        os._exit(1)
