"""The measures of classes and of confidence, and balanced accuracy on noisy validation labels."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from support import tiny_config

from trainables import Method, Split
from trainables.data.noise.labels import flipped
from trainables.measures.examiner import confusion
from trainables.measures.scoring import as_probabilities, calibration_error, macro_f1, recall_measures
from trainables.measures.validation import Validator, balanced_note
from trainables.methods.rrl import RRL


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")
@pytest.mark.parametrize("seed", range(12))
def test_they_are_scikit_learn_s_also_where_classes_are_absent(seed):
    random = np.random.default_rng(seed)
    labels, predicted = random.integers(12, size=(2, random.integers(2, 60)))
    predicted = np.where(random.random(len(labels)) < 0.7, labels, predicted)
    recalls = metrics.recall_score(labels, predicted, labels=np.unique(labels), average=None)
    assert recall_measures(predicted == labels, labels) == pytest.approx(
        {
            "balanced": 100 * metrics.balanced_accuracy_score(labels, predicted),
            "worst_class": 100 * min(recalls),
        }
    )
    assert macro_f1(predicted, labels) == pytest.approx(
        100 * metrics.f1_score(labels, predicted, average="macro")
    )
    counts, matrix = confusion(predicted, labels), np.zeros((12, 12), int)
    matrix[counts["true"], counts["predicted"]] = counts["count"]
    assert (matrix == metrics.confusion_matrix(labels, predicted, labels=range(12))).all()


def test_the_calibration_error_by_hand():
    """The last bin has confidence 0.98 and accuracy 0.5. The other image is right at 0.5."""
    found = calibration_error(np.array([1.0, 0.96, 0.5]), np.array([True, False, True]))
    assert found == pytest.approx(100 * (2 / 3 * 0.48 + 1 / 3 * 0.5))


def test_scores_that_are_probabilities_get_no_second_softmax():
    class Own(Method):
        def predict(self, images):
            return {}

    shares, logits = torch.tensor([[0.8, 0.2]]), torch.tensor([[2.0, -1.0]])
    assert torch.equal(as_probabilities(Own, "single", shares), shares)
    assert torch.equal(as_probabilities(RRL, "ensemble", 2 * shares), shares)
    assert torch.equal(as_probabilities(Own, "single", logits), logits.softmax(1))
    assert torch.equal(as_probabilities(Method, "single", shares), shares.softmax(1))


def validator(true, **noise):
    config = tiny_config().model_copy(update={"noise": type(tiny_config().noise)(**noise)})
    given = flipped(true, config.noise, config.data.info, torch.Generator().manual_seed(0))
    split = Split(torch.zeros(1, 1, 1, 1), torch.zeros(len(true)), torch.from_numpy(given))
    return Validator(split, config.data, config.noise, config.data.info), given


def test_balanced_validation_on_clean_labels_is_the_plain_one():
    true, predicted = np.random.default_rng(0).integers(7, size=(2, 50))
    assert validator(true)[0].balanced(predicted) == pytest.approx(
        100 * metrics.balanced_accuracy_score(true, predicted)
    )


@pytest.mark.parametrize(
    "noise",
    [
        {"kind": "symmetric", "rate": 0.4},
        {"kind": "symmetric", "rate": 0.4, "includes_true_class": False},
        {"kind": "pair", "rate": 0.3},
        {"kind": "matrix", "matrix": (0.6 * np.eye(10) + 0.04).tolist()},
    ],
)
def test_balanced_validation_undoes_a_known_noise(noise):
    true = np.repeat(np.arange(10), [200_000] * 5 + [5_000] * 5)
    scorer, given = validator(true, **noise)
    is_odd = np.arange(len(true)) % 10
    even = np.where(is_odd < 2, (true + 3) % 10, true)  # every recall is 80%
    blind = np.where(true < 5, true, 0)  # perfect on the common classes, and it never names a rare one
    assert [scorer.balanced(even), scorer.balanced(blind)] == pytest.approx([80, 50], abs=3)
    if noise["kind"] != "pair":  # the trap: uncorrected, the blind classifier wins
        assert metrics.balanced_accuracy_score(given, blind) > metrics.balanced_accuracy_score(given, even)


def test_the_caption_says_whether_it_was_corrected():
    assert "true matrix" in balanced_note(tiny_config())
    assert "unknown matrix" in balanced_note(tiny_config(**{"noise.kind": "instance"}))
    assert "unknown matrix" in balanced_note(tiny_config(**{"noise.rate": 1}))
    assert balanced_note(tiny_config(**{"noise.rate": 0})) == ""
