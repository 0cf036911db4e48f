"""A cluster, a bucket and a clock that stand in for real ones, under the real dispatcher."""

import contextlib
import heapq
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar
from unittest.mock import patch

from study.execution.dispatcher import Dispatcher, Order
from study.execution.job_queue import JobQueue
from study.execution.worker_setup import WorkerSetup
from study.jobs.resources import Node
from study.on_ray.attempts import Attempts
from study.on_ray.cluster import RayCluster
from study.planning.packing import allocate
from study.planning.plan import Plan
from study.store.facts import Status
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.local_files import Change
from study.store.records import JobKind

Value = TypeVar("Value")

_REPLAYS = 100


class Clock:
    """Real time, to which the waits that are not worth sitting through are added."""

    def __init__(self) -> None:
        self._skipped = -time.perf_counter()

    def monotonic(self) -> float:
        return time.perf_counter() + self._skipped

    def skip(self, seconds: float) -> None:
        self._skipped += seconds

    def replayed(self, work: Callable[..., Value]) -> Callable[..., Value]:
        """Returns `work`, but most calls only repeat the last real call's value and add its time."""
        replays: list[tuple[Value, float]] = []

        def call(*arguments: Any) -> Value:
            if replays:
                value, seconds = replays.pop()
                self.skip(seconds)
                return value
            started = self.monotonic()
            value = work(*arguments)
            replays.extend([(value, self.monotonic() - started)] * _REPLAYS)
            return value

        return call


class Bucket:
    """A store's files in memory. Every request calls `wait` first."""

    def __init__(self, wait: Callable[[], None], folders: dict[str, dict[str, bytes]] | None = None) -> None:
        self._wait = wait
        self.folders = defaultdict(dict) if folders is None else folders

    @contextlib.contextmanager
    def store(self) -> Iterator[Store]:
        """Yields its store. Inside the block every store on S3 is this bucket, so no client is ever made."""
        with patch("study.store.s3_files.S3Files", lambda *_: self):
            yield Store("s3://simulated/results")

    def _place(self, path: str) -> tuple[dict[str, bytes], str]:
        self._wait()
        parts = path.split("/", 4)  # the bucket, the prefix, the kind, the key and the name
        return self.folders["/".join(parts[:-1])], parts[-1]

    def read(self, path: str) -> bytes | None:
        folder, name = self._place(path)
        return folder.get(name)

    def write(self, path: str, content: bytes) -> None:
        folder, name = self._place(path)
        folder[name] = content

    def update(self, path: str, change: Change, seems_new: bool) -> bytes | None:
        folder, name = self._place(path)
        old = folder.get(name)
        if (new := change(old)) is not None and new != old:
            folder[name] = new
        if not seems_new or old is not None:  # it is read as well as written
            self._wait()
        return new

    def append(self, path: str, content: bytes) -> None:
        self.write(path, (self.read(path) or b"") + content)

    def remove(self, path: str) -> None:
        folder, name = self._place(path)
        folder.pop(name, None)

    def listing(self, path: str, deep: bool) -> dict[str, int]:
        folder, prefix = self._place(f"{path}/")
        return {name.removeprefix(prefix): 0 for name in list(folder) if name.startswith(prefix)}


class Cluster(RayCluster):
    """Nodes of eight cores that are all up, and never fail."""

    def __init__(self, workers: int) -> None:
        super().__init__(Node(8, 0))
        self._nodes = {str(number): Node(8, 0) for number in range(workers // 8)}

    def nodes(self) -> dict[str, Node]:
        return self._nodes

    def keep_train_workers(self, tags: Collection[int]) -> set[int]:
        return set()

    def attempts(self, plan: Plan, clock: Callable[[], float] = time.monotonic) -> Attempts:
        token = f"{plan.study.name}/{uuid.uuid4().hex}"  # so that a resumed study must take its claims anew
        capacity = self.reachable(list(self._nodes.values()))
        allocations = allocate(plan.study, capacity, False)
        queue = JobQueue(plan, allocations[JobKind.RUN].slots(capacity), lambda event: None, token=token)
        return Attempts(Dispatcher(queue, allocations, WorkerSetup.of(plan, address="auto"), 0, clock), self)


class Workers:
    """Takes jobs as Tune would. A job takes time on the clock, and stores made-up curves."""

    def __init__(self, attempts: Attempts, bucket: Bucket, clock: Clock, run_seconds: float) -> None:
        self._attempts, self._clock, self._run_seconds = attempts, clock, run_seconds
        with Bucket(lambda: None, bucket.folders).store() as store:
            self._store = store  # their requests do not hold up the driver
        self._random = random.Random(0)
        self._stops: list[tuple[float, str, int]] = []  # a heap of each trial's next pause or end, and epoch
        self._orders: dict[str, tuple[Order, float]] = {}  # with the accuracy
        self.started = 0
        self.busy_seconds = 0.0

    def work(self, most_jobs: int | None = None) -> None:
        while not self._attempts.dispatcher.finished and self.started != most_jobs:
            if self._stops and self._stops[0][0] <= self._clock.monotonic():
                self._stop(*heapq.heappop(self._stops)[1:])
            elif attempt := self._attempts.start(trial := str(self.started)):
                attempt.order.job.model_dump_json()  # as the driver must, to send it
                self._orders[trial] = attempt.order, 100 * self._random.random()
                self._attempts.began(trial)
                self.started += 1
                self._train(trial, 0)
            elif self._stops:
                self._clock.skip(max(0.0, self._stops[0][0] - self._clock.monotonic()))

    def _train(self, trial: str, done: int) -> None:
        [job], _, rungs = self._orders[trial][0]
        until = min([rung for rung in rungs if rung > done], default=job.epochs)
        seconds = self._run_seconds * self._random.uniform(0.5, 1.5) * (until - done) / job.epochs
        self.busy_seconds += seconds
        heapq.heappush(self._stops, (self._clock.monotonic() + seconds, trial, until))

    def _stop(self, trial: str, epoch: int) -> None:
        order, accuracy = self._orders[trial]
        folder = order.job.folder(self._store)
        row = {"val_acc": accuracy, "test_acc": accuracy, "seconds": 1}
        folder.write_json("curves.json", [row | {"epoch": each + 1} for each in range(epoch)], indent=None)
        if epoch == order.job.epochs:
            write_result(folder, Status.DONE)
        if epoch < order.job.epochs and self._attempts.goes_on(trial, epoch):
            self._train(trial, epoch)
        else:
            del self._orders[trial]
            self._attempts.ended(trial)
