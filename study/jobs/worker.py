"""Carries out jobs. The same worker serves inline, in a Tune actor and under Ray Train."""

import contextlib
import gc
import traceback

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
from .setbacks import Setback, SetbackError, as_setback, broken_gpu


class Worker:
    """A process keeps one worker, since the worker keeps its jobs' inputs on the device."""

    def __init__(self, store: Store, device: torch.device) -> None:
        self.store = store
        self.device = device
        self._resident = Resident()

    def work(self, job: Job, allocation: Allocation, until: int | None = None) -> None:
        """Does a job to its end and writes the result, or pauses it at a checkpoint after `until` epochs.

        An exception in the job is recorded as its result. A fault of the store, of another worker or of the
        GPU is raised instead, and leaves the job unfinished. After a `SetbackError` this process must train
        nothing more, because a CUDA fault lasts for the life of the process.
        """
        with self._resident.serving():
            place = Workplace(self.store, job.folder(self.store), allocation, self.device, until)
            setback = _attempt(job, place)
        if setback:
            self._resident = Resident()  # the process that takes over needs the room
        if self.device.type == "cuda":
            _free_gpu_memory()
        if setback:
            raise SetbackError(setback)


def _attempt(job: Job, place: Workplace) -> Setback | None:
    allocation = place.allocation
    spare_core = usable_cpus() > allocation.cpus * allocation.workers
    try:
        with settings_for(allocation.cpus, allocation.precision, spare_core), naming_full_disks():
            job.work(place)
    except StoreError:
        raise
    except Exception as error:
        setback = as_setback(error) or broken_gpu(error, place.device)
        if setback is None and distributed.is_lost_peer(error):
            raise
        place.folder.write(ERROR_FILE, traceback.format_exc().encode())
        if setback:
            return setback  # not raised from here, where the traceback keeps the job's tensors alive
        if distributed.world_size() > 1:
            raise  # the other workers wait in a collective until Ray Train ends them
        write_result(place.folder, Status.FAILED, described(error))
    return None


def _free_gpu_memory() -> None:
    """Gives torch's cached memory back to the card, which other jobs may share."""
    gc.collect()
    with contextlib.suppress(RuntimeError):  # a broken card refuses this too
        torch.cuda.empty_cache()
