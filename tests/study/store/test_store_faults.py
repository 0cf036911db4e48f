"""The store through S3 errors, slow writes, a lost lease and a full disk."""

import errno
import itertools
import os
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import pandas as pd
import pytest
from processes import Command, wait_until
from s3_faults import only_loopback, proxy  # noqa: F401
from support import run, tiny_study
from unread_reports import unread_reports  # noqa: F401

from study import StudyError, report_study
from study.disks import naming_full_disks
from study.errors import LeaseLostError, StoreError
from study.store import leases, outages, s3_files
from study.store.folders import Store
from study.store.job_files import StoreJournal

# ruff: noqa: F811 (a fixture that is imported is named again as an argument)

pytestmark = pytest.mark.usefixtures("only_loopback")

STUDY = tiny_study({"method": "elr"}, resources={"checkpoint_seconds": 0})
SLOW_DOWN = (503, "SlowDown")
PASSING_FAULTS = [SLOW_DOWN, (500, "InternalError"), "hang up", (400, "RequestTimeout")]
LEASE = ".leases/tiny.json"
RIVAL = {"token": "tiny/new", "machine": ["another head", 0], "pid": 1}
SPEED_UP = 60  # two minutes of errors take two seconds


@pytest.fixture
def quick_clock(monkeypatch):
    for name in ("PATIENCE", "FIRST_CONTACT", "BRIEF", "LONGEST_PAUSE"):
        monkeypatch.setattr(outages, f"{name}_SECONDS", getattr(outages, f"{name}_SECONDS") / SPEED_UP)
    monkeypatch.setattr(leases, "RENEW_SECONDS", leases.RENEW_SECONDS / SPEED_UP)


class BadDay:
    """Makes every checkpoint's upload slow. From the second one on, all requests fail for a while."""

    def __init__(self, outage_seconds, write_seconds):
        self.failed, self._checkpoints, self._ends = 0, 0, 0.0
        self._outage_seconds, self._write_seconds = outage_seconds, write_seconds
        self._faults = itertools.cycle(PASSING_FAULTS)

    def __call__(self, request):
        is_checkpoint = request.method == "PUT" and request.path.endswith("checkpoint.pt")
        self._checkpoints += is_checkpoint
        if is_checkpoint and self._checkpoints == 2:
            self._ends = time.monotonic() + self._outage_seconds
        if time.monotonic() < self._ends:
            self.failed += 1
            return next(self._faults)
        time.sleep(self._write_seconds if is_checkpoint else 0)
        return None


def first(*faults):
    """Returns a fault function that spoils one request for each of `faults`."""
    left = iter(faults)
    return lambda request: next(left, None)


def assert_same_numbers(result, expected):
    assert result.complete
    frames = (each.curves.drop(columns="seconds") for each in (result, expected))
    pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_a_study_has_the_same_numbers_after_an_outage_and_slow_writes(proxy, quick_clock, tmp_path, caplog):
    proxy.fault = BadDay(120 / SPEED_UP, 5 / SPEED_UP)
    assert_same_numbers(run(STUDY, proxy.uri), run(STUDY, tmp_path))
    assert proxy.fault.failed > len(PASSING_FAULTS)
    assert "has been failing for" in caplog.text
    assert "answers again" in caplog.text


@pytest.mark.long
@pytest.mark.ray
@pytest.mark.usefixtures("no_plots")
def test_a_study_on_ray_has_the_same_numbers_after_two_minutes_of_errors(proxy, tmp_path):
    study = STUDY | {"seeds": [0, 1]}
    proxy.fault = BadDay(120, 5)
    command = Command(tmp_path, study, arguments=["run", "--out", proxy.uri])
    assert command.finish() == 0, command.output
    print(command.output, f"{proxy.fault.failed} of {len(proxy.requests)} requests failed")
    assert "has been failing for" in command.output
    assert "restarting" not in command.output
    result = report_study(Store(proxy.uri).folder("studies", "tiny").path)
    assert_same_numbers(result, run(study, tmp_path / "inline"))


def test_a_large_write_to_a_silent_server_is_sent_once(proxy):
    """Other clients give up after three seconds without a byte."""
    root, content = Store(proxy.uri).root, os.urandom(12_000_000)
    proxy.fault = lambda request: time.sleep(3.5 if request.method == "PUT" else 0)
    root.write("checkpoint.pt", content)
    assert root.read("checkpoint.pt") == content
    assert [each.method for each in proxy.requests] == ["PUT", "GET"]


