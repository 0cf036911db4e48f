"""The dispatcher with the largest study that is allowed, on a simulated cluster and bucket."""

import contextlib
import copy
import pickle
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from study import api, load_study
from study.config.loading import build_study
from study.execution import job_queue
from study.planning.cost import tally
from study.planning.plan import Plan

from .figures import Figure
from .simulated import Bucket, Clock, Cluster, Workers

_WORKERS, _RUNS = 256, 20_000
_WAIT_SECONDS, _CLIENT_SECONDS = 0.025, 0.001  # of a request: for S3's answer, and on our CPU

_SEEDS: dict[str, Any] = {
    "name": "large",
    "base": {"data": "digits", "noise": {"kind": "symmetric"}, "epochs": 30},
    "axes": {
        "noise.rate": [round(0.02 * (step + 1), 2) for step in range(40)],
        "optim.weight_decay": [round(1e-4 * (step + 1), 4) for step in range(25)],
    },
    "seeds": list(range(20)),
}
_SEARCHED = _SEEDS | {
    "seeds": [0, 1, 2],
    "search": {"trials": 17, "space": {"optim.lr": {"log": [0.003, 0.1]}}},
}


class _FirstJobStartedError(Exception):
    """Ends a resumed study as soon as it is under way."""


def simulate(study: dict[str, Any], workers: int, run_seconds: float, pause_at: int) -> tuple[float, Bucket]:
    """Returns the share of the workers' time that is spent training, and the store after `pause_at` starts.

    Every request of the dispatcher is charged in full, even those that it sends together.
    """
    clock = Clock()
    bucket = Bucket(lambda: clock.skip(_WAIT_SECONDS + _CLIENT_SECONDS))
    with (
        bucket.store() as store,
        patch.object(plan := Plan(load_study(study), store), "manifest", clock.replayed(plan.manifest)),
        patch.object(job_queue, "time", clock),
        patch.object(job_queue, "tally", clock.replayed(tally)),
    ):
        started = clock.monotonic()
        nodes = Workers(Cluster(workers).attempts(plan, clock.monotonic), bucket, clock, run_seconds)
        nodes.work(pause_at)
        paused = Bucket(_request, copy.deepcopy(bucket.folders))
        nodes.work()
    return nodes.busy_seconds / workers / (clock.monotonic() - started), paused


def _request() -> None:
    done = time.thread_time() + _CLIENT_SECONDS
    while time.thread_time() < done:
        pass
    time.sleep(_WAIT_SECONDS)


def resume_seconds(study: dict[str, Any], bucket: Bucket, workers: int) -> float:
    """Returns the real time from reading the study to its first job. It leaves out joining Ray."""

    def drive(plan: Plan, setup: object, listener: object) -> None:
        document, known = pickle.loads(pickle.dumps((plan.study.document, plan.known)))
        own = Plan(build_study(document, plan.study.folder), plan.store, known=known)
        assert Cluster(workers).attempts(own).start("first")
        moments.append(time.perf_counter())
        raise _FirstJobStartedError

    moments = [time.perf_counter()]
    with (
        bucket.store() as store,
        patch.object(api, "run_on_ray", drive),
        patch.object(api, "Progress", lambda *_: contextlib.nullcontext()),  # it has a process of its own
        contextlib.suppress(_FirstJobStartedError),
    ):
        api.run_study(study, store.root.path, address="auto", quiet=True)
    return moments[1] - moments[0]


def measure(folder: Path) -> Iterator[Figure]:
    for key, study, minutes, runs in [
        ("seeds", _SEEDS, 1, "20 seeds"),
        ("search", _SEARCHED, 10, "17 trials under TPE and ASHA and 3 seeds"),
    ]:
        busy, bucket = simulate(study, _WORKERS, 60 * minutes, _RUNS // 2)
        work = f"{_WORKERS} simulated workers busy: 1,000 cells of {runs}, {minutes} min a run"
        yield Figure(f"dispatch_{key}", work, [100 * busy], "%", least=95)
        seconds = resume_seconds(study, bucket, _WORKERS)
        yield Figure(
            f"resume_{key}", "Resuming that study halfway, to its first job", [seconds], "s", most=60
        )
