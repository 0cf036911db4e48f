"""The Ray executor, which runs in the driver: one Tuner runs all of a study's jobs, each as a trial.

ASHA stops poor trials early. It compares them at fixed epochs, called rungs. One Tune step trains a job to
its next rung and saves a checkpoint. So no trial is stopped while it trains, and no Ray Train worker is cut
off with its resources still reserved.
"""

import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from search_spaces.paths import Tree

from ..config.loading import build_study
from ..errors import StoreError
from ..execution.dispatcher import Dispatcher
from ..execution.events import Listener, Notice
from ..execution.job_queue import JobQueue
from ..execution.worker_setup import SentOrder, WorkerSetup
from ..jobs.base import read_job
from ..jobs.resources import Capacity
from ..jobs.setbacks import Setback, SetbackError, as_setback
from ..planning.packing import allocate_for, gpu_warnings
from ..planning.plan import Plan
from ..store.facts import Status
from ..store.job_files import write_result
from ..store.records import ERROR_FILE, JobKind, Result
from . import fork_server, internals
from .attempts import Attempts
from .cluster import RayCluster
from .launch import FOR_WORKERS

PATIENCE_SECONDS = 900.0  # with a store or nodes that keep failing
_NICENESS = 5


def drive(
    text: tuple[Tree, Path],
    known: dict[str, Result | None],
    setup: WorkerSetup,
    cache_folder: Path,
    listener: Listener,
) -> None:
    """Joins or starts Ray, and runs every job of the study that `text` builds.

    `known` is what the command has read of the store, and `cache_folder` has its decoded data.
    """
    os.environ["NOISESTUDY_CACHE"] = str(cache_folder)
    cluster = _connect(setup.address)
    store = setup.enter()
    plan = Plan(build_study(*text), store, known=known)
    cluster.await_own_machines(listener)
    capacity = cluster.reachable(list(cluster.nodes().values()))
    allocations = allocate_for(plan, capacity, inline=False)
    if setup.address:
        listener(Notice("; ".join(f"{kind} get {each}" for kind, each in allocations.items())))
        for warning in gpu_warnings(plan, capacity):
            listener(Notice(f"warning: {warning}"))
        cluster.check_nodes(setup, plan, list(allocations.values()), listener)
    max_jobs, slots = plan.study.spec.resources.max_jobs, allocations[JobKind.RUN].slots(capacity)
    queue = JobQueue(plan, min(slots, max_jobs or slots), listener, token=setup.token)
    # A folder on this machine does not mend itself, so its faults are reported at once.
    patience = PATIENCE_SECONDS if setup.address or not store.is_local else 0.0
    _run_tuner(Attempts(Dispatcher(queue, allocations, setup, patience), cluster, max_jobs))


def _connect(address: str | None) -> RayCluster:
    if address:
        return RayCluster.joined(address, runtime_env={"env_vars": FOR_WORKERS})
    [machine] = Capacity.of_this_machine().nodes
    # Forking is unsafe on macOS, and a library that looks for a card on import would spoil CUDA.
    if not machine.gpus and sys.platform == "linux":
        fork_server.start(Path.cwd())
    internals.start_private_ray(int(machine.cpus), int(machine.gpus), Path.cwd())
    return RayCluster(machine)


