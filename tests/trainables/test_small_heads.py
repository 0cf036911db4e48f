"""A head at its defaults against scikit-learn's logistic regression, on small data of many shapes."""

from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import CPU, MemoryJournal

from study import StudyError, load_study
from study.config.resolve import resolve
from trainables.columns import column_weights
from trainables.methods.registry import METHODS
from trainables.selection import selected_row
from trainables.training.finetune import finetuning


def blobs(columns, classes, spread):
    return datasets.make_blobs(1600, columns, centers=classes, cluster_std=spread, random_state=0)


DATA = {  # the rows to learn from, and all rows
    "60 digits": (60, lambda: datasets.load_digits(return_X_y=True)),
    "200 digits": (200, lambda: datasets.load_digits(return_X_y=True)),
    "2 classes": (100, lambda: datasets.load_breast_cancer(return_X_y=True)),
    "3 columns": (150, lambda: blobs(3, 6, 2)),
    "3,000 columns": (120, lambda: blobs(3000, 5, 75)),
    "100 classes": (600, lambda: blobs(40, 100, 7)),
}


def arrays(name, folder):
    """Writes the first rows of a shuffle as training data, and up to 1,000 of the last as test data."""
    count, load = DATA[name]
    x, y = load()
    order = np.random.default_rng(0).permutation(len(y))
    train, test = order[:count], order[count:][-1000:]
    parts = {"x": x[train].astype("f4"), "y": y[train], "x_test": x[test].astype("f4"), "y_test": y[test]}
    np.savez(folder / "x.npz", **parts)
    return {"dataset": "arrays", "path": str(folder / "x.npz"), "labels_are_true": True}, parts


def loop_of(settings, seed=0):
    config = resolve(settings, Path())
    return finetuning(config, config.data.fetch_examples(), seed, CPU).loop


def accuracy_of(loop):
    return selected_row(loop.run(MemoryJournal()).curves)["test_acc"]


def ours_and_theirs(loop, parts):
    """Returns the test accuracy at the chosen epoch, and scikit-learn's on the same rows and labels."""
    train = loop.method.setup.train
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    peer.fit(train.map(lambda rows: rows.clone()).numpy(), train.labels.numpy())
    return accuracy_of(loop), 100 * peer.score(parts["x_test"], parts["y_test"])


@pytest.mark.parametrize("name", DATA)
def test_a_head_is_within_two_points_of_logistic_regression(name, tmp_path):
    data, parts = arrays(name, tmp_path)
    ours, theirs = ours_and_theirs(loop_of({"data": data}), parts)
    assert ours >= theirs - 2 and theirs > 50


def test_a_head_resists_wrong_labels_better_than_logistic_regression(tmp_path):
    data, parts = arrays("200 digits", tmp_path)
    settings = {"data": data, "noise": {"kind": "symmetric", "rate": 0.4}}
    scores = [ours_and_theirs(loop_of(settings, seed), parts) for seed in range(3)]
    assert fmean(ours - theirs for ours, theirs in scores) > 3


def among_noise(folder, columns, deviation, rotated):
    """Ten classes in 16 columns, beside columns of noise. Returns the settings, and the arrays."""
    random, y = np.random.default_rng(0), np.arange(2000) % 10
    x = random.normal(random.normal(size=(10, 16))[y], 0.9)
    x = np.c_[x, random.normal(0, deviation, (2000, columns))]
    x = (PCA().fit(x[:1000]).transform(x) if rotated else x).astype("f4")
    parts = {"x": x[:1000], "y": y[:1000], "x_test": x[1000:], "y_test": y[1000:]}
    np.savez(folder / "x.npz", **parts)
    return {"data": {"dataset": "arrays", "path": str(folder / "x.npz")}}, parts


@pytest.mark.parametrize("more", [{}, {"method": {"name": "probe"}}, {"network": {"name": "mlp"}}], ids=str)
def test_weak_columns_of_noise_do_not_drown_the_others(more, tmp_path):
    settings, parts = among_noise(tmp_path, 384, 0.05, rotated=True)
    peer = LogisticRegression().fit(parts["x"], parts["y"]).score(parts["x_test"], parts["y_test"])
    weighed, plain = (loop_of(settings | more | extra) for extra in ({}, {"weigh_columns": False}))
    assert accuracy_of(weighed) > 100 * peer - 3 > accuracy_of(plain)


def test_useful_columns_are_learnt_beside_useless_ones_a_million_times_larger(tmp_path):
    settings, parts = among_noise(tmp_path, 20, 1e6, rotated=False)
    ours, theirs = ours_and_theirs(loop_of(settings), parts)
    assert ours >= theirs - 2 and theirs > 90


def test_a_small_column_that_tells_the_classes_apart_is_not_damped():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(600) % 3
    rows = torch.randn(600, 200, generator=generator)
    rows[:, [0, 1, 2, 3, 199]] += labels[:, None]
    deviation = torch.tensor([1.0] * 4 + [0.3] * 195 + [1e-6])
    weights = column_weights((rows / rows.std(0)).split(256), deviation, labels)
    assert weights.tolist() == pytest.approx([1] * 4 + [0.09] * 195 + [1])
    shuffled = labels[torch.randperm(600, generator=generator)]
    assert (column_weights([rows / rows.std(0)], deviation, shuffled) == 1).all()


def test_the_rate_follows_the_data_unless_it_is_set(tmp_path):
    data, _ = arrays("200 digits", tmp_path)
    settings = {"data": data | {"validation": 0}}  # 25 steps of 8 rows
    assert loop_of(settings).optim.lr == pytest.approx(0.6 / 5 / 64**0.75)
    assert loop_of(settings | {"network": {"name": "mlp"}}).optim.lr == pytest.approx(0.6 / 5 / 64)
    assert loop_of(settings | {"optim": {"lr": 0.001}}).optim.lr == 0.001


@pytest.mark.parametrize("path", ["optim.lr", "pretrain.optim.lr"])
def test_a_network_needs_a_rate(path):
    with pytest.raises(StudyError, match="needs a number"):
        load_study({"name": "a", "base": {"data": "digits", path: None}})


@pytest.fixture(scope="module")
def last_accuracy(tmp_path_factory):
    """Trains a method at its defaults on 200 digit vectors, at 40% noise."""
    data, _ = arrays("200 digits", tmp_path_factory.mktemp("heads"))
    settings = {"data": data, "noise": {"kind": "symmetric", "rate": 0.4}}
    return cache(
        lambda name: (
            loop_of(settings | {"method": {"name": name}}).run(MemoryJournal()).curves[-1]["test_acc"]
        )
    )


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"ce", "turn", "cufit", "rrl", "promix", "disc"}))
def test_no_method_that_takes_plain_vectors_ends_far_below_cross_entropy(name, last_accuracy):
    assert last_accuracy(name) >= last_accuracy("ce") - 5
