"""Lets one driver at a time write to a store, because studies share runs and searches.

The driver, which is the process of `noisestudy run`, leaves a claim with a random token in the store. A node
that cannot read that token does not see the driver's store. On a disk, a file lock keeps other drivers out.
S3 has no locks, so there the claim is a lease: the driver keeps renewing it, and another may take it over
once it has stopped changing.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

import filelock
import psutil

from ..errors import LeaseLostError, StoreError, StudyError
from .folders import Store
from .outages import without_waiting

_FILE = ".driver.json"
RENEW_SECONDS = 5.0
_MISSED_RENEWALS = 6
_LOOKS_PER_RENEWAL = 5


class TakenError(StudyError):
    """Another driver holds the store."""


class _Claim(TypedDict):
    token: str
    host: str
    pid: int
    renewed: NotRequired[float]


@contextlib.contextmanager
def exclusive(store: Store) -> Iterator[str]:
    """Claims the store for this driver, and yields its token."""
    claim = _Claim(token=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid())
    with (_claimed if store.is_local else _leased)(store, claim):
        yield claim["token"]


def without_drivers(store: Store) -> contextlib.AbstractContextManager[object]:
    """Keeps every driver out of the store. On a disk it leaves no claim, and so needs no free space."""
    return _locked(store) if store.is_local else exclusive(store)


def is_held_by(store: Store, token: str) -> bool:
    holder = _holder(store)
    return holder is not None and holder["token"] == token


def work_for(store: Store, token: str) -> None:
    """Makes this process's requests to an S3 store raise LeaseLostError once `token` has lost the lease."""
    if not store.is_local:
        from .s3_files import GUARDS

        GUARDS[store.location] = _Guard(store, token)


class _Guard:
    """Checks the lease before a request. A check holds for one renewal, which a new driver waits out."""

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        self._checked = 0.0

    def __call__(self, path: str) -> None:
        now = time.time()  # not the monotonic clock, which stands still while a laptop sleeps
        if path.endswith(f"/{_FILE}") or 0 <= now - self._checked < RENEW_SECONDS:
            return
        holder = _holder(self._store)
        if holder is None or holder["token"] != self._token:
            raise LeaseLostError(
                f"this driver has lost {self._store.root.path} to another{_described(holder)}, and has "
                "stopped. Finished work is kept. When no other is running, the same command goes on"
            )
        self._checked = now


def _holder(store: Store) -> _Claim | None:
    return store.root.read_json(_FILE)


def _described(holder: _Claim | None) -> str:
    return f" (process {holder['pid']} on {holder['host']})" if holder else ""


def who_holds(store: Store) -> str:
    return f"another study is running in {store.root.path}{_described(_holder(store))}"


def _taken(store: Store) -> TakenError:
    return TakenError(f"{who_holds(store)}; wait for it, or choose another --out")


def _withdraw(store: Store, claim: _Claim) -> None:
    with contextlib.suppress(StoreError), without_waiting():  # a claim that is left behind lapses
        if is_held_by(store, claim["token"]):
            store.root.remove(_FILE)


@contextlib.contextmanager
def _locked(store: Store) -> Iterator[None]:
    """Holds a file lock, which the system frees however its holder ends."""
    lock = filelock.FileLock(f"{store.root.path}/.lock")
    with store.root.explained("write", ".lock"):
        Path(store.root.path).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise _taken(store) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _claimed(store: Store, claim: _Claim) -> Iterator[None]:
    with _locked(store):
        try:
            store.root.write_json(_FILE, claim)
            yield
        finally:
            _withdraw(store, claim)


@contextlib.contextmanager
def _leased(store: Store, claim: _Claim) -> Iterator[None]:
    """Takes the lease, and renews it from a thread."""
    from .s3_files import GUARDS

    holder = _holder(store)
    if holder and not _is_known_dead(holder):
        _await_lapse(store, holder)
    store.root.write_json(_FILE, claim)
    # Of two drivers that start together, the later writer stays. A displaced driver needs time to notice.
    time.sleep(RENEW_SECONDS if holder else RENEW_SECONDS / _LOOKS_PER_RENEWAL)
    if not is_held_by(store, claim["token"]):
        raise _taken(store)

    stopping = threading.Event()
    thread = threading.Thread(target=_renew, args=(store, claim, stopping), daemon=True)
    thread.start()
    work_for(store, claim["token"])
    try:
        yield
    finally:
        GUARDS.pop(store.location, None)
        stopping.set()
        thread.join()
        _withdraw(store, claim)


def _await_lapse(store: Store, holder: _Claim) -> None:
    """Returns once a claim has gone or missed its renewals. Only changes count, so no clocks need agree."""
    unchanged = 0
    while unchanged < _LOOKS_PER_RENEWAL * _MISSED_RENEWALS:
        time.sleep(RENEW_SECONDS / _LOOKS_PER_RENEWAL)
        asked = time.monotonic()
        latest = _holder(store)
        if latest is None:
            return
        if latest != holder:
            raise _taken(store)
        # An answer this slow means an outage, in which the holder could not renew either.
        was_down = time.monotonic() - asked > RENEW_SECONDS
        unchanged = 0 if was_down else unchanged + 1


def _renew(store: Store, claim: _Claim, stopping: threading.Event) -> None:
    while not stopping.wait(RENEW_SECONDS):
        with contextlib.suppress(StoreError), without_waiting():  # in an outage, the next turn tries again
            if not is_held_by(store, claim["token"]):
                return  # the guard stops the driver at its next request
            store.root.write_json(_FILE, claim | {"renewed": time.time()})


def _is_known_dead(holder: _Claim) -> bool:
    return holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])
