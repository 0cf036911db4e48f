import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainables.data.catalog import DATASETS
from trainables.data.noise import corrupt
from trainables.data.noise_config import NoiseConfig

rates, seeds = st.floats(0, 1), st.integers(0, 2**31)


def noisy(count=1000, dataset="cifar10", seed=0, **noise):
    true = np.arange(count) % DATASETS[dataset].classes
    return true, corrupt(true, NoiseConfig(**noise), DATASETS[dataset], np.random.RandomState(seed))


@given(rates, seeds)
def test_exclusive_noise_makes_exactly_its_share_wrong(rate, seed):
    true, given_labels = noisy(seed=seed, kind="symmetric", rate=rate, includes_true_class=False)
    assert (true != given_labels).sum() == round(1000 * rate)
    assert set(given_labels) <= set(range(10))


@given(rates, rates, seeds, st.sampled_from(["symmetric", "asymmetric"]))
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
