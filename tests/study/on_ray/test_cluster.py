"""A standing cluster of two nodes with a CPU each, on loopback."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import uuid
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
from plugin_files import ALL_KINDS, FILES, study_with, write_files
from processes import Command, marked, private_environment, wait_until
from support import S3_SETTINGS, cli, run, stand_in, tiny_study

from study import StudyError, api, report_study, run_study
from study.on_ray import fork_client
from study.store.folders import Store
from study.store.leases import Lease
from trainables.plugins import loader

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_plots")]

TWO_NODES = """
import json, os, sys, ray, pathlib, runpy, types
from study import submit_study
from study.on_ray import executor, fork_server, internals
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient

def in_working_dir(*arguments, **options):
    if folder := os.environ.get("WORKING_DIR"):
        os.chdir(folder)
        sys.path.insert(0, folder)
    runpy.run_path(*arguments, **options)

fork_server.runpy = types.SimpleNamespace(run_path=in_working_dir)
fork_server.start(pathlib.Path(os.environ["RAY_TMPDIR"]))  # or each worker would take seconds to start
internals.start_workers_with(os.path.abspath("client.py"))
cluster, small = Cluster(), {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**27}
head = cluster.add_node(**small, include_dashboard=True, dashboard_port=0)
cluster.add_node(**small)
ray.init(cluster.address, log_to_driver=False)
jobs = JobSubmissionClient(f"http://{head.webui_url}")
with open(int(sys.argv[1]), "w", buffering=1) as answers:
    print(json.dumps([cluster.address, f"http://{head.webui_url}"]), file=answers)
    for job, submitted in map(json.loads, sys.stdin):
        job = submit_study(*submitted, address=f"http://{head.webui_url}") if submitted else job
        about = {"status": jobs.get_job_status(job).value, "logs": jobs.get_job_logs(job)} if job else {}
        print(json.dumps({"job": job, "free": ray.available_resources().get("CPU"), **about}), file=answers)
"""
# Lets a submitted job's workers be forked too. test_launcher.py has those that Ray starts by itself.
CLIENT = f"""
import json, runpy, sys
for number, argument in enumerate(sys.argv):
    name, _, value = argument.partition("=")
    if name == "--serialized-runtime-env-context" and (context := json.loads(value)).get("command_prefix"):
        _, context["env_vars"]["WORKING_DIR"], _ = context.pop("command_prefix")
        sys.argv[number] = name + "=" + json.dumps(context)
runpy.run_path({fork_client.__file__!r}, run_name="__main__")
"""
PLUGIN = """
import torch.nn.functional as F
from trainables import Method

class Mine(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels, label_smoothing=0.1)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, mark = tmp_path_factory.mktemp("home"), uuid.uuid4().hex
    (home / "ray_bootstrap_config.yaml").write_text("{mine: 7}")  # or Ray would ask for cloud metadata
    (home / "client.py").write_text(CLIENT)
    settings = S3_SETTINGS | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "OMP_NUM_THREADS": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": uuid.uuid4().hex,
    }
    read, write = os.pipe()
    with tempfile.TemporaryDirectory(prefix="ns-", dir="/tmp") as scratch, os.fdopen(read) as answers:
        keeper = subprocess.Popen(
            [sys.executable, "-c", TWO_NODES, str(write)],
            cwd=home,
            env=private_environment(home, mark) | settings | {"RAY_TMPDIR": scratch},
            stdin=subprocess.PIPE,
            pass_fds=[write],
            text=True,
        )
        os.close(write)

        def ask(job="", submit=()):
            print(json.dumps([job, submit]), file=keeper.stdin, flush=True)
            return json.loads(answers.readline())

        try:
            address, dashboard = json.loads(answers.readline())
            yield SimpleNamespace(address=address, dashboard=dashboard, settings=settings, mark=mark, ask=ask)
        finally:
            while started := marked(mark):
                for process in started:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
            keeper.communicate()


@pytest.fixture
def address(cluster, tmp_path, monkeypatch):
    """Makes this process one that may join. With a cache of its own, the nodes must read the data too."""
    own = {"HOME": str(tmp_path), "NOISESTUDY_CACHE": str(tmp_path / "cache")}
    for name, value in (cluster.settings | own).items():
        monkeypatch.setenv(name, value)
    return cluster.address


