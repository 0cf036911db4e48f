"""A new kind of job needs one file, the plan hands out each job once, and a worker copies its data once."""

import gc
import weakref

import numpy as np
import pytest
import torch
from support import CPU, run, tiny_study

from study import bundle_study, load_study, plan_study, prune_store
from study.jobs.base import Job, job_kinds, read_job
from study.jobs.run import RunJob
from study.planning.plan import Plan
from study.store import keys
from study.store.facts import Status
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.records import Result
from trainables.data import load
from trainables.data.resident import Resident, on_device

pytestmark = pytest.mark.usefixtures("no_plots")


class EpochCount(Job, frozen=True):
    """Counts the epochs of a cell's first run. The product knows nothing of it."""

    kind = "counts"
    files = (r"count\.json",)

    counted: RunJob

    @classmethod
    def is_wanted(cls, study):
        return study.name == "counted"

    @classmethod
    def for_cell(cls, run, data, study):
        return cls(key=keys.digest("count", run.key), config=run.config, seed=run.seed, counted=run)

    def key_for(self, data):
        return keys.digest("count", self.counted.key_for(data))

    def inputs(self):
        return [self.counted]

    def work(self, place):
        epochs = len(self.counted.folder(place.store).curves())
        place.folder.write_json("count.json", {"epochs": epochs, "classes": self.examples().info.classes})
        write_result(place.folder, Status.DONE)


def test_a_kind_of_job_from_one_file_is_planned_run_bundled_and_pruned(tmp_path):
    out, study = tmp_path / "out", tiny_study({"epochs": 2}, name="counted")
    assert plan_study(study, out, timed=True).total.new == {"runs": 1, "counts": 1}
    job = Plan(load_study(study), Store(out)).cells[0].further["counts"]
    assert read_job(job.model_dump_json()) == job

    result = run(study, out)
    assert job.folder(Store(out)).read_json("count.json") == {"epochs": 2, "classes": 10}
    assert plan_study(study, out).total.cached == {"runs": 1, "counts": 1}

    bundle_study(result.directory, tmp_path / "bundle")
    assert (tmp_path / "bundle/counts" / job.key / "count.json").exists()
    assert not prune_store(out).unused
    (out / "studies").rename(tmp_path / "moved")
    assert [each.kind for each in prune_store(out, remove=True).unused] == ["counts", "runs"]


def test_a_job_whose_input_diverged_ends_likewise_and_names_it(tmp_path):
    study = tiny_study({"optim.lr": 1e9}, name="counted")
    [key] = run(study, tmp_path).runs["key"]
    result = Store(tmp_path).folder("counts", keys.digest("count", key)).result()
    assert result.status == Status.DIVERGED and result.error.startswith(f"its input {key} diverged")


def test_each_kind_comes_before_those_that_it_needs():
    kinds = [kind.kind for kind in job_kinds() if kind is not EpochCount]
    assert kinds == ["theory", "scores", "runs", "features", "encoders"]


@pytest.mark.parametrize("seed", range(4))
def test_the_plan_hands_out_each_job_once_and_after_its_inputs_in_any_order_of_ending(tmp_path, seed):
    space = {"pretrain.temperature": {"choice": [0.2, 0.5]}, "optim.lr": {"choice": [0.01, 0.03, 0.1]}}
    search = {"trials": 3, "space": space, "sampler": "grid", "asha": None}
    study = tiny_study({"pretrain": {}}, axes={"method": ["ce", "elr"]}, seeds=[0, 1], search=search)
    plan, random = Plan(load_study(study), Store(tmp_path)), np.random.default_rng(seed)
    assert plan_study(study, tmp_path).total.new == {"encoders": 2, "runs": 2 + 2 * (3 + 2)}
    left = plan.begin(slots=2).tasks
    handed_out = [task.job for task in left]
    while left:
        ready = [task for task in left if all(each.key in plan.results for each in task.inputs)]
        left.remove(task := ready[random.integers(len(ready))])
        news = plan.record(task.job, Result(status="done", val_acc=random.random()))
        left += news.tasks
        handed_out += [each.job for each in news.tasks]
    order = [job.key for job in handed_out]
    assert len(order) == len(set(order)) == 2 + 12
    assert all(order.index(job.encoder) < order.index(job.key) for job in handed_out if job.encoder)


def test_all_jobs_of_a_worker_share_one_copy_of_their_data(tmp_path, monkeypatch):
    copies = []

    def watched(inputs, device):
        copies.append(on_device(inputs, device))
        return copies[-1]

    monkeypatch.setattr(load, "on_device", watched)
    assert run(tiny_study({"pretrain": {"epochs": 1}, "epochs": 1}, seeds=[0, 1]), tmp_path).complete
    assert len(copies) == 3 and all(each is copies[0] for each in copies)


def test_inputs_that_no_job_uses_are_kept_only_within_the_limit():
    resident, arrays = Resident(spare_bytes=250), [np.full(100, fill, np.uint8) for fill in range(4)]

    def job(*used):
        with resident.serving():
            copies = [on_device(each, CPU) for each in used]
        assert all(torch.equal(copy, torch.tensor(each)) for copy, each in zip(copies, used, strict=True))
        return [weakref.ref(each) for each in copies]

    held = job(*arrays[:3])  # a job's own inputs may exceed the limit
    assert all(each() is not None for each in held)
    held += job(arrays[3])
    gc.collect()
    assert [each() is not None for each in held] == [False, True, True, True]
    assert job(arrays[1])[0]() is held[1]()
