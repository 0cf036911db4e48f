"""Claims each job before it starts, so that studies which share a store do a job once between them.

A claim is a file with the token of a lease, and holds for as long as that lease does. Most lie in their job's
folder, where the worker removes them once it has written a result that settles the job.
"""

import math
import threading
import time
from collections import Counter
from typing import NamedTuple

from ..planning.plan import Task
from ..store.folders import Store
from ..store.leases import Lease, Watch, beat_of, name_in
from ..store.records import DEADLINE_FILE, ERROR_FILE, RESULT_FILE, Result

CLAIM_FILE = ".claim"


class Claim(NamedTuple):
    """What came of claiming a job. With neither a rival nor a result, this study is to do it."""

    rival: Lease | None = None  # of the study that has the job
    result: Result | None = None  # if another study has done the job since this one was planned
    rungs: tuple[int, ...] = ()  # those that a trial has yet to pass


class Claims:
    """One driver's claims, by their folders. Many threads may take them at once."""

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token, self._watch = store, token, Watch(store)
        self._wanted = Counter[str]()  # by how many tasks
        self._held: set[str] = set()
        self._leases: dict[str, tuple[Lease | None, float]] = {}  # by token: with how long that answer stands
        self._lock = threading.Lock()

    def want(self, task: Task) -> None:
        self._wanted[_place_of(task)] += 1

    def take(self, task: Task) -> Claim:
        """Claims a job, and removes what an earlier, failed start left behind. The checkpoint stays."""
        job, search, rival = task.job, task.search, self._rival_at(_place_of(task))
        folder = job.folder(self._store)
        files = set(folder.files()) - {CLAIM_FILE}
        # A shard's result does not say that its vectors are still there. It embeds only those that are not.
        result = folder.result() if RESULT_FILE in files and not job.vectors else None
        if result and result.status.is_settled and not result.is_doubtful:
            return Claim(result=result)
        if rival:
            return Claim(rival)
        for name in files & {RESULT_FILE, ERROR_FILE, DEADLINE_FILE}:
            folder.remove(name)
        return Claim(rungs=tuple((search.rungs_ahead if files else search.rungs)(job) if search else ()))

    def release(self, task: Task, is_settled_here: bool) -> None:
        """Gives up the claim of a task that has ended, unless it stands for further tasks."""
        self._wanted[place := _place_of(task)] -= 1
        if place in self._held and not self._wanted[place]:
            self._held.remove(place)
            if not (is_settled_here and place.endswith(task.job.key)):
                (self._store.root / place).remove(CLAIM_FILE)

    def _rival_at(self, place: str) -> Lease | None:
        """Takes the claim, unless it returns the lease of a running study that has it."""
        ours, void = self._token.encode(), set[bytes | None]([None])
        while place not in self._held:
            found = (self._store.root / place).update(
                CLAIM_FILE, lambda old: ours if old in void else old, seems_new=len(void) == 1
            )
            if found == ours:
                self._held.add(place)
            elif lease := self._lease_with((found or b"").decode(errors="replace")):
                return lease
            void.add(found)
        return None

    def _lease_with(self, token: str) -> Lease | None:
        """Returns another study's lease, unless it is over and its workers have stopped."""
        if name_in(token) == name_in(self._token):  # an earlier run of this study
            return None
        with self._lock:
            lease, until = self._leases.get(token, (None, 0.0))
            if time.monotonic() >= until:
                lease = self._watch.holder(name_in(token))
                until = time.monotonic() + beat_of(self._store) / 2
                if not lease or lease.token != token:
                    time.sleep(beat_of(self._store))
                    lease, until = None, math.inf
                self._leases[token] = lease, until
            return lease


def _place_of(task: Task) -> str:
    """Returns the folder of a task's claim. Work that two studies must not divide between them has one."""
    job = task.job
    if job.vectors:  # each study cuts an encoder's images into shards of its own
        return f"{job.kind}/{job.features}"
    if task.search and job.stack_key:  # ASHA's verdicts on a wave of heads would depend on each study's pace
        return f"searches/{task.search.key}"
    return f"{job.kind}/{job.key}"
