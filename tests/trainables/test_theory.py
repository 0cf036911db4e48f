"""Xue et al.'s theory, on an augmentation graph whose sub-classes are known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.random import RandomState
from support import run, tiny_loop, tiny_study

from study import plan_study
from trainables.methods.probe import ridge_weights
from trainables.theory.measure import Spectrum, flipped_evenly, gram_matrix, jacobian_spectrum, tolerance

CLASSES, SUBCLASSES, SIZE = 4, 8, 60
GROUPS = np.arange(SUBCLASSES).repeat(SIZE)
LABELS = GROUPS % CLASSES
Y = F.one_hot(torch.from_numpy(LABELS)).double()


def representation(delta, width=20):
    """What minimises the spectral loss: the top of the normalised adjacency matrix (eq. 7 and 8)."""
    weights = 1 + delta * RandomState(0).random_sample((len(GROUPS),) * 2)
    adjacency = (weights + weights.T) * (GROUPS[:, None] == GROUPS)
    degrees = adjacency.sum(1) ** -0.5
    values, vectors = np.linalg.eigh(degrees[:, None] * adjacency * degrees)
    rotation = np.linalg.qr(RandomState(1).standard_normal((width, width)))[0]
    return torch.from_numpy(vectors[:, -width:] * values[-width:].clip(min=0) ** 0.5 @ rotation)


def test_there_is_a_singular_value_of_1_for_each_sub_class_and_they_span_the_labels():
    spectrum = Spectrum(representation(delta=0.1), Y)
    assert spectrum.values[:SUBCLASSES].tolist() == pytest.approx([1] * SUBCLASSES)
    assert 0 < spectrum.values[SUBCLASSES] < 0.1
    assert spectrum.alignment()[SUBCLASSES - 1] == pytest.approx(1, abs=1e-4)
    shuffled = Spectrum(representation(delta=0.1), Y[RandomState(0).permutation(len(Y))])
    assert shuffled.alignment()[SUBCLASSES - 1] == pytest.approx(0.5, abs=0.02)  # the classes' mean alone


@pytest.mark.parametrize("beta", [0.001, 0.1, 2])
def test_equation_13_is_the_probe_s_mean_error(beta):
    features, sigma, random = representation(delta=0.5), 3, torch.Generator().manual_seed(0)

    def error(targets):
        return float((features @ ridge_weights(features, targets, beta) - Y).square().sum(1).mean())

    bias, variance = Spectrum(features, Y).ridge_error(beta, sigma)
    assert bias == pytest.approx(error(Y), abs=1e-9)
    draws = [error(Y + sigma / CLASSES**0.5 * torch.randn(Y.shape, generator=random)) for _ in range(400)]
    assert bias + variance == pytest.approx(np.mean(draws), rel=0.03)
    compact = Spectrum(representation(delta=0), Y).ridge_error(beta, sigma)
    theorem_4_4 = (beta / (beta + 1)) ** 2, sigma**2 * SUBCLASSES / len(Y) / (beta + 1) ** 2
    assert compact == pytest.approx(theorem_4_4, abs=1e-9)


@pytest.mark.parametrize(("targets", "limit"), [(3, 0.75), (2, 2 / 3), (1, 0.5)])
def test_the_probe_recovers_every_label_just_below_the_tolerance_and_none_above(targets, limit):
    assert tolerance([SIZE] * SUBCLASSES, 1 / targets) == pytest.approx(limit)
    features = representation(delta=0.001)
    for rate, recovered in {limit - 1 / SIZE: 1, limit + 1 / SIZE: 0}.items():
        noisy = flipped_evenly(LABELS, GROUPS, rate, targets, CLASSES, RandomState(0))
        assert (noisy != LABELS).mean() == pytest.approx(rate)
        outputs = features @ ridge_weights(features, F.one_hot(torch.from_numpy(noisy)), 0.1)
        assert (outputs.argmax(1).numpy() == LABELS).mean() == recovered


def test_unequal_sub_classes_tolerate_less():
    assert tolerance([100, 300], 1 / 9) == pytest.approx((10 - 1) / (10 + 3 - 1))  # eq. 6


@pytest.mark.parametrize("room", [0, 3, 100])
def test_the_blocked_jacobian_is_the_naive_one(room):
    method = tiny_loop(network={"name": "resnet8", "width": 0.125}).method.double().eval()
    network, images = method.network, method.setup.train.images(torch.arange(7)).double()
    parameters = list(network.parameters())
    rows = [torch.autograd.grad(z, parameters, retain_graph=True) for z in network(images).flatten()]
    naive = torch.stack([torch.cat([each.flatten() for each in row]) for row in rows])
    gram = gram_matrix(network, images, 10, memory=room * 10 * naive.shape[1] * 8)
    torch.testing.assert_close(gram, naive @ naive.T)

    one_hot = F.one_hot(torch.arange(7), 10).double()
    values, alignment, table = jacobian_spectrum(gram, one_hot, top=10)
    y, (u, singular, _) = one_hot.flatten(), torch.linalg.svd(naive, full_matrices=False)
    torch.testing.assert_close(values, singular, atol=1e-6, rtol=1e-6)
    inside = u[:, :10] @ (u[:, :10].T @ y)
    kernel = (naive @ (naive.T @ y)).norm() / (naive @ naive.T).norm()
    assert list(table.values()) == pytest.approx(
        torch.stack([inside.norm(), (y - inside).norm(), kernel]).tolist()
    )
    assert alignment[[9, -1]].tolist() == pytest.approx([float(inside.norm()) / 7**0.5, 1])


@pytest.mark.usefixtures("no_plots")
def test_a_study_measures_each_encoder_once_and_switching_it_on_trains_nothing(tmp_path):
    axes = {"start": {"random": {}, "SimCLR": {"pretrain": {"epochs": 1}}}, "noise.rate": [0.2, 0.4]}
    run(tiny_study({"epochs": 1}, axes=axes), tmp_path)
    study = tiny_study({"epochs": 1}, axes=axes, theory={"jacobian": {"images": 5}})
    planned = plan_study(study, tmp_path).total
    assert (planned.new_jobs, planned.new_theory) == (2, 2)
    findings = run(study, tmp_path).findings
    theory = findings.theory.set_index("encoder")
    assert theory.index.tolist() == ["start = random", "start = SimCLR"]
    assert (theory["jacobian_information"] ** 2 + theory["jacobian_nuisance"] ** 2).tolist() == pytest.approx(
        [5, 5]
    )
    assert theory["alignment"].nunique() == 2
    accuracy = findings.theory_curves.query("encoder == 'start = random' and curve == 'asymmetric/test_acc'")[
        "y"
    ]
    assert accuracy.iloc[0] > 40 > 20 > accuracy.iloc[-1]
    study["theory"]["jacobian"]["memory"] = 1
    assert plan_study(study, tmp_path).total.new_jobs == 0
