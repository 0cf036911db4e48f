"""Lets one driver at a time write to a store, because studies share runs and searches.

Each driver leaves a token there. A node that cannot read it does not see the driver's store.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import psutil

from .errors import StoreError, StudyError
from .store import Store

_FILE = ".driver.json"
RENEW_SECONDS = 5.0
_MISSED_RENEWALS = 6


@contextlib.contextmanager
def exclusive(store: Store) -> Iterator[str]:
    """Yields this driver's token."""
    claim: dict[str, Any] = {"token": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
    with (_locked if store.is_local else _leased)(store, claim):
        yield claim["token"]


def _withdraw(store: Store, claim: dict[str, Any]) -> None:
    with contextlib.suppress(StoreError):
        if is_held_by(store, claim["token"]):
            store.root.remove(_FILE)


def is_held_by(store: Store, token: str) -> bool:
    return (store.root.read_json(_FILE) or {}).get("token") == token


def _taken(store: Store) -> StudyError:
    holder = store.root.read_json(_FILE)
    who = f" (process {holder['pid']} on {holder['host']})" if holder else ""
    return StudyError(
        f"another study is running in {store.root.path}{who}; wait for it, or choose another --out"
    )


@contextlib.contextmanager
def _locked(store: Store, claim: dict[str, Any]) -> Iterator[None]:
    """The system frees a file lock however its holder ends."""
    Path(store.root.path).mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(f"{store.root.path}/.lock")
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        raise _taken(store) from None
    try:
        store.root.write_json(_FILE, claim)
        yield
    finally:
        _withdraw(store, claim)
        lock.release()


@contextlib.contextmanager
def _leased(store: Store, claim: dict[str, Any]) -> Iterator[None]:
    """An object store has no locks. A claim that stops changing is dead, so no clocks need agree."""
    if (holder := store.root.read_json(_FILE)) and not _is_known_dead(holder):
        for _ in range(5 * _MISSED_RENEWALS):
            time.sleep(RENEW_SECONDS / 5)
            if (latest := store.root.read_json(_FILE)) is None:
                break
            if latest != holder:
                raise _taken(store)
    store.root.write_json(_FILE, claim)
    time.sleep(RENEW_SECONDS / 5)  # of two drivers that start together, the later writer stays
    if not is_held_by(store, claim["token"]):
        raise _taken(store)

    stopping = threading.Event()

    def renew() -> None:
        while not stopping.wait(RENEW_SECONDS):
            with contextlib.suppress(StoreError):
                if not is_held_by(store, claim["token"]):
                    return  # every job checks the token, so this driver's work stops by itself
                store.root.write_json(_FILE, claim | {"renewed": time.time()})

    thread = threading.Thread(target=renew, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
        _withdraw(store, claim)


def _is_known_dead(holder: dict[str, Any]) -> bool:
    return holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"])
