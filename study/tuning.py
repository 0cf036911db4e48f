"""The Ray engine: one Tuner, fed by the agenda."""

import time
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from trainables.seeding import derive_seed

from . import cluster
from .agenda import Agenda
from .errors import StudyError
from .events import Listener, Notice
from .jobs import Job
from .journal import write_result
from .plan import Plan
from .resources import Capacity, allocate
from .sites import Site
from .trainable import JobTrainable, Order, release_workers

# Starts in a row that get no further. A spot node can take any number, as long as the job moves on.
_FRUITLESS_STARTS, _FRUITLESS_STARTS_AFTER_FAULT = 5, 2
_SURVEY_SECONDS = 2


def _tag(trial_id: str) -> int:
    """A few megabytes, in an odd number of bytes that no one else on the cluster would ask for."""
    return 2**21 + 2 * (derive_seed(trial_id) % 2**23) + 1


class _Dispatcher(Searcher):
    """Gives Tune the agenda's next job whenever the cluster has room for it, or could grow to have."""

    def __init__(self, plan: Plan, site: Site, scratch: Path, listener: Listener) -> None:
        super().__init__(metric="epoch", mode="max")
        self._store, self._site, self._scratch, self._listener = plan.store, site, scratch, listener
        self._launcher = cluster.launcher_config() if site.address else {}
        cluster.await_own_machines(self._launcher, listener)
        self._live, self._survey_due = Capacity(()), 0.0
        self._survey()
        self._allocations = allocate(plan.study, self._capacity, inline=False)
        if site.address:
            listener(
                Notice(notice="; ".join(f"{kind} get {each}" for kind, each in self._allocations.items()))
            )
            cluster.check_nodes(site, plan, list(self._allocations.values()))
        self.agenda = Agenda(plan, self._allocations["runs"].slots(self._capacity), listener)
        self.running: dict[str, Job] = {}
        self._fatal: Exception | None = None
        self._setbacks: dict[str, tuple[int, int]] = {}  # by key: the furthest epoch, and losses since

    def _survey(self) -> None:
        if time.monotonic() < self._survey_due:
            return
        self._survey_due = time.monotonic() + _SURVEY_SECONDS
        live = Capacity(tuple(size for _, size in cluster.live_nodes().values()))
        self._capacity = cluster.reachable(list(live.nodes), self._launcher)
        if self._site.address and str(live) != str(self._live):
            growth = f", and can grow to {self._capacity}" if self._capacity != live else ""
            self._listener(Notice(notice=f"the cluster has {live}{growth}"))
        self._live = live

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._fatal:
            raise self._fatal
        if self.agenda.finished:
            return Searcher.FINISHED
        self._survey()
        upcoming = self.agenda.peek()
        # One job is always handed out, so that on a shrunken cluster Ray shows what it is waiting for.
        if upcoming is None or (self.running and not self._has_room([*self.running.values(), upcoming])):
            return None
        job, rungs = self.agenda.start()
        self.running[trial_id] = job
        order = Order(
            site=self._site,
            job=job.model_dump_json(),
            rungs=rungs,
            allocation=self._allocations[job.kind],
            scratch=self._scratch,
            tag=_tag(trial_id),
        )
        return {"order": order.model_dump_json()}

    def _has_room(self, jobs: list[Job]) -> bool:
        """Tune cannot count for itself, because it does not see Ray Train's workers."""
        taken = [self._allocations[job.kind] for job in jobs]
        cpus = sum(each.workers * each.cpus for each in taken)
        gpus = sum(each.workers * each.gpus for each in taken)
        return cpus <= self._capacity.cpus and gpus <= self._capacity.gpus + 1e-6

    def goes_on(self, trial_id: str, epoch: int) -> bool:
        """Whether a trial that has stopped at a rung is to be trained further."""
        job = self.running[trial_id]
        folder = job.folder(self._store)
        folder.refresh()
        return folder.result() is None and self.agenda.survives(job, epoch)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if not (job := self.running.pop(trial_id, None)):
            return
        try:
            if error and self._allocations[job.kind].engine == "train":
                release_workers(_tag(trial_id))
            job.folder(self._store).refresh()
            if job.folder(self._store).result():
                self.agenda.end(job)
            else:
                self._recover(job, (result or {}).get("fault"))
        except Exception as fatal:  # Tune would only log it here, and then wait for ever
            self._fatal = fatal

    def _recover(self, job: Job, fault: str | None) -> None:
        folder = job.folder(self._store)
        epoch, (furthest, losses) = len(folder.curves()), self._setbacks.get(job.key, (0, 0))
        losses = 1 if epoch > furthest else losses + 1
        self._setbacks[job.key] = max(epoch, furthest), losses
        if fault and losses >= _FRUITLESS_STARTS_AFTER_FAULT:
            raise StudyError(fault)
        if losses >= _FRUITLESS_STARTS:
            write_result(folder, "failed", "its worker died repeatedly; it may be out of memory")
            self.agenda.end(job)
            return
        cause = "the store or a node failed" if fault else "a worker was lost"
        self._listener(Notice(notice=f"{cause}; restarting {job.key} from its checkpoint"))
        self.agenda.start_again(job)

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
        return self.CONTINUE if self._dispatcher.goes_on(trial.trial_id, result["epoch"]) else self.STOP

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_on_ray(plan: Plan, site: Site, scratch: Path, listener: Listener) -> None:
    dispatcher = _Dispatcher(plan, site, scratch, listener)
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
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    if not dispatcher.agenda.finished:  # fit() also returns normally when it is interrupted
        raise RuntimeError("Ray Tune stopped before the work was done")
