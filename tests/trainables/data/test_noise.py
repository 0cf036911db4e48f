import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix
from support import data_config, run, tiny_loop, tiny_study, worked

from trainables.data.catalog import DATASETS
from trainables.data.noise.config import NoiseConfig
from trainables.data.noise.labels import (
    corrupt_by_instance,
    expected_wrong,
    flipped,
    gaussian_targets,
    instance_chances,
)

rates, seeds = st.floats(0, 1), st.integers(0, 2**31)


def noisy(count=1000, dataset="cifar10", seed=0, **noise):
    true = np.arange(count) % DATASETS[dataset].classes
    return true, flipped(true, NoiseConfig(**noise), DATASETS[dataset], torch.Generator().manual_seed(seed))


@given(rates, seeds)
def test_exclusive_noise_makes_exactly_its_share_wrong(rate, seed):
    true, given_labels = noisy(seed=seed, kind="symmetric", rate=rate, includes_true_class=False)
    assert (true != given_labels).sum() == round(1000 * rate)
    assert set(given_labels) <= set(range(10))


@given(rates, rates, seeds, st.sampled_from(["symmetric", "asymmetric", "pair"]))
def test_a_higher_rate_only_adds_errors(first, second, seed, kind):
    (true, low), (_, high) = (noisy(seed=seed, kind=kind, rate=rate) for rate in sorted([first, second]))
    np.testing.assert_array_equal(low[low != true], high[low != true])


@pytest.mark.parametrize(("inclusive", "kept", "moved"), [(True, 0.55, 0.05), (False, 0.5, 0.5 / 9)])
def test_symmetric_noise_spreads_evenly(inclusive, kept, moved):
    true, given_labels = noisy(200_000, kind="symmetric", rate=0.5, includes_true_class=inclusive)
    matrix = np.bincount(10 * true + given_labels).reshape(10, 10) / 20_000
    np.testing.assert_allclose(matrix, np.where(np.eye(10), kept, moved), atol=0.012)


@pytest.mark.parametrize(
    ("dataset", "moves"),
    [
        ("cifar10", {(9, 1), (2, 0), (4, 7), (3, 5), (5, 3)}),
        ("mnist", {(7, 1), (2, 7), (3, 8), (5, 6), (6, 5)}),
        ("fashion_mnist", {(9, 7), (7, 5), (2, 6), (3, 4), (4, 3)}),
    ],
)
def test_asymmetric_noise_moves_five_classes(dataset, moves):
    true, given_labels = noisy(50_000, dataset, kind="asymmetric", rate=0.4)
    wrong = true != given_labels
    assert set(zip(true[wrong], given_labels[wrong], strict=True)) == moves
    assert wrong.mean() == pytest.approx(0.2, abs=0.005)


def test_cifar100_noise_stays_inside_the_true_superclass():
    true, given_labels = noisy(100, "cifar100", kind="asymmetric", rate=1)
    assert sorted(given_labels) == list(range(100))
    assert (true != given_labels).all()
    aquatic_mammals = [4, 30, 55, 72, 95]
    assert set(given_labels[aquatic_mammals]) == set(aquatic_mammals)


@pytest.mark.parametrize(
    ("dataset", "noise", "expected"),
    [
        ("cifar10", {"kind": "pair"}, [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]),
        ("cifar100", {"kind": "asymmetric", "map": "blocks"}, [1, 2, 3, 4, 0, 6, 7, 8, 9, 5]),
        ("cifar10", {"kind": "asymmetric", "map": {"0": 9, "3": 0}}, [9, 1, 2, 0, 4, 5, 6, 7, 8, 9]),
    ],
)
def test_each_class_moves_where_the_map_says(dataset, noise, expected):
    assert noisy(10, dataset, rate=1, **noise)[1].tolist() == expected


MATRIX = np.random.default_rng(0).dirichlet([0.3] * 10, 10)


def test_a_matrix_s_rows_are_the_true_classes():
    true, given_labels = noisy(200_000, kind="matrix", matrix=MATRIX.tolist())
    np.testing.assert_allclose(confusion_matrix(true, given_labels, normalize="true"), MATRIX, atol=0.012)


@pytest.mark.parametrize(
    "noise",
    [
        {"kind": "symmetric", "rate": 0.5},
        {"kind": "symmetric", "rate": 0.5, "includes_true_class": False},
        {"kind": "asymmetric", "rate": 0.4},
        {"kind": "pair", "rate": 0.3},
        {"kind": "matrix", "matrix": MATRIX.tolist()},
    ],
)
def test_the_rate_that_a_method_is_told_is_the_share_of_wrong_labels(noise):
    true, given_labels = noisy(50_000, **noise)
    told = expected_wrong(NoiseConfig(**noise), DATASETS["cifar10"], 50_000)
    assert told == pytest.approx((true != given_labels).mean(), abs=0.006)


def test_instance_noise_shares_its_flip_chance_by_the_scores():
    chances = instance_chances(np.array([[5.0, 1, 0]]), 0, np.array([0.4]))
    assert chances[0].tolist() == worked([0.6, 0.292423, 0.107577])


def test_instance_noise_moves_like_images_alike():
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 1), dtype=np.uint8)
    rows, true = np.arange(12_000) % 12, np.zeros(12_000, int)
    part = replace(data_config(dataset="digits").find_examples().where(rows), inputs=pixels, given=true)
    config = NoiseConfig(kind="instance", rate=0.4)
    labels = corrupt_by_instance(part, config, 0, np.random.RandomState(0))
    assert (labels != 0).mean() == pytest.approx(0.4, abs=0.015)
    moves = set(zip(rows[labels != 0], labels[labels != 0], strict=True))
    assert len(moves) == 12
    assert len({label for _, label in moves}) > 1


def test_gaussian_noise_has_a_variance_of_sigma_squared_over_all_classes():
    true = np.arange(20_000) % 10
    errors = gaussian_targets(true, 2, 10, np.random.RandomState(0)) - np.eye(10)[true]
    assert (errors.mean(), (errors**2).sum(1).mean()) == pytest.approx((0, 4), abs=0.03)


def test_the_probe_fits_the_gaussian_targets_themselves(tmp_path, no_report):
    noise = {"kind": "gaussian", "rate": 0}
    probe = {"name": "probe", "beta_rule": "mean_square"}  # a light penalty, so that the fit is least squares
    result = run(tiny_study({"method": probe, "noise": noise}, axes={"noise.sigma": [0.01, 3]}), tmp_path)
    quiet, loud = result.curves["train_loss"]
    assert loud - quiet == pytest.approx(3**2 * (1 - 32 / 120), rel=0.1)  # 32 features fit 120 images


def test_a_run_records_its_realised_rate_and_matrix(tmp_path, no_report):
    [row] = run(tiny_study({"noise": {"kind": "pair"}, "epochs": 1}), tmp_path).runs.itertuples()
    true, labels = (tiny_loop(noise={"kind": "pair", "rate": r}).method.setup.train.labels for r in (0, 0.4))
    counts = json.loads((tmp_path / "runs" / row.key / "noise.json").read_text())["counts"]
    assert counts == confusion_matrix(true, labels).tolist()
    assert row.noise_realised == 40
