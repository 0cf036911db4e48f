"""Says which commands are at work in a store, so that a study runs only once at a time.

A command holds a lease, named after its study, and keeps renewing it. Its claims on jobs hold for as long as
the lease does. On a disk that is while it has a file lock, which the system frees however its holder ends.
S3 has no locks, so there another command may end a lease that has stopped changing.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import filelock
import psutil
from pydantic import BaseModel, ValidationError

from ..errors import LeaseLostError, StoreError, StudyError
from .folders import Store
from .outages import without_waiting

LEASES = ".leases"
PRUNING = ".prune"  # no study's name starts with a dot
RENEW_SECONDS = 5.0
_MISSED_RENEWALS = 6
_LOOKS_PER_RENEWAL = 5


class Lease(BaseModel):
    token: str  # the lease's name, a slash, and a random part
    host: str
    pid: int
    namespace: int = 0  # of that pid. Containers can share a host's name
    job: str = ""  # Ray's id of it, if it was submitted
    renewed: float = 0.0
    has_ended: bool = False
    has_manifest: bool = False  # whether the study's manifest says what this command needs
    seconds_left: float | None = None

    @classmethod
    def of(cls, store: Store, name: str) -> Self | None:
        """Returns the latest lease of this name, which may have ended."""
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
        return f"Ray job {self.job}" if self.job else f"process {self.pid} on {self.host}"

    @property
    def is_known_over(self) -> bool:
        is_here = (self.host, self.namespace) == (socket.gethostname(), _namespace())
        return self.has_ended or (is_here and not psutil.pid_exists(self.pid))

    @property
    def seems_alive(self) -> bool:
        """A guess from one look, which trusts the clocks. `Watch` makes sure."""
        return not self.is_known_over and time.time() - self.renewed < RENEW_SECONDS * _MISSED_RENEWALS


def name_in(token: str) -> str:
    return token.partition("/")[0]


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
    token, stopping = f"{name}/{uuid.uuid4().hex}", threading.Event()
    lease = Lease(
        token=token,
        host=socket.gethostname(),
        pid=os.getpid(),
        namespace=_namespace(),
        job=job,
        renewed=time.time(),
    )
    with (_locked if store.is_local else _guarded)(store, lease):
        thread = threading.Thread(target=_renew, args=(store, lease, stopping), daemon=True)
        thread.start()
        try:
            yield lease
        finally:
            lease.has_ended = True
            stopping.set()
            thread.join()


class Watch:
    """Tells whether other commands still hold their leases. Only changes count, so no clocks need agree."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[
            str, tuple[Lease, float, float]
        ] = {}  # by name: with when, and its silence till then
        self._answers: dict[str, tuple[Lease | None, float]] = {}  # by token: with how long it stands
        self._lock = threading.Lock()

    def lease_with(self, token: str) -> Lease | None:
        """Returns the lease with this token unless it is over. Many threads may ask at once."""
        with self._lock:
            lease, until = self._answers.get(token, (None, 0.0))
            if time.monotonic() >= until:
                found = self.holder(name_in(token))
                lease = found if found and found.token == token else None
                self._answers[token] = lease, time.monotonic() + RENEW_SECONDS / _LOOKS_PER_RENEWAL
            return lease

    def holder(self, name: str) -> Lease | None:
        """Returns the lease of this name unless it is over. On S3 that shows only if it is asked often."""
        if not self._store.is_local:
            lease = Lease.of(self._store, name)
            return lease if lease and not lease.has_ended and not self._ends_now(lease) else None
        if not _is_locked(self._store, name):
            return None
        (self._store.root / LEASES).refresh()
        return Lease.of(self._store, name) or Lease(token=name, host="", pid=0)  # `prune` writes none

    def await_end(self, name: str) -> Iterator[Lease]:
        """Yields the lease at each look, until it is over."""
        while lease := self.holder(name):
            yield lease
            time.sleep(RENEW_SECONDS / _LOOKS_PER_RENEWAL)

    def _ends_now(self, lease: Lease) -> bool:
        """Ends a lease whose holder has died or has missed its renewals, and returns whether it did."""
        now = time.monotonic()
        before, then, silence = self._seen.get(lease.name, (None, now, 0.0))
        # A long gap may have been an outage, in which the holder could not renew either.
        silence = silence + min(now - then, RENEW_SECONDS) if lease == before else 0.0
        self._seen[lease.name] = lease, now, silence
        if silence < RENEW_SECONDS * _MISSED_RENEWALS and not lease.is_known_over:
            return False
        has_ended = _replace(self._store, lease, lease.model_copy(update={"has_ended": True}))
        time.sleep(RENEW_SECONDS)  # its workers need this long to notice
        return has_ended


