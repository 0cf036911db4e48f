"""Whole studies, run in this process."""

import json

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import cli, run, same_tensors, stored_weights, tiny_study, write_mnist
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from study import StudyError, plan_study, run_study
from study.store.folders import Store
from study.store.job_files import StoreJournal
from study.store.leases import leased
from trainables.data.load import Truth, load
from trainables.training import finetune, pretrain

pytestmark = pytest.mark.usefixtures("no_plots")

VARIANTS = {"CE": {}, "SimCLR + ELR": {"method": "elr", "pretrain": {"epochs": 2}}}


def stamps(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("*/*/result.json")}


def test_pretraining_with_elr_resists_the_noise_that_cross_entropy_memorises(tmp_path):
    study = {
        "name": "claim",
        "base": {
            "data": "digits",
            "network": {"name": "convnet4", "width": 0.5},
            "noise": {"kind": "symmetric", "rate": 0.8},
            "epochs": 20,
        },
        "axes": {"variant": {"CE": {}, "SimCLR + ELR": {"method": "elr", "pretrain": {"epochs": 30}}}},
        "seeds": [0, 1, 2],
    }
    plain, robust = run(study, tmp_path).runs.groupby("variant")["test_acc_last"].mean()
    print(f"Last epoch: CE {plain:.1f}, SimCLR + ELR {robust:.1f}")
    assert robust - plain >= 15


def test_scrambled_truth_changes_no_weight_and_no_choice(tmp_path, monkeypatch):
    space = {"optim.lr": {"log": [0.01, 0.3]}, "pretrain.temperature": {"choice": [0.2, 0.5]}}
    study = tiny_study(axes={"v": VARIANTS}, search={"trials": 7, "space": space})
    honest = run(study, tmp_path / "honest").runs

    def scrambled(*arguments):
        given_splits, truth = load(*arguments)
        test = truth.test.relabelled(truth.test.labels.roll(1))
        return given_splits, Truth(truth.train_labels.roll(1), test)

    monkeypatch.setattr(finetune, "load", scrambled)
    monkeypatch.setattr(pretrain, "load", scrambled)
    blind = run(study, tmp_path / "blind").runs

    choices = ["key", "status", "val_acc", "selected_epoch", *space]
    pd.testing.assert_frame_equal(honest[choices], blind[choices], check_exact=True)
    assert not honest["test_acc"].equals(blind["test_acc"])
    saved = [path.parent for path in (tmp_path / "honest").glob("*/*/weights.pt")]
    assert len(saved) == 4
    for folder in saved:
        both = (
            stored_weights(tmp_path / out, folder.name, folder.parent.name) for out in ("honest", "blind")
        )
        assert same_tensors(*both)


def test_only_new_work_runs_after_an_edit(tmp_path):
    study = tiny_study(axes={"v": VARIANTS, "noise.rate": [0.2, 0.4]}, seeds=[0, 1])
    first = run(study, tmp_path)
    before = stamps(tmp_path)
    assert len(before) == 8 + 1

    pd.testing.assert_frame_equal(run(study, tmp_path).runs, first.runs)
    assert stamps(tmp_path) == before

    study["seeds"].append(2)
    total = plan_study(study, tmp_path).total
    assert (total.cached_runs, total.new_runs, total.cached_encoders, total.new_encoders) == (8, 4, 1, 0)
    grown = run(study | {"name": "renamed"}, tmp_path).runs
    assert before.items() < stamps(tmp_path).items()
    assert stamps(tmp_path).keys() - before.keys() == set(grown.loc[grown["seed"] == 2, "key"])


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 4), st.integers(0, 5))
def test_a_plan_counts_every_cell_seed_and_trial(tmp_path, rates, widths, seeds, trials):
    axes = {"noise.rate": [0.1, 0.2, 0.3][:rates], "network.width": [0.25, 0.5, 1][:widths]}
    search = {"trials": trials} if trials else None
    study = tiny_study({"pretrain": {}}, axes=axes, seeds=list(range(seeds)), search=search)
    total = plan_study(study, tmp_path).total
    assert (total.new_runs, total.new_encoders) == (rates * widths * (seeds + trials), widths)


