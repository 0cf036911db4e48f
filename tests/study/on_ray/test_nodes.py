"""What is settled before a cluster trains: its files, its size, its nodes, and what is sent to it."""

import re
import socket
import subprocess
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import requires

import pytest
import yaml
from hub_support import save_transformers
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from plugin_files import write_files
from s3_faults import only_loopback  # noqa: F401
from support import ROOT, cli, tiny_study, write_mnist

from study import StudyError, load_study, submit_study
from study.errors import NodeError
from study.execution.worker_setup import WorkerSetup
from study.imports import shared_versions
from study.jobs.resources import Capacity, Node
from study.on_ray.cluster import RayCluster
from study.planning.packing import allocate
from study.planning.plan import Plan
from study.store.folders import Store
from study.store.leases import leased

HEAD = Node(0, 0)


def launcher_file(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / name).read_bytes()))
    validate_config(config)
    return config


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/own-machines.yaml"])
def test_ray_accepts_the_launcher_s_files_and_they_open_no_port(name):
    config = launcher_file(name)
    commands = [each for key, value in config.items() if key.endswith("commands") for each in value]
    for command in commands:
        subprocess.run(["bash", "-n", "-c", command], check=True)
    text = " ".join(commands)
    assert not re.search(r"0\.0\.0\.0|latest|nightly", text)  # Ray's defaults would bring these
    assert (config["auth_mode"], "security_group" in config["provider"]) == ("token", False)
    needs = {each.name: each.specifier for each in map(Requirement, requires("noisestudy")) if each.specifier}
    pins = dict(re.findall(r"(\w+)==([\d.]+)", text))
    assert {name for name, version in pins.items() if version in needs[name]} == set(shared_versions()) - {
        "noisestudy"
    }


