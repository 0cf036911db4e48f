"""The decisions of the dispatcher and the Ray executor, on a cluster and a clock that the test controls."""

import itertools
from dataclasses import replace

import pytest
from support import tiny_study

from study import StudyError, load_study
from study.errors import LeaseLostError, StoreError
from study.execution.dispatcher import Dispatcher
from study.execution.events import Notice
from study.execution.job_queue import JobQueue
from study.execution.worker_setup import WorkerSetup
from study.jobs.resources import Capacity, Node
from study.jobs.setbacks import Setback
from study.on_ray.attempts import Attempts
from study.on_ray.cluster import Others, others_among
from study.on_ray.executor import PATIENCE_SECONDS
from study.on_ray.internals import Demand
from study.planning.packing import allocate
from study.planning.plan import Plan
from study.store.folders import Folder, Store
from study.store.job_files import write_result
from study.store.records import DEADLINE_FILE

CARD = Node(8, 1)
NO_DATA = Setback(cause="outage", message="cannot download cifar10")
ILLEGAL = Setback(cause="device", message="AcceleratorError: CUDA error: an illegal memory access")
FULL = Setback(cause="memory", message="OutOfMemoryError: CUDA out of memory")


class Rig:
    """A dispatcher with its cluster. `nodes` are up, and an autoscaler may add `more`."""

    def __init__(self, out, nodes, more=(), gpus=1, workers=None, address="auto", max_minutes=None, **study):
        self.live, self.more, self.blocked, self.placed, self.kept = nodes, more, set(), set(), set()
        self.now, self.notices, self.orders, self._ids = 1000.0, [], {}, map(str, itertools.count())
        resources = {
            "finetune": {"gpus": gpus, "workers": workers},
            "pretrain": {"gpus": 1},
            "max_minutes": max_minutes,
        }
        self.plan = Plan(load_study(tiny_study(**study, resources=resources)), Store(out))
        self.rivals = Others()
        self.addresses = {key: f"address of {key}" for key in nodes}
        capacity = self.reachable(list(nodes.values()))
        allocations = allocate(self.plan.study, capacity, inline=False)
        queue = JobQueue(self.plan, allocations["runs"].slots(capacity), self._hear)
        setup, patience = WorkerSetup.of(self.plan, "token", address), PATIENCE_SECONDS if address else 0
        self.dispatcher = Dispatcher(queue, allocations, setup, patience, lambda: self.now)
        self.attempts = Attempts(self.dispatcher, self)

    def nodes(self):
        return self.live

    def reachable(self, live):
        return Capacity((*live, *self.more))

    def others(self):
        return self.rivals

    def keep_train_workers(self, tags):
        self.kept = set(tags)
        return self.placed

    def block(self, nodes):
        self.blocked = set(nodes)

    def why_no_node_comes(self):
        return "The autoscaler's last error: MaxSpotInstanceCountExceeded."

    def _hear(self, event):
        if isinstance(event, Notice):
            self.notices.append((self.now, event.notice))

    def hand_out(self, after=0, begin=True):
        """Returns the ids of all trials that start once that many seconds have passed."""
        self.now += after
        started = []
        while order := self.attempts.start(trial := next(self._ids)):
            self.orders[trial] = order
            started.append(trial)
            if begin:
                self.attempts.began(trial)
        return started

    def next_trial(self):
        for _ in range(600):
            if started := self.hand_out(after=1):
                return started[0]
        pytest.fail("no job was handed out")

    def job(self, trial):
        return self.orders[trial].order.job

    def folder(self, trial):
        return self.job(trial).folder(self.plan.store)

    def finish(self, trial):
        write_result(self.folder(trial), "done")
        self.attempts.ended(trial)

    def interrupt(self, trial, setback=None, node=None):
        if setback:
            self.attempts.set_back(trial, setback._replace(node=node))
        self.attempts.ended(trial)

    def heard(self, words):
        return [moment for moment, text in self.notices if words in text]


def test_a_wait_for_nodes_is_reported_with_the_autoscaler_s_error_and_then_now_and_then(tmp_path):
    rig = Rig(tmp_path, {"head": Node(0, 0)}, more=[CARD] * 2, seeds=[0, 1, 2])
    start, trials = rig.now, rig.hand_out(begin=False)
    for _ in range(360):
        rig.hand_out(after=10)
    moments = rig.heard("MaxSpotInstanceCountExceeded")
    assert 60 < moments[0] - start <= 300
    assert 3 <= len(moments) <= 12
    assert "2 job(s) are waiting for a node, and 0 are training" in rig.notices[-1][1]

    for trial in trials:
        rig.attempts.began(trial)
    rig.hand_out(after=7200)
    assert rig.heard("MaxSpotInstanceCountExceeded") == moments


def test_ray_train_s_workers_count_as_waiting_although_their_trial_has_begun(tmp_path):
    rig = Rig(tmp_path, {"head": Node(0, 0)}, more=[CARD], base={"pretrain": {"epochs": 1}})
    rig.hand_out()
    rig.hand_out(after=299)
    assert rig.heard("1 job(s) are waiting")
    assert rig.attempts.idle_actors_are_in_the_way


