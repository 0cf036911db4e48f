"""Arrays, tensors and DataFrames that a program gives in memory."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from support import run, tiny_study

from study import (
    StudyError,
    bundle_study,
    export_model,
    find_suspects,
    load_study,
    plan_study,
    predict_images,
    prune_store,
)
from study.execution.worker_setup import WorkerSetup
from study.jobs.run import run_key
from study.on_ray.submit import stage
from study.planning.plan import Plan
from study.store.folders import Store

pytestmark = pytest.mark.usefixtures("no_plots")

Y = np.arange(120) % 3
X = (3 * np.eye(5)[Y] + np.random.default_rng(0).normal(size=(120, 5))).round(1).astype(np.float32)
NAMES = np.array(["ant", "bee", "cat"])
FRAME = pd.DataFrame(X, columns=list("abcde"))


def study_of(**data):
    return tiny_study() | {"base": {"data": {"dataset": "arrays", **data}, "method": "probe"}}


def keys_of(study):
    return [run_key(each.config, each.config.data.find_examples(), 0) for each in load_study(study).cells]


@pytest.fixture
def key_in_a_file(tmp_path):
    def key(**arrays):
        np.savez(tmp_path / "x.npz", **arrays)
        return keys_of(study_of(path=tmp_path / "x.npz"))

    return key


@pytest.fixture
def lose_cache(tmp_path, monkeypatch):
    """Acts as another machine from then on."""

    def lose():
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        monkeypatch.setenv("NOISESTUDY_CACHE", str(tmp_path / "cache"))

    return lose


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": NAMES[Y]},
        {"X_train": np.asfortranarray(X), "y_train": NAMES[Y].astype(object)},
        {"x": X.tolist(), "y": Y.tolist(), "classes": ["ant", "bee", "cat"]},
        {"x": torch.tensor(X, requires_grad=True), "y": torch.tensor(Y), "classes": NAMES},
        {"x": FRAME, "y": pd.Series(NAMES[Y], dtype="category")},
        {"x": FRAME.astype({"a": "Float64"}), "y": pd.DataFrame({"label": NAMES[Y]})},
    ],
)
def test_each_form_has_the_key_of_the_same_arrays_in_a_file(key_in_a_file, arrays):
    assert keys_of(study_of(**arrays)) == key_in_a_file(x=X, y=NAMES[Y])


def test_every_array_of_a_file_may_be_given_at_any_size(key_in_a_file):
    x, y = np.random.default_rng(0).integers(256, size=(1200, 32, 32, 3), dtype=np.uint8), np.arange(1200) % 3
    arrays = {"x": x[:1000], "y": y[:1000], "y_true": y[1:1001], "groups": np.arange(1000) // 2}
    arrays |= {"x_val": x[1000:1100], "y_val": y[:100], "x_test": x[1100:], "y_test": y[:100]}
    study = study_of(**arrays, paths=[Path(f"{row}.png") for row in range(1000)])
    assert keys_of(study) == key_in_a_file(**arrays)
    assert load_study(study).cells[0].config.data.find_examples().name[7] == "7.png"


def test_a_test_frame_s_columns_are_taken_by_name(key_in_a_file):
    study = study_of(x=FRAME[:90], y=Y[:90], x_test=FRAME[list("edcba")][90:], y_test=Y[90:])
    assert keys_of(study) == key_in_a_file(x=X[:90], y=Y[:90], x_test=X[90:], y_test=Y[90:])


@pytest.mark.parametrize(
    "axes",
    [
        {"labels": {"first": {}, "second": {"data.y": Y[::-1]}}},
        {
            "labels": {
                "first": {},
                "second": {"data": {"dataset": "arrays", "x": X, "y": Y[::-1]}},
            }
        },
        {"data.y": [Y, Y[::-1]]},
    ],
)
def test_an_arm_may_replace_an_array(key_in_a_file, axes):
    expected = key_in_a_file(x=X, y=Y) + key_in_a_file(x=X, y=Y[::-1])
    assert keys_of(study_of(x=X, y=Y) | {"axes": axes}) == expected


def test_a_later_edit_of_an_array_does_not_reach_a_loaded_study(key_in_a_file):
    cell = load_study(study_of(x=(x := X.copy()), y=Y)).cells[0]
    x += 1
    assert [run_key(cell.config, cell.config.data.find_examples(), 0)] == key_in_a_file(x=X, y=Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": FRAME.assign(town="Oslo")}, "column 'town' of x does not hold numbers"),
        ({"x": FRAME.assign(day=pd.Timestamp(0))}, "column 'day' of x does not hold numbers"),
        ({"x": FRAME.astype("Float64").mask(FRAME.index.to_series() == 7, axis=0)}, "NaN, first in row 7"),
        ({"x": FRAME, "x_test": FRAME[["a"]], "y_test": Y}, "only one of x and x_test has the column 'b'"),
        ({"y": [*NAMES[Y[1:]], np.nan]}, "y lacks a value in row 119"),
        ({"y": pd.Series([None, *NAMES[Y[1:]]])}, "y lacks a value in row 0"),
        ({"y": Y[1:]}, "x has 120 rows, but y has 119"),
        ({"x": X[:0], "y": Y[:0]}, "x has no rows"),
        ({"y": None}, "needs arrays named x and y"),
        ({"x": [[1, 2], [3]]}, "do not make one array"),
        ({"x": scipy.sparse.csr_array(X)}, "x is sparse"),
        ({"x": np.ma.masked_less(X, 0)}, "masked values"),
        ({"x": "x.npy"}, "names an .npz file in data.path"),
        ({"features": X}, "the inputs are x"),
        ({"X": X}, "could be x"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(tmp_path, arrays, message):
    with pytest.raises(StudyError, match=message):
        plan_study(study_of(**{"x": X, "y": Y} | arrays), tmp_path)


def test_they_travel_through_the_store_and_stay_out_of_a_bundle(tmp_path, lose_cache):
    study, out = study_of(x=X, y=NAMES[Y]), tmp_path / "out"
    assert run(study, out).complete
    setup, stored = WorkerSetup.of(Plan(loaded := load_study(study), Store(out))), out / "studies/tiny"
    assert not prune_store(out, remove=True).unused
    lose_cache()
    setup.enter()
    assert len(loaded.cells[0].config.data.find_examples()) == 120
    lose_cache()
    find_suspects(stored)
    assert (stored / "report/suspects.csv").is_file()
    lose_cache()
    np.save(tmp_path / "x.npy", X)
    predicted = predict_images(export_model(stored, tmp_path / "m.pt2")[0], tmp_path / "x.npy")
    assert (predicted["label"] == NAMES[Y]).mean() > 0.9
    lose_cache()
    assert plan_study(stored / "study.yaml", out).total.new_runs == 0

    bundle_study(stored, tmp_path / "bundle")
    assert not list((tmp_path / "bundle").rglob("*.npy"))
    lose_cache()
    with pytest.raises(StudyError, match="gave in memory, and is not on this machine"):
        load_study(tmp_path / "bundle/study.yaml")

    run(study_of(x=X, y=Y), out)
    prune_store(out, remove=True)
    assert len(list(out.glob("arrays/*/*"))) == 2  # the first labels went with their run


def test_they_are_sent_with_a_submitted_study(tmp_path, lose_cache):
    expected = keys_of(study := study_of(x=X, y=Y))
    stage(load_study(study), study, [], tmp_path / "sent")
    lose_cache()
    assert keys_of(tmp_path / "sent/study.yaml") == expected
