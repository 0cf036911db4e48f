"""The stores that earlier releases wrote open whole, and their work is reused."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from old_stores import held_out, old_project
from support import run, tiny_study
from unread_reports import unread_reports  # noqa: F401

from analysis import Suspects
from search_spaces.paths import merged
from study import (
    bundle_study,
    export_model,
    find_suspects,
    load_study,
    plan_study,
    prune_store,
    report_study,
)
from study.execution.worker_setup import WorkerSetup
from study.keeping.anonymous import Anonymiser
from study.planning.plan import Plan
from study.store.folders import Store
from study.store.manifest import open_study
from study.store.records import FORMAT
from trainables.inference.predictor import Exported
from trainables.plugins import loader

FIRST, SECOND = ("30e8072", "pictures"), ("e877f61", "pictures")
VECTORS = ("e877f61", "vectors")
_ALL = ["base.select={by: accuracy, within: 0}", "base.data.split_by=position", "base.weigh_columns=false"]
_SEARCH = ["search.asha.grace=0.1", "search.score=best", "search.folds=1"]
_CYCLES = "axes.variant.encoder.optim.cycles=15"
OLD_DEFAULTS = {
    FIRST: [*_ALL, *_SEARCH, _CYCLES],
    SECOND: [*_ALL, _CYCLES, "axes.variant.features.optim.lr=0.001", "axes.variant.features.head_scale=1"],
    VECTORS: [*_ALL, *_SEARCH, "base.head_scale=1"],
}


class Old:
    """One study of an old project."""

    def __init__(self, case, folder):
        self.case, self.folder = case, old_project(case[0], folder)
        self.out = self.folder / "results"
        self.directory = self.out / "studies" / case[1]

    def study(self, *overrides):
        return load_study(self.folder / f"{self.case[1]}.yaml", [*OLD_DEFAULTS[self.case], *overrides])

    def new_jobs(self, *overrides):
        return plan_study(self.study(*overrides), self.out).total.new_jobs

    def jobs(self):
        return {job for job in self.out.glob("*/*") if job.parent.name not in ("studies", ".leases")}

    def add_comments(self):
        for file in self.folder.glob("*.py"):
            file.write_text(f"# A remark.\n\n{file.read_text()}")

    def edit(self, old, new):
        (self.folder / "mine.py").write_text((self.folder / "mine.py").read_text().replace(old, new))


@pytest.fixture
def old(request, tmp_path):
    return Old(request.param, tmp_path / "project")


def of(*cases):
    return pytest.mark.parametrize("old", cases, indirect=True, ids="-".join)


def assert_same_numbers(report, earlier):
    for name in ("runs.csv", "table.csv"):
        before = pd.read_csv(earlier / name)
        pd.testing.assert_frame_equal(pd.read_csv(report / name)[before.columns], before)


@of(FIRST, SECOND, VECTORS)
@pytest.mark.usefixtures("no_plots")
def test_it_and_its_bundle_report_the_same_numbers(old, tmp_path):
    earlier = shutil.move(old.directory / "report", tmp_path / "earlier")
    records = {file: file.read_bytes() for file in old.out.rglob("*.json")}
    assert report_study(old.directory).complete
    assert_same_numbers(old.directory / "report", earlier)
    made = bundle_study(old.directory, tmp_path / "bundle")
    assert made.plugins == ["mine.py"]
    assert records == {file: file.read_bytes() for file in records}

    shutil.rmtree(old.folder)
    assert report_study(made.directory).complete
    assert_same_numbers(Path(made.study_dir, "report"), earlier)


@of(FIRST, SECOND, VECTORS)
def test_with_its_old_defaults_it_has_no_new_work_even_after_pruning(old):
    assert old.new_jobs() == 0
    jobs = old.jobs()
    unused = shutil.copytree(next(old.out.glob("runs/*")), old.out / "runs/0123456789abcdef")
    prune_store(old.out, remove=True)
    assert old.jobs() == jobs and not unused.exists()
    assert old.new_jobs() == 0


@of(FIRST, SECOND, VECTORS)
def test_its_runs_are_not_taken_for_those_of_todays_defaults(old):
    assert plan_study(old.folder / f"{old.case[1]}.yaml", old.out).total.cached_runs == 0


@of(FIRST, SECOND, VECTORS)
def test_the_lines_that_plan_prints_keep_all_its_runs(old):
    file = old.folder / f"{old.case[1]}.yaml"
    [notice] = [each for each in plan_study(file, old.out).warnings if each.startswith("the default of")]
    added = yaml.safe_load(notice.partition("\n")[2])
    file.write_text(json.dumps(merged(yaml.safe_load(file.read_text()), added)))
    assert plan_study(file, old.out).total.new_jobs == 0


@of(FIRST, SECOND, VECTORS)
def test_each_cell_exports_the_model_that_was_scored(old):
    runs = pd.read_csv(old.directory / "report/runs.csv").query("role == 'final'")
    images, labels = held_out(old.folder, old.case == VECTORS)
    if old.case != FIRST:
        old.add_comments()
    for row in runs.to_dict("records"):
        file, _ = export_model(old.directory, cell=row.get("variant"))
        with torch.no_grad():
            right = Exported.load(Path(file)).module(images).argmax(1) == labels
        assert 100 * right.float().mean().item() == pytest.approx(row["test_acc"])


@of(FIRST, SECOND)
def test_its_bundle_reuses_the_runs_of_a_plug_in_whose_comment_was_made_anonymous(old, tmp_path, monkeypatch):
    monkeypatch.setattr(Anonymiser, "code", lambda self, source: b"# Anonymous.\n" + source)
    bundle = Path(bundle_study(old.directory, tmp_path / "bundle").directory)
    shutil.move(old.folder / "photos", bundle)
    for file in old.folder.glob("*.csv"):
        shutil.move(file, bundle)
    shutil.rmtree(old.folder)
    assert Path(export_model(bundle, cell="plug-in")[0]).is_file()
    study = load_study(bundle / "study.yaml", OLD_DEFAULTS[old.case])
    assert plan_study(study, bundle).total.new_runs == 0


@of(SECOND)
def test_a_plug_in_that_is_gone_exports_from_its_stored_copy(old):
    for file in old.folder.glob("*.py"):
        file.unlink()
    assert Path(export_model(old.directory, cell="plug-in")[0]).is_file()


@of(FIRST, SECOND)
def test_it_gives_its_suspects(old):
    assert len(find_suspects(old.directory, "plug-in").suspects.ranked) >= 47


@of(FIRST)
def test_its_records_get_the_fields_that_they_lack(old):
    store, manifest = open_study(old.directory)
    environment = store.folder("runs", manifest.cells[0].runs[-1].key).read_json("environment.json")
    [key] = run(tiny_study({"epochs": 1}), old.folder / "new").runs["key"]
    assert (
        environment.keys()
        >= Store(old.folder / "new").folder("runs", key).read_json("environment.json").keys()
    )
    assert environment["precision"] == "float32"
    suspects = store.folder("studies", "pictures").read_json("suspects.json")
    assert suspects.keys() >= {"keys", "names", "columns", *Suspects.__annotations__} - {"ranked"}
    ranked = pd.DataFrame(suspects["columns"])
    assert ranked["flagged"].equals(ranked["label"] != ranked["suggested"])


@of(SECOND)
def test_its_results_get_the_size_of_the_test_set(old):
    store, manifest = open_study(old.directory)
    result = store.folder("runs", manifest.cells[0].runs[-1].key).result().as_json()
    assert [result[f"test/{name}"] for name in ("rows", "classes", "rarest")] == [30, 3, 10]


@of(SECOND, VECTORS)
def test_a_plug_in_s_runs_are_found_through_its_stored_copy_unless_its_code_changed(old):
    old.add_comments()
    assert old.new_jobs() == 0
    if old.case == SECOND:  # a new name would have no trials to keep
        assert old.new_jobs("name=other") == 0
    old.edit("0.1", "0.2")
    assert old.new_jobs() > 0


@pytest.mark.parametrize(
    ("old", "has_copy"), [(FIRST, False), (SECOND, True), (SECOND, False)], indirect=["old"]
)
def test_a_plug_in_s_runs_are_still_found_after_the_study_has_run_without_it(old, has_copy):
    if not has_copy:  # as for a plug-in in an installed library
        (old.directory / "plugins.json").unlink(missing_ok=True)
    file = old.folder / "pictures.yaml"
    whole = file.read_text()
    file.write_text(whole.partition("    plug-in:")[0])
    assert run(old.study("search=null", "base.epochs=1"), old.out).complete
    file.write_text(whole)
    assert json.loads((old.directory / "manifest.json").read_bytes())["format"] == FORMAT
    if has_copy or old.case == FIRST:  # that run has seen the code of the first release's plug-in
        old.add_comments()
    assert old.new_jobs() == 0


@of(FIRST, VECTORS)
def test_it_grows_and_a_worker_agrees_on_its_keys(old):
    grown = old.study("seeds=[0, 1]")
    plan = Plan(grown, Store(old.out))
    setup, planned = WorkerSetup.of(plan), plan.cells[-1]
    loader.use_digests({})  # as in a new process
    with loader.pinned({}):
        WorkerSetup.model_validate_json(setup.model_dump_json()).enter()
        assert planned.finals[1].key_for(planned.data) == planned.finals[1].key
    before = old.jobs()
    assert run(grown, old.out).complete
    assert len(old.jobs() - before) == len(plan.cells)


@of(SECOND)
def test_an_old_store_leaves_no_mark_on_the_keys_of_a_new_one(old, tmp_path):
    def key(out):
        return Plan(old.study(), Store(out)).cells[-1].finals[0].key

    assert key(tmp_path / "new") != key(old.out)
    assert key(old.out) != key(tmp_path / "new")


@of(FIRST)
def test_its_trials_can_be_kept_after_a_wider_search_and_pruning(old):
    wider = "search.space.optim.lr={log: [0.001, 1]}"
    assert run(old.study(wider, "search.trials=1"), old.out).complete
    prune_store(old.out, remove=True)
    plan = Plan(old.study(wider, "search.keep=true"), Store(old.out))
    assert [len(planned.searches[0].kept) for planned in plan.cells] == [3, 3]
