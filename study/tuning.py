"""The Ray engine: one Tuner, fed by the agenda.

A Tune step trains a job up to its next rung and leaves a checkpoint. A trial is therefore idle whenever ASHA
stops it, and no Ray Train worker is ever cut off with its resources still reserved.
"""

import dataclasses
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from .agenda import Agenda
from .events import Listener
from .jobs import Job
from .journal import write_result
from .plan import Plan
from .resources import Allocation, Capacity, allocate
from .store import Store
from .worker import work

_RESTARTS = 2  # after a worker's process dies; an exception in training is not retried


class JobTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        allocation = Allocation(**config["allocation"])
        if allocation.engine == "train":
            # This actor only waits for Ray Train's workers. Any CPU that it held could starve them.
            return tune.PlacementGroupFactory([{"memory": 2**20}])
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])

    def setup(self, config: dict[str, Any]) -> None:
        self._order = config

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        order = self._order
        job, store = Job.model_validate_json(order["job"]), Store(order["out"])
        allocation = Allocation(**order["allocation"])
        until = order["rungs"][self.iteration] if self.iteration < len(order["rungs"]) else None
        if allocation.engine == "train":
            _work_under_ray_train(order, until)
        else:
            work(job, store, allocation, torch.device("cuda:0" if allocation.gpus else "cpu"), until)
        return {"epoch": until or job.epochs, "done": job.folder(store).result() is not None}


def _work_under_ray_train(order: dict[str, Any], until: int | None) -> None:
    from trainables.ray_train import run_on_workers

    allocation = Allocation(**order["allocation"])

    def train(device: torch.device) -> None:
        work(Job.model_validate_json(order["job"]), Store(order["out"]), allocation, device, until)

    try:
        run_on_workers(train, allocation.workers, allocation.cpus, allocation.gpus, Path(order["scratch"]))
    except Exception:
        folder = Job.model_validate_json(order["job"]).folder(Store(order["out"]))
        if not (trace := folder.read("error.txt")):
            raise  # a worker died, and Tune will start the job again
        write_result(folder, "failed", trace.decode().strip().splitlines()[-1])


class _Dispatcher(Searcher):
    """Gives Tune the agenda's next job whenever the machine has room for it."""

    def __init__(self, plan: Plan, capacity: Capacity, scratch: Path, listener: Listener) -> None:
        super().__init__(metric="epoch", mode="max")
        self._store = plan.store
        self._capacity = capacity
        self._scratch = scratch
        self._allocations = allocate(plan.study, capacity, inline=False)
        self.agenda = Agenda(plan, self._allocations["runs"].slots(capacity), listener)
        self.running: dict[str, Job] = {}
        self._judged: set[tuple[str, int]] = set()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.agenda.finished:
            return Searcher.FINISHED
        upcoming = self.agenda.peek()
        if upcoming is None or not self._has_room([*self.running.values(), upcoming]):
            return None
        job, rungs = self.agenda.start()
        self.running[trial_id] = job
        return {
            "job": job.model_dump_json(),
            "rungs": rungs,
            "allocation": dataclasses.asdict(self._allocations[job.kind]),
            "out": str(self._store.root),
            "scratch": str(self._scratch),
        }

    def _has_room(self, jobs: list[Job]) -> bool:
        """Tune cannot count for itself, because it does not see Ray Train's workers."""
        taken = [self._allocations[job.kind] for job in jobs]
        cpus = sum(each.workers * each.cpus for each in taken)
        gpus = sum(each.workers * each.gpus for each in taken)
        return cpus <= self._capacity.cpus and gpus <= self._capacity.gpus + 1e-6

    def survives(self, trial_id: str, epoch: int) -> bool:
        if (trial_id, epoch) in self._judged:  # a restarted actor reports its passed rungs again
            return True
        self._judged.add((trial_id, epoch))
        return self.agenda.survives(self.running[trial_id], epoch)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if job := self.running.pop(trial_id, None):
            if job.folder(self._store).result() is None:
                write_result(
                    job.folder(self._store), "failed", "its worker died repeatedly; it may be out of memory"
                )
            self.agenda.end(job)

    def save(self, checkpoint_path: str) -> None:
        """Nothing: the store is the state, and a Tuner is never restored."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _AshaRouter(FIFOScheduler):
    """Puts each paused trial before its own search's ASHA."""

    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """The newest trial gets the actor that has just come free.

        Tune would give it to the oldest, and kill the actor that is starting for that one. Where jobs are
        shorter than an actor's start, no second actor would ever come up.
        """
        pending = (trial for trial in reversed(tune_controller.get_trials()) if trial.status == "PENDING")
        return next(pending, None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._dispatcher.survives(trial.trial_id, result["epoch"]) else self.STOP

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_on_ray(plan: Plan, scratch: Path, listener: Listener) -> None:
    resources = ray.cluster_resources()
    dispatcher = _Dispatcher(
        plan, Capacity(resources.get("CPU", 0), resources.get("GPU", 0)), scratch, listener
    )
    tune.Tuner(
        JobTrainable,
        tune_config=tune.TuneConfig(
            search_alg=dispatcher,
            scheduler=_AshaRouter(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="study",
            storage_path=str(scratch),
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    if not dispatcher.agenda.finished:  # fit() also returns normally when it is interrupted
        raise RuntimeError("Ray Tune stopped before the work was done")
