"""Says which commands are at work in a store, so that a study runs only once at a time.

A command holds a lease, named after its study, and renews it at every beat. Its claims on jobs hold for as
long as the lease does. Another command may end a lease whose holder has died or fallen silent. The holder and
its workers check their lease once a beat as they use the store, so a beat later they have stopped.
"""

import contextlib
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from ..errors import LeaseLostError, StoreError, StudyError
from .folders import Store
from .outages import without_waiting

LEASES = ".leases"
PRUNING = ".prune"  # no study's name starts with a dot
RENEW_SECONDS = 5.0  # on S3, which charges for each request. On a disk a beat is a fifth of this
_MISSED_RENEWALS = 6


class Lease(BaseModel):
    token: str  # the lease's name, a slash, and a random part
    machine: tuple[str, int]  # see `_this_machine`
    pid: int
    job: str = ""  # Ray's id of it, if it was submitted
    renewed: float = 0.0
    has_ended: bool = False
    has_manifest: bool = False  # whether the study's manifest says what this command needs
    seconds_left: float | None = None

    @classmethod
    def of(cls, store: Store, name: str) -> Self | None:
        """Returns the latest lease of this name, which may have ended."""
        (store.root / LEASES).refresh()
        return cls.read((store.root / LEASES).read(f"{name}.json"))

    @classmethod
    def read(cls, content: bytes | None) -> Self | None:
        with contextlib.suppress(ValidationError):
            return cls.model_validate_json(content or b"")
        return None

    @property
    def name(self) -> str:
        return name_in(self.token)

    @property
    def where(self) -> str:
        return f"Ray job {self.job}" if self.job else f"process {self.pid} on {self.machine[0]}"

    @property
    def silence(self) -> float:
        """The seconds since its renewal, if the clocks agree. It is infinite if the holder is known gone."""
        is_gone = self.has_ended or (self.machine == _this_machine() and not psutil.pid_exists(self.pid))
        return math.inf if is_gone else time.time() - self.renewed

    @property
    def seems_alive(self) -> bool:
        """A guess from one look. `Watch` makes sure."""
        return self.silence < RENEW_SECONDS * _MISSED_RENEWALS


def name_in(token: str) -> str:
    return token.partition("/")[0]


def beat_of(store: Store) -> float:
    return RENEW_SECONDS / 5 if store.is_local else RENEW_SECONDS


def already_running(out: str, name: str, where: str) -> StudyError:
    if name.startswith("."):
        return StudyError(f"the same command is already at work in {out} ({where}); wait for it")
    return StudyError(
        f"the study {name} is already running in {out} ({where}). Wait for it or stop it, or "
        "give this one another `name`"
    )


@contextlib.contextmanager
def leased(store: Store, name: str, job: str = "") -> Iterator[Lease]:
    """Takes the lease of this name, and renews it from a thread, with any change that the caller makes."""
    last = Lease.of(store, name)
    if last and not last.has_ended and all(each == last for each in Watch(store).await_end(name)):
        time.sleep(beat_of(store))  # its workers need this long to notice
    token, stopping = f"{name}/{uuid.uuid4().hex}", threading.Event()
    lease = Lease(token=token, machine=_this_machine(), pid=os.getpid(), job=job, renewed=time.time())
    if not _write(store, lease, lambda stored: stored is None or stored.has_ended):
        raise already_running(store.root.path, name, (Lease.of(store, name) or lease).where)
    thread = threading.Thread(target=_renew, args=(store, lease, stopping), daemon=True)
    thread.start()
    work_for(store, token)
    try:
        yield lease
    finally:
        store.files.guard, lease.has_ended = None, True
        stopping.set()
        thread.join()


class Watch:
    """Tells whether other commands still hold their leases. Only changes count, so no clocks need agree."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[str, tuple[Lease, float, float]] = {}  # by name: with when, and its silence by then

    def holder(self, name: str) -> Lease | None:
        """Returns the lease of this name unless it is over. Silence shows only if it is asked often."""
        lease, now = Lease.of(self._store, name), time.monotonic()
        if lease is None or lease.has_ended:
            return None
        before, then, silence = self._seen.get(name, (None, now, 0.0))
        # A long gap may have been an outage, in which the holder could not renew either.
        silence = silence + min(now - then, RENEW_SECONDS) if lease == before else 0.0
        self._seen[name] = lease, now, silence
        if silence < RENEW_SECONDS * _MISSED_RENEWALS and lease.silence < math.inf:
            return lease
        ended = lease.model_copy(update={"has_ended": True})
        return None if _write(self._store, ended, lambda stored: stored == lease) else lease

    def await_end(self, name: str) -> Iterator[Lease]:
        """Yields the lease at each look, until it is over."""
        while lease := self.holder(name):
            yield lease
            time.sleep(beat_of(self._store) / 5)


def is_held_by(store: Store, token: str) -> bool:
    return _holds(Lease.of(store, name_in(token)), token)


def work_for(store: Store, token: str) -> None:
    """Makes requests through this object raise LeaseLostError once `token` has lost its lease."""
    checked = 0.0

    def guard(path: str) -> None:
        nonlocal checked
        now = time.time()  # not the monotonic clock, which stands still while a laptop sleeps
        if f"/{LEASES}/" in path or 0 <= now - checked < beat_of(store):
            return
        if not is_held_by(store, token):
            raise LeaseLostError(
                f"this driver has lost its claims in {store.root.path} to another, since it fell "
                "silent, and has stopped. Finished work is kept, and the same command goes on"
            )
        checked = now

    store.files.guard = guard


def _holds(lease: Lease | None, token: str) -> bool:
    return lease is not None and lease.token == token and not lease.has_ended


def _write(store: Store, lease: Lease, may_replace: Callable[[Lease | None], bool]) -> bool:
    """Stores the lease if it may replace the one that is there, and returns whether it did."""
    content, file = lease.model_dump_json().encode(), f"{lease.name}.json"
    stored = (store.root / LEASES).update(file, lambda old: content if may_replace(Lease.read(old)) else old)
    return stored == content


def _renew(store: Store, lease: Lease, stopping: threading.Event) -> None:
    """Renews the lease unless it is lost, and lastly writes that it has ended. If that fails, it lapses."""
    is_last = False
    while not is_last:
        is_last = stopping.wait(beat_of(store))
        lease.renewed = time.time()
        with contextlib.suppress(StoreError), without_waiting():  # in an outage, the next beat tries again
            _write(store, lease, lambda stored: _holds(stored, lease.token))


def _this_machine() -> tuple[str, int]:
    """Returns the host's name and the namespace of its pids, since containers can share a name."""
    file = Path("/proc/self/ns/pid")
    return socket.gethostname(), file.stat().st_ino if file.exists() else 0
