"""A new executor from one file, what the inline one imports, and the child processes that executors start."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections import deque
from pathlib import Path

import boto3
import pandas as pd
import psutil
import pytest
from botocore.utils import JSONFileCache, SSOTokenLoader, get_environ_proxies
from plugin_files import write_files
from processes import wait_until
from s3_faults import only_loopback  # noqa: F401
from support import CPU, run, tiny_study

from study import StudyError, run_study
from study.execution.processes import Child, ChildDiedError
from study.jobs.worker import Worker
from study.on_ray import launch
from study.store.folders import Store

pytestmark = pytest.mark.usefixtures("no_plots")


class InTurns:
    """Holds three orders at once, and trains each to its next rung in turn."""

    slots, most_held = 3, 0

    def run(self, dispatcher):
        worker, held = Worker(dispatcher.store, CPU), deque()
        while not dispatcher.finished:
            while len(held) < self.slots and (order := dispatcher.next_order()):
                held.append((order, iter(order.rungs)))
            self.most_held = max(self.most_held, len(held))
            if held:
                order, rungs = held.popleft()
                worker.work(order.job, order.allocation, rung := next(rungs, None))
                if rung and dispatcher.goes_on(order, rung):
                    held.append((order, rungs))
                else:
                    dispatcher.ended(order)


def test_an_executor_from_one_file_runs_a_study_with_a_search(tmp_path):
    search = {"trials": 4, "space": {"optim.lr": {"choice": [1e-8, 1e-7, 0.05, 0.1]}}, "asha": {"grace": 0.5}}
    base, executor = {"pretrain": {"epochs": 1}}, InTurns()
    study = tiny_study(base, search=search, seeds=[0, 1])
    result = run_study(study, tmp_path / "in turns", inline=executor, quiet=True)
    assert result.complete and executor.most_held == 3
    assert set(result.runs["status"]) == {"done", "pruned"}

    finals = result.runs.query("role == 'final'").reset_index()
    alone = run(tiny_study(base | {"optim.lr": finals["optim.lr"][0]}, seeds=[0, 1]), tmp_path / "inline")
    pd.testing.assert_frame_equal(
        finals[["key", "test_acc"]], alone.runs[["key", "test_acc"]], check_exact=True
    )


def test_doctor_and_inline_load_optuna_and_ray_only_for_a_search_and_start_no_ray(tmp_path):
    plain = tiny_study({"epochs": 3})
    searched = plain | {"search": {"trials": 2, "space": {"optim.lr": {"log": [0.01, 0.1]}}}}
    code = f"""
import sys
import analysis.report
from study import diagnose, run_study
diagnose()
analysis.report.figures = lambda findings: []
assert run_study({plain}, inline=True).complete and not {{"ray", "optuna"}} & set(sys.modules)
assert run_study({searched}, inline=True).complete and not sys.modules["ray"].is_initialized()
"""
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


CALLED = """
import os, subprocess, time
from study.errors import StudyError
from study.execution.events import Notice

def act(how, listener=None):
    print("told to", how, flush=True)
    if how == "tell":
        listener(Notice("under way"))
        return subprocess.Popen(["sleep", "600"]).pid
    if how == "refuse":
        raise RuntimeError("as Tune wraps it") from StudyError("the cause")
    if how == "die" and os.fork():
        os._exit(1)
    time.sleep(600)
"""


@pytest.fixture
def child(tmp_path):
    (tmp_path / "called.py").write_text(CALLED)
    with contextlib.closing(
        Child("called:act", lambda _: os.environ | {"PYTHONPATH": str(tmp_path)})
    ) as child:
        yield child


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_child_passes_on_events_and_errors_and_leaves_only_its_log(child):
    heard = []
    grandchild = child.call("tell", listener=heard.append)
    assert [each.notice for each in heard] == ["under way"] and not is_gone(grandchild)
    with pytest.raises(StudyError, match=r"^the cause$"):
        child.call("refuse")
    child.close()
    assert is_gone(grandchild) and not child.scratch.exists()
    assert b"told to refuse" in child.log and b"as Tune wraps it" in child.log


@pytest.mark.parametrize(
    ("how", "seconds", "error"), [("die", 120, ChildDiedError), ("hang", 0.1, TimeoutError)]
)
def test_a_child_that_dies_beside_its_fork_or_hangs_is_not_waited_for(child, how, seconds, error):
    with pytest.raises(error):
        child.call(how, seconds=seconds)


def test_a_child_ends_its_session_when_its_parent_is_killed(tmp_path):
    (tmp_path / "called.py").write_text(CALLED)
    code = """
import os
from study.execution.processes import Child
child = Child("called:act", lambda _: dict(os.environ))
print(child.call("tell", listener=id), child.scratch, flush=True)
os.kill(os.getpid(), 9)
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ended = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    grandchild, scratch = ended.stdout.split()
    wait_until(lambda: is_gone(int(grandchild)) and not os.access(scratch, os.F_OK), 30)


@pytest.mark.usefixtures("only_loopback")
def test_a_private_ray_on_s3_keeps_the_user_s_sign_in_and_proxy(tmp_path, monkeypatch):
    profile = "[profile me]\nsso_start_url=https://sso.invalid\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r"
    token = {"accessToken": "signed in", "expiresAt": "2999-01-01T00:00:00Z"}
    name = hashlib.sha1(b"https://sso.invalid").hexdigest()
    write_files(tmp_path / "home/.aws", {"config": profile, f"sso/cache/{name}.json": json.dumps(token)})
    monkeypatch.delenv("AWS_CONFIG_FILE")
    for variable, value in {
        "HOME": tmp_path / "home",
        "HTTPS_PROXY": "http://127.0.0.1:1",
        "NO_PROXY": "mine",
    }.items():
        monkeypatch.setenv(variable, str(value))
    assert "HTTPS_PROXY" not in launch.private_environment(tmp_path, Store(tmp_path / "out"))
    for variable, value in launch.private_environment(tmp_path, Store("s3://bucket/results")).items():
        monkeypatch.setenv(variable, value)

    assert Path.home() == tmp_path and boto3.Session().available_profiles == ["me"]
    tokens = JSONFileCache(Path("~/.aws/sso/cache").expanduser())
    assert SSOTokenLoader(tokens)("https://sso.invalid") == token
    proxied = [
        bool(get_environ_proxies(f"https://{host}")) for host in ("s3.invalid", "mine", "127.0.0.1:80")
    ]
    assert proxied == [True, False, False]