def test_small_jobs_are_held_back_until_the_encoder_has_its_card(tmp_path):
    arms = {"scratch": {}, "pretrained": {"pretrain": {"epochs": 1}}}
    rig = Rig(tmp_path, dict.fromkeys("abcd", CARD), gpus=0.25, axes={"v": arms}, seeds=list(range(20)))
    [encoder] = rig.hand_out()
    assert rig.job(encoder).kind == "encoders"
    assert not rig.hand_out(after=30)
    rig.placed = {rig.orders[encoder].tag}
    assert len(rig.hand_out(after=5)) == 12


def test_only_the_train_workers_of_a_live_trial_are_kept(tmp_path):
    rig = Rig(tmp_path, {"a": CARD}, base={"pretrain": {"epochs": 1}})
    [lost] = rig.hand_out()
    rig.interrupt(lost)
    [again] = rig.hand_out()
    rig.hand_out(after=5)
    assert rig.kept == {rig.orders[again].tag} != {rig.orders[lost].tag}


def test_an_outage_is_waited_out_with_longer_and_longer_pauses(tmp_path):
    rig = Rig(tmp_path, {"a": CARD})
    trial, starts = rig.next_trial(), []
    while rig.now < 1600:
        rig.interrupt(trial, NO_DATA, "a")
        assert rig.blocked == {"a"}
        trial = rig.next_trial()
        starts.append(rig.now)
    pauses = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert pauses[:4] == [10, 20, 40, 80]
    rig.finish(trial)
    rig.hand_out(after=5)
    assert (rig.dispatcher.finished, rig.blocked) == (True, set())


@pytest.mark.parametrize(("address", "least", "most"), [("auto", 900, 1500), (None, 5, 30)])
def test_a_fault_that_lasts_ends_the_study_with_its_message(tmp_path, address, least, most):
    rig = Rig(tmp_path, {"a": CARD}, address=address)

    def keep_failing():
        for _ in range(20):
            rig.interrupt(rig.next_trial(), NO_DATA, address and "a")

    with pytest.raises(StudyError, match="cannot download cifar10"):
        keep_failing()
    assert least <= rig.now - 1000 <= most


def test_the_study_ends_when_every_node_is_bad(tmp_path):
    rig = Rig(tmp_path, {"a": CARD, "b": CARD}, seeds=[0, 1])

    def keep_failing():
        for _ in range(3600):
            trials = rig.hand_out(after=2)
            for trial, node in zip(trials, sorted({"a", "b"} - rig.blocked), strict=False):
                rig.interrupt(trial, NO_DATA, node)

    with pytest.raises(StudyError, match="cannot download cifar10"):
        keep_failing()


def test_the_study_ends_when_a_job_cannot_do_without_the_bad_node(tmp_path):
    rig = Rig(tmp_path, {"good": CARD, "bad": CARD}, workers=2)

    def keep_failing():
        for _ in range(20):
            rig.interrupt(rig.next_trial(), NO_DATA, "bad")

    with pytest.raises(StudyError, match="cannot download cifar10"):
        keep_failing()


@pytest.mark.parametrize("setback", [NO_DATA, ILLEGAL])
def test_one_bad_node_fails_no_run_and_does_not_end_the_study(tmp_path, setback):
    rig = Rig(tmp_path, {"good": CARD, "bad": CARD}, seeds=[0, 1, 2])
    on_good, ends, faults = None, 0, 0
    while not rig.dispatcher.finished:
        for trial in rig.hand_out(after=10):
            if on_good is None:
                on_good, ends = trial, rig.now + 3600
            else:
                assert "bad" not in rig.blocked
                rig.interrupt(trial, setback, "bad")
                faults += 1
        if on_good and rig.now >= ends:
            rig.finish(on_good)
            on_good = None
    assert [result.status for result in rig.plan.results.values()] == ["done"] * 3
    assert 5 < faults < 40  # in two hours
    assert rig.heard(f"on the node address of bad for 300 s, after this fault: {setback.message}")


@pytest.mark.parametrize("nodes", ["a", "abc"])
def test_a_run_that_breaks_every_card_fails_with_its_own_error(tmp_path, nodes):
    rig = Rig(tmp_path, dict.fromkeys(nodes, CARD))
    for node in (nodes * 3)[:3]:
        rig.interrupt(trial := rig.next_trial(), ILLEGAL, node)
    assert not rig.hand_out(after=600)
    assert rig.dispatcher.finished
    assert rig.folder(trial).result().error == ILLEGAL.message


def test_a_run_that_gets_further_each_time_is_restarted_however_often(tmp_path):
    rig = Rig(tmp_path, {"a": CARD}, address=None)
    for epochs, setback in enumerate([ILLEGAL, None, NO_DATA] * 6, 1):
        trial = rig.next_trial()
        rig.folder(trial).write_json("curves.json", [{"seconds": 1}] * epochs)
        rig.interrupt(trial, setback)
    assert rig.folder(rig.next_trial()).result() is None


