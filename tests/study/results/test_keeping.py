"""`bundle` and `prune`, and one report over several studies."""

import json
import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from support import FIXTURES, cli, data_config, run, tiny_study
from unread_reports import skip_reports, unread_reports  # noqa: F401

from study import StudyError, bundle_study, plan_study, prune_store, report_studies, report_study
from study.keeping.usage import Inventory
from study.models.best_cell import choose
from study.store.folders import Folder, Store
from study.store.leases import leased

PLUGIN = """
from helper import VERSION
from trainables.methods.registry import METHODS


class Mine(METHODS["ce"]):
    version = VERSION
"""
UNUSED = "0123456789abcdef"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A project whose store has four studies, and the work of a fifth that was deleted."""
    project = tmp_path_factory.mktemp("project")
    (project / "code").mkdir()
    (project / "code/mine.py").write_text(PLUGIN)
    (project / "code/helper.py").write_text("VERSION = 1")
    (project / "files").mkdir()
    frozen = {"pretrain": {"epochs": 1}, "features": {}}
    common = {"seeds": [0, 1], "table": {"baseline": {"v": "CE"}}}
    studies = {
        "main": ({}, {"CE": {}, "Mine": {"method": "../code/mine.py:Mine"}, "Frozen": frozen}, common),
        "more": ({}, {"GCE": {"method": "gce"}}, {"seeds": [0, 1]}),
        "noisier": ({"noise.rate": 0.8}, {"ELR": {"method": "elr"}}, {"seeds": [0, 1]}),
        "again": ({}, {"CE": {}, "GCE": {"method": "gce"}}, common),
        "gone": ({}, {"Frozen": frozen | {"pretrain.temperature": 0.7}}, {"theory": {"jacobian": None}}),
    }
    with pytest.MonkeyPatch.context() as patch:
        skip_reports(patch)
        for name, (base, arms, rest) in studies.items():
            document = tiny_study({"epochs": 1, **base}, name=name, axes={"v": arms}, **rest)
            (project / f"files/{name}.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
            if name == "gone":
                kept = folders(project / "out")
            assert run(project / f"files/{name}.yaml", project / "out").complete
    shutil.rmtree(project / "out/studies/gone")
    return project, kept


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made[0] / "out", tmp_path / "out")


@pytest.fixture
def released(tmp_path):
    """The first release's store, with another study's search and run in it."""
    out = shutil.copytree(FIXTURES / "store-1", tmp_path / "released")
    shutil.copytree(out / "runs/9764a62f6bd57190", out / "runs" / UNUSED)
    Store(out).folder("searches", UNUSED[::-1]).write_json("trials.json", {"draws": [{"optim.lr": 0.1}]})
    return out


def folders(out):
    return {path.relative_to(out).as_posix() for path in out.glob("*/*") if len(path.name) == 16}


def contents(out):
    return {
        path: path.read_bytes()
        for path in out.rglob("*")
        if path.is_file() and not path.name.endswith(".lock")
    }


def unused(out, **options):
    return {each.path for each in prune_store(out, **options).unused}


@pytest.mark.usefixtures("no_plots")
def test_a_moved_bundle_gives_the_same_table_without_the_store_or_the_plug_in(made, out, tmp_path):
    before = report_study(out / "studies/main")
    assert cli("bundle", out / "studies/main", "--to", tmp_path / "bundle").exit_code == 0
    table = (out / "studies/main/report/table.tex").read_bytes()
    shutil.rmtree(out)
    moved = (tmp_path / "bundle").rename(tmp_path / "moved")
    shutil.rmtree(moved / "studies/main/report")
    hidden = (made[0] / "code").rename(tmp_path / "hidden")
    try:
        after = report_study(moved)
        chosen = choose(moved, "Mine")  # as `export` does
        assert chosen.predictor(chosen.runs[0])(torch.rand(2, 1, 8, 8)).shape == (2, 10)
        assert plan_study(moved / "study.yaml", moved).total.new_jobs == 0
    finally:
        hidden.rename(made[0] / "code")
    assert after.text == before.text
    assert Path(after.report, "table.tex").read_bytes() == table
    assert {path.name for path in moved.glob("runs/*")} == set(before.runs["key"])
    assert [path.name for path in moved.glob("studies/*")] == ["main"]
    assert next(moved.glob("plugins/*/mine.py")).read_text() == PLUGIN
    assert f"\npandas=={pd.__version__}\n" in (moved / "requirements.txt").read_text()
    assert unused(moved) == set()


def test_a_bundle_takes_no_folder_of_the_user_s_and_finishes_one_that_was_cut_short(
    out, tmp_path, monkeypatch
):
    with pytest.raises(StudyError, match="not empty"):
        bundle_study(out / "studies/main", tmp_path)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("study.keeping.bundle._requirements", lambda _: 1 / 0)
        bundle_study(out / "studies/more", tmp_path / "bundle")
    with pytest.raises(StudyError, match="unfinished bundle"):
        report_study(tmp_path / "bundle")
    assert bundle_study(out / "studies/more", tmp_path / "bundle").runs == 2
    with pytest.raises(StudyError, match="not empty"):
        bundle_study(out / "studies/more", tmp_path / "bundle")


def test_prune_lists_first_and_then_removes_exactly_what_the_deleted_study_added(made, out):
    extra, before = folders(out) - made[1], contents(out)
    assert {path.partition("/")[0] for path in extra} == {"runs", "encoders", "features", "theory"}
    listing = cli("prune", out).output
    assert all(path in listing for path in extra) and "--yes" in listing
    assert contents(out) == before
    assert prune_store(out).size == sum(
        len(text) for file, text in before.items() if any(each in str(file) for each in extra)
    )
    assert cli("prune", out, "--yes").exit_code == 0
    assert folders(out) == made[1]
    assert plan_study(made[0] / "files/main.yaml", out).total.new_jobs == 0


def test_the_first_release_s_search_is_found_by_its_draws(released, tmp_path):
    own = folders(FIXTURES / "store-1")
    bundle_study(released / "studies/kept", tmp_path / "bundle")
    prune_store(released, remove=True)
    assert folders(released) == folders(tmp_path / "bundle") == own
    assert report_study(tmp_path / "bundle").text == report_study(released / "studies/kept").text


@pytest.mark.usefixtures("no_plots")
def test_prune_spares_earlier_trials_and_an_ablation_s_bundle_has_its_ticks(tmp_path):
    def study(rates):
        search = {"trials": 2, "space": {"optim.lr": {"choice": rates}}, "asha": None, "keep": True}
        search |= {"tune_in": {"ablation": "full"}}
        ablate = {"adding": {"momentum": {"optim.momentum": 0}}}
        return tiny_study({"epochs": 1}, ablate=ablate, search=search, table={"maths": {"momentum": "m"}})

    first = run(study([0.01, 0.02]), tmp_path / "out").runs.query("role == 'search'")
    result = run(study([0.02, 0.03]), tmp_path / "out")
    prune_store(tmp_path / "out", remove=True)
    assert [(tmp_path / "out/runs" / key).exists() for key in first["key"]] == [True, True]
    assert plan_study(study([0.02, 0.03]), tmp_path / "out").total.new_jobs == 0
    bundled = report_study(bundle_study(result.directory, tmp_path / "bundle").directory)
    assert bundled.text == result.text
    rows = [
        line.split("|")[1:3] for line in Path(bundled.report, "table.md").read_text("utf-8").splitlines()[:4]
    ]
    assert [[each.strip() for each in rows[line]] for line in (0, 2, 3)] == [
        ["ablation", "$m$"],
        ["none", ""],
        ["full", "✓"],
    ]


def test_work_that_a_killed_search_had_not_recorded_is_kept(released):
    file = released / "studies/kept/manifest.json"
    manifest = json.loads(file.read_bytes())
    for entry in manifest["cells"][0]["runs"]:
        entry |= {"key": None, "encoder": None, "values": {}}
    file.write_text(json.dumps(manifest))
    config = released / "runs" / UNUSED / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"seed": 5}))
    assert unused(released) == {f"runs/{UNUSED}"}
    assert "is unfinished" in prune_store(released).notes[0]


def test_later_looks_scores_and_finished_trials_that_were_dropped_are_kept(released):
    file, final = released / "studies/kept/manifest.json", "9764a62f6bd57190"
    manifest = json.loads(file.read_bytes())
    for key in (final, UNUSED):
        (Store(released).folder("scores", key) / UNUSED).write_json("scores.json", [])
    everything = {f"scores/{UNUSED}", f"runs/{UNUSED}", f"searches/{UNUSED[::-1]}"}
    assert unused(released) == everything
    dropped = {"key": UNUSED, "search": UNUSED[::-1], "stage": "finetune", "task": "", "values": {}}
    file.write_text(json.dumps(manifest | {"dropped_trials": [dropped]}))
    assert unused(released) == set()
    (released / "runs" / UNUSED / "result.json").unlink()
    assert unused(released) == everything
    manifest["cells"][0]["later"] = [{"role": "final", "seed": 7, "key": UNUSED}]
    file.write_text(json.dumps(manifest))
    assert unused(released) == {f"searches/{UNUSED[::-1]}"}


@pytest.mark.parametrize("manifest", [None, b"", b'{"cells": [', b"[]", b"null", b'{"format": 99}', b"{}"])
def test_nothing_is_removed_if_a_manifest_cannot_be_read(released, manifest):
    file = released / "studies/kept/manifest.json"
    file.unlink() if manifest is None else file.write_bytes(manifest)
    before = contents(released)
    result = cli("prune", released, "--yes")
    assert (result.exit_code, "nothing is removed" in result.output) == (2, True)
    assert contents(released) == before


def test_nothing_is_removed_while_a_study_starts(released):
    with leased(Store(released), "new"):
        assert len(unused(released)) == 2
        with pytest.raises(StudyError, match=r"a study is starting .* nothing is removed"):
            prune_store(released, remove=True)
    assert len(unused(released)) == 2


def test_what_is_not_ours_alone_is_kept(released, tmp_path):
    (released / "runs" / UNUSED / "notes.txt").write_text("mine")
    Store(released).folder("runs", "my experiment").write("config.json", b"{}")
    shared = (released / "searches").rename(tmp_path / "shared")
    (released / "searches").symlink_to(shared)
    (released / "studies/old").mkdir()
    (released / "studies/kept").rename(released / "studies/old/kept")
    found = prune_store(released, remove=True)
    assert found.unused == [] and len(found.notes) == 2
    with pytest.raises(StudyError, match="is not a store"):
        prune_store(released / "runs", remove=True)


def test_every_file_that_a_job_writes_is_known_to_its_kind(out, released):
    for store in (out, released):
        for stored in Inventory(Store(store)).folders:
            assert all(map(stored.is_ours, stored.sizes)), stored
    [stored] = [each for each in Inventory(Store(released)).folders if each.path == f"runs/{UNUSED}"]
    assert stored.is_ours(f".weights.pt.{UNUSED * 2}")
    assert not any(map(stored.is_ours, ["measures.json", "mine/config.json", "weights.pt.old"]))


def test_a_prune_that_is_killed_at_any_file_leaves_each_job_whole_or_not_run(made, out, monkeypatch):
    whole = {path: set(Store(out / path).root.files()) for path in folders(out)}
    [encoder] = [path for path in folders(out) - made[1] if path.startswith("encoders")]
    remove, steps = Folder.remove, []

    def check_then_remove(folder, name):
        left = {path: set(Store(out / path).root.files()) for path in whole}
        assert all(
            left[path] == whole[path] for path in left if "result.json" in left[path] or path in made[1]
        )
        assert left[encoder] == whole[encoder] or not any(
            left[path] for path in whole.keys() - made[1] - {encoder}
        )
        steps.append(name)
        remove(folder, name)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "remove", check_then_remove)
        patch.setattr(Folder, "remove_if_empty", lambda folder: None)
        prune_store(out, remove=True)
    assert len(steps) > 20


def test_a_study_trains_again_what_a_killed_prune_left_in_part(made, out):
    for stored in prune_store(out).unused:
        if stored.kind != "encoders":
            for name in stored.results_first()[:2]:
                stored.folder.remove(name)
    assert run(made[0] / "files/gone.yaml", out).complete


def test_only_our_old_caches_are_removed(released, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    monkeypatch.setenv("NOISESTUDY_CACHE", str(cache))
    digits = data_config(dataset="digits").find_examples().file.path.parent
    ours = [f"decoded/images-{UNUSED}/pixels", f"features/{UNUSED}/a.npy", f"decoded/arrays/{UNUSED * 2}.npy"]
    theirs = ["datasets/mnist/train.npy", f"decoded/files-{UNUSED}/notes.txt", "decoded/mine/a.npy"]
    for name in ours + theirs:
        Store(cache).root.write(name, b"12345")
    for path in cache.rglob("*"):
        os.utime(path, (time.time() - 40 * 86400,) * 2)
    assert prune_store(released, cache_days=50).caches == []
    assert digits in [each.path for each in prune_store(released).caches]
    data_config(dataset="digits").find_examples()
    assert [each.size for each in prune_store(released, remove=True).caches] == [5, 5, 5]
    assert [(cache / name).exists() for name in ours + theirs] == [False] * 3 + [True] * 3
    assert list(digits.glob("*.npz")) and list(digits.glob("*.inputs"))


def test_bundle_and_prune_on_s3(released, bucket, monkeypatch):
    monkeypatch.setattr("study.store.leases.RENEW_SECONDS", 0.05)
    made = bundle_study(released / "studies/kept", bucket)
    Store(bucket).folder("runs", UNUSED).write("weights.pt", b"123")
    found = prune_store(bucket, remove=True)
    assert [(each.path, each.size) for each in found.unused] == [(f"runs/{UNUSED}", 3)]
    assert Store(bucket).folder("runs", UNUSED).files() == []
    assert report_study(made.directory).text == report_study(released / "studies/kept").text


def together(out, *names):
    return report_studies([out / "studies" / name for name in names], out.parent / "together")


@pytest.mark.usefixtures("no_plots")
def test_studies_on_one_task_share_a_table_and_a_baseline(out):
    result = together(out, "main", "more")
    assert result.table["v"].tolist() == ["CE", "Mine", "Frozen", "GCE"] and "study" not in result.table
    scores = result.runs.groupby("v")["test_acc"].agg(list)
    gain = result.findings.differences.set_index("v").loc["GCE"]
    alone = report_study(out / "studies/again").findings.differences.iloc[0]  # the same runs, in one study
    assert gain["difference"] == pytest.approx((sum(scores["GCE"]) - sum(scores["CE"])) / 2)
    assert gain["low"] < gain["high"] and gain[["low", "high"]].tolist() == alone[["low", "high"]].tolist()
    assert pd.read_csv(Path(result.report, "curves.csv"))["v"].nunique() == 4


def test_a_study_under_other_noise_is_named_and_never_paired(out):
    result = together(out, "main", "noisier")
    assert result.table["study"].tolist() == ["main"] * 3 + ["noisier"]
    assert result.findings.differences["v"].tolist() == ["Mine", "Frozen"]
    assert result.table["difference"].isna().tolist() == [True, False, False, True]


@pytest.mark.usefixtures("no_plots")
def test_labels_that_collide_get_a_study_column_and_their_own_baseline(out, released):
    result = together(out, "main", "again")
    assert result.table[["study", "v"]].to_numpy().tolist()[-2:] == [["again", "CE"], ["again", "GCE"]]
    assert result.findings.design.baseline_of(("again", "GCE")) == ("again", "CE")
    mixed = cli("report", out / "studies/more", released / "studies/kept", "--to", out.parent / "mixed")
    assert mixed.exit_code == 0
    assert pd.read_csv(out.parent / "mixed/table.csv")["v"].tolist() == ["GCE", "–"]
    assert "add --to" in cli("report", out / "studies/more", out / "studies/main").output
    with pytest.raises(StudyError, match="given twice"):
        together(out, "main", "main")
