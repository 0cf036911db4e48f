"""The command on real local Ray. Each cluster is dear, so tests share them."""

import ipaddress
import json
import os
import re
import shutil
import subprocess

import pytest
from processes import Command, assert_same_curves, wait_until
from support import run, same_tensors, stored_weights, tiny_study

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_plots")]

CAN_TRACE = (
    bool(shutil.which("strace")) and subprocess.run(["strace", "-o", os.devnull, "true"]).returncode == 0
)

PLUGIN = """
import os
from pathlib import Path
import torch.nn.functional as F
from trainables import Method

class DiesOnce(Method):
    def epoch(self, epoch):
        marker = Path(__file__).with_name("died")
        if epoch.index == 2 and not marker.exists():
            marker.touch()
            os._exit(1)
        for batch in epoch.batches():
            yield F.cross_entropy(self.network(batch.images), batch.labels)
"""
ELR = {"method": "elr", "pretrain": {"epochs": 2}}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    (folder / "home").mkdir()
    (folder / "home/mine.py").write_text(PLUGIN)
    study = tiny_study(
        axes={"v": {"SimCLR + ELR": ELR, "mine": {"method": "~/mine.py:DiesOnce"}}},
        search={"trials": 6, "space": {"optim.lr": {"log": [0.001, 0.3]}}, "concurrency": 1},
        seeds=[0, 1],
    )
    calls = "trace=connect,bind,listen,sendto,sendmsg,sendmmsg"
    trace = ["strace", "-f", "-qq", "--seccomp-bpf", "-yy", "-s", "0", "-e", calls, "-o", folder / "trace"]
    command = Command(folder, study, trace if CAN_TRACE else ())
    assert command.finish() == 0, command.output
    return command, study, folder


def test_tune_actors_and_ray_train_give_the_inline_numbers(searched, tmp_path, monkeypatch):
    command, study, folder = searched
    assert (folder / "home/died").exists()
    monkeypatch.setenv("HOME", str(folder / "home"))
    inline = run(study, tmp_path)
    assert_same_curves(command, inline)
    assert command.report("runs")["status"].tolist() == inline.runs["status"].tolist()
    assert set(inline.runs["status"]) == {"done", "pruned"}
    engines = {"encoders": "train", "runs": "tune"}
    saved = [path.parent for path in command.out.glob("*/*/weights.pt")]
    assert len(saved) == 5
    for job in saved:
        assert json.loads((job / "environment.json").read_text())["engine"] == engines[job.parent.name]
        assert same_tensors(
            *(stored_weights(out, job.name, job.parent.name) for out in (command.out, tmp_path))
        )


def test_the_output_is_plain_lines_and_the_table(searched):
    output = searched[0].output
    assert "tensorboard --logdir" in output
    assert re.search(r"SimCLR \+ ELR +\d+\.\d ± \d+\.\d", output)
    assert re.search(r"about [\d:]+ left", output)
    assert not re.search(r"\x1b|pid=|INFO|Warning", output)


def test_ray_s_log_blames_only_the_worker_that_died(searched):
    log = (searched[0].out / "studies/tiny/ray.log").read_text()
    assert "Started a local Ray" in log
    assert not re.search(r"FileNotFoundError|Failed to (fetch|query)|\x1b", log)


@pytest.mark.skipif(not CAN_TRACE, reason="strace is missing or not allowed")
def test_local_mode_talks_and_listens_on_loopback_only(searched):
    command, _, folder = searched
    assert_only_loopback((folder / "trace").read_text())
    assert not command.processes()
    assert not (folder / "home/.ray").exists()


def assert_only_loopback(trace):
    # A bind to every interface is harmless unless it is listened on: Ray finds free ports that way.
    calls = "\n".join(line for line in trace.splitlines() if " bind(" not in line)
    peers = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls)
    listeners = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]>", calls)
    assert peers
    assert len(listeners) == len(re.findall(r"listen\(\d+<TCP", calls)) > 0
    assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in peers + listeners)
    assert "htons(53)" not in calls


@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
def test_two_workers_pretrain_and_fine_tune_after_their_trial_is_killed(tmp_path):
    resources = {"pretrain": {"workers": 2}, "finetune": {"workers": 2}}
    base = {"method": "elr", "pretrain": {"epochs": 2}, "noise": {"rate": 0.1}, "network": {"width": 1}}
    command = Command(tmp_path, tiny_study(base | {"epochs": 20}, resources=resources))
    # The trial's own actor dies while its workers hold both CPUs.
    wait_until(lambda: command.titled("ray::RayTrainWorker"), 240)
    command.titled("ray::JobTrainable")[0].kill()
    assert command.finish() == 0, command.output
    workers = [json.loads(path.read_text())["workers"] for path in command.out.glob("*/*/environment.json")]
    assert workers == [2, 2]
    assert command.report("runs")["test_acc"][0] > 60
    assert not command.processes()


def test_a_store_that_fails_under_a_worker_ends_the_command(tmp_path):
    study = tiny_study(resources={"checkpoint_seconds": 0})
    key = run(study, tmp_path / "elsewhere").runs["key"][0]
    (tmp_path / f"results/runs/{key}/checkpoint.pt").mkdir(parents=True)
    command = Command(tmp_path, study)
    assert command.finish() == 2, command.output
    assert re.search(r"cannot read .*checkpoint.pt", command.output)
    assert "Traceback" not in command.output
    assert not command.processes()
