"""`prune` never removes what a user's study file needs, and still frees the rest."""

import errno
import json
import random
import shutil

import pytest
from support import cli, run, tiny_study
from unread_reports import unread_reports  # noqa: F401

from study import embed_study, load_study, plan_study, prune_store
from study.store.local_files import LocalFiles
from trainables.methods.gce import GCE
from trainables.methods.registry import METHODS


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results"


def document(rate=0.01, **base):
    return tiny_study(
        {"epochs": 1, "data.limit": 64, "network": {"name": "mlp", "width": 1}, "optim.lr": rate, **base}
    )


def written(file, rate=0.01, **base):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(document(rate, **base)))
    return file


def run_at(source, out, rate):
    return run(load_study(source, [f"base.optim.lr={rate}"]), out)


def rates_after_pruning(out):
    prune_store(out, remove=True)
    return sorted(json.loads(file.read_text())["optim"]["lr"] for file in out.glob("runs/*/config.json"))


@pytest.mark.parametrize("kind", ["file", "mapping", "moved", "invalid"])
def test_runs_with_set_leave_the_study_s_own_runs_and_the_last_ones(tmp_path, out, kind):
    source = document() if kind == "mapping" else written(tmp_path / "s.yaml")
    run(source, out)
    run_at(source, out, 0.02)
    run_at(source, out, 0.03)
    if kind == "moved":
        source.rename(tmp_path / "moved.yaml")
    if kind == "invalid":  # it is being edited, so any of its earlier runs may be meant
        source.write_text("name: [")
    assert rates_after_pruning(out) == ([0.01, 0.02, 0.03] if kind == "invalid" else [0.01, 0.03])


def test_an_edit_that_was_run_frees_the_earlier_runs_also_after_a_renaming(tmp_path, out):
    run(written(tmp_path / "a.yaml"), out)
    run((tmp_path / "a.yaml").rename(tmp_path / "b.yaml"), out)
    run(written(tmp_path / "b.yaml", 0.02), out)
    assert rates_after_pruning(out) == [0.02]


def test_a_file_keeps_runs_that_only_set_or_a_deleted_study_has_trained(tmp_path, out):
    file = written(tmp_path / "s.yaml")
    run(document() | {"name": "other"}, out)
    shutil.rmtree(out / "studies/other")
    run_at(file, out, 0.02)
    run_at(file, out, 0.03)
    assert rates_after_pruning(out) == [0.01, 0.03]


def test_two_files_with_one_text_each_keep_their_runs(tmp_path, out):
    first, second = written(tmp_path / "a/s.yaml"), written(tmp_path / "b/s.yaml")
    run(first, out)
    run(second, out)
    run(written(second, 0.02), out)
    assert rates_after_pruning(out) == [0.01, 0.02]


def test_features_that_only_embed_made_stay_as_long_as_their_file(tmp_path, out):
    file = written(tmp_path / "s.yaml", features={})
    embed_study(file, tmp_path / "features.npz", out, quiet=True)
    assert prune_store(out).unused == []
    file.unlink()
    assert [each.kind for each in prune_store(out).unused] == ["features"]


def test_a_plug_in_whose_edit_was_undone_keeps_its_runs(tmp_path, out):
    code = "from trainables.methods.gce import GCE\nclass Mine(GCE):\n    number = {}\n"
    file = written(tmp_path / "s.yaml", method="mine.py:Mine")
    for number in (1, 2, 3):
        (tmp_path / "mine.py").write_text(code.format(number))
        run(file, out)
    (tmp_path / "mine.py").write_text(code.format(1))
    assert len(rates_after_pruning(out)) == 2
    assert plan_study(file, out).total.new_jobs == 0


@pytest.mark.parametrize("edit", [{}, {"seeds": [0]}])
def test_runs_that_a_changed_default_set_aside_stay_until_the_next_edit(tmp_path, out, monkeypatch, edit):
    file = written(tmp_path / "s.yaml", method="gce")
    before = run(file, out).runs["key"].item()
    monkeypatch.setitem(METHODS, "gce", type("GCE", (GCE,), {"defaults": {"optim": {"momentum": 0.123}}}))
    file.write_text(json.dumps(document(method="gce") | edit))
    after = run(file, out).runs["key"].item()
    assert "a default changed" in prune_store(out, remove=True).notes[0]
    assert before != after and {each.name for each in out.glob("runs/*")} == {before, after}
    run(written(file, 0.02, method="gce"), out)
    assert rates_after_pruning(out) == [0.02]


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_edits_and_runs_lets_prune_add_work_to_a_file(tmp_path, out, seed):
    chance, rates = random.Random(seed), [0.01, 0.02, 0.03, 0.04]
    files = [written(tmp_path / f"{name}.yaml") for name in "ab"]
    for file in files:
        run(file, out)
    for _ in range(8):
        file = chance.choice(files)
        if chance.random() < 0.5:
            run(written(file, chance.choice(rates)), out)
        else:
            run_at(file, out, chance.choice(rates))
        written(chance.choice(files), chance.choice(rates))
        before = [plan_study(each, out).total.new_jobs for each in files]
        prune_store(out, remove=True)
        assert [plan_study(each, out).total.new_jobs for each in files] == before


def test_prune_frees_a_disk_on_which_nothing_can_be_written(tmp_path, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(written(tmp_path / "s.yaml"), out)
    run(written(tmp_path / "s.yaml", 0.02), out)
    monkeypatch.setattr(LocalFiles, "write", refuse)
    assert cli("prune", out, "--yes").exit_code == 0
    assert len(list(out.glob("runs/*"))) == 1