def test_fine_tuning_starts_from_the_encoder(tmp_path):
    [row] = run(tiny_study({"pretrain": {"epochs": 2}, "freeze_encoder": True}), tmp_path).runs.itertuples()
    encoder, tuned = stored_weights(tmp_path, row.encoder, "encoders"), stored_weights(tmp_path, row.key)
    shared = [name for name in tuned if ".encoder." in name]
    assert shared
    assert all(torch.equal(encoder[name], tuned[name]) for name in shared)


def board_of(folder):
    return EventAccumulator(str(folder), purge_orphaned_data=False).Reload()


@pytest.mark.parametrize("damage", [False, True], ids=["whole checkpoint", "truncated checkpoint"])
def test_an_interrupted_run_resumes_to_the_unbroken_numbers(tmp_path, monkeypatch, damage):
    study = tiny_study({"method": "elr"}, resources={"checkpoint_seconds": 0})
    unbroken = run(study, tmp_path / "whole")
    record, trained = StoreJournal.record, []

    def record_then_interrupt(journal, curves, *arguments, **keywords):
        record(journal, curves, *arguments, **keywords)
        trained.append(len(curves))
        if trained == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(StoreJournal, "record", record_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path / "cut")
    assert "missing" in cli("report", tmp_path / "cut/studies/tiny").stdout
    if damage:
        [checkpoint] = tmp_path.glob("cut/runs/*/checkpoint.pt")
        checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    resumed = run(study, tmp_path / "cut")

    assert trained == ([1, 2, 1, 2, 3, 4] if damage else [1, 2, 3, 4])
    pd.testing.assert_frame_equal(*(each.curves.drop(columns="seconds") for each in (unbroken, resumed)))
    steps = board_of(resumed.directory / "tensorboard/base/seed 0").Scalars("val_acc")
    assert [event.step for event in steps] == [1, 2, 3, 4]
    assert not list(tmp_path.glob("cut/runs/*/checkpoint.pt"))


def test_tensorboard_has_every_term_and_setting_under_a_readable_name(tmp_path):
    result = run(tiny_study(axes={"v": VARIANTS}), tmp_path)
    board = board_of(result.directory / "tensorboard/v=SimCLR + ELR/seed 0")
    curves = result.curves[result.curves["v"] == "SimCLR + ELR"]
    for tag in ["loss/ce", "loss/elr", "val_acc", "fit/correct_labels", "fit/wrong_labels_memorised"]:
        assert [event.value for event in board.Scalars(tag)] == pytest.approx(curves[tag].tolist())
    [content] = board.PluginTagToContent("hparams").values()
    settings = HParamsPluginData.FromString(content).session_start_info.hparams
    assert settings["method.lam"].number_value == 3
    assert settings["pretrain.views.crop_area"].number_value == 0.6
    assert settings["optim.milestones"].string_value == "[0.5, 0.75]"
    [encoder] = (result.directory / "tensorboard/encoders").iterdir()
    assert {"loss/nt_xent", "knn_acc"} <= set(board_of(encoder).Tags()["scalars"])

    run(tiny_study(axes={"v": {"CE": {}}}), tmp_path)
    assert [path.name for path in (result.directory / "tensorboard").iterdir() if path.is_dir()] == ["v=CE"]


FLAKY = """
from pathlib import Path
from trainables import Method

class Flaky(Method):
    def loss(self, batch):
        if not Path(__file__).with_name("mended").exists():
            raise RuntimeError("out of luck")
        return self.network(batch.images).square().mean()
"""