def test_pip_refuses_a_python_for_which_ray_has_no_wheel():
    allowed = SpecifierSet(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"])
    assert list(allowed.filter(f"3.{minor}.0" for minor in range(10, 17))) == [
        f"3.{n}.0" for n in (11, 12, 13, 14)
    ]


def test_a_paused_node_s_reservations_launch_no_other_node(monkeypatch):
    from ray.autoscaler._private.node_provider_availability_tracker import NodeAvailabilitySummary
    from ray.autoscaler._private.resource_demand_scheduler import ResourceDemandScheduler
    from ray.autoscaler.node_provider import NodeProvider

    def launches(demands):
        config = launcher_file("cluster.yaml")
        planner = ResourceDemandScheduler(
            NodeProvider({}, "mine"), config["available_node_types"], 8, "head", 8
        )
        return planner.get_nodes_to_launch(
            [], {"head": 1}, demands, {}, [], {}, [], NodeAvailabilitySummary({})
        )[0]

    bundles, cluster = [], RayCluster(Node(8, 1))
    monkeypatch.setattr("ray.util.placement_group", lambda asked, **_: bundles.extend(asked))
    cluster.addresses["busy"] = "10.0.0.7"
    cluster.block({"busy": Node(8, 1)})
    assert [bundle["CPU"] for bundle in bundles] == [1] * 8
    assert launches(bundles) == {}
    assert sum(launches([{"CPU": 1}] * 8).values()) == 1


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", ROOT / "examples/slurm.sh"], check=True)


@pytest.mark.parametrize("workers", [0, 3, 8])
def test_runs_are_packed_for_the_cluster_that_the_autoscaler_can_make(workers, monkeypatch):
    monkeypatch.setattr("study.on_ray.internals.launcher_config", lambda: launcher_file("cluster.yaml"))
    capacity = RayCluster().reachable([HEAD, *[Node(8, 1)] * workers])
    assert (capacity.cpus, capacity.gpus) == (64, 8)
    quarters = load_study(tiny_study(resources={"finetune": {"gpus": 0.25}}))
    assert allocate(quarters, capacity, inline=False)["runs"].slots(capacity) == 32
    assert allocate(load_study("demo"), capacity, inline=False)["encoders"].gpus == 1


@pytest.mark.parametrize("asked", [{"gpus": 1}, {"cpus": 6}, {"workers": 3, "cpus": 3}])
def test_what_no_node_can_give_is_refused(asked):
    with pytest.raises(StudyError, match=r"at most 8 CPU\(s\) and 0 GPU\(s\) on 2 nodes"):
        allocate(load_study(tiny_study(resources={"finetune": asked})), Capacity((Node(4, 0),) * 2), False)


def test_a_method_for_one_worker_is_refused_by_plan():
    result = cli("plan", "ablate-cotraining", "--set", "resources.finetune.workers=2")
    assert (result.exit_code, "dividemix runs on one worker only" in result.stderr) == (2, True)


def test_a_node_that_lacks_something_is_named(tmp_path):
    write_mnist(tmp_path / "data")
    store = Store(tmp_path / "out")
    plan = Plan(load_study(tiny_study({"data.dataset": "mnist", "data.root": str(tmp_path / "data")})), store)
    jobs = [job.model_dump_json() for job in plan.cells[0].finals]

    def check(**changes):
        setup = WorkerSetup.of(plan, lease.token, "auto")
        setup.model_copy(update=changes).check(jobs, "10.0.0.7")

    with leased(store, "tiny") as lease:
        check()
        with pytest.raises(NodeError, match=r"10.0.0.7\) does not see this driver's store"):
            check(out=str(tmp_path / "unshared"))
        for name in ("noisestudy", "torch", "transformers", "timm"):
            with pytest.raises(NodeError, match=rf"10.0.0.7\), {name} is .* is 0\.0\. Install {name}==0\.0"):
                check(versions=shared_versions() | {name: "0.0"})
        train, test = write_mnist(tmp_path / "data")
        write_mnist(tmp_path / "data", (train[0], train[1][::-1]), test)
        with pytest.raises(NodeError, match="has other data"):
            check()
        (tmp_path / "data").rename(tmp_path / "unmounted")
        with pytest.raises(NodeError, match=r"10.0.0.7\): mnist is not in"):
            check()


@pytest.mark.parametrize(
    ("base", "out", "message"),
    [
        ({}, "results", "absolute path of a shared mount"),
        ({"data.dataset": "mnist", "data.root": "data"}, "/shared", "data.root: only plug-ins are sent"),
        ({"method": "../mine.py:Mine"}, "/shared", "relative path below the study file"),
    ],
)
def test_what_would_not_reach_the_cluster_is_not_submitted(tmp_path, monkeypatch, base, out, message):
    monkeypatch.setattr("study.on_ray.submit._submit", lambda *arguments: pytest.fail("submitted"))
    (tmp_path / "mine.py").write_text("from trainables.methods.elr import ELR as Mine")
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    with pytest.raises(StudyError, match=message):
        submit_study(tiny_study(base), out)


class TokenHub(BaseHTTPRequestHandler):
    """Gives the model `us/gated` only for a token."""

    def do_HEAD(self):
        is_refused = "gated" in self.path and "Authorization" not in self.headers
        self.send_response(401 if is_refused else 200)
        self.send_header("X-Error-Code", "GatedRepo" if is_refused else "")
        self.end_headers()


@pytest.mark.usefixtures("only_loopback")
def test_a_model_that_the_nodes_could_not_download_is_not_submitted(tmp_path, monkeypatch):
    for name in ("gated", "open"):  # as if the laptop had downloaded them
        cached = tmp_path / f"models--us--{name}"
        save_transformers(cached / "snapshots" / ("c" * 40))
        write_files(cached, {"refs/main": "c" * 40})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)  # which asks the real Hub
    monkeypatch.setattr("study.on_ray.submit._submit", lambda *arguments: "submitted")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")

    def submit(model, out):
        study = tiny_study()
        study["base"]["network"] = {"name": model}
        return submit_study(study, out)

    with HTTPServer(("127.0.0.1", 0), TokenHub) as hub:
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(StudyError, match=r"us/gated is gated or private.*hf download us/gated"):
            submit("us/gated", "s3://bucket/results")
        assert submit("us/open", "s3://bucket/results") == submit("us/gated", "/shared") == "submitted"
        hub.shutdown()


def test_a_wrong_address_is_refused_at_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for typed, message in {address: "no Ray cluster answers", f"http://{address}": "submit"}.items():
            result = cli("run", "demo", "--address", typed, "--out", tmp_path / "out")
            assert (result.exit_code, message in result.stderr) == (2, True)
        result = cli("submit", "demo", "--address", f"http://{address}", "--out", tmp_path / "out")
        assert (result.exit_code, "ray dashboard" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
