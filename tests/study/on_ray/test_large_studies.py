"""The order of jobs, and the requests that a study sends to a bucket. Nothing here is timed."""

import pickle
from collections import Counter

import pytest
from s3_faults import only_loopback  # noqa: F401
from support import queue_for, tiny_study

from benchmarks.dispatch import resume_seconds, simulate
from benchmarks.simulated import Bucket, Clock, Cluster, Workers
from study import load_study
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.store.folders import Store

pytestmark = pytest.mark.usefixtures("only_loopback")

SEARCH = {"trials": 3, "space": {"optim.lr": {"log": [0.01, 0.1]}}}


def started(queue):
    return [queue.start()[0] for _ in iter(queue.peek, None)]


def test_the_longest_run_starts_first(tmp_path):
    _, queue = queue_for(tiny_study(axes={"epochs": [2, 9, 4]}, seeds=[0, 1]), tmp_path)
    assert [(job.epochs, job.seed) for job in started(queue)] == [
        (9, 0),
        (9, 1),
        (4, 0),
        (4, 1),
        (2, 0),
        (2, 1),
    ]


def test_the_encoder_with_the_most_work_behind_it_starts_first(tmp_path):
    arms = {
        "long encoder": {"pretrain": {"epochs": 5}, "epochs": 1},  # two views an epoch: 11 passes in all
        "long run": {"pretrain": {"epochs": 2}, "epochs": 20},  # 24
        "neither": {"pretrain": {"epochs": 3}, "epochs": 1},  # 7
    }
    _, queue = queue_for(tiny_study(axes={"v": arms}), tmp_path)
    assert [job.epochs for job in started(queue)] == [2, 5, 3]


def test_the_seeds_of_a_cell_get_the_keys_that_each_would_get_alone():
    for base in [{}, {"pretrain": {}}, {"pretrain": {"seed": "run"}}, {"data.split_seed": "run"}]:
        config = load_study(tiny_study(base)).cells[0].config
        assert RunJob.for_seeds(config, None, [3, 0, 7]) == [
            RunJob.of(config, None, seed) for seed in (3, 0, 7)
        ]


def half_finished(jobs, **sections):
    bucket, clock = Bucket(lambda: None), Clock()
    study = load_study(tiny_study(axes={"epochs": list(range(4, 14))}, seeds=[0, 1, 2], **sections))
    with bucket.store() as store:
        Workers(Cluster(8).attempts(Plan(study, store), clock.monotonic), bucket, clock, 60).work(jobs)
    return study, bucket


def test_a_resume_reads_for_all_cells_at_once(monkeypatch):
    study, bucket = half_finished(45, search=SEARCH)
    requests, read_each = Counter(), Store.read_each

    def counted(self, read, items):
        before, found = requests["all"], read_each(self, read, items)
        requests["together"] += requests["all"] - before
        requests["rounds"] += requests["all"] > before
        return found

    monkeypatch.setattr(Store, "read_each", counted)
    with Bucket(lambda: requests.update(["all"]), bucket.folders).store() as store:
        plan = Plan(study, store)
    assert len(plan.results) == 45 - 8
    assert requests["rounds"] == 3  # the searches' draws, their trials, and the final runs
    assert requests["all"] - requests["together"] == 1  # the manifest


def test_the_driver_reads_no_result_that_the_command_has_read():
    study, bucket = half_finished(20)
    with bucket.store() as store:
        plan, requests = Plan(study, store), []
    with Bucket(lambda: requests.append(1), bucket.folders).store() as store:
        drivers = Plan(study, store, known=pickle.loads(pickle.dumps(plan.known)))
    assert len(requests) == 1  # the manifest
    assert len(plan.results) == 20 - 8
    assert {key: each.as_json() for key, each in drivers.results.items()} == {
        key: each.as_json() for key, each in plan.results.items()
    }


def test_the_benchmark_makes_no_client_for_a_real_bucket(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.__init__", lambda *_, **__: pytest.fail("made a client"))
    monkeypatch.setattr("study.store.leases.RENEW_SECONDS", 0.05)
    study = tiny_study(seeds=list(range(24)))
    busy, bucket = simulate(study, 8, 60, pause_at=12)
    assert 0.5 < busy <= 1 and resume_seconds(study, bucket, 8) > 0