def test_a_failed_or_diverged_run_stops_no_other(tmp_path):
    (tmp_path / "flaky.py").write_text(FLAKY)
    arms = {"broken": {"method": "flaky.py:Flaky"}, "wild": {"optim.lr": 1e9}, "fine": {}}
    (tmp_path / "s.yaml").write_text(json.dumps(tiny_study(axes={"v": arms})))
    command = ["run", tmp_path / "s.yaml", "--inline", "--out", tmp_path / "out"]

    failed = cli(*command)
    assert failed.exit_code == 1
    assert "RuntimeError: out of luck" in failed.stderr
    assert "Traceback" not in failed.output
    assert "1 diverged" in failed.stdout
    runs = pd.read_csv(tmp_path / "out/studies/tiny/report/runs.csv")
    assert runs["status"].tolist() == ["failed", "diverged", "done"]
    assert runs["test_acc"].notna().tolist() == [False, False, True]
    before = stamps(tmp_path / "out")

    (tmp_path / "mended").touch()
    assert cli(*command).exit_code == 0
    assert [key for key, stamp in stamps(tmp_path / "out").items() if before[key] != stamp] == [
        runs["key"][0]
    ]


def test_a_diverged_encoder_marks_its_runs(tmp_path):
    study = tiny_study({"pretrain": {"epochs": 6, "optim": {"name": "sgd", "lr": 1e20}}}, seeds=[0, 1])
    runs = run(study, tmp_path).runs
    assert runs["status"].tolist() == ["diverged"] * 2
    assert runs["error"].str.contains("its encoder").all()


def test_changed_data_is_never_served_from_the_store(tmp_path):
    (images, labels), test = write_mnist(tmp_path / "data")
    study = tiny_study({"data": {"dataset": "mnist", "root": tmp_path / "data"}, "epochs": 1})
    run(study, tmp_path / "out")
    assert plan_study(study, tmp_path / "out").total.new_runs == 0
    write_mnist(tmp_path / "data", (images[::-1], labels[::-1]), test)
    assert plan_study(study, tmp_path / "out").total.new_runs == 1


def test_status_counts_each_cell(tmp_path):
    run(tiny_study(axes={"optim.lr": [0.1, 1e9]}, seeds=[0, 1]), tmp_path)
    summary, _, *table = cli("status", tmp_path / "studies/tiny").stdout.splitlines()
    assert summary.startswith("tiny: finished, 4/4 runs")
    header, *rows = map(str.split, table)
    counts = [(row[header.index("done")], row[header.index("diverged")]) for row in rows]
    assert counts == [("2", "0"), ("0", "2")]
    assert "did you mean" in cli("status", tmp_path / "studies").stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resources": {"finetune": {"workers": 16}}}, "asks for 16 worker"),
        ({"search": {}, "base": {"data": {"validation": 0}}}, "no image is held out"),
        ({"base": {"data": {"limit": 2, "validation": 0.5}}}, "too few"),
    ],
)
def test_what_cannot_run_is_refused_before_ray_starts(tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)
    with pytest.raises(StudyError, match=message):
        run_study(tiny_study(**changes), tmp_path)
    assert not (tmp_path / "studies").exists()


def test_a_gpu_is_not_promised_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with pytest.raises(StudyError, match=r"1 GPU\(s\) each, but this machine has .* 0 GPU"):
        run_study(tiny_study(resources={"finetune": {"gpus": 1}}), tmp_path)


def test_a_second_driver_is_turned_away(tmp_path):
    with leased(Store(tmp_path), "tiny"), pytest.raises(StudyError, match="tiny is already running"):
        run(tiny_study(), tmp_path)


def test_a_store_from_a_later_release_is_refused(tmp_path):
    run(tiny_study(), tmp_path)
    [result] = tmp_path.glob("runs/*/result.json")
    result.write_text(json.dumps(json.loads(result.read_text()) | {"format": 99}))
    with pytest.raises(StudyError, match="later noisestudy"):
        run(tiny_study(), tmp_path)
