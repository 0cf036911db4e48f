"""Scores a run against the true labels. These scores choose no setting, epoch or model.

No method sees a true label. Outside this file they are read to draw synthetic noise, to take the theory's
measures and to score the ranking of suspects. One figure from here does reach training: a method that must be
told the noise rate gets the realised rate where the noise is real, and the caption says so.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import InputError
from ..data.examples import NO_CLASS, UNKNOWN
from ..data.load import Truth
from ..data.split import Split
from ..methods.base import Method
from ..methods.kit import neighbour_vote
from ..networks.network import Encoder
from ..runtime.seeding import stable_random
from .scoring import percent, reported_scores

FIT_SAMPLE = 2000  # training images scored in each epoch: cheap, and accurate to about one point
_KNN_BANK = 10_000
_LARGEST_MATRIX = 200


def _sample(split: Split, size: int) -> Tensor:
    return torch.from_numpy(stable_random("audit").permutation(len(split))[:size]).to(split.labels.device)


class Auditor:
    """Holds the truth for one run, out of the method's reach."""

    def __init__(self, train: Split, truth: Truth) -> None:
        self._train = train
        self._truth = truth

    def noise_realised(self) -> float | None:
        """Returns the share of wrong labels in per cent, or None if the true labels are unknown."""
        if (true := self._truth.train_labels) is None:
            return None
        wrong, more = (self._train.labels != true)[true != UNKNOWN], self._truth.wrong_in_validation
        return percent(wrong if more is None else torch.cat([wrong, more]))

    def noise_matrix(self, classes: int) -> list[list[int]] | None:
        """Counts training images by true class (rows) and given label. A last row holds any outliers."""
        true = self._truth.train_labels
        if true is None or classes > _LARGEST_MATRIX:
            return None
        rows = torch.where(true == NO_CLASS, classes, true)
        row_count = classes + 1 if (true == NO_CLASS).any() else classes
        pairs = (rows * classes + self._train.labels)[true != UNKNOWN]
        return pairs.bincount(minlength=row_count * classes).view(-1, classes).tolist()

    @cached_property
    def _fitted_rows(self) -> Tensor:
        assert self._truth.train_labels is not None
        rows = _sample(self._train, len(self._train))
        return rows[self._truth.train_labels[rows] != UNKNOWN][:FIT_SAMPLE].clone()

    def fit(self, method: Method) -> dict[str, float]:
        """Measures how the method fits correctly and wrongly labelled training images, if those are known."""
        if (all_true := self._truth.train_labels) is None:
            return {}
        known, rows = all_true != UNKNOWN, self._fitted_rows
        sample, true = self._train.subset(rows), all_true[rows]
        logits = reported_scores(method, sample)
        predicted, wrong = logits.argmax(1), sample.labels != true
        fits = {
            "fit/correct_labels": (predicted == true)[~wrong],
            "fit/wrong_labels_memorised": (predicted == sample.labels)[wrong],
            "fit/wrong_labels_corrected": (predicted == true)[wrong & (true != NO_CLASS)],
        }
        if (trusted := trusted_mask(method)) is not None:
            correct = self._train.labels == all_true
            fits |= {"selection/precision": correct[trusted & known], "selection/recall": trusted[correct]}
        measures = {name: percent(hits) for name, hits in fits.items() if len(hits)}
        if wrong.any() and (loss := F.cross_entropy(logits[wrong], sample.labels[wrong])).isfinite():
            measures["fit/wrong_labels_loss"] = float(loss)
        return measures

    def knn_accuracy(self, encoder: Encoder) -> float:
        """Returns the test accuracy of a vote among each test image's nearest training images.

        They vote with their true labels, or with the given ones where no others are known.
        """
        labels, true = self._train.labels, self._truth.train_labels
        labels = labels if true is None else torch.where(true == UNKNOWN, labels, true)
        rows = _sample(self._train, _KNN_BANK)
        rows = rows[labels[rows] != NO_CLASS]
        bank, labels = self._train.subset(rows).map(encoder), labels[rows]
        predicted = self._truth.test.map(lambda images: knn_classify(encoder(images), bank, labels))
        return percent(predicted == self._truth.test.labels)


def trusted_mask(method: Method) -> Tensor | None:
    """Returns the method's `trusted()` as bools, whatever type its 0s and 1s have. Refuses all else."""
    if (trusted := method.trusted()) is None:
        return None
    labels = method.setup.train.labels
    mask = torch.as_tensor(trusted, device=labels.device)
    if mask.shape != labels.shape or not (mask.dtype == torch.bool or ((mask == 0) | (mask == 1)).all()):
        raise InputError(
            f"trusted() must return True or False for each of the {len(labels):,} training examples, not "
            f"{mask.dtype} values of shape {tuple(mask.shape)}. Turn positions or weights into such a mask"
        )
    return mask.bool()


def knn_classify(
    queries: Tensor, bank: Tensor, labels: Tensor, k: int = 20, temperature: float = 0.1
) -> Tensor:
    """Returns each query's class, by a vote of the `k` rows of `bank` with the highest cosine similarity s.

    Each vote has the weight exp(s / temperature).
    """
    votes = neighbour_vote(F.normalize(queries), F.normalize(bank), F.one_hot(labels).float(), k, temperature)
    return votes.argmax(1)
