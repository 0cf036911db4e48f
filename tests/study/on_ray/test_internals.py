"""Each thing that we use of Ray without a promise. Those that need a live Ray are in test_cluster.py."""

import inspect
import re
import time
from pathlib import Path
from unittest.mock import create_autospec

from support import ROOT

from study.on_ray import internals
from study.on_ray.internals import autoscaler_news


def test_no_other_module_uses_ray_s_internals():
    unpromised = re.compile(
        r"ray[\w.]*\._|_temp_dir|__internal_|ray_bootstrap|placement_group_table|tune_controller\.|"
        r"worker_failures|ray\.scripts"
    )
    files = [file for package in ("study", "trainables") for file in (ROOT / package).rglob("*.py")]
    users = [file for file in files if re.search(rf"\b(?:{unpromised.pattern})", file.read_text("utf-8"))]
    assert users == [Path(internals.__file__)]


def test_ray_asks_no_cloud_where_it_runs(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked = []
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(True))
    monkeypatch.setenv("HOME", str(tmp_path))
    file = str(tmp_path / "ray_bootstrap_config.yaml")
    usage_lib.get_cluster_config_to_report(file)
    assert asked == [True]
    internals.skip_cloud_probe(tmp_path)
    usage_lib.get_cluster_config_to_report(file)
    assert asked == [True]


def test_a_private_ray_gets_our_folder_and_our_count_of_cpus_and_gpus(tmp_path, monkeypatch):
    import ray
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    assert 'kwargs.pop("_temp_dir"' in inspect.getsource(ray.init)
    asked = {}
    monkeypatch.setattr("ray.init", lambda **options: asked.update(options))
    internals.start_private_ray(3, 0, tmp_path)

    apple = "ray._private.accelerators.apple_gpu.AppleGPUAcceleratorManager"
    monkeypatch.setattr(f"{apple}.get_current_node_num_accelerators", lambda: 1)
    spec = ResourceAndLabelSpec(asked["num_cpus"], asked["num_gpus"]).resolve(True, "127.0.0.1")
    resources = spec.to_resource_dict()
    assert (resources["CPU"], resources.get("GPU", 0), asked["_temp_dir"]) == (3, 0, str(tmp_path))


def test_ray_reads_the_name_of_the_script_that_starts_its_workers(monkeypatch):
    from ray._private import node, ray_constants

    monkeypatch.setattr(ray_constants, "SETUP_WORKER_FILENAME", ray_constants.SETUP_WORKER_FILENAME)
    assert "--serialized-runtime-env-context" in Path(internals.start_workers_with("/ours.py")).read_text()
    assert ray_constants.SETUP_WORKER_FILENAME == "/ours.py"
    assert "ray_constants.SETUP_WORKER_FILENAME" in inspect.getsource(node.Node.__init__)


def test_tune_can_be_told_to_end_its_idle_actors():
    from ray.tune.execution.tune_controller import TuneController

    controller = create_autospec(TuneController, instance=True)  # which refuses other names and arguments
    controller._pending_trials, controller._running_trials = set(), {"a trial"}
    internals.end_idle_actors(controller)
    assert len(controller.method_calls) == 1


def test_the_workers_errors_are_found_in_ray_train_s():
    from ray.train.v2.api.exceptions import WorkerGroupError

    mine = KeyError("mine")
    assert internals.worker_errors(WorkerGroupError("failed", {1: mine})) == [mine]
    assert internals.worker_errors(mine) == []


def test_ray_s_own_score_spares_gpus_and_refuses_a_node_that_is_too_small():
    def score(node):
        return internals.usual_score(node, [{"CPU": 2}], "any", node_availability_summary=None)

    assert (score({"CPU": 8})[:2], score({"CPU": 8, "GPU": 1})[:2]) == ((True, 1), (False, 1))
    assert score({"CPU": 1}) is None


def test_the_autoscaler_s_last_error_is_found_in_ray_s_own_status_text():
    from ray.autoscaler._private.autoscaler import AutoscalerSummary
    from ray.autoscaler._private.load_metrics import LoadMetricsSummary
    from ray.autoscaler._private.node_provider_availability_tracker import NodeProviderAvailabilityTracker
    from ray.autoscaler._private.util import format_info_string
    from ray.autoscaler.node_launch_exception import NodeLaunchException

    def news(*refusals, starting=(), tail=""):
        tracker = NodeProviderAvailabilityTracker()
        for number, code in enumerate(refusals):
            refusal = NodeLaunchException(code, "Why.", None)
            tracker.update_node_availability(f"gpu{number}", int(time.time()) + number, refusal)
        summary = AutoscalerSummary({"head": 1}, {}, list(starting), {}, [], tracker.summary())
        load = LoadMetricsSummary({}, [], [], [], [])
        return autoscaler_news(format_info_string(load, summary, verbose=True) + tail)

    refused = news("InsufficientInstanceCapacity", "UnauthorizedOperation")
    assert refused.startswith("The autoscaler's last error: gpu1: UnauthorizedOperation")
    assert refused.endswith("Why.")
    assert news(starting=[("10.0.0.7", "gpu", "setting-up")]) == "Still starting: 10.0.0.7: gpu, setting-up."
    crash = "\nThe autoscaler failed with the following error:\nTraceback\nKeyError: 'x'"
    assert news(tail=crash) == "The autoscaler has stopped: KeyError: 'x'."
    assert "no error" in news()
    assert "could not be read" in autoscaler_news("")
