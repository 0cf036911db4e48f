"""Weighs several annotators' votes with the picture, and learns how often each annotator is right.

This is Dawid and Skene's (1979) method with one accuracy for each annotator. The classifiers give the prior,
and the noise matrix says where a wrong vote goes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.examples import Examples

COLUMNS = ["annotator", "votes", "accuracy"]
_ROUNDS = 30
_IMAGINED_VOTES = 4.0  # of average accuracy, which steady an annotator who has cast few


class Votes(NamedTuple):
    """A row for each vote."""

    rows: Tensor  # of the first image that shows its picture
    labels: Tensor
    annotators: Tensor  # numbers from 0
    firsts: Tensor  # for each image, the first that shows the same picture
    names: tuple[str, ...]  # of the annotators

    @classmethod
    def of(cls, examples: Examples) -> "Votes | None":
        """Returns the votes on these pictures, if there are any. Unnamed annotators count as one."""
        votes = examples.votes[np.isin(examples.votes["content"], examples.content)]
        if not len(votes):
            return None
        contents, firsts, kinds = np.unique(examples.content, return_index=True, return_inverse=True)
        rows = firsts[contents.searchsorted(votes["content"])]
        columns = rows, votes["label"].copy(), votes["annotator"].clip(0), firsts[kinds]
        return cls._make([*map(torch.from_numpy, columns), examples.annotators])

    def weighed(self, logits: Tensor, matrix: Tensor, teaches: Tensor) -> tuple[Tensor, pd.DataFrame]:
        """Returns the true class's probabilities as (classes, n), and the annotators, the worst first."""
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
        rows = zip(self.names, self.annotators.bincount().tolist(), accuracies.tolist(), strict=False)
        named = pd.DataFrame(rows, columns=COLUMNS).query("votes > 0 and annotator != ''").round(4)
        return posterior[:, self.firsts], named.sort_values("accuracy", kind="stable", ignore_index=True)
