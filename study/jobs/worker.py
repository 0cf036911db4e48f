"""Carries out jobs. The same worker serves inline, in a Tune actor and under Ray Train."""

import contextlib
import gc
import logging
import traceback
from collections.abc import Iterator, Sequence

import torch

from trainables import distributed
from trainables.data.resident import Resident
from trainables.plugins.tracebacks import described
from trainables.runtime.compute import settings_for

from ..disks import naming_full_disks
from ..errors import StoreError
from ..store.facts import Status
from ..store.folders import Store
from ..store.job_files import write_result
from ..store.records import ERROR_FILE
from .base import Job, Workplace
from .resources import Allocation, usable_cpus
from .setbacks import SetbackError, as_setback

_logger = logging.getLogger(__name__)


class Worker:
    """A process keeps one worker, since the worker keeps its jobs' inputs on the device."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.store = store
        self.device = device
        self._resident = Resident()

    def work_on(self, jobs: Sequence[Job], allocation: Allocation, until: int | None = None) -> None:
        """Does what `work` does, for jobs with one `stack_key`. Of several, it skips those that have ended.

        After an exception each goes on alone from its checkpoint, so a fault ends only the job that has it.
        """
        if len(jobs) == 1:
            self.work(jobs[0], allocation, until)
        elif (jobs := self._unfinished(jobs)) and not self._stacked(jobs, allocation, until):
            for job in self._unfinished(jobs):
                self.work(job, allocation, until)

    def work(self, job: Job, allocation: Allocation, until: int | None = None) -> None:
        """Does a job to its end and writes the result, or pauses it at a checkpoint after `until` epochs.

        An exception in the job is recorded as its result. A fault of the store, of another worker or of the
        GPU is raised instead, and leaves the job unfinished. After a `SetbackError` this process must train
        nothing more, because a CUDA fault lasts for the life of the process.
        """
        setback = None
        try:
            if not self._stacked([job], allocation, until):
                with self._serving(allocation):
                    job.work(self._place(job, allocation, until))
        except StoreError:
            raise
        except Exception as error:
            setback, folder = as_setback(error, self.device), job.folder(self.store)
            if setback is None and distributed.is_lost_peer(error):
                raise
            folder.write(ERROR_FILE, traceback.format_exc().encode())
            if setback:  # it is not raised from here, where the traceback keeps the job's tensors alive
                self._resident = Resident()  # the process that takes over needs the room
            elif distributed.world_size() > 1:
                raise  # the other workers wait in a collective until Ray Train ends them
            else:
                write_result(folder, Status.FAILED, described(error))
        if self.device.type == "cuda":  # other jobs may share the card, so torch gives back its cached memory
            gc.collect()
            with contextlib.suppress(RuntimeError):  # a broken card refuses this too
                torch.cuda.empty_cache()
        if setback:
            raise SetbackError(setback)

    def _stacked(self, jobs: Sequence[Job], allocation: Allocation, until: int | None) -> bool:
        """Returns whether the jobs have done their work as a stack."""
        if not jobs[0].stack_key or self.device.type != "cpu" or allocation.workers > 1:
            return False
        try:
            with self._serving(allocation):
                jobs[0].work_together([(job, self._place(job, allocation, until)) for job in jobs])
        except StoreError:
            raise
        except Exception as error:
            if len(jobs) > 1:
                _logger.warning("%d runs go on one by one, after this: %s", len(jobs), described(error))
            return False
        return True

    def _place(self, job: Job, allocation: Allocation, until: int | None) -> Workplace:
        return Workplace(self.store, job.folder(self.store), allocation, self.device, until)

    def _unfinished(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if job.folder(self.store).result() is None]

    @contextlib.contextmanager
    def _serving(self, allocation: Allocation) -> Iterator[None]:
        spare_core = usable_cpus() > allocation.cpus * allocation.workers
        settings = settings_for(allocation.cpus, allocation.precision, spare_core)
        with self._resident.serving(), settings, naming_full_disks():
            yield