def test_a_request_that_cannot_be_met_is_refused_before_any_training(address, tmp_path):
    with pytest.raises(StudyError, match=r"the cluster has at most 2 CPU\(s\) and 0 GPU\(s\) on 2 nodes"):
        run_study(tiny_study(resources={"finetune": {"gpus": 1}}), tmp_path / "out", address=address)
    assert not (tmp_path / "out/runs").exists()


def test_a_submitted_study_on_s3_gives_the_inline_numbers(cluster, bucket, tmp_path, monkeypatch):
    (tmp_path / "it's mine.py").write_text(PLUGIN)
    study, name = tiny_study({"method": "it's mine.py:Mine"}), "two words"
    arguments = ["submit", "--address", cluster.dashboard, "--out", bucket, "--set", f"name={name}"]
    command = Command(tmp_path, study, (), arguments, cluster.settings)
    assert command.finish() == 0, command.output
    await_success(cluster, re.search(r"Submitted (two-words-\S+)", command.output)[1])

    monkeypatch.chdir(tmp_path)
    on_cluster = report_study(Store(bucket).folder("studies", name).path)
    assert_same_numbers(on_cluster, run(study, tmp_path / "inline"))


def assert_same_numbers(result, inline, *more):
    assert result.complete
    assert result.curves["train_loss"].tolist() == inline.curves["train_loss"].tolist()
    columns = ["key", "status", "test_acc", *more]
    pd.testing.assert_frame_equal(result.runs[columns], inline.runs[columns], check_exact=True)


def test_a_search_under_ray_train_leaks_nothing_and_needs_no_file_of_its_plug_ins(
    cluster, address, tmp_path, monkeypatch
):
    method = FILES["method.py"].replace("return F", "import utils\n                return utils.X * F")
    write_files(mine := tmp_path / "mine", FILES | {"method.py": method, "utils.py": "X = 1.5"})
    search = {"trials": 2, "space": {"optim.lr": {"choice": [1e-8, 0.01]}}, "asha": {"grace": 0.5}}
    search |= {"start": [{"optim.lr": 0.01}], "concurrency": 1, "seed": 0}  # the one that learns goes first
    base = ALL_KINDS | {"epochs": 8, "optim": {"name": "adam"}}
    study = study_with(base, search=search, seeds=[1, 2], resources={"finetune": {"workers": 1}})
    (mine / "s.yaml").write_text(json.dumps(study))
    run_on_ray = api.run_on_ray

    def without_the_folder(plan, *arguments):
        with loader.pinned(loader.sources(plan.study.plugins)):
            hidden = mine.rename(tmp_path / "hidden")
            run_on_ray(plan, *arguments)
            hidden.rename(mine)

    def leftovers():
        titles = [" ".join(each.cmdline()) for each in marked(cluster.mark)]
        return [title for title in titles if re.match("ray::.*(Train|Cleaner|Synchron)", title)]

    monkeypatch.setattr(api, "run_on_ray", without_the_folder)
    result = run_study(mine / "s.yaml", tmp_path / "out", address=address, quiet=True)
    wait_until(lambda: cluster.ask()["free"] == 2 and not leftovers(), 60, pause=1)
    assert "pruned" in set(result.runs["status"])
    final = Store(tmp_path / "out").folder("runs", result.runs["key"].iloc[-1])
    assert final.read_json("environment.json")["engine"] == "train"
    assert_same_numbers(result, run(mine / "s.yaml", tmp_path / "inline"), "test_top2")


GATED = """
import pathlib, time, ray
import torch.nn.functional as F
from trainables import Method, Objective

def note(name):
    "On a worker, logs the Ray job that this step is for. Returns whether this is a worker."
    if is_worker := ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        with open(f"{FOLDER}/{name}", "a") as log:
            print(ray.get_runtime_context().get_job_id(), file=log)
    return is_worker

class Waits(Objective):
    def loss(self, a, b):
        if note("steps"):
            while not pathlib.Path(FOLDER, "gate").exists():
                time.sleep(0.2)
        return F.mse_loss(a, b) + F.relu(1 - (a.var(0) + 1e-4).sqrt()).mean()

class Slow(Method):
    def loss(self, batch):
        time.sleep(8 if note("runs") else 0)
        return F.cross_entropy(self.network(batch.images), batch.labels)
"""
ONE_STEP = {"epochs": 1, "max_steps": 1}


def submit(cluster, folder, study, out):
    folder.mkdir()
    (folder / "gated.py").write_text(f"FOLDER = {str(folder.parent)!r}\n{GATED}")
    (folder / "s.yaml").write_text(json.dumps(study))
    return cluster.ask(submit=[str(folder / "s.yaml"), str(out)])["job"]


