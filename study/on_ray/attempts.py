"""Follows the dispatcher's orders on a cluster: the room for them, their waits, and the nodes that fail."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import LeaseLostError, StoreError
from ..execution.dispatcher import Dispatcher, Order
from ..jobs.resources import Allocation, Capacity, Node
from ..jobs.setbacks import Setback
from .cluster import FIRST_TAG, Others, RayCluster

_SURVEY_SECONDS = 2.0
_FIRST_NOTICE_SECONDS = 180.0  # of jobs that wait for a node
_NEXT_NOTICE_SECONDS, _NEXT_NOTICE_SECONDS_IF_BUSY = 600.0, 1800.0
_TRAIN_START_SECONDS = 60.0  # Ray Train places its workers sooner than this if there is room
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 300
_FORGOTTEN_AFTER_SECONDS = 900.0  # a node's earlier pauses
_FAULTS_OF_A_BAD_NODE = 3
_EVERY_NODE = "every node"  # stands for a node's id, as when the driver cannot reach the store


@dataclass
class Attempt:
    """An order that Tune has been given."""

    order: Order
    tag: int  # bytes of memory that each Ray Train worker reserves, by which the driver recognises them
    waiting_since: float | None  # None while it has its workers
    setback: Setback | None = None

    @property
    def is_under_train(self) -> bool:
        return self.order.allocation.engine == "train"


class _Pause(NamedTuple):
    """Keeps jobs away from a node that has just failed."""

    until: float = -math.inf
    faults: int = 0  # in a row


class Attempts:
    """All attempts that are under way, by the ids of their Tune trials."""

    def __init__(self, dispatcher: Dispatcher, cluster: RayCluster, max_jobs: int | None = None) -> None:
        self.dispatcher, self._cluster, self._clock = dispatcher, cluster, dispatcher.clock
        self._max_jobs = max_jobs or math.inf
        self._others = Others()
        self._wait = ""  # what the user was last told that the study waits for
        self._attempts: dict[str, Attempt] = {}
        self._pauses: dict[str, _Pause] = {}  # the latest of each node
        self._tags = itertools.count(FIRST_TAG)
        self._store_failing_since = math.inf
        self._survey_due = self._notice_due = 0.0
        self._nodes: dict[str, Node] = {}
        self._capacity = Capacity(())
        self.survey()

    def start(self, trial_id: str) -> Attempt | None:
        """Returns the attempt for a new trial, or None if none should start now. Call it often."""
        self.survey()
        if self._is_paused(_EVERY_NODE):
            return None
        try:
            order = self.dispatcher.next_order(self._has_room, stacks=True)
        except StoreError as error:
            self._wait_for_store(error)
            return None
        self._store_failing_since = math.inf
        if order:
            self._attempts[trial_id] = Attempt(order, next(self._tags), waiting_since=self._clock())
        return self._attempts.get(trial_id)

    def began(self, trial_id: str) -> None:
        """Notes that a trial's actor has started. Under Ray Train the job has no workers yet."""
        if (attempt := self._attempts.get(trial_id)) and not attempt.is_under_train:
            attempt.waiting_since = None

    def goes_on(self, trial_id: str, epoch: int) -> bool:
        try:
            return self.dispatcher.goes_on(self._attempts[trial_id].order, epoch)
        except StoreError as error:
            self.set_back(trial_id, Setback("outage", str(error)))
            return False

    def set_back(self, trial_id: str, setback: Setback) -> None:
        """Notes why a trial is about to stop, and pauses its node if the node may be at fault."""
        self._attempts[trial_id].setback = setback
        order = self._attempts[trial_id].order
        if not setback.is_on_gpu:
            self._pause(setback.node or _EVERY_NODE, setback.message)
        elif setback.cause == "device" and setback.node:
            others = tuple(size for node, size in self._sound_nodes().items() if node != setback.node)
            is_jobs_fault = self.dispatcher.has_broken_another_gpu(order.job, setback.node)
            if order.allocation.slots(Capacity(others)) and not is_jobs_fault:
                self._pause(setback.node, setback.message)

    def ended(self, trial_id: str) -> None:
        if attempt := self._attempts.pop(trial_id, None):
            self.dispatcher.ended(attempt.order, attempt.setback, self._sound_nodes())

    @property
    def idle_actors_are_in_the_way(self) -> bool:
        """Whether Ray Train's workers are overdue, or another job of the cluster waits."""
        overdue = any(each.is_under_train and wait >= _TRAIN_START_SECONDS for each, wait in self._waiting())
        return overdue or self._others.least_share is not None

    def survey(self) -> None:
        """Looks at the cluster every few seconds, and tells the user what has changed or is stuck."""
        if self._clock() < self._survey_due:
            return
        self._survey_due = self._clock() + _SURVEY_SECONDS
        before, self._nodes = Capacity(tuple(self._nodes.values())), self._cluster.nodes()
        live = Capacity(tuple(self._nodes.values()))
        self._capacity = self._cluster.reachable(list(live.nodes))
        self._cluster.block(self._paused_nodes())
        if self.dispatcher.setup.address and str(live) != str(before):
            growth = f", and can grow to {self._capacity}" if self._capacity != live else ""
            self.dispatcher.say(f"the cluster has {live}{growth}")
        self._others = self._cluster.others()
        under_train = {each.tag: each for each in self._attempts.values() if each.is_under_train}
        placed = self._cluster.keep_train_workers(under_train)
        for tag, attempt in under_train.items():  # each asks for new workers after each rung
            attempt.waiting_since = None if tag in placed else attempt.waiting_since or self._clock()
        self._report_waits(live)

    def _has_room(self, allocation: Allocation) -> bool:
        """Returns whether one more job fits on the nodes that are up or can be added, paused ones aside.

        Tune cannot count for itself, because it does not see Ray Train's workers.
        """
        if len(self._attempts) >= self._max_jobs or self._must_give_way():
            return False
        paused = Capacity(tuple(self._paused_nodes().values()))
        if not self._attempts and not paused.nodes:
            return True  # so that a cluster that has shrunk is asked for a node, and the wait is reported
        return self._share(paused, allocation) <= 1 + 1e-9 and not self._would_crowd_out(allocation)

    def _share(self, paused: Capacity, *further: Allocation) -> float:
        """Returns how much of the cluster's CPUs or GPUs the attempts take, with these nodes and jobs."""
        taken = [*further, *(each.order.allocation for each in self._attempts.values())]
        cpus = paused.cpus + sum(each.workers * each.cpus for each in taken)
        gpus = paused.gpus + sum(each.workers * each.gpus for each in taken)
        return max(cpus / (self._capacity.cpus or 1e-9), gpus / (self._capacity.gpus or 1e-9))

    def _must_give_way(self) -> bool:
        """Returns whether another job of the cluster waits, and has nothing or a smaller share than this one.

        Ours is a share of what the cluster can grow to, so that it still grows while all of its jobs wait.
        """
        theirs = self._others.least_share
        return theirs is not None and (theirs == 0 or self._share(Capacity(())) > theirs + 1e-6)

    def _would_crowd_out(self, allocation: Allocation) -> bool:
        """Returns whether a job with larger workers still waits, so that this one must be held back.

        Ray spreads small jobs over all nodes and cards. Enough may then be free in sum, but nowhere in one
        piece, and an encoder would wait until every small job was done.
        """
        if len(self._capacity.nodes) == 1 and self._capacity.gpus <= 1:
            return False
        waiting = (each.order.allocation for each, _ in self._waiting())
        return any(0 < allocation.gpus < each.gpus or allocation.cpus < each.cpus for each in waiting)

    def _wait_for_store(self, error: StoreError) -> None:
        self._store_failing_since = min(self._store_failing_since, self._clock())
        is_hopeless = self._clock() - self._store_failing_since >= self.dispatcher.patience
        if isinstance(error, LeaseLostError) or is_hopeless:
            raise error
        self._pause(_EVERY_NODE, str(error))

    def _pause(self, node: str, reason: str) -> None:
        """Pauses a node, for longer each time that it fails again."""
        if self._is_paused(node):
            return
        now, last = self._clock(), self._pauses.get(node, _Pause())
        earlier = last.faults if now - last.until < _FORGOTTEN_AFTER_SECONDS else 0
        seconds = min(2**earlier * _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._pauses[node] = _Pause(now + seconds, earlier + 1)
        where = f" on the node {self._cluster.addresses[node]}" if node in self._nodes else ""
        self.dispatcher.say(f"no job starts{where} for {seconds:g} s, after this fault: {reason}")
        self._cluster.block(self._paused_nodes())

    def _is_paused(self, node: str) -> bool:
        return node in self._pauses and self._clock() < self._pauses[node].until

    def _paused_nodes(self) -> dict[str, Node]:
        return {node: size for node, size in self._nodes.items() if self._is_paused(node)}

    def _sound_nodes(self) -> dict[str, Node]:
        """Returns the nodes of a standing cluster that do not keep failing."""
        bad = [node for node in self._paused_nodes() if self._pauses[node].faults >= _FAULTS_OF_A_BAD_NODE]
        nodes = self._nodes if self.dispatcher.setup.address else {}
        return {node: size for node, size in nodes.items() if node not in bad}

    def _waiting(self) -> list[tuple[Attempt, float]]:
        """Returns each attempt that has no workers, with the seconds that it has waited."""
        now, attempts = self._clock(), self._attempts.values()
        return [(each, now - each.waiting_since) for each in attempts if each.waiting_since is not None]

    def _report_waits(self, live: Capacity) -> None:
        """Says at once that all jobs wait behind others, and from time to time that some wait for long."""
        waiting, holding, wait = self._waiting(), self._others.holding, ""
        training = len(self._attempts) - len(waiting)
        if holding and waiting and not training:
            wait = f"waiting for room on the cluster, which {holding} other job(s) use"
        if wait != self._wait:
            self._wait = wait
            self.dispatcher.say(wait, is_wait=True)
        if not waiting:
            self._notice_due = 0.0
            return
        first, seconds = max(waiting, key=lambda each: each[1])
        if seconds < _FIRST_NOTICE_SECONDS or self._clock() < self._notice_due:
            return
        silence = _NEXT_NOTICE_SECONDS_IF_BUSY if training else _NEXT_NOTICE_SECONDS
        self._notice_due = self._clock() + silence
        cause = f"{holding} other job(s) use the cluster; `ray job list` names them"
        can_grow = self._capacity != live
        self.dispatcher.say(
            f"{len(waiting)} job(s) are waiting for a node, and {training} are training. The first has "
            f"waited {seconds / 60:.0f} minutes for {first.order.allocation}. Ray has {live}. "
            f"{cause if holding and not can_grow else self._cluster.why_no_node_comes()}"
        )
