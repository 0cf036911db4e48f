"""GPU faults, hangs and lost peers in a worker, and how `--inline` and the monitor carry on."""

import io
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fake_gpu
import psutil
import pytest
import torch
import torch.distributed as dist
from faulty_methods import assert_recovered, faulty_study, processes_of, stored
from rich.console import Console
from support import CPU, queue_for, run, tiny_study

from study import StudyError
from study.errors import StoreError
from study.execution.events import Notice
from study.execution.processes import refuse_windows
from study.execution.progress import Progress
from study.execution.worker_setup import time_limit
from study.jobs.resources import Allocation
from study.jobs.setbacks import SetbackError
from study.jobs.worker import Worker
from study.store.folders import Store
from study.store.records import DEADLINE_FILE

pytestmark = pytest.mark.usefixtures("no_plots")

ONE_CPU = Allocation("tune", 1, 1, 0, 60)


@pytest.fixture
def card(tmp_path, monkeypatch):
    """The stand-in GPU, in this process and in its children."""
    for name, value in fake_gpu.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    with fake_gpu.fake_gpu() as card:
        yield card


def test_inline_carries_on_in_a_fresh_process_after_a_gpu_fault(tmp_path, card):
    children = psutil.Process().children()
    runs = run(faulty_study(tmp_path, ["BreaksOnce", "FullOnce", "Sound"]), tmp_path / "out").runs
    assert processes_of(tmp_path, "BreaksOnce")[0] == str(os.getpid())
    for name in ("BreaksOnce", "FullOnce"):
        assert_recovered(tmp_path, tmp_path / "out", runs, name)
    assert psutil.Process().children() == children


def test_inline_ends_a_run_that_hangs_in_c_and_goes_on(tmp_path, card, monkeypatch):
    (tmp_path / "study.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    study = faulty_study(tmp_path, ["Sound", "Hangs"], max_minutes=0.25)
    runs = run(study, tmp_path / "out").runs
    assert runs["status"].tolist() == ["done", "failed"]
    assert "time limit of 0.25 minute(s)" in stored(tmp_path / "out", runs, "Hangs", "result.json")["error"]
    assert "in misbehave" in (tmp_path / "out/runs" / runs["key"][1] / "error.txt").read_text()
    assert len(processes_of(tmp_path, "Hangs")) == 1


@pytest.mark.parametrize(("has_checkpoint", "left"), [(True, 20), (False, 120)])
def test_the_epochs_before_a_checkpoint_count_towards_the_time_limit(
    tmp_path, monkeypatch, has_checkpoint, left
):
    timers = []
    monkeypatch.setattr("faulthandler.dump_traceback_later", lambda seconds, **_: timers.append(seconds))
    folder = Store(tmp_path).folder("runs", "key")
    folder.write_json("curves.json", [{"seconds": 70}, {"seconds": 30}])
    if has_checkpoint:
        folder.write("checkpoint.pt", b"")
    with time_limit(folder, 2):
        assert folder.read(DEADLINE_FILE)
    assert (timers, folder.read(DEADLINE_FILE)) == ([left], None)


@pytest.fixture
def job_that_calls(tmp_path, monkeypatch):
    """Works on a job whose training is the given function, and gives the job's folder."""
    plan, queue = queue_for(tiny_study(), tmp_path / "out")
    job = queue.start()[0]

    def attempt(train, device=CPU):
        monkeypatch.setattr("study.jobs.run.RunJob.work", lambda *arguments: train())
        Worker(plan.store, device).work(job, ONE_CPU)

    attempt.folder = job.folder(plan.store)
    return attempt


def raising(error, cause=None):
    def train():
        raise error from cause

    return train


@pytest.mark.parametrize(
    ("error", "behind", "cause"),
    [
        (torch.AcceleratorError("CUDA error: device-side assert triggered\nSearch for..."), None, "device"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), None, "device"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), None, "memory"),
        (ValueError("my method failed"), torch.OutOfMemoryError("CUDA out of memory"), "memory"),
    ],
)
def test_a_gpu_fault_leaves_the_job_unfinished_however_it_is_raised(job_that_calls, error, behind, cause):
    with pytest.raises(SetbackError) as raised:
        job_that_calls(raising(error, behind))
    assert raised.value.setback.cause == cause
    assert raised.value.setback.message.endswith(str(behind or error).splitlines()[0])
    assert job_that_calls.folder.result() is None


def test_after_any_exception_the_card_is_tried_and_its_cache_emptied(job_that_calls, card, monkeypatch):
    emptied = []
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
        job_that_calls(raising(KeyError("mine")), fake_gpu.CUDA)
    assert (job_that_calls.folder.result().status, emptied) == ("failed", [True])

    def break_silently():
        card.fault = "CUDA error: uncorrectable ECC error encountered"
        raise KeyError("mine")

    with pytest.raises(SetbackError):
        job_that_calls(break_silently, fake_gpu.CUDA)


def test_a_peer_that_is_lost_in_one_of_torch_s_own_collectives_is_not_the_run_s_fault(
    job_that_calls, monkeypatch
):
    monkeypatch.setattr("trainables.distributed.world_size", lambda: 2)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    meeting = dist.HashStore()
    with ThreadPoolExecutor(2) as threads:
        groups = list(threads.map(lambda rank: dist.ProcessGroupGloo(meeting, rank, 2), [0, 1]))
    del groups[1]

    with pytest.raises(dist.DistBackendError):
        job_that_calls(raising(dist.DistBackendError("NCCL error: remote process exited")))
    with pytest.raises(RuntimeError, match="by peer"):
        job_that_calls(lambda: dist.all_reduce(torch.zeros(1), group=groups[0]))
    assert job_that_calls.folder.files() == [".claim"]

    with pytest.raises(RuntimeError):
        job_that_calls(raising(RuntimeError("shapes differ")))
    assert sorted(job_that_calls.folder.files()) == [".claim", "error.txt"]


@pytest.mark.parametrize("error", [StoreError("503 SlowDown"), KeyError("a slip")])
def test_a_fault_in_the_monitor_does_not_end_the_study(tmp_path, monkeypatch, error):
    def fail(*arguments):
        raise error

    for method in ("synchronise", "update"):
        monkeypatch.setattr(f"study.execution.progress.TensorBoardLogs.{method}", fail)
    assert run(tiny_study({"epochs": 1}), tmp_path).complete


def test_a_notice_is_shown_while_the_monitor_waits_for_the_store(tmp_path, monkeypatch):
    shown, answered = io.StringIO(), threading.Event()
    monkeypatch.setattr("study.execution.progress.TensorBoardLogs.synchronise", lambda _: answered.wait(60))
    with Progress(Store(tmp_path), "tiny", Console(file=shown)) as monitor:
        monitor(Notice("no node has come"))
        assert "no node has come" in shown.getvalue()
        answered.set()


def test_windows_is_refused_with_a_pointer_to_wsl(monkeypatch):
    refuse_windows()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        with pytest.raises(StudyError, match="wsl --install"):
            refuse_windows()