def await_success(cluster, job):
    wait_until(lambda: cluster.ask(job)["status"] not in ("PENDING", "RUNNING"), 600, pause=1)
    assert cluster.ask(job)["status"] == "SUCCEEDED", cluster.ask(job)["logs"]


@pytest.mark.long
@pytest.mark.parametrize(("on_s3", "is_killed"), [(False, False), (True, True), (False, True)])
def test_three_studies_share_one_pretraining(cluster, request, tmp_path, on_s3, is_killed):
    out = request.getfixturevalue("bucket") if on_s3 else tmp_path / "out"
    pretrain = {"objective": "gated.py:Waits", "epochs": 1, "batch_size": 60}  # two steps
    studies = {
        name: tiny_study({"method": name, "pretrain": pretrain, "epochs": 1}, name=name)
        for name in ("ce", "gce", "elr")
    }
    jobs = {name: submit(cluster, tmp_path / name, study, out) for name, study in studies.items()}

    def waiting():
        return {name for name, job in jobs.items() if "which does the same" in cluster.ask(job)["logs"]}

    wait_until(lambda: len(waiting()) == 2 and (tmp_path / "steps").exists(), 600, pause=1)
    [holder] = jobs.keys() - waiting()
    if is_killed:
        os.kill(Lease.of(Store(out), holder).pid, signal.SIGKILL)
        del jobs[holder]
        wait_until(lambda: len((tmp_path / "steps").read_text().split()) == 2, 600, pause=1)
    else:
        arguments = ["submit", "--address", cluster.dashboard, "--out", str(out)]
        again = Command(tmp_path / holder, studies[holder], (), arguments, cluster.settings)
        assert (again.finish(), f"(Ray job {jobs[holder]})" in again.output) == (2, True), again.output
    (tmp_path / "gate").touch()
    for name, job in jobs.items():
        await_success(cluster, job)
        assert job.startswith(f"{name}-")
        shared = report_study(Store(out).folder("studies", name).path)
        assert_same_numbers(shared, run(tmp_path / name / "s.yaml", tmp_path / name / "alone"))
    steps = (tmp_path / "steps").read_text().split()[is_killed:]
    assert (len(steps), len(set(steps))) == (2, 1)
    states = dict(re.findall(r"(?m)^(\w+): (\w+), .*Ray job", cli("status", out).stdout))
    assert states == {name: "finished" if name in jobs else "stopped" for name in studies}


@pytest.mark.long
def test_a_one_run_study_starts_within_two_runs_of_a_long_one(cluster, tmp_path):
    base, log = {"method": "gated.py:Slow", **ONE_STEP}, tmp_path / "runs"
    long = submit(cluster, tmp_path / "long", tiny_study(base, seeds=list(range(200))), tmp_path / "a")
    wait_until(lambda: log.exists() and cluster.ask().get("free") is None, 600, pause=1)
    short = submit(cluster, tmp_path / "short", tiny_study(base), tmp_path / "b")

    def ended():
        return len(list(tmp_path.glob("a/runs/*/result.json")))

    wait_until(lambda: list(tmp_path.glob("b/runs/*/.claim")), 600)  # it asks for a worker
    before = ended()
    wait_until(lambda: list(tmp_path.glob("b/runs/*/config.json")), 600)
    print("runs that ended meanwhile:", ended() - before)
    assert ended() - before <= 2 * 2  # two runs on each of the two nodes
    await_success(cluster, short)
    assert "waiting for room on the cluster, which 1 other job(s) use" in cluster.ask(short)["logs"]

    os.kill(Lease.of(Store(tmp_path / "a"), "tiny").pid, signal.SIGTERM)  # as `ray job stop` does
    wait_until(lambda: cluster.ask(long)["status"] != "RUNNING", 120, pause=1)
    assert re.match(rf"tiny: stopped, \d+/200 runs, last sign .*{long}", cli("status", tmp_path / "a").stdout)


