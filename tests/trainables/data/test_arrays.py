"""`dataset: arrays`: what is read from an .npz file, and what is refused."""

import pickle

import numpy as np
import pytest
import torch
from image_files import inputs_of, sides_of
from support import CPU, data_config

from study import load_study, plan_study
from study.errors import StudyError
from study.jobs.encoder import encoder_key
from study.jobs.run import run_key
from trainables.config import InputError
from trainables.data import load as loading
from trainables.data.examples import Side

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(60, 5)).astype(np.float32), np.arange(60) % 3
IMAGES = RANDOM.integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
NAMES = np.array(["ant", "bee", "cat"])


@pytest.fixture
def saved(tmp_path):
    def save(write=np.savez, **arrays):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.npz"
        write(file, **{name: each for name, each in ({"x": X, "y": Y} | arrays).items() if each is not None})
        return {"dataset": "arrays", "path": str(file)}

    return save


def read(data, **settings):
    return data_config(**data, **settings).find_examples()


def config_of(data, **base):
    return load_study({"name": "a", "base": {"data": data, **base}}).cells[0].config


def changed(array, place, value):
    copy = array.copy()
    copy[place] = value
    return copy


@pytest.mark.parametrize(
    "arrays",
    [
        {"write": np.savez_compressed},
        {"x": X.astype(np.float64)},
        {"x": np.asfortranarray(X)},
        {"x": X.astype(">f4")},
        {"y": Y.astype(np.float32)},
        {"y": Y[:, None].astype(np.uint8)},
        {"y": Y.astype(str)},
        {"y": Y.astype(bytes)},
        {"x": None, "y": None, "X_train": X, "y_train": Y},
    ],
)
def test_each_way_of_saving_gives_the_same_data(saved, arrays):
    data = read(saved(**arrays))
    assert np.array_equal(inputs_of(data), X) and np.array_equal(data.given, Y)
    assert data.fingerprint == read(saved()).fingerprint and not data.notes


@pytest.mark.parametrize(
    ("arrays", "names", "first_labels"),
    [
        ({"y": NAMES[::-1][Y]}, ("ant", "bee", "cat"), [2, 1, 0]),
        ({"classes": NAMES[::-1]}, ("cat", "bee", "ant"), [0, 1, 2]),
        ({"y": NAMES[Y], "classes": NAMES[::-1]}, ("cat", "bee", "ant"), [2, 1, 0]),
        ({"y": np.array([10, 2, 7])[Y]}, ("2", "7", "10"), [2, 0, 1]),
        ({"y": Y + 1, "classes": np.array([1, 2, 3])}, ("1", "2", "3"), [0, 1, 2]),
        ({"classes": np.array(["2", "1", "0"])}, ("2", "1", "0"), [0, 1, 2]),
        ({"y": Y > 0}, ("0", "1"), [0, 1, 1]),
    ],
)
def test_labels_are_numbers_or_names(saved, arrays, names, first_labels):
    data = read(saved(**arrays))
    assert (data.info.names, data.given[:3].tolist()) == (names, first_labels)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": changed(X, (7, 2), np.nan)}, "x holds NaN, first in row 7, column 2"),
        ({"x_test": changed(X, (1, 0), -np.inf), "y_test": Y}, "x_test holds -inf, first in row 1"),
        ({"x": changed(X.astype(float), (0, 0), 1e300)}, "scale that column down"),
        ({"y": Y[1:]}, "x has 60 rows, but y has 59"),
        ({"y_true": Y[1:]}, "but y_true has 59"),
        ({"paths": NAMES}, "but paths has 3"),
        ({"y": Y.astype(object)}, "y holds pickled"),
        ({"x": X.astype(object)}, "x holds pickled"),
        ({"x_test": X, "y_test": Y + 1}, "y, y_test: no training example has the label '3'"),
        ({"y": NAMES[Y], "x_val": X, "y_val": Y}, "y_val: no training example has the label '0', '1', '2'"),
        ({"x_test": X}, "has x_test but no y_test"),
        ({"x_val": X[:, 1:], "y_val": Y}, r"x_val have the shape \(4,\)"),
        ({"x_val": X[:0], "y_val": Y[:0]}, "x_val has no rows"),
        ({"x": None, "features": X}, "needs arrays named x and y, and has y, 'features'"),
        ({"x_train": X}, "could be x"),
        ({"y": np.eye(3)[Y]}, "one-hot"),
        ({"y": Y + 0.5}, "y holds 0.5"),
        ({"y": changed(Y.astype(float), 4, np.nan)}, "y holds NaN in 1 row.s., first in row 4"),
        ({"y": changed(NAMES[Y], 5, "")}, "empty label in row 5"),
        ({"y": Y * 0}, "at least 2 classes"),
        ({"y": Y + 1, "classes": NAMES}, "'3' is not in classes"),
        ({"classes": NAMES[[0, 0, 1]]}, "more than once"),
        ({"y_true": 0 * Y - 1}, "y_true has no label in any row"),
        ({"x": X.astype(str)}, "not real numbers"),
        ({"x": X[:, 0]}, "should be vectors"),
        ({"x": IMAGES / 255}, "uint8 images"),
        ({"x": IMAGES.transpose(0, 3, 1, 2)}, "channels come first"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, arrays, message):
    with pytest.raises(InputError, match=message):
        read(saved(**arrays))