def running(store: Store) -> list[Lease]:
    """Returns the leases that are held. One that seems to have lapsed is watched until that is sure."""
    watch, found = Watch(store), []
    for file in (store.root / LEASES).names():
        if file.endswith(".json"):
            found += filter(None, [_living(store, watch, file.removesuffix(".json"))])
    return found


def _living(store: Store, watch: Watch, name: str) -> Lease | None:
    """Returns the lease once it shows a sign of life, or None once it is over."""
    first = None
    for lease in watch.await_end(name):
        if store.is_local or lease != (first := first or lease):
            return lease
    return None


def is_held_by(store: Store, token: str) -> bool:
    lease = Lease.of(store, name_in(token))
    return lease is not None and lease.token == token and not lease.has_ended


def work_for(store: Store, token: str) -> None:
    """Makes this process's requests to an S3 store raise LeaseLostError once `token` has lost its lease."""
    if not store.is_local:
        from .s3_files import GUARDS

        GUARDS[store.location] = _Guard(store, token)


class _Guard:
    """Checks the lease before a request. A check holds for one renewal, which whoever ends it waits out."""

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        self._checked = 0.0

    def __call__(self, path: str) -> None:
        now = time.time()  # not the monotonic clock, which stands still while a laptop sleeps
        if f"/{LEASES}/" in path or 0 <= now - self._checked < RENEW_SECONDS:
            return
        if not is_held_by(self._store, self._token):
            raise LeaseLostError(
                f"this driver has lost its claims in {self._store.root.path} to another, since it fell "
                "silent, and has stopped. Finished work is kept, and the same command goes on"
            )
        self._checked = now


@contextlib.contextmanager
def _guarded(store: Store, lease: Lease) -> Iterator[None]:
    """Takes a lease on S3."""
    from .s3_files import GUARDS

    rival = _living(store, Watch(store), lease.name)
    last = rival or Lease.of(store, lease.name)
    if (last and not last.has_ended) or not _replace(store, last, lease):
        raise already_running(store.root.path, lease.name, (Lease.of(store, lease.name) or lease).where)
    work_for(store, lease.token)
    try:
        yield
    finally:
        GUARDS.pop(store.location, None)


def _lock_of(store: Store, name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(f"{store.location}/{LEASES}/{name}.lock")


@contextlib.contextmanager
def _locked(store: Store, lease: Lease) -> Iterator[None]:
    """Takes a lease on a disk."""
    lock = _lock_of(store, name := lease.name)
    with (store.root / LEASES).explained("write", f"{name}.lock"):
        Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)  # another may just be looking whether it is locked
        except filelock.Timeout:
            holder = Lease.of(store, name)
            raise already_running(
                store.root.path, name, holder.where if holder else "in another process"
            ) from None
    try:
        if name != PRUNING:  # which must work on a full disk
            _replace(store, Lease.of(store, name), lease)
        yield
    finally:
        lock.release()


def _is_locked(store: Store, name: str) -> bool:
    lock = _lock_of(store, name)
    with (store.root / LEASES).explained("write", f"{name}.lock"), contextlib.suppress(filelock.Timeout):
        if Path(lock.lock_file).exists():
            lock.acquire(timeout=0)
            lock.release()
        return False
    return True


def _replace(store: Store, old: Lease | None, new: Lease) -> bool:
    """Writes `new` if the stored lease is still `old`. Returns whether `new` is stored."""
    content = new.model_dump_json().encode()
    leases, file = store.root / LEASES, f"{new.name}.json"
    return leases.update(file, lambda stored: content if Lease.read(stored) == old else stored) == content


def _renew(store: Store, lease: Lease, stopping: threading.Event) -> None:
    """Renews the lease, and lastly writes that it has ended. If that fails, it lapses."""
    is_last = False
    while not is_last:
        is_last = stopping.wait(RENEW_SECONDS)
        with contextlib.suppress(StoreError), without_waiting():  # in an outage, the next turn tries again
            stored = Lease.of(store, lease.name)
            # Once it is lost, the guard stops the driver at its next request.
            if stored and stored.token == lease.token and not stored.has_ended:
                _replace(store, stored, lease.model_copy(update={"renewed": time.time()}))


def _namespace() -> int:
    file = Path("/proc/self/ns/pid")
    return file.stat().st_ino if file.exists() else 0
