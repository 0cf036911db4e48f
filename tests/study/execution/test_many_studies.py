"""Studies that use one store at the same time. Their drivers take turns here, one job at a time."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from processes import wait_until
from s3_faults import only_loopback, proxy  # noqa: F401
from support import cli, run, stand_in, tiny_study
from unread_reports import unread_reports  # noqa: F401

from study import StudyError, load_study, plan_study, prune_store, report_study, submit_study
from study.errors import LeaseLostError
from study.execution import job_queue
from study.execution.dispatcher import Dispatcher
from study.execution.events import Notice
from study.execution.inline import InlineExecutor
from study.execution.study_files import record_study
from study.execution.worker_setup import WorkerSetup
from study.jobs.resources import Capacity
from study.planning.packing import allocate_for
from study.planning.plan import Plan
from study.store import leases, s3_files
from study.store.facts import Status
from study.store.folders import Store
from study.store.job_files import write_result
from study.store.vector_files import VectorFiles

pytestmark = pytest.mark.usefixtures("only_loopback")

QUICK = {"epochs": 1, "network": {"name": "mlp", "width": 1}, "augment": "none"}
PRETRAINED = {"epochs": 1, "pretrain": {"epochs": 1}, "data.limit": 80}


@pytest.fixture(autouse=True)
def _quick_clock(monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.4)
    monkeypatch.setattr(job_queue, "beat_of", lambda store: 0)  # between looks at the jobs of others
    monkeypatch.setattr(s3_files, "SETTLING_SECONDS", 0.01)


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else tmp_path / "out"


class Driver(ExitStack):
    """A study that has been planned, and holds its lease until it is closed."""

    def __init__(self, out, name, base=QUICK, stacks=False, **sections):
        super().__init__()
        self.store, self.heard, self.did = Store(out), [], []
        self.lease = self.enter_context(leases.leased(self.store, name))
        study = base | {"name": name} if "base" in base else tiny_study(base, name=name, **sections)
        self.plan = Plan(load_study(study), self.store)
        record_study(self.plan)
        self.queue = job_queue.JobQueue(self.plan, 1, self.heard.append, token=self.lease.token)
        allocations = allocate_for(self.plan, Capacity.of_this_machine(), inline=True)
        self.dispatcher = Dispatcher(self.queue, allocations, WorkerSetup.of(self.plan, self.lease.token))
        self.take = partial(self.dispatcher.next_order, stacks=stacks)

    def do(self, order):
        self.did += [job.key for job in order.jobs]
        self.dispatcher.ended(order, InlineExecutor()._carry_out(order, self.dispatcher))

    def work(self):
        while order := self.take():
            self.do(order)

    def await_order(self):
        wait_until(self.queue.peek, 30, pause=0.02)
        return self.take()

    @property
    def notices(self):
        return [each.notice for each in self.heard if isinstance(each, Notice)]

    def assert_as_alone(self, out):
        assert self.dispatcher.finished
        results = report_study(self.store.folder("studies", self.lease.name).path), run(self.plan.study, out)
        shared, alone = (each.runs[["key", "status", "epochs_run", "val_acc"]].to_dict() for each in results)
        assert shared == alone
        assert results[0].curves["train_loss"].tolist() == results[1].curves["train_loss"].tolist()


def test_a_job_that_two_studies_need_is_done_once(out, tmp_path):
    with Driver(out, "a", PRETRAINED) as a, Driver(out, "b", PRETRAINED, seeds=[0, 1]) as b:
        encoder = a.take()
        assert (b.take(), b.take(), b.dispatcher.finished) == (None, None, False)
        [notice] = b.notices
        assert "waiting for a (process" in notice
        a.do(encoder)
        a.work()
        b.work()
        assert (len(a.did), len(b.did), a.dispatcher.finished) == (2, 1, True)
        b.assert_as_alone(tmp_path / "alone")
    assert not [name for name in b.store.root.files() if "claim" in name]


def test_the_job_of_a_study_that_has_gone_is_taken_over(out):
    with Driver(out, "a") as a:
        job = a.take().job
        with Driver(out, "b") as b:
            assert b.take() is None
            a.close()
            assert b.await_order().job == job


def test_a_silent_driver_loses_its_jobs_and_writes_no_more(out):
    store = Store(out)
    store.root.write_json(".leases/a.json", {"token": "a/old", "machine": ["a lost head", 0], "pid": 1})
    leases.work_for(store, "a/old")
    with Driver(out, "b") as b:
        [job] = b.plan.cells[0].finals
        job.folder(store).write(".claim", b"a/old")
        assert b.take() is None
        assert b.await_order().job == job
        with pytest.raises(LeaseLostError):
            job.folder(store).write("curves.json", b"[]")


def test_a_failure_in_one_study_undoes_no_work_of_another(tmp_path, monkeypatch):
    with Driver(tmp_path, "a", PRETRAINED) as a, Driver(tmp_path, "b", PRETRAINED) as b:
        encoder, record = a.take().job, a.plan.record
        assert b.take() is None
        # b tries the encoder again and finishes, just before a gives up the run that needs it.
        monkeypatch.setattr(a.plan, "record", lambda *ended: b.work() or record(*ended))
        a.queue.end(encoder, write_result(encoder.folder(a.store), Status.FAILED, "too slow here"))
        assert (len(b.did), a.dispatcher.finished) == (2, True)
        assert b.plan.cells[0].finals[0].folder(b.store).result().status == Status.DONE


def test_a_wave_of_heads_is_not_divided_between_two_studies(tmp_path):
    labels = np.arange(400) % 4
    x = np.random.default_rng(0).standard_normal((400, 12)) + 2 * np.eye(12)[labels]
    base = {"data": {"dataset": "arrays", "x": x, "y": labels}, "method": "elr", "epochs": 7}
    study = {"base": base, "search": {"trials": 8}, "resources": {"finetune": {"gpus": 0}}}
    with Driver(tmp_path, "a", study, stacks=True) as a, Driver(tmp_path, "b", study, stacks=True) as b:
        first = a.queue.start()[0]  # b comes between a's first claim and those of its mates
        assert b.take() is None
        a.queue.start_again(first)
        while not (a.dispatcher.finished and b.dispatcher.finished):
            for each in (a, b):
                if order := each.take():
                    each.do(order)
        assert not set(a.did) & set(b.did)
        assert Status.PRUNED in [each.status for each in b.plan.results.values()]
        b.assert_as_alone(tmp_path / "alone")


def test_two_studies_take_turns_in_one_search_and_each_ends_as_it_does_alone(out, tmp_path):
    base = QUICK | {"epochs": 3}
    search = {"space": {"optim.lr": {"log": [1e-4, 0.3]}}, "asha": {"grace": 0.3, "reduction": 2}}
    with (
        Driver(out, "a", base, search=search | {"trials": 4}) as a,
        Driver(out, "b", base, search=search | {"trials": 6}) as b,
    ):
        for first, second in [(a, b), (b, a)] * 2:
            trial = first.take()
            assert second.take() is None
            first.do(trial)
        a.work()
        b.work()
        assert not set(a.did) & set(b.did)
        assert Status.PRUNED in [each.status for each in a.plan.results.values()]
        a.assert_as_alone(tmp_path / "a")
        b.assert_as_alone(tmp_path / "b")


def test_studies_that_divide_an_encoder_s_shards_otherwise_embed_each_image_once(tmp_path):
    images, labels = stand_in(600, 8, 1, 2, seed=1)

    def on(count):
        data = {"dataset": "arrays", "x": images[:count], "y": labels[:count], "limit": None}
        return {"epochs": 1, "features": {}, "data": data}

    with Driver(tmp_path, "a", on(400)) as a, Driver(tmp_path, "b", on(600)) as b:
        shard = a.take()
        assert b.take() is None
        a.do(shard)
        shard = a.take()
        assert b.take() is None
        a.do(shard)
        a.take()
        b.work()
        assert b.dispatcher.finished
        assert len(VectorFiles(b.store, shard.job.features).addresses()) == 600


def test_run_waits_for_a_job_of_another_study(tmp_path):
    with Driver(tmp_path, "a") as a:
        order = a.take()
        later = threading.Timer(1, a.do, [order])
        later.start()
        result = run(tiny_study(QUICK), tmp_path)
        later.join()
    assert (result.complete, result.runs["key"].tolist()) == (True, a.did)


@pytest.mark.parametrize("server", ["disk", "keeps conditions", "refuses them", "passes over them"])
def test_of_many_that_claim_together_one_wins(server, request, tmp_path, monkeypatch):
    out = tmp_path if server == "disk" else request.getfixturevalue("proxy").uri
    if server == "refuses them":
        request.getfixturevalue("proxy").fault = lambda asked: (
            (501, "NotImplemented") if ".probe" in asked.path else None
        )
    elif server == "passes over them":
        refusal = s3_files.S3Files._refusal
        monkeypatch.setattr(
            s3_files.S3Files, "_refusal", lambda self, *given: refusal(self, *given[:2], {}, ())
        )
    monkeypatch.setattr(s3_files, "SETTLING_SECONDS", 1)
    root, together, answers = Store(out).root, threading.Barrier(2), []

    def claim(mine):
        def change(old):
            if old is None and server != "disk":
                together.wait()  # both have found it free
            return old or mine

        answers.append(root.update("claim", change))

    threads = [threading.Thread(target=claim, args=[each]) for each in (b"a", b"b")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == [root.read("claim")] * 2
    assert not [name for name in root.files() if "probe" in name]


def test_prune_spares_what_a_running_study_needs(tmp_path):
    [unused] = run(tiny_study(QUICK, name="old", seeds=[7]), tmp_path).runs["key"]
    (tmp_path / "studies/old").rename(tmp_path / "gone")
    with Driver(tmp_path, "a", seeds=[0, 1]) as a:
        a.do(a.take())
        order, a.lease.has_manifest = a.take(), True
        wait_until(lambda: leases.Lease.of(a.store, "a").has_manifest, 30)
        assert [each.key for each in prune_store(tmp_path, remove=True).unused] == [unused]
        assert sorted(a.store.keys("runs")) == sorted([*a.did, order.job.key])


def test_status_tells_running_from_stopped_and_finished(out):
    run(tiny_study(QUICK, name="done"), out)
    with Driver(out, "a", seeds=[0, 1]) as a:
        a.lease.seconds_left, a.lease.job = 90, "a-me-123"
        wait_until(lambda: leases.Lease.of(a.store, "a").job, 30)
        running, finished = cli("status", out).stdout.splitlines()
    assert running.startswith("a: running, 1/2 runs, last sign of life 2")
    assert running.endswith("about 0:01:30 left, Ray job a-me-123")
    assert finished.startswith("done: finished, 1/1 runs")
    assert cli("status", a.store.folder("studies", "a").path).stdout.startswith(
        "a: stopped, 1/2 runs, last sign"
    )


def test_a_version_that_loses_results_can_still_be_seen(tmp_path, no_plots):
    folder, rates = (
        tmp_path / "studies/tiny",
        lambda *rates: tiny_study(QUICK, axes={"noise.rate": list(rates)}),
    )
    run(rates(0.1), tmp_path)
    run(rates(0.1, 0.2), tmp_path)
    assert not (folder / "earlier").exists()
    table, logs = (folder / "report/table.md").read_text(), sorted(folder.glob("tensorboard/*/*/events*"))
    [warning] = plan_study(rates(0.3), tmp_path).warnings
    assert "drops the results of 2 cell(s)" in warning
    assert warning.endswith(f"{folder}/earlier/1")
    for study in (rates(0.3), rates(0.3), rates(0.1)):
        run(study, tmp_path)
    assert sorted(each.name for each in folder.glob("earlier/*")) == ["1", "2"]
    assert (folder / "earlier/1/report/table.md").read_text() == table
    assert [(folder / "earlier/1" / each.relative_to(folder)).exists() for each in logs] == [True, True]


def test_a_study_waits_for_a_prune_that_is_under_way(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        with leases.leased(Store(tmp_path), leases.PRUNING):
            result = thread.submit(run, tiny_study(QUICK), tmp_path)
            wait_until(lambda: leases.Lease.of(Store(tmp_path), "tiny"), 30)
            time.sleep(1)
            assert not (tmp_path / "studies").exists()
        assert result.result().complete


@pytest.fixture
def jobs(monkeypatch):
    """The jobs of a cluster that takes whatever is submitted."""
    listed = []

    def submit_job(submission_id, metadata, **rest):
        status = SimpleNamespace(is_terminal=lambda: False)
        listed.append(SimpleNamespace(submission_id=submission_id, metadata=metadata, status=status))
        return submission_id

    client = SimpleNamespace(list_jobs=lambda: listed, submit_job=submit_job)
    monkeypatch.setitem(
        sys.modules, "ray.job_submission", SimpleNamespace(JobSubmissionClient=lambda address: client)
    )
    monkeypatch.setattr("getpass.getuser", lambda: "ada")
    return listed


def test_submit_turns_away_only_a_study_that_is_running(jobs, tmp_path):
    study, out = tiny_study(QUICK, name="my sweep"), str(tmp_path)
    job = submit_study(study, out)
    assert job.startswith("my-sweep-ada-")
    with pytest.raises(StudyError, match=f"my sweep is already running .*Ray job {job}"):
        submit_study(study, f"{out}/")
    submit_study(study, f"{out}/other")
    jobs[0].status.is_terminal = lambda: True
    with leases.leased(Store(out), "my sweep"), pytest.raises(StudyError, match=r"running .*process"):
        submit_study(study, out)
    submit_study(study, out)


@pytest.mark.parametrize("network", [{"weights": "/bad.pt"}, {"weights": "/absent.pt"}, {"name": "/absent"}])
def test_submit_refuses_bad_weights_and_models(jobs, tmp_path, network):
    torch.save({"other": torch.zeros(1)}, tmp_path / "bad.pt")
    study, [(setting, file)] = tiny_study(), network.items()
    study["base"]["network"] = {"name": "convnet4", setting: f"{tmp_path}{file}"}
    with pytest.raises(StudyError, match=file):
        submit_study(study, "/shared")
    assert not jobs
