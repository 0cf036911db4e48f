"""Kills the driver or a worker at seeded moments, and expects the unbroken study's numbers."""

import contextlib
import json
import random
import signal
import time
from collections import Counter

import pandas as pd
import psutil
import pytest
from processes import Command, assert_same_curves, wait_until
from support import run, tiny_study
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_plots")]

SEARCH = {"trials": 6, "space": {"optim.lr": {"log": [0.001, 0.1]}}, "concurrency": 1}
VICTIMS = ["worker", signal.SIGKILL, signal.SIGTERM, "worker", signal.SIGINT]


def epochs_by_job(out):
    return {path.parent: len(json.loads(path.read_bytes())) for path in out.glob("*/*/curves.json")}


def ends(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("*/*/result.json")}


def busy_workers(command):
    return command.titled("ray::JobTrainable.train", "ray::RayTrainWorker")


def torment(folder, study, total_epochs, kills, ends_inline):
    """Returns the last command, and what was under way at each kill."""
    draws, finished, struck = random.Random(0), {}, []
    command = Command(folder, study)
    try:
        for number in range(kills):
            moment, before = (
                (number + draws.random()) / kills * 0.85 * total_epochs,
                epochs_by_job(command.out),
            )

            def is_due(command=command, moment=moment, before=before):
                now = epochs_by_job(command.out)
                assert command.process.poll() is None, (command.finish(), command.output)
                return sum(now.values()) >= moment and any(n > before.get(job, 0) for job, n in now.items())

            wait_until(is_due, 300)
            time.sleep(0.3 * draws.random())
            finished = ends(command.out) | finished
            struck += [job for job in epochs_by_job(command.out) if not (job / "result.json").exists()]
            if (victim := VICTIMS[number % len(VICTIMS)]) == "worker":
                wait_until(lambda command=command: busy_workers(command), 120)
                with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                    draws.choice(busy_workers(command)).kill()
                continue
            command.process.send_signal(victim)
            assert command.finish() == (-victim if victim == signal.SIGKILL else 130), command.output
            assert "Traceback" not in command.output
            wait_until(lambda command=command: not command.processes(), 30)
            if ends_inline and number == kills - 1:  # which spares a start of Ray
                assert run(folder / "s.yaml", command.out).complete
                break
            command = Command(folder, study)
        else:
            assert command.finish() == 0, command.output
    finally:
        command.process.kill()
    assert finished.items() <= ends(command.out).items(), "a finished run was repeated"
    return command, struck


def check(folder, study, kills, ends_inline=False):
    unbroken = run(study, folder / "unbroken")
    total_epochs = sum(epochs_by_job(folder / "unbroken").values())
    command, struck = torment(folder, study, total_epochs, kills, ends_inline)
    columns = ["key", "status", "val_acc", "test_acc", "test_acc_last", "noise_realised"]
    pd.testing.assert_frame_equal(command.report("runs")[columns], unbroken.runs[columns], check_exact=True)
    assert_same_curves(command, unbroken)
    assert len(list(command.out.glob("runs/*"))) == len(unbroken.runs)
    assert not list(command.out.glob("*/*/checkpoint.pt"))
    for log in command.out.glob("studies/tiny/tensorboard/*/*"):
        [file] = log.glob("events.*")
        events = EventFileLoader(str(file)).Load()
        steps = [event.step for event in events if "train_loss" in [v.tag for v in event.summary.value]]
        assert steps == list(range(1, len(steps) + 1))
    roles = dict(zip(unbroken.runs["key"], unbroken.runs["role"], strict=True))
    stages = Counter(roles.get(job.name, "pretraining") for job in struck)
    print(f"Under way at the {kills} kills: {dict(stages)}")
    return stages


def study_of(epochs, pretraining, **sections):
    base = {"data.limit": 1347, "method": "elr", "epochs": epochs, "pretrain": {"epochs": pretraining}}
    return tiny_study(base, resources={"checkpoint_seconds": 0.5}, **sections)


def test_three_kills_change_no_number(tmp_path):
    check(tmp_path, study_of(16, 4, seeds=[0, 1], search=SEARCH | {"trials": 3}), kills=3, ends_inline=True)


@pytest.mark.long
def test_twenty_kills_change_no_accuracy(tmp_path):
    stages = check(tmp_path, study_of(60, 60, seeds=[0, 1, 2, 3, 4, 5]), kills=20)
    assert stages.keys() == {"pretraining", "final"}


@pytest.mark.long
def test_twenty_kills_change_no_trial_of_a_search(tmp_path):
    stages = check(tmp_path, study_of(60, 60, seeds=[0, 1, 2, 3], search=SEARCH), kills=20)
    assert stages.keys() == {"pretraining", "search", "final"}
