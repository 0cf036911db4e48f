"""The command on local Ray with one stand-in GPU, while runs and encoders break the card or hang.

Runs train in Tune's actors, and encoders under Ray Train. test_dispatcher.py has the limits on restarts.
"""

import json

import fake_gpu
import pytest
from faulty_methods import assert_recovered, faulty_study, processes_of, stored
from processes import Command

pytestmark = pytest.mark.ray

# The stand-in, unlike CUDA, survives a fork. That spares each of a dozen workers its imports.
FORKING = """
if "study.on_ray.executor:drive" in sys.orig_argv:
    from study.on_ray import fork_server, internals

    def forking(cpus, gpus, scratch, start=internals.start_private_ray):
        assert "NOISESTUDY_FORK_SERVER" not in os.environ, "a real card would not survive a fork"
        fork_server.start(scratch)
        start(cpus, gpus, scratch)

    internals.start_private_ray = forking
"""
ARMS = ["Hangs", "Sound", "BreaksOnce", "EncoderHangs", "EncoderBreaksOnce"]


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    study = faulty_study(folder, ARMS, gpus=0.5, max_minutes=0.25)
    environment = fake_gpu.environment(folder)
    with next(folder.glob("*/sitecustomize.py")).open("a") as file:
        file.write(f"import os, sys{FORKING}")
    command = Command(folder, study, environment=environment)
    assert command.finish() == 1, command.output
    assert "Traceback" not in command.output
    assert not command.processes()
    return folder, command.out, command.report("runs")


def test_runs_and_encoders_train_on_the_card(ended):
    _, out, runs = ended
    of_encoders = [json.loads(file.read_text()) for file in out.glob("encoders/*/environment.json")]
    environments = [stored(out, runs, "Sound", "environment.json"), *of_encoders]
    assert [each["engine"] for each in environments] == ["tune", "train", "train"]
    assert {(each["device"], each["precision"]) for each in environments} == {(fake_gpu.NAME, "bfloat16")}


def test_a_run_that_a_gpu_fault_hits_is_retried_in_a_fresh_process(ended):
    assert_recovered(*ended, "BreaksOnce")


def test_ray_train_s_worker_is_replaced_after_a_gpu_fault(ended):
    folder, out, runs = ended
    assert stored(out, runs, "EncoderBreaksOnce", "result.json")["status"] == "done"
    assert len(set(processes_of(folder, "EncoderBreaksOnce"))) == 2


@pytest.mark.parametrize("name", ["Hangs", "EncoderHangs"])
def test_a_job_that_hangs_in_c_fails_at_its_time_limit(ended, name):
    folder, out, runs = ended
    result = stored(out, runs, name, "result.json")
    assert (result["status"], "resources.max_minutes" in result["error"]) == ("failed", True)
    assert len(processes_of(folder, name)) == 1