def test_what_is_no_whole_archive_is_refused_before_training(saved, tmp_path):
    data = saved()
    file = tmp_path / "0.npz"
    whole = file.read_bytes()
    np.save(tmp_path / "single.npy", X)
    for content, message in [
        (whole[:-40], "cut short or damaged"),
        (whole.replace(X[30].tobytes(), X[31].tobytes()), "cut short or damaged"),
        (b"", "not an .npz file"),
        (pickle.dumps({"x": X}), "not an .npz file"),
        ((tmp_path / "single.npy").read_bytes(), "a single .npy array"),
    ]:
        file.write_bytes(content)
        with pytest.raises(StudyError, match=message):
            plan_study({"name": "a", "base": {"data": data}}, tmp_path / "out")
    file.unlink()
    with pytest.raises(StudyError, match="No such file"):
        config_of(data)


def test_the_splits_the_truth_and_the_paths_reach_a_run(saved, monkeypatch):
    monkeypatch.setattr(loading, "STREAMED_BYTES", 0)
    paths = np.array([f"clip{row}.wav" for row in range(40)])
    arrays = {"x_val": X[40:50], "y_val": Y[40:50], "x_test": X[50:], "y_test": Y[50:]}
    source = saved(x=X[:40], y=changed(Y[:40], 0, -1), y_true=Y[1:41], paths=paths, **arrays)
    data, config = read(source), config_of(source)
    given, truth = loading.load(data, config.data, config.noise, 0, CPU)
    for split, rows in [
        (given.train, slice(1, 40)),
        (given.validation, slice(40, 50)),
        (truth.test, slice(50, 60)),
    ]:
        assert np.array_equal(torch.cat(list(split.in_order())), X[rows])
        assert np.array_equal(split.labels, Y[rows])
    assert np.array_equal(truth.train_labels, Y[2:41]) and config.has_real_noise
    assert data.name[[0, 38]].tolist() == ["clip1.wav", "clip39.wav"]
    assert "1 row(s) of y labelled '-1' are left out" in data.notes[0]


def test_a_row_keeps_its_side_by_content(saved):
    def validated(x, y):
        source = saved(x=x, y=y) | {"split_by": "content", "validation": 0.3}
        sides = sides_of(data_config(**source)).values()
        return {row.tobytes() for row, side in zip(x, sides, strict=True) if side == Side.VALIDATION}

    assert validated(X, Y) == validated(X[::-1], Y) > validated(X[:30], Y[:30]) != set()


def test_mending_labels_changes_the_run_s_key_but_not_the_encoder_s(saved):
    sources = saved(x=IMAGES), saved(x=IMAGES, y=changed(Y, 0, 1)), saved(x=changed(IMAGES, 0, 9))
    pairs = [(config_of(source, pretrain={}), read(source)) for source in sources]
    first, mended, redrawn = (encoder_key(*pair) for pair in pairs)
    assert first == mended != redrawn
    assert len({run_key(*pair, 0) for pair in pairs}) == 3


def test_images_can_be_stored_as_their_central_square(saved):
    wide = np.pad(IMAGES[..., 0], [(0, 0), (0, 0), (2, 2)])
    data = read(saved(x=wide), fit="crop")
    assert np.array_equal(inputs_of(data), IMAGES[..., :1]) and data.info.shape == (1, 8, 8)
    assert data.mean == [pytest.approx(IMAGES[..., 0].mean() / 255, abs=1e-4)]


def test_the_plan_says_what_was_read(saved, tmp_path):
    source = saved(y=NAMES[Y], x_test=X[:6], y_test=NAMES[Y[:6]], ids=Y)
    plan = plan_study({"name": "a", "base": {"data": source}}, tmp_path / "out")
    assert "66 vectors in 3 classes" in plan.data[0] and "Vectors: 5 numbers each" in plan.data[0]
    assert "'ids' has no known name" in plan.warnings[0]
    assert "6 duplicate example(s) stand in several splits" in plan.warnings[1]


@pytest.mark.parametrize(
    ("x", "base", "message"),
    [
        (X, {"pretrain": {}}, "needs images"),
        (X, {"network": "resnet18"}, "needs images"),
        (X, {"network.width": 2}, "needs images"),
        (X, {"features.views": 2}, "needs images"),
        (IMAGES, {"network": "linear"}, "linear is for vectors"),
    ],
)
def test_settings_must_suit_what_the_file_holds(saved, x, base, message):
    with pytest.raises(StudyError, match=message):
        config_of(saved(x=x), **base)


def test_vectors_are_features_already(saved):
    source = saved()
    assert config_of(source, features={}) == config_of(source)
    assert config_of(source).network.name == "linear"


def test_a_table_of_few_distinct_rows_is_not_taken_to_validate_on_its_test_set(tmp_path):
    x = np.random.default_rng(0).integers(0, 2, (300, 3)).astype(np.float32)
    arrays = {}
    for suffix, rows in zip(["", "_val", "_test"], np.split(x, 3), strict=True):
        arrays |= {f"x{suffix}": rows, f"y{suffix}": rows[:, 0]}
    study = {"name": "flags", "base": {"data": {"dataset": "arrays", **arrays}}}
    assert plan_study(study, tmp_path).total.new_runs == 1