def test_a_request_that_gets_no_answer_is_sent_again(proxy, monkeypatch):
    monkeypatch.setattr(s3_files, "SILENCE_SECONDS", 0.5)
    released = threading.Event()
    proxy.fault = lambda request: released.wait(60) and None if len(proxy.requests) == 1 else None
    assert Store(proxy.uri).root.read("absent") is None
    assert len(proxy.requests) > 1
    released.set()


def test_each_operation_is_one_request_and_leaves_no_other_object(proxy):
    folder = Store(proxy.uri).folder("runs", "a+b %20 é")
    folder.write("x", b"1")
    (folder / "below").write("y", b"")
    assert (folder.read("x"), folder.read("absent"), sorted(folder.files())) == (b"1", None, ["below/y", "x"])
    assert folder.names() == ["below/", "x"]
    folder.remove("x")
    assert [each.method for each in proxy.requests] == ["PUT", "PUT", "GET", "GET", "GET", "GET", "DELETE"]


def test_a_broken_transfer_is_never_taken_for_the_file(proxy, bucket, quick_clock):
    root = Store(proxy.uri).root
    root.write("checkpoint.pt", b"old" * 1000)
    proxy.fault = lambda request: "hang up"
    with outages.without_waiting(), pytest.raises(StoreError, match=r"cannot write .* kept failing"):
        root.write("checkpoint.pt", b"new" * 1000)
    assert Store(bucket).root.files() == ["checkpoint.pt"]
    proxy.fault = first("cut short")
    assert root.read("checkpoint.pt") == b"old" * 1000


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((403, "AccessDenied"), "AccessDenied.*s3:ListBucket"),
        ((404, "NoSuchBucket"), "NoSuchBucket.*Check the bucket's name"),
        ((403, "InvalidAccessKeyId"), "InvalidAccessKeyId"),
    ],
)
def test_a_permanent_error_is_not_tried_again(proxy, fault, message):
    proxy.fault = lambda request: fault
    with pytest.raises(StoreError, match=message):
        Store(proxy.uri).root.read("result.json")
    assert len(proxy.requests) == 1


def test_an_outage_without_an_end_is_waited_for_once(proxy, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0.5)
    proxy.fault, attempts = lambda request: SLOW_DOWN, []
    for _ in range(2):
        proxy.requests.clear()
        with pytest.raises(StoreError, match=r"kept failing \(error SlowDown\).*same command"):
            Store(proxy.uri).root.write("x", b"")
        attempts.append(len(proxy.requests))
    assert attempts[0] > attempts[1] == 1


