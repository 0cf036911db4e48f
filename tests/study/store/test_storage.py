"""Stores on S3, full disks, and second drivers."""

import os
import resource
from contextlib import contextmanager

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from s3_faults import only_loopback  # noqa: F401
from support import cli, run, tiny_study
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from unread_reports import unread_reports  # noqa: F401

from study import StudyError, plan_study, report_study
from study.store import leases
from study.store.folders import Store
from study.store.job_files import StoreJournal

pytestmark = pytest.mark.usefixtures("only_loopback")

STUDY = tiny_study({"method": "elr", "pretrain": {"epochs": 1}}, resources={"checkpoint_seconds": 0})


@pytest.fixture(autouse=True)
def _quick_lease(monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.25)


def same_curves(first, second):
    pd.testing.assert_frame_equal(*(each.curves.drop(columns="seconds") for each in (first, second)))


@pytest.mark.usefixtures("no_plots")
def test_a_study_runs_resumes_and_reports_on_s3(bucket, tmp_path, monkeypatch):
    record, epochs = StoreJournal.record, []

    def interrupted_once(self, curves, *rest, **named):
        record(self, curves, *rest, **named)
        epochs.append(len(curves))
        if epochs == [1, 1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(StoreJournal, "record", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(STUDY, bucket)
    assert plan_study(STUDY, bucket).total.cached_encoders == 1
    result = run(STUDY, bucket)
    assert epochs == [1, 1, 2, 3, 4]
    same_curves(result, run(STUDY, tmp_path / "local"))

    assert "1/1" in cli("status", result.directory).stdout
    assert cli("report", result.directory, "--to", tmp_path / "fetched").exit_code == 0
    stored = (Store(bucket).folder("studies", "tiny") / "report").read("table.md")
    assert (tmp_path / "fetched/table.md").read_bytes() == stored
    board = EventAccumulator(f"{bucket.partition('?')[0]}/studies/tiny/tensorboard/base/seed 0").Reload()
    assert [point.value for point in board.Scalars("val_acc")] == pytest.approx(
        result.curves["val_acc"].tolist()
    )
    assert not [name for name in Store(bucket).root.files() if "checkpoint" in name or "claim" in name]


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_second_driver_is_turned_away_and_a_silent_one_replaced(on_s3, request, tmp_path):
    out = request.getfixturevalue("bucket") if on_s3 else tmp_path
    with leases.leased(Store(out), "tiny"), pytest.raises(StudyError, match=f"process {os.getpid()} on"):
        run(STUDY, out)
    Store(out).root.write_json(".leases/tiny.json", {"token": "tiny/old", "machine": ["lost", 0], "pid": 1})
    with leases.leased(Store(out), "tiny") as lease:
        assert leases.is_held_by(Store(out), lease.token)


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_disk_and_a_bucket_list_alike(on_s3, request, tmp_path):
    store = Store(request.getfixturevalue("bucket") if on_s3 else tmp_path)
    sizes = {"a/x.json": 1, "a/deep/y": 2, "ab/z": 0, "loose": 3}
    for name, size in sizes.items():
        (store.root / "runs").write(name, bytes(size))
    assert (store.root / "runs").sizes() == sizes
    assert store.folder("runs", "a").names() == ["deep/", "x.json"]
    assert (store.keys("runs"), store.keys("theory")) == (["a", "ab"], [])


@pytest.mark.parametrize("content", [b"{", b"[1]", b'{"cells": 3}', b'{"format": "2"}'])
def test_a_damaged_manifest_is_named(tmp_path, content):
    Store(tmp_path).folder("studies", "s").write("manifest.json", content)
    result = cli("status", tmp_path / "studies/s")
    assert (result.exit_code, "is damaged" in " ".join(result.stderr.split())) == (2, True)


def test_an_absent_bucket_is_named(bucket):
    with pytest.raises(StudyError, match=r"cannot read s3://absent-b.*NoSuchBucket"):
        run(STUDY, bucket.replace("s3://", "s3://absent-"))


@pytest.mark.parametrize(
    ("out", "message"),
    [("ftp://host/x", "ftp:// cannot hold"), ("s3://key:secret@bucket/x", "keep credentials out")],
)
def test_other_uris_are_refused_without_echoing_a_secret(out, message):
    result = cli("plan", "demo", "--out", out)
    assert (result.exit_code, message in result.stderr, "secret" in result.stderr) == (2, True, False)


@contextmanager
def files_up_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_takes_no_more_fails_no_run(tmp_path):
    unbroken = run(STUDY, tmp_path / "unbroken")
    with (
        files_up_to(20_000),
        pytest.raises(StudyError, match=r"cannot write .*checkpoint.pt: .*same command"),
    ):
        run(STUDY, tmp_path / "out")
    assert not [*tmp_path.glob("out/*/*/result.json"), *tmp_path.glob("out/*/*/.*.*")]  # nor half a file
    same_curves(run(STUDY, tmp_path / "out"), unbroken)


@pytest.mark.usefixtures("no_plots")
def test_a_new_report_drops_its_own_stale_files_only(tmp_path):
    space = {"optim.lr": {"log": [0.001, 0.3]}}
    report = run(tiny_study(search={"trials": 1, "space": space}), tmp_path).directory / "report"
    (report / "notes.txt").write_text("mine")
    assert (report / "optuna.journal").exists()
    run(tiny_study(), tmp_path)
    assert [(report / name).exists() for name in ("optuna.journal", "notes.txt")] == [False, True]


def test_optuna_reads_the_exported_history(tmp_path):
    space = {
        "optim.lr": {"log": [0.001, 0.3]},
        "optim.milestones": {"choice": [[0.5], [0.3, 0.6]]},
        "pretrain.temperature": {"choice": [0.2, 0.5]},
    }
    base = {"optim.schedule": "step", "pretrain": {"epochs": 1}}
    result = run(tiny_study(base, search={"trials": 6, "space": space}), tmp_path)
    report_study(result.directory)  # a second report must not add the trials again
    storage = JournalStorage(JournalFileBackend(str(result.directory / "report/optuna.journal")))
    assert len(optuna.load_study(study_name="base (pretrain)", storage=storage).trials) == 2
    study = optuna.load_study(study_name="base (finetune)", storage=storage)
    trials = result.runs.query("role == 'search' and stage == 'finetune'")
    assert [trial.state.name for trial in study.trials] == [
        {"done": "COMPLETE", "pruned": "PRUNED"}[status] for status in trials["status"]
    ]
    assert [len(trial.intermediate_values) for trial in study.trials] == trials["epochs_run"].tolist()
    assert study.best_params == result.runs.iloc[-1][["optim.lr", "optim.milestones"]].to_dict()
