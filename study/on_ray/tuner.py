"""Connects the dispatcher to Ray Tune: one Tuner runs all of a study's jobs, each as a trial."""

import logging
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ..execution.events import Listener, Notice
from ..execution.setbacks import Setback
from ..execution.worker_setup import WorkerSetup
from ..planning.packing import allocate_for, gpu_warnings
from ..planning.plan import Plan
from ..planning.resources import Allocation
from ..store.records import JobKind
from .cluster import RayCluster, await_own_machines, check_nodes
from .dispatcher import Dispatcher
from .orders import StepReport, TrialConfig
from .trainable import JobTrainable


class _JobSource(Searcher):
    """Answers Tune's requests for a new trial with the dispatcher's next job."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(metric="epoch", mode="max")
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> TrialConfig | str | None:
        if order := self._dispatcher.next_order(trial_id):
            return {"order": order.model_dump_json()}
        return Searcher.FINISHED if self._dispatcher.finished else None

    def on_trial_complete(self, trial_id: str, result: StepReport | None = None, error: bool = False) -> None:
        # The dispatcher acts on this in `suggest`. Tune would only log an exception from here.
        self._dispatcher.trial_ended(trial_id, crashed=error)

    def save(self, checkpoint_path: str) -> None:
        """Saves nothing: the store holds the state, and a Tuner is never restored."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _JobScheduler(FIFOScheduler):
    """Tells the dispatcher how each trial is doing, and passes ASHA's verdicts back to Tune."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._pending: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Returns the newest pending trial, which then gets any actor that has just come free.

        Tune would give that actor to the oldest, and kill the actor that is starting for that one. Where jobs
        are shorter than an actor's start, no second actor would ever come up.
        """
        self._dispatcher.survey()  # here too, as Tune stops asking for trials when very many are pending
        for trial in self._pending:
            if trial.status != Trial.PENDING:
                self._dispatcher.trial_began(trial.trial_id)
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        if self._pending:
            return self._pending[-1]
        if self._dispatcher.train_workers_are_overdue:
            # Tune keeps one idle actor for reuse, with its share of a card. The workers may need it.
            tune_controller._cleanup_cached_actors(force_all=True)
        return None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: StepReport) -> str:
        if setback := result.get("setback"):
            self._dispatcher.trial_set_back(trial.trial_id, Setback.model_validate_json(setback))
            return self.CONTINUE  # the next step ends the actor, whereas STOP would reuse it
        return self.CONTINUE if self._dispatcher.goes_on(trial.trial_id, result["epoch"]) else self.STOP

    def __getstate__(self) -> dict[str, object]:
        return {}


def _prepare(
    plan: Plan, setup: WorkerSetup, cluster: RayCluster, listener: Listener
) -> dict[JobKind, Allocation]:
    """Returns what each kind of job gets, after checking that the nodes can do the work."""
    await_own_machines(cluster.launcher, listener)
    capacity = cluster.reachable([size for _, size in cluster.nodes().values()])
    allocations = allocate_for(plan, capacity, inline=False)
    if setup.address:
        listener(Notice(notice="; ".join(f"{kind} get {each}" for kind, each in allocations.items())))
        for warning in gpu_warnings(plan, capacity):
            listener(Notice(notice=f"warning: {warning}"))
        check_nodes(setup, plan, list(allocations.values()), listener)
    return allocations


def run_on_ray(plan: Plan, setup: WorkerSetup, scratch: Path, listener: Listener) -> None:
    """Runs every job of the plan on the Ray that this process has joined."""
    cluster = RayCluster(is_private=setup.address is None)
    dispatcher = Dispatcher(plan, setup, cluster, _prepare(plan, setup, cluster, listener), scratch, listener)
    # At its end Tune looks for its own logs of each trial, which we turn off, and warns of their absence.
    logging.getLogger("ray.tune.analysis.experiment_analysis").setLevel(logging.ERROR)
    tune.Tuner(
        JobTrainable,
        tune_config=tune.TuneConfig(
            search_alg=_JobSource(dispatcher),
            scheduler=_JobScheduler(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="study",
            storage_path=str(scratch),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    if not dispatcher.finished:  # fit() also returns normally when it is interrupted
        raise RuntimeError("Ray Tune stopped before the work was done")
