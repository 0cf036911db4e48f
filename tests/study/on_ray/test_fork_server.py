"""The fork server and its client, with a small script in place of Ray's worker."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from processes import wait_until

from study.execution.processes import kill_session
from study.on_ray import fork_client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks its workers")

SERVER = """
import os, sys
from pathlib import Path
from study.on_ray import fork_server
fork_server._FOR_WORKERS = ("colorsys",)
fork_server.start(Path(sys.argv[1]))
print(os.environ[fork_server.fork_client.USUAL_SCRIPT], file=open(sys.argv[1] + "/usual", "w"), end="")
"""
WORKER = """
import json, os, sys, time
print(json.dumps([os.getpid(), sys.argv[1:], os.environ.get("OWN"), "colorsys" in sys.modules]), flush=True)
time.sleep(60 * ("--stay" in sys.argv))
"""


@pytest.fixture(scope="module")
def client():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = subprocess.Popen([sys.executable, "-c", SERVER, folder], start_new_session=True)
        assert server.wait() == 0
        script = Path(folder, "worker.py")
        script.write_text(WORKER)

        def client(*arguments, address=f"{folder}/forks"):
            command = [sys.executable, fork_client.__file__, script, "--language=PYTHON", *arguments]
            usual = Path(folder, "usual").read_text()
            environment = os.environ | {fork_client.ADDRESS: address, fork_client.USUAL_SCRIPT: usual}
            return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)

        yield client
        kill_session(server.pid)


def context(**fields):
    return f"--serialized-runtime-env-context={json.dumps(fields)}"


def test_a_forked_worker_has_the_imports_and_its_own_arguments_and_variables(client):
    with client("--port=7", context(env_vars={"OWN": "a b"})) as process:
        worker, *seen = json.loads(process.stdout.read())
    assert worker != process.pid and seen == [["--port=7"], "a b", True]


def test_without_a_server_or_with_a_command_of_its_own_ray_s_script_starts_the_worker(client):
    for process in [
        client("--port=7", address="/nowhere"),
        client("--port=7", context(command_prefix=["true &&"])),
    ]:
        with process:
            assert json.loads(process.stdout.read()) == [process.pid, ["--port=7"], None, False]


@pytest.mark.parametrize("victim", ["client", "worker"])
def test_the_client_and_its_worker_end_together(client, victim):
    with client("--stay") as process:
        worker = psutil.Process(json.loads(process.stdout.readline())[0])
        (process if victim == "client" else worker).kill()
        process.wait(10)
        wait_until(lambda: not worker.is_running(), 10)
