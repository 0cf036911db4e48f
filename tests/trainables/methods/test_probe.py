"""The ridge probe's choice of its penalty, its intercept and its probabilities."""

import pytest
import torch
from sklearn.linear_model import RidgeCV
from support import CPU, MemoryJournal, tiny_config, tiny_loop

from trainables.augment.views import ViewConfig
from trainables.data.split import Split
from trainables.methods.base import Epoch, Phase, Setup
from trainables.methods.probe import Probe
from trainables.methods.ridge import Ridge
from trainables.sources.registry import examples_for
from trainables.training.finetune import finetuning
from trainables.training.pretrain import encoder_weights, pretraining


def ridge_of(features, targets, intercept=False):
    return Ridge(lambda: zip(features.split(16), targets.split(16), strict=True), intercept)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("count", [6, 50])  # fewer and more samples than features
def test_leave_one_out_errors_and_the_fit_are_scikit_learn_s(count, intercept):
    generator = torch.Generator().manual_seed(0)
    features = 1 + torch.randn(count, 9, generator=generator, dtype=torch.float64)
    targets = torch.eye(3, dtype=torch.float64)[torch.randint(3, (count,), generator=generator)]
    betas, ridge = torch.tensor([1e-3, 1, 100], dtype=torch.float64), ridge_of(features, targets, intercept)
    peer = RidgeCV(betas.numpy(), fit_intercept=intercept, store_cv_results=True).fit(features, targets)
    expected = peer.cv_results_.sum(1).mean(0)
    assert ridge.leave_one_out_errors(betas).tolist() == pytest.approx(expected, rel=1e-6)
    weights, bias = ridge.solve(peer.alpha_)
    assert (features @ weights + bias).numpy() == pytest.approx(peer.predict(features), abs=1e-8)


def test_the_chosen_penalty_follows_the_features_scale_and_survives_blank_ones():
    generator = torch.Generator().manual_seed(0)
    labels = torch.eye(3)[torch.arange(60) % 3]
    features = labels @ torch.randn(3, 20, generator=generator) + torch.randn(60, 20, generator=generator)
    assert ridge_of(features / 1024, labels).best_beta() == pytest.approx(
        ridge_of(features, labels).best_beta() / 2**20
    )
    assert ridge_of(features * 0, labels).best_beta() == 1


class Vectors(Split):
    def images(self, indices):
        return self._pixels[indices]


def clusters(apart, count=20_000, shares=(1.0,) * 10):
    """Returns standardised training vectors with their true labels, and the same for a test set."""
    generator = torch.Generator().manual_seed(0)
    true = torch.multinomial(torch.tensor(shares), count + 10_000, replacement=True, generator=generator)
    vectors = apart * torch.randn(len(shares), 32, generator=generator)[true]
    vectors += torch.randn(vectors.shape, generator=generator)
    vectors = (vectors - vectors.mean(0)) / vectors.std(0)
    return vectors[:count], true[:count], vectors[count:], true[count:]


def spoilt(true, kind, rate):
    generator = torch.Generator().manual_seed(1)
    redrawn = torch.randint(10, true.shape, generator=generator)
    wrong = redrawn if kind == "symmetric" else torch.tensor([0, 1, 0, 5, 7, 3, 6, 7, 8, 1])[true]
    return torch.where(torch.rand(true.shape, generator=generator) < rate, wrong, true)


def fitted(vectors, labels, classes=10, **settings):
    """Returns the probe's classifier."""
    network = torch.nn.Module()
    network.encoder, network.classifier = torch.nn.Identity(), torch.nn.Linear(vectors.shape[1], classes)
    train = Vectors(vectors, torch.arange(len(labels)), labels)
    setup = Setup(train, classes, 1, 128, ViewConfig(), lambda index: network)
    epoch = Epoch(Phase("solve", 1), 0, setup, None)
    list(Probe(Probe.Config(name="probe", beta_rule="leave_one_out", **settings), setup).epoch(epoch))
    return network.classifier.requires_grad_(False)


def calibration_error(logits, true):
    """Returns the expected calibration error in per cent, over 15 bins of the top probability."""
    confidence, predicted = logits.softmax(1).max(1)
    gaps = (confidence - (predicted == true).float()).double()
    return 100 * float((15 * confidence).long().clamp(max=14).bincount(gaps).abs().sum()) / len(true)


@pytest.mark.parametrize(
    ("kind", "rate"), [("symmetric", 0), ("symmetric", 0.4), ("symmetric", 0.8), ("asymmetric", 0.3)]
)
def test_the_probabilities_are_those_of_the_true_class_and_no_prediction_changes(kind, rate):
    vectors, true, test, answers = clusters(apart=0.55)
    given = spoilt(true, kind, rate)
    classifier, plain = fitted(vectors, given), fitted(vectors, given, calibrate=False)
    assert torch.equal(classifier(test).argmax(1), plain(test).argmax(1))
    assert calibration_error(classifier(test), answers) < 4
    assert calibration_error(plain(test), answers) > 40


def test_features_that_say_nothing_give_no_confidence():
    vectors, true, test, answers = clusters(apart=0, count=2000)
    assert calibration_error(fitted(vectors, true)(test), answers) < 4


def test_on_standardised_vectors_a_common_class_stays_likelier():
    vectors, true, test, answers = clusters(apart=0.1, count=2000, shares=(0.9, 0.1))
    classifier = fitted(vectors, true, classes=2)
    assert (classifier(test).argmax(1) == answers).float().mean() > 0.88
    assert calibration_error(classifier(test), answers) < 4


@pytest.mark.parametrize(
    ("settings", "is_calibrated"),
    [({}, True), ({"beta": 1}, False), ({"beta": 1, "calibrate": True}, True)],
)
def test_on_images_a_given_penalty_is_calibrated_only_on_request(settings, is_calibrated):
    [row] = tiny_loop(method={"name": "probe", **settings}).run(MemoryJournal()).curves
    assert ("method/scale" in row) == is_calibrated


def test_the_default_penalty_is_within_five_points_of_a_grid_s_best():
    settings = {"data.limit": 400, "data.validation": 0.1, "network.width": 1, "noise.rate": 0.6}
    config = tiny_config(**settings, pretrain={"epochs": 3})
    images = examples_for(config.data, config.noise)
    encoder = encoder_weights(pretraining(config, images, CPU).run(MemoryJournal()).weights)

    def accuracy(**own):
        run = tiny_config(**settings, method={"name": "probe", **own})
        return finetuning(run, images, 0, CPU, encoder).loop.run(MemoryJournal()).curves[-1]["test_acc"]

    best = max(accuracy(beta=10.0**power) for power in range(-4, 4))
    assert accuracy(beta_rule="mean_square") < best - 5 <= accuracy()
