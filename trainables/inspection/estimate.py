"""Allows for the wrong labels that no fit can see, and says how many there are in all.

The fit tells wrong labels from the classifiers' errors by those on clear images. In a curated set, people's
errors lie on doubtful images alone, where the two look alike. So their number is an assumption, until a
review replaces it. Two things are not known, and all results are averaged over a grid of them:

- The fit's log-odds may be off by a shift c, which gives the scores s.
- The classifiers expect to err on D images, and λ·D wrong labels hide among such images. The total is
  √((Σs)² + (λD)²), which is Σs under heavy noise, and 0 where the classes lie far apart.

A label to which the classifiers give the probability r then scores q = 1 − (1 − s)/(1 + a·√((1 − r)/r)).
The grid runs over a, and each a stands for the λ that gives the same total.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .space import ROWS_AT_ONCE

_SHIFTS = torch.linspace(-2.4, 2.4, 25, dtype=torch.float64)[:, None]
_SHIFT_DEVIATION = 0.7
_SCALES = torch.cat([torch.zeros(1), torch.logspace(-5, 1, 71)]).double()[:, None]  # a
# The scores assume a curated set: λ is exponential, and beyond some D the features are at fault.
_USUAL_SHARE, _MOST_ERRORS = 0.2, 0.1  # the mean of λ, and that D as a share of the images
# The interval's upper end does not: all the confusion may be the labellers'. There λ is uniform.
_LARGEST_SHARE = 2.0


class Estimate(NamedTuple):
    """A number of wrong labels, with its 95% interval."""

    value: float
    low: float
    high: float


class Doubts(NamedTuple):
    """What is known of some labels as they first came."""

    fitted: Tensor  # the probability that each is wrong, by the fit
    support: Tensor  # r
    confidence: Tensor  # the probability of the likeliest class
    is_checked: Tensor
    was_wrong: Tensor  # of a checked label

    def of(self, rows: Tensor) -> "Doubts":
        return Doubts(*(each[rows] for each in self))

    def factors(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields in batches the two factors of 1 − q, as (shifts, n) and (scales, n)."""
        for fitted, support in zip(*(each.double().split(ROWS_AT_ONCE) for each in self[:2]), strict=True):
            hazard = (1 / support.clamp(1e-8, 1) - 1).sqrt()
            yield (-fitted.logit(1e-15) - _SHIFTS).sigmoid(), 1 / (1 + _SCALES * hazard)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Returns the mean and the variance of the number of wrong labels at each point of the grid."""
        right, squares = torch.zeros(2, len(_SHIFTS), len(_SCALES), dtype=torch.float64)
        for unseen, unhidden in self.factors():
            right += unseen @ unhidden.T
            squares += unseen.square() @ unhidden.square().T
        return len(self.fitted) - right, right - squares

    def evidence(self) -> Tensor:
        """Returns the log-likelihood of a review's decisions at each point of the grid.

        Images are offered by their scores alone, so their choice needs no correction.
        """
        found = torch.zeros(len(_SHIFTS), len(_SCALES), dtype=torch.float64)
        for was_wrong in (False, True):
            for unseen, unhidden in self.of(self.is_checked & (self.was_wrong == was_wrong)).factors():
                right = unseen[:, None] * unhidden
                found += (1 - right if was_wrong else right).clamp(min=1e-12).log().sum(2)
        return found


def estimated(doubts: Doubts, evidence: Tensor) -> tuple[Tensor, Estimate]:
    """Returns the scores, which are 0 for checked labels, and how many of the others are wrong."""
    totals, spreads = doubts.moments()
    hidden = (totals.square() - totals[:, :1].square()).clamp(min=0).sqrt()  # λD
    bounds = (hidden[:, 1:] + hidden[:, :-1]) / 2  # each a takes the values that lie nearest to its own

    def weights(below: Tensor) -> Tensor:
        """`below` is the prior probability that λD is under each bound."""
        prior = below.diff(prepend=torch.zeros_like(_SHIFTS), append=torch.ones_like(_SHIFTS)).clamp(min=0)
        logits = prior.log() - (_SHIFTS / _SHIFT_DEVIATION).square() / 2 + evidence
        return logits.flatten().softmax(0).view_as(logits)

    errors = float((1 - doubts.confidence).sum()) + 1e-9
    usual = weights(
        1 - (-bounds / (_USUAL_SHARE * min(errors, _MOST_ERRORS * len(doubts.fitted) + 1e-9))).exp()
    )
    wary = weights((bounds / (_LARGEST_SHARE * errors)).clamp(max=1))
    right = torch.cat([((usual @ unhidden) * unseen).sum(0) for unseen, unhidden in doubts.factors()])
    scores = (1 - right).clamp(0, 1) * ~doubts.is_checked
    checked_totals, checked_spreads = doubts.of(doubts.is_checked).moments()
    means, deviations = totals - checked_totals, (spreads - checked_spreads).clamp(min=1e-9).sqrt()

    def quantile(level: float, weights: Tensor) -> float:
        """The count is distributed as a mixture of rounded normal ones."""

        def at_most(count: int) -> float:
            return float((weights * torch.special.ndtr((count + 0.5 - means) / deviations)).sum())

        return float(bisect_left(range(int((~doubts.is_checked).sum())), level, key=at_most))

    value = float(scores.sum())
    return scores, Estimate(value, min(quantile(0.025, usual), value), max(quantile(0.975, wary), value))
