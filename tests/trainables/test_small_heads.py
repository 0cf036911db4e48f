"""A head at its defaults against scikit-learn's logistic regression, on small data of many shapes."""

from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import CPU, MemoryJournal

from study import StudyError, load_study
from study.config.resolve import resolve
from trainables.finetune import finetuning
from trainables.methods.registry import METHODS
from trainables.selection import selected_row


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


def ours_and_theirs(loop, parts):
    """Returns the test accuracy at the chosen epoch, and scikit-learn's on the same rows and labels."""
    train = loop.method.setup.train
    peer = make_pipeline(StandardScaler(), LogisticRegression())
    peer.fit(train.map(lambda rows: rows.clone()).numpy(), train.labels.numpy())
    ours = selected_row(loop.run(MemoryJournal()).curves)["test_acc"]
    return ours, 100 * peer.score(parts["x_test"], parts["y_test"])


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


def test_the_rate_follows_the_data_unless_it_is_set(tmp_path):
    data, _ = arrays("200 digits", tmp_path)
    settings = {"data": data | {"validation": 0}}  # 25 steps of 8 rows
    assert loop_of(settings).optim.lr == pytest.approx(1.6 / 5 / 64**0.75)
    assert loop_of(settings | {"network": {"name": "mlp"}}).optim.lr == pytest.approx(1.6 / 5 / 64)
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
