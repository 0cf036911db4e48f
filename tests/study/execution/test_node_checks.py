"""`doctor` on one machine, and the same checks as `run` makes before any training."""

import json
import shutil
import socket
from dataclasses import replace

import pytest
import torch
from fake_gpu import NAME, NO_KERNEL, environment, fake_gpu
from support import cli, tiny_study

from study.errors import NodeError
from study.execution import node_checks
from study.execution.node_checks import require_fit
from study.jobs.resources import Allocation
from study.on_ray.doctor import diagnose, examine_node
from study.store.folders import Store
from trainables.runtime.cards import GIB, Card, best_device

ON_CPU, ON_GPU = Allocation("tune", 1, 1, 0, 30), Allocation("tune", 1, 1, 1, 30)


def findings(diagnosis):
    return {each.topic: each for each in diagnosis.nodes[0].findings}


def with_free_space(monkeypatch, folder, free):
    def usage(path):
        return 100 * GIB, 0, free if path == folder else 50 * GIB

    monkeypatch.setattr(shutil, "disk_usage", usage)


def test_a_sound_machine_passes_and_nothing_is_left_in_the_store(tmp_path):
    with fake_gpu():
        diagnosis = diagnose(tmp_path / "new" / "results")
    found = findings(diagnosis)
    assert (diagnosis.failures, list(tmp_path.iterdir())) == ([], [])
    assert {"store", "store disk", "cache disk", "temp disk", "memory"} < found.keys()
    assert f"torch {torch.__version__}" in found["versions"].text
    assert f"{NAME}, capability 8.6, 24.0 GiB of 24.0 GiB free" in str(diagnosis)
    assert found["precision"].text.startswith("bfloat16")


def test_a_card_before_ampere_takes_float32_and_refuses_bfloat16(tmp_path):
    with fake_gpu(capability=(7, 5)):
        assert findings(diagnose(tmp_path))["precision"].text.startswith("float32")
        require_fit([ON_GPU, replace(ON_CPU, precision="bfloat16")], "here")
        with pytest.raises(NodeError, match=r"older than Ampere.*float32 or auto"):
            require_fit([replace(ON_GPU, precision="bfloat16")], "here")