def _run_tuner(attempts: Attempts) -> None:
    # At its end Tune looks for its own logs of each trial, which we turn off, and warns of their absence.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    scheduler = _JobScheduler(attempts)
    tune.Tuner(
        JobTrainable,
        tune_config=tune.TuneConfig(
            search_alg=_JobSource(attempts, scheduler),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="study",
            storage_path=str(Path.cwd()),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    if not attempts.dispatcher.finished:  # fit() also returns normally when it is interrupted
        raise RuntimeError("Ray Tune stopped before the work was done")


class _JobSource(Searcher):
    """Answers Tune's requests for a new trial with the dispatcher's next job."""

    def __init__(self, attempts: Attempts, scheduler: "_JobScheduler") -> None:
        super().__init__(metric="epoch", mode="max")
        self._attempts, self._scheduler = attempts, scheduler

    def suggest(self, trial_id: str) -> Tree | str | None:
        attempt = self._attempts.start(trial_id)
        if attempt is None:
            self._scheduler.make_way()  # here, because Tune calls nothing else while it has no trial
            return Searcher.FINISHED if self._attempts.dispatcher.finished else None
        order = self._attempts.dispatcher.setup.send(*attempt.order)
        return {"order": order, "tag": attempt.tag, "scratch": Path.cwd()}

    def on_trial_complete(self, trial_id: str, result: Tree | None = None, error: bool = False) -> None:
        # The dispatcher acts on this in `suggest`. Tune would only log an exception from here.
        self._attempts.ended(trial_id)

    def save(self, checkpoint_path: str) -> None:
        """Saves nothing: the store holds the state, and a Tuner is never restored."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _JobScheduler(FIFOScheduler):
    """Passes on how each trial is doing, and passes ASHA's verdicts back to Tune."""

    def __init__(self, attempts: Attempts) -> None:
        super().__init__()
        self._attempts = attempts
        self._pending: list[Trial] = []
        self._controller: Any = None  # until the first trial

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._controller = tune_controller
        self._pending.append(trial)

    def make_way(self) -> None:
        """Ends the actors that no trial waits for, if something else needs what they hold."""
        is_awaited = any(trial.status == Trial.PENDING for trial in self._pending)
        if self._controller and not is_awaited and self._attempts.idle_actors_are_in_the_way:
            internals.end_idle_actors(self._controller)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Returns the newest pending trial, which then gets any actor that has just come free.

        Tune would give that actor to the oldest, and kill the actor that is starting for that one. Where jobs
        are shorter than an actor's start, no second actor would ever come up.
        """
        self._attempts.survey()  # here too, as Tune stops asking for trials when very many are pending
        for trial in self._pending:
            if trial.status != Trial.PENDING:
                self._attempts.began(trial.trial_id)
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        return self._pending[-1] if self._pending else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Tree) -> str:
        if setback := result["setback"]:
            self._attempts.set_back(trial.trial_id, setback)
            return self.CONTINUE  # the next step ends the actor, whereas STOP would reuse it
        return self.CONTINUE if self._attempts.goes_on(trial.trial_id, result["epoch"]) else self.STOP

    def __getstate__(self) -> dict[str, object]:
        return {}


class JobTrainable(tune.Trainable):
    """Runs one order, in the trial's own actor or on Ray Train's workers."""

    _setback: Setback | None = None

    @classmethod
    def default_resource_request(cls, config: Tree) -> tune.PlacementGroupFactory:
        allocation = config["order"].allocation
        if allocation.engine == "train":
            # This actor only waits for Ray Train's workers. Any CPU that it held could starve them.
            return tune.PlacementGroupFactory([{"memory": 2**20}])
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])

    def reset_config(self, new_config: Tree) -> bool:
        return True  # Tune has replaced `config`, which is all that `step` reads

    def step(self) -> Tree:
        """Trains to the next rung or to the end. Reports that rung as `epoch`, and any setback."""
        if self._setback:
            # Tune reuses an actor unless it raises, and this one may hold a broken GPU or sit on a bad node.
            raise RuntimeError("this actor ends after a setback, and its job starts again in another")
        order: SentOrder = self.config["order"]
        until = order.rungs[self.iteration] if self.iteration < len(order.rungs) else None
        try:
            if order.allocation.engine == "train":
                _under_ray_train(order, until, self.config["tag"], self.config["scratch"])
            else:
                if not order.setup.address:
                    _yield_to_encoders()
                _carry_out(order, torch.device("cuda:0" if order.allocation.gpus else "cpu"), until)
        except (SetbackError, StoreError) as error:
            self._setback = as_setback(error)
        return {"epoch": until or 0, "done": not (until or self._setback), "setback": self._setback}


def _carry_out(order: SentOrder, device: torch.device, until: int | None) -> None:
    """Trains the job in this process. On a cluster, a setback is raised with the id of this node."""
    address = order.setup.address and ray.util.get_node_ip_address()
    if setback := order.carry_out(device, until, address):
        node = address and ray.get_runtime_context().get_node_id()
        raise SetbackError(setback._replace(node=node))


@cache
def _yield_to_encoders() -> None:
    """Lowers this actor's priority, so that an encoder, for which other jobs wait, gets the cores first."""
    os.nice(_NICENESS)


def _under_ray_train(order: SentOrder, until: int | None, tag: int, scratch: Path) -> None:
    from trainables.runtime.ray_train import run_on_workers

    allocation = order.allocation
    try:
        run_on_workers(
            lambda device: _carry_out(order, device, until),
            allocation.workers,
            {"CPU": allocation.cpus, "GPU": allocation.gpus, "memory": tag},
            scratch,
            one_machine=order.setup.address is None,
        )
    except Exception as error:
        for cause in internals.worker_errors(error):
            if setback := as_setback(cause):
                raise SetbackError(setback) from None
        store = order.setup.enter()
        folder = read_job(order.jobs[0]).folder(store)
        if not (trace := folder.read(ERROR_FILE)):
            raise  # a worker died, and the dispatcher decides whether the job starts again
        write_result(folder, Status.FAILED, trace.decode().strip().splitlines()[-1])
