"""Weighs several annotators' votes with the picture, and learns how often each annotator is right.

This is Dawid and Skene's (1979) method with one accuracy for each annotator. The classifiers give the prior,
and the noise matrix says where a wrong vote goes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_ROUNDS = 30
_IMAGINED_VOTES = 4.0  # of average accuracy, which steady an annotator who has cast few


class Votes(NamedTuple):
    """A row for each vote."""

    rows: Tensor  # of the first image that shows its picture
    labels: Tensor
    annotators: Tensor  # numbers from 0
    firsts: Tensor  # for each image, the first that shows the same picture

    def weighed(self, logits: Tensor, matrix: Tensor, teaches: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the true class's probabilities as (classes, n), and each annotator's accuracy."""
        is_true = self.labels == torch.arange(len(matrix))[:, None]
        mistakes = matrix.clone().fill_diagonal_(0)
        mistakes = (mistakes / mistakes.sum(1, keepdim=True))[:, self.labels]
        counted = teaches[self.rows].float()
        cast = self.annotators.bincount(counted)
        accuracies = torch.full_like(cast, 0.8)
        for _ in range(_ROUNDS):
            own = accuracies[self.annotators]
            likelihoods = torch.where(is_true, own, (1 - own) * mistakes).clamp(min=1e-12)
            posterior = logits.index_add(1, self.rows, likelihoods.log()).softmax(0)
            hits = self.annotators.bincount(posterior[self.labels, self.rows] * counted)
            average = (hits.sum() + 1) / (cast.sum() + 2)
            accuracies = (hits + _IMAGINED_VOTES * average) / (cast + _IMAGINED_VOTES)
        return posterior[:, self.firsts], accuracies