def test_a_card_without_kernels_fails_with_its_remedy_and_the_cpu_still_serves(tmp_path):
    with fake_gpu(capability=(7, 0), fault=NO_KERNEL):
        diagnosis = diagnose(tmp_path)
        with pytest.raises(NodeError, match=r"on the node 7, .*no kernel image.*CUDA 12\.6.*gpus to 0"):
            require_fit([ON_CPU, ON_GPU], "the node 7")
        require_fit([ON_CPU], "here")
    (failure,) = diagnosis.failures
    assert (failure.topic, failure.remedy in str(diagnosis)) == ("GPU 0", True)


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    def refuse(index):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).\nPlease ...")

    with fake_gpu(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_properties", refuse)
        with pytest.raises(NodeError, match=r"version 12020\)\. Update the NVIDIA driver"):
            require_fit([replace(ON_GPU, engine="inline")], "here", drives=True)


def test_one_bad_card_among_good_ones_can_be_left_out(monkeypatch):
    good = Card(0, "new", (8, 6), GIB, GIB)
    cards = [good, Card(1, "old", (6, 1), GIB, error=NO_KERNEL), replace(good, index=2)]
    monkeypatch.setattr(node_checks, "try_cards", lambda: cards)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    with pytest.raises(NodeError, match=r"GPU 1 \(old\).*CUDA_VISIBLE_DEVICES=4,7\."):
        require_fit([ON_GPU], "here")


def test_a_gpu_that_only_ray_counts_is_a_failure(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    levels = [{each.topic: each.level for each in examine_node(None, ray_gpus=n)} for n in (0, 1)]
    assert [each["GPU"] == "failure" for each in levels] == [False, True]
    with pytest.raises(NodeError, match="--num-gpus 0"):
        require_fit([ON_GPU], "here")


def test_the_driver_of_a_study_on_ray_tries_the_card_from_another_process(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", environment(tmp_path, fault=NO_KERNEL)["PYTHONPATH"])
    with fake_gpu(), pytest.raises(NodeError, match=rf"GPU 0 \({NAME}\).*no kernel image"):
        require_fit([ON_GPU], "here", drives=True)


@pytest.mark.parametrize(("allocation", "variable"), [(ON_GPU, "CC"), (ON_CPU, "CXX")])
def test_compile_needs_a_compiler(allocation, variable, monkeypatch):
    monkeypatch.setenv(variable, "no-such-compiler")
    with fake_gpu():
        require_fit([allocation], "here")
        with pytest.raises(NodeError, match=r"no-such-compiler.*leave `compile` off"):
            require_fit([replace(allocation, compile=True)], "here")


def test_a_full_store_fails_and_a_low_one_warns(tmp_path, monkeypatch):
    with_free_space(monkeypatch, tmp_path, 100 * 2**20)
    assert any("only 100 MiB free" in each for each in require_fit([ON_CPU], "here", Store(tmp_path)))
    with_free_space(monkeypatch, tmp_path, 0)
    assert [each.topic for each in diagnose(tmp_path).failures] == ["store disk"]
    with pytest.raises(NodeError, match=r"the store disk has only 0 MiB.*--out"):
        require_fit([ON_CPU], "here", Store(tmp_path))


def test_a_store_that_cannot_be_written_is_a_failure_and_the_rest_is_still_checked(tmp_path):
    (tmp_path / "file").write_text("mine")
    diagnosis = diagnose(tmp_path / "file" / "results")
    (failure,) = diagnosis.failures
    assert ("is a file" in failure.text, "memory" in findings(diagnosis)) == (True, True)


def test_a_bucket_is_written_and_left_empty_and_a_missing_one_fails(bucket):
    assert (diagnose(bucket).failures, Store(bucket).root.files()) == ([], [])
    assert [each.topic for each in diagnose(bucket.replace("s3://b", "s3://x")).failures] == ["store"]


def test_a_node_with_a_folder_of_its_own_does_not_share_the_store(tmp_path):
    *_, store = examine_node(str(tmp_path), probe=".doctor-of-the-head")
    assert (store.level, "every node mounts" in store.remedy) == ("failure", True)


def test_a_node_with_another_library_than_the_asking_machine_fails():
    [failure] = [each for each in examine_node(None, versions={"timm": "0.1"}) if each.level == "failure"]
    assert (failure.topic, failure.remedy) == ("versions", "Install timm==0.1 on every node")


def test_an_address_where_no_cluster_listens_is_a_failure():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        (failure,) = diagnose(address=f"127.0.0.1:{unused.getsockname()[1]}").failures
    assert "no Ray cluster answers" in failure.text


@pytest.mark.parametrize(("fault", "expected"), [(None, "cuda"), (NO_KERNEL, "cpu")])
def test_work_without_an_allocation_takes_a_card_only_if_it_is_usable(fault, expected):
    with fake_gpu(fault=fault):
        assert best_device().type == expected


@pytest.fixture
def study_file(tmp_path):
    """A study that leaves `gpus` unset."""
    file = tmp_path / "s.yaml"
    file.write_text(json.dumps(tiny_study({"epochs": 1}) | {"resources": {}}))
    return file


def test_the_command_s_exit_code_says_whether_a_check_failed(tmp_path):
    assert cli("doctor", "--out", tmp_path).exit_code == 0
    with fake_gpu(fault=NO_KERNEL):
        failed = cli("doctor", "--out", tmp_path)
    assert (failed.exit_code, "FAILED" in failed.stdout, "remedy" in failed.stdout) == (1, True, True)


def test_plan_and_run_refuse_a_card_without_kernels_and_the_remedy_works(study_file, tmp_path, no_plots):
    arguments = study_file, "--out", tmp_path / "out"
    with fake_gpu(capability=(6, 1), fault=NO_KERNEL):
        for refused in (cli("plan", *arguments), cli("run", "--inline", *arguments)):
            assert (refused.exit_code, "gpus to 0" in refused.stderr) == (2, True), refused.output
        assert not list(tmp_path.glob("out/runs/*"))
        for command in (["plan"], ["run", "--inline"]):
            on_cpu = cli(*command, *arguments, "--set", "resources.finetune.gpus=0")
            assert (on_cpu.exit_code, "0 GPU(s)" in on_cpu.output) == (0, True), on_cpu.output


def test_plan_shows_the_packing_and_warns_of_a_card_that_is_too_small(study_file, tmp_path, monkeypatch):
    monkeypatch.setattr("study.jobs.resources.usable_cpus", lambda: 3)
    monkeypatch.setattr("study.jobs.resources.usable_memory", lambda: 64 * GIB)
    arguments = "plan", study_file, "--out", tmp_path, "--set", "seeds=[0, 1, 2, 3]"
    with fake_gpu():
        assert "3 to a card" in cli(*arguments).stdout
    with fake_gpu(memory=GIB // 4):
        assert "warning: a run will not fit the GPU" in cli(*arguments).stdout