def test_a_server_that_has_never_answered_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(outages.time, "sleep", lambda seconds: pytest.fail("waited"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        store = Store(f"s3://bucket/x?scheme=http&endpoint_override=127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(StoreError, match="Could not connect"):
            store.root.read("x")


def test_ctrl_c_ends_a_study_during_an_outage(proxy, quick_clock, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 600)
    waits, wait = [], outages.Outage.wait

    def interrupt_once(self, first_failure, patience, cause):
        if threading.current_thread() is threading.main_thread():
            waits.append(patience)
            if len(waits) == 1:
                signal.default_int_handler(signal.SIGINT, None)
        return wait(self, first_failure, patience, cause)

    monkeypatch.setattr(outages.Outage, "wait", interrupt_once)
    proxy.fault = BadDay(600, 0)
    with pytest.raises(KeyboardInterrupt):
        run(STUDY, proxy.uri)
    assert waits[0] == 600
    assert set(waits[1:]) == {outages.BRIEF_SECONDS}  # the clean-up does not wait for the store


def test_many_folders_are_read_at_once_and_in_order(proxy):
    store, together = Store(proxy.uri), threading.Barrier(4)
    for key in "abc":
        store.folder("runs", key).write_json("facts.json", {"of": key})
    proxy.fault = lambda request: together.wait(60) and None  # no read is answered until all four are sent
    results = store.read_each(lambda key: store.folder("runs", key).read_json("facts.json"), "cbad")
    assert results == [{"of": "c"}, {"of": "b"}, {"of": "a"}, None]


def test_an_unknown_option_is_refused():
    with pytest.raises(StudyError, match="regoin is not an option; there are region"):
        Store("s3://bucket/x?regoin=us-east-1")


def test_a_lease_outlasts_an_outage(proxy, bucket, quick_clock):
    store = Store(proxy.uri)
    with leases.leased(store, "tiny") as lease:
        proxy.fault = lambda request: SLOW_DOWN
        time.sleep(120 / SPEED_UP)
        before = Store(bucket).root.read(LEASE)
        proxy.fault = lambda request: None
        wait_until(lambda: Store(bucket).root.read(LEASE) != before, 60)
        assert leases.is_held_by(store, lease.token)
        store.root.write("x", b"")


def test_a_driver_that_loses_its_lease_stops_and_writes_nothing_more(proxy, bucket, quick_clock, monkeypatch):
    record = StoreJournal.record

    def displaced_in_epoch_2(self, curves, *rest, **named):
        if len(curves) == 2:
            take_over(proxy, bucket)
        record(self, curves, *rest, **named)

    monkeypatch.setattr(StoreJournal, "record", displaced_in_epoch_2)
    with pytest.raises(StudyError, match=r"has lost its claims in s3://.* to another.* and has stopped"):
        run(STUDY, proxy.uri)
    assert {each.method for each in proxy.requests} == {"GET"}
    assert Store(bucket).root.read_json(LEASE) == RIVAL


def take_over(proxy, bucket):
    """Does what a new driver does: writes its claim, and waits for the old one to notice."""
    root = Store(bucket).root
    while root.read_json(LEASE) != RIVAL:  # a renewal that was under way may overwrite it
        root.write_json(LEASE, RIVAL)
        time.sleep(10 * leases.RENEW_SECONDS)
    proxy.requests.clear()


def test_a_worker_s_write_that_waited_out_an_outage_checks_the_lease_again(proxy, bucket, quick_clock):
    store = Store(proxy.uri)
    store.root.write_json(LEASE, RIVAL | {"token": "tiny/old"})
    leases.work_for(store, "tiny/old")

    def lose_it_meanwhile(request):
        if request.method == "PUT":
            take_over(proxy, bucket)
            return SLOW_DOWN
        return None

    proxy.fault = lose_it_meanwhile
    with pytest.raises(LeaseLostError):
        store.folder("runs", "a").write("result.json", b"{}")
    assert [each.method for each in proxy.requests] == ["GET"]


def no_room(*path):
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), *path)


def test_a_full_disk_is_named_and_the_store_stays_whole(tmp_path, monkeypatch):
    write_bytes, checkpoints = Path.write_bytes, itertools.count(1)

    def half_of_the_second_checkpoint(self, content):
        if "checkpoint" in self.name and next(checkpoints) == 2:
            write_bytes(self, content[: len(content) // 2])
            raise no_room()
        return write_bytes(self, content)

    monkeypatch.setattr(Path, "write_bytes", half_of_the_second_checkpoint)
    monkeypatch.setattr(Path, "is_mount", lambda self: self == tmp_path)
    size = f"{shutil.disk_usage(tmp_path).total / 1e6:,.0f}"
    with pytest.raises(StoreError, match=f"pt: the disk mounted at {tmp_path} is full .* of {size} MB free"):
        run(STUDY, tmp_path / "out")
    [folder] = tmp_path.glob("out/runs/*")
    assert [file.name for file in folder.glob("*") if "checkpoint" in file.name] == ["checkpoint.pt"]
    assert not (folder / "result.json").exists()
    assert_same_numbers(run(STUDY, tmp_path / "out"), run(STUDY, tmp_path / "unbroken"))


@pytest.mark.parametrize("variable", ["NOISESTUDY_CACHE", "TMPDIR"])
@pytest.mark.parametrize("names_a_file", [True, False])
def test_a_full_cache_or_temporary_folder_is_named(variable, names_a_file, tmp_path, monkeypatch):
    monkeypatch.setenv("NOISESTUDY_CACHE", str(tmp_path / "NOISESTUDY_CACHE"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "TMPDIR"))
    full, usage = tmp_path / variable, shutil.disk_usage(tmp_path)
    full.mkdir()
    monkeypatch.setattr(Path, "is_mount", lambda self: self == full)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0 if path == full else 9))
    with (
        pytest.raises(StoreError, match=rf"mounted at {full} is full \(0 MB .* or set {variable} to"),
        naming_full_disks(),
    ):
        raise no_room(str(full / "file")) if names_a_file else no_room()


def test_other_system_errors_are_left_alone():
    with pytest.raises(PermissionError), naming_full_disks():
        raise PermissionError(errno.EACCES, "denied")