def test_a_run_that_runs_out_of_memory_on_a_shared_card_gets_the_card_to_itself(tmp_path):
    rig = Rig(tmp_path, {"a": CARD}, gpus=0.5, address=None, seeds=[0, 1, 2])
    hit, neighbour = rig.hand_out()
    rig.interrupt(hit, FULL)
    assert not rig.hand_out(after=60)
    rig.finish(neighbour)
    [again] = rig.hand_out()
    assert rig.job(again).key == rig.job(hit).key
    assert rig.orders[again].order.allocation == replace(rig.orders[hit].order.allocation, gpus=1)


def test_only_a_worker_that_dies_at_its_deadline_has_passed_the_time_limit(tmp_path):
    rig = Rig(tmp_path, {"a": CARD}, max_minutes=2)
    [trial] = rig.hand_out(begin=False)
    rig.hand_out(after=3600)  # waiting for a node
    rig.interrupt(trial)
    [trial] = rig.hand_out()
    rig.folder(trial).write_json(DEADLINE_FILE, 1e12)
    rig.interrupt(trial)
    [trial] = rig.hand_out()
    assert rig.folder(trial).read(DEADLINE_FILE) is None
    rig.folder(trial).write_json(DEADLINE_FILE, 1e9)
    rig.interrupt(trial)
    assert not rig.hand_out()
    assert "time limit of 2 minute(s)" in rig.folder(trial).result().error


def fail_store(patch, error):
    def fail(*arguments):
        raise error

    patch.setattr(Folder, "read", fail)
    patch.setattr(Folder, "remove", fail)
    patch.setattr(Folder, "files", fail)


def test_the_driver_waits_for_a_failing_store_and_loses_no_job(tmp_path, monkeypatch):
    rig = Rig(tmp_path, {"a": CARD}, seeds=[0, 1])
    for _ in range(2):  # first as a job is handed out, then as one is taken back
        with monkeypatch.context() as patch:
            fail_store(patch, StoreError("503 SlowDown"))
            assert not any(rig.hand_out(after=10) for _ in range(50))
        rig.finish(rig.next_trial())
    rig.hand_out()
    assert (rig.dispatcher.finished, len(rig.orders)) == (True, 2)


def test_a_lost_lease_is_not_waited_for(tmp_path, monkeypatch):
    rig = Rig(tmp_path, {"a": CARD})
    fail_store(monkeypatch, LeaseLostError("another driver"))
    with pytest.raises(LeaseLostError):
        rig.hand_out()


def test_max_jobs_caps_the_jobs_at_once(tmp_path):
    rig = Rig(tmp_path, dict.fromkeys("abcd", CARD), seeds=list(range(9)))
    rig.attempts = Attempts(rig.dispatcher, rig, max_jobs=2)
    first, _ = rig.hand_out()
    rig.finish(first)
    assert len(rig.hand_out()) == 1


def test_a_study_gives_way_until_a_waiting_job_has_as_much(tmp_path):
    rig = Rig(tmp_path, dict.fromkeys("abcd", CARD), seeds=list(range(20)))
    trials, started = rig.hand_out(), []
    for theirs in (0, 0.25, 0.5, None):
        rig.rivals = Others(1, theirs)
        rig.finish(trials.pop(0))
        trials += (new := rig.hand_out(after=5))
        started.append(len(new))
    assert started == [0, 0, 2, 2]  # one of the first two only waits, and takes over the next free actor


def test_a_study_behind_another_says_so_and_blames_no_quota(tmp_path):
    rig = Rig(tmp_path, {"a": CARD})
    rig.rivals = Others(1)
    rig.hand_out(begin=False)
    rig.hand_out(after=3)
    assert rig.heard("waiting for room on the cluster, which 1 other job(s) use") == [rig.now]
    rig.hand_out(after=600)
    assert (len(rig.heard("`ray job list`")), rig.heard("MaxSpot")) == (1, [])


@pytest.mark.parametrize(
    ("job", "bundle", "share"),
    [
        ("new", {"CPU": 1}, 0),
        ("", {"CPU": 2}, 0),  # a plain task
        ("theirs", {"CPU": 1}, 1),  # it has the only card
        ("new", {"GPU": 1}, None),  # we have none to give
        ("new", {"CPU": 5}, None),  # no node is so large
        ("new", {"CPU": 1, "node:a": 0.001}, None),  # it only keeps jobs off a node
        ("ours", {"CPU": 1}, None),
    ],
)
def test_a_study_gives_way_only_where_that_helps(job, bundle, share):
    nodes = [{"CPU": 4, "node:a": 1}, {"CPU": 4, "GPU": 1}]
    held = [Demand("ours", False, [{"CPU": 7}]), Demand("theirs", False, [{"CPU": 1, "GPU": 1}])]
    assert others_among([*held, Demand(job, True, [bundle])], "ours", nodes, {}) == Others(1, share)