NO_TRIAL_LEFT = """
import sys, time, ray
from unittest.mock import Mock
from ray import tune
from study.on_ray import executor

class Quick(tune.Trainable):
    def step(self):
        return {"epoch": 0, "setback": None, "done": True}

    def reset_config(self, config):
        return True

def start(trial_id):
    if not ended:
        return jobs.pop() if jobs else None
    assert time.monotonic() - ended[0] < 60, "its actor still holds a CPU"
    attempts.idle_actors_are_in_the_way = time.monotonic() - ended[0] > 1  # once Tune has begun to wait
    if attempts.idle_actors_are_in_the_way:
        attempts.dispatcher.finished = ray.available_resources().get("CPU") == 2

ray.init(sys.argv[1])
jobs, ended = [Mock(order=(), tag=0)], []
attempts = Mock(start=start, idle_actors_are_in_the_way=False)
attempts.ended = lambda trial_id: ended.append(time.monotonic())
attempts.dispatcher.finished, attempts.dispatcher.setup.send = False, dict
executor.JobTrainable = Quick
executor._run_tuner(attempts)
"""


def test_a_study_that_has_no_job_under_way_frees_its_idle_actor(address, tmp_path):
    """It gives way to another study, or waits for that study's encoder, which needs the actor's CPU."""
    subprocess.run([sys.executable, "-c", NO_TRIAL_LEFT, address], cwd=tmp_path, check=True, timeout=180)


BAD_NODE = """
import contextlib, os, ray
import torch.nn.functional as F
from study.errors import NodeError
from trainables import Method

class Mine(Method):
    def loss(self, batch):
        if ray.is_initialized():
            here = ray.get_runtime_context().get_node_id()
            with contextlib.suppress(FileExistsError):  # the first node to train is the bad one
                os.symlink(here, __file__ + ".bad")
            if here == os.readlink(__file__ + ".bad"):
                raise NodeError("this node's disk has gone")
        return F.cross_entropy(self.network(batch.images), batch.labels)
"""


def test_images_in_memory_are_embedded_in_shards_beside_a_node_that_fails_every_run(
    address, tmp_path, capsys
):
    (tmp_path / "mine.py").write_text(BAD_NODE)
    study = tiny_study({"method": f"{tmp_path}/mine.py:Mine", "features": {}}, seeds=[0, 1, 2])
    images, labels = stand_in(300, 8, 3, 2, seed=1)
    study["base"]["data"] = {"dataset": "arrays", "x": images, "y": labels}
    result = run_study(study, tmp_path / "out", address=address)
    assert re.search(r"no job starts on the node .*: this node's disk has gone", capsys.readouterr().err)
    assert len(list(tmp_path.glob("out/features/*/shards/*/result.json"))) == 2
    assert_same_numbers(result, run(study, tmp_path / "inline"))


BLOCKING = """
import sys, ray
import ray.experimental.internal_kv as kv
from study.on_ray.cluster import RayCluster

cluster = RayCluster.joined(sys.argv[1])
assert cluster._launcher == {"mine": 7}
key, size = min(cluster.nodes().items())
cluster.block({key: size})
ray.get([group.ready() for group in cluster._blockers[key]], timeout=120)
first, second = (ray.util.placement_group([{"CPU": 1, "memory": tag}]) for tag in (2**21 + 1, 2**21 + 3))
[placed], [waiting] = ray.wait([first.ready(), second.ready()], timeout=120)
assert key not in ray.util.placement_group_table(ray.get(placed))["bundles_to_node_id"].values()
kv._internal_kv_put("__autoscaling_error", "The autoscaler failed with the following error: no quota")
print(cluster.why_no_node_comes())
kv._internal_kv_del("__autoscaling_error")
tags = {2**21 + 1, 2**21 + 3}
others = tags - cluster.keep_train_workers(tags)
cluster.keep_train_workers(others)
ray.get(waiting, timeout=120)
assert cluster.keep_train_workers(tags) == others and len(others) == 1
cluster.keep_train_workers([])
cluster.block({})
ray.get(ray.util.placement_group([{"CPU": 1}] * 2).ready(), timeout=120)
"""


def test_a_blocked_node_takes_no_job_and_the_autoscaler_s_error_is_read(cluster, tmp_path):
    environment = private_environment(tmp_path, cluster.mark) | cluster.settings
    done = subprocess.run(
        [sys.executable, "-c", BLOCKING, cluster.address], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "The autoscaler has stopped: no quota." in done.stdout


def test_doctor_examines_every_node_and_leaves_nothing_in_the_store(address, tmp_path):
    doctor = cli("doctor", "--address", address, "--out", tmp_path / "store")
    assert doctor.exit_code == 0, doctor.output
    assert len(set(re.findall(r"^Node .*id (\w+)", doctor.stdout, re.MULTILINE))) == 2
    assert doctor.stdout.count("store can be written and read") == 2
    assert "2 CPU(s) and 0 GPU(s) on 2 nodes" in doctor.stdout
    assert not (tmp_path / "store").exists()
