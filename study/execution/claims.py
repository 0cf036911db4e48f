"""Claims each job before it starts, so that studies which share a store do a job once between them.

A claim is a file in the job's folder with the token of a lease, and holds for as long as that lease does. The
worker removes it with its other hidden files, once it has written a result that settles the job.
"""

import contextlib
from typing import NamedTuple

from ..errors import StoreError
from ..jobs.base import Job
from ..store.folders import Folder, Store
from ..store.leases import Lease, Watch
from ..store.outages import without_waiting
from ..store.records import ERROR_FILE, RESULT_FILE, Result
from .time_limit import DEADLINE_FILE

CLAIM_FILE = ".claim"


class Claim(NamedTuple):
    """What came of claiming a job."""

    rival: Lease | None = None  # of the study that has the job
    result: Result | None = None  # if another study has done the job since this one was planned
    has_trained: bool = False  # whether an earlier start left files

    @property
    def is_ours(self) -> bool:
        """Whether this study is to do the job."""
        return not (self.rival or self.result)


class Claims:
    """One driver's claims. Many threads may take them at once."""

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token, self._watch = store, token.encode(), Watch(store)
        self._held: dict[str, Folder] = {}  # by `name_of`
        self._refused: set[str] = set()  # likewise

    @staticmethod
    def name_of(job: Job) -> str:
        """All shards of an encoder's features have one claim, since two studies may divide them otherwise."""
        return job.features if job.vectors and job.features else job.key

    def take(self, job: Job) -> Claim:
        """Claims a job, and removes what an earlier, failed start left behind. The checkpoint stays."""
        if rival := self._rival_for(job):
            return Claim(rival)
        folder = job.folder(self._store)
        files = set(folder.files()) - {CLAIM_FILE}
        # A shard's result does not say that its vectors are still there. It embeds only those that are not.
        result = folder.result() if RESULT_FILE in files and not job.vectors else None
        if result and result.status.is_settled and not result.is_doubtful:
            return Claim(result=result)
        for name in files & {RESULT_FILE, ERROR_FILE, DEADLINE_FILE}:
            folder.remove(name)
        return Claim(has_trained=bool(files))

    def release(self, job: Job, is_removed: bool = False) -> None:
        """Gives up a claim. `is_removed` says that its file has gone with the writing of a result."""
        if (folder := self._held.pop(self.name_of(job), None)) and not is_removed:
            folder.remove(CLAIM_FILE)

    def close(self) -> None:
        """Tidies up. A claim that is left behind ends with its lease."""
        with contextlib.suppress(StoreError), without_waiting():
            self._store.read_each(lambda folder: folder.remove(CLAIM_FILE), self._held.values())

    def _rival_for(self, job: Job) -> Lease | None:
        """Takes the claim, unless it returns the lease of a running study that has it."""
        name, ours = self.name_of(job), self._token
        folder, void = self._store.folder(job.kind, name), set[bytes | None]([None])
        while name not in self._held:
            seems_new = len(void) == 1 and name not in self._refused
            found = folder.update(CLAIM_FILE, lambda old: ours if old in void else old, seems_new) or b""
            if found == ours:
                self._held[name] = folder
                break
            if lease := self._watch.lease_with(found.decode(errors="replace")):
                self._refused.add(name)
                return lease
            void.add(found)
        return None
