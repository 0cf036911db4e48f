"""The script that a private Ray runs to start a worker. It asks `fork_server` for one.

It imports only the standard library, so that it starts at once.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not shadow others

import contextlib
import json
import os
import runpy
import socket

ADDRESS, USUAL_SCRIPT = "NOISESTUDY_FORK_SERVER", "NOISESTUDY_WORKER_SCRIPT"
STARTED = b"1"
_CONTEXT = "--serialized-runtime-env-context="


def _run_forked(arguments: list[str]) -> bool:
    """Waits while a forked worker runs with these arguments. Returns False if none could be started."""
    contexts = [json.loads(each.removeprefix(_CONTEXT)) for each in arguments if each.startswith(_CONTEXT)]
    context = contexts[0] if contexts else {}
    variables = context.get("env_vars") or {}
    is_plain = not context.get("command_prefix") and context.get("py_executable") in (None, sys.executable)
    if not is_plain or any("${" in value for value in variables.values()):
        return False  # a runtime environment that only Ray's own script can enter
    for_worker = [each for each in arguments if not each.startswith((_CONTEXT, "--language=", "-s", "-S"))]
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(os.environ[ADDRESS])
            socket.send_fds(server, [b"0"], [0, 1, 2])
            server.sendall(json.dumps([for_worker, {**os.environ, **variables}]).encode() + b"\n")
            if server.recv(1) != STARTED:
                return False
        except OSError:
            return False
        with contextlib.suppress(OSError):
            server.recv(1)
    return True


if __name__ == "__main__" and not _run_forked(sys.argv[1:]):
    runpy.run_path(os.environ[USUAL_SCRIPT], run_name="__main__")
