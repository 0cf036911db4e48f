"""Allows for the wrong labels that no fit can see, and says how many there are in all.

The fit tells wrong labels from the classifiers' errors by those on clear images. In a curated set, people's
errors lie on doubtful images alone, where the two look alike. So their number is an assumption, until a
review replaces it. All results are averaged over a grid of three things that are not known:

- The fit's log-odds may be off by a shift c, which gives the scores s.
- A label with odds of z to 1 against it scores q = s + (1 − s)·h, where h = κ·a·z^p/(1 + a·z^p). The
  shape (p, κ) says how closely hidden errors keep to the disputed labels, and how many of those they are.
- The scale a says how many there are. The classifiers expect to err on D images, and λ·D wrong labels hide
  among such images. Each a stands for the λ with Σq = √((Σs)² + (λD)²), which is Σs under heavy noise, and
  0 where the classes lie far apart.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .space import ROWS_AT_ONCE

_SHIFTS, _SHIFT_DEVIATION = torch.linspace(-2.4, 2.4, 17)[:, None], 0.7
_SHAPES = [(0.35, 1.0, 0.55), (0.7, 0.8, 0.3), (1.4, 0.65, 0.1), (2.8, 0.95, 0.05)]  # p, κ and the prior
_POWERS, _CEILINGS, _SHAPE_PRIOR = torch.tensor(_SHAPES).T[..., None, None]
_LOG_SCALES = torch.cat([torch.zeros(1), torch.logspace(-5, 2, 57)]).log()[:, None]
_GRID = len(_SHAPES), len(_SHIFTS), len(_LOG_SCALES)
# λ is exponential. The scores assume a curated set, where a D beyond some share of the images is the
# features' fault. The interval's upper end does not: all the confusion may be the labellers'.
_USUAL_MEAN, _MOST_ERRORS, _WARY_MEAN = 0.2, 0.1, 0.5


class Estimate(NamedTuple):
    """A number of wrong labels, with its 95% interval."""

    value: float
    low: float
    high: float


class Doubts(NamedTuple):
    """What is known of some labels as they first came."""

    fitted: Tensor  # the probability that each is wrong, by the fit
    support: Tensor  # the classifiers' probability of the label
    confidence: Tensor  # that of the likeliest class
    is_checked: Tensor
    was_wrong: Tensor  # of a checked label

    def of(self, rows: Tensor) -> "Doubts":
        return Doubts(*(each[rows] for each in self))

    def parts(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields in batches the s (shifts, n) and h (shapes, scales, n) of q = s + (1 − s)·h."""
        logits = (each.double().logit(1e-12).float().split(ROWS_AT_ONCE) for each in self[:2])
        for fitted, support in zip(*logits, strict=True):
            hidden = (_LOG_SCALES - _POWERS * support).clamp_(min=-25).sigmoid_().mul_(_CEILINGS)
            yield (fitted + _SHIFTS).sigmoid_(), hidden

    def moments(self) -> tuple[Tensor, Tensor]:
        """Returns the mean and the variance of the number of wrong labels at each point of the grid."""
        means, squares = torch.zeros(2, *_GRID, dtype=torch.float64)
        for seen, hidden in self.parts():
            means += seen.sum(1, keepdim=True) + (1 - seen) @ hidden.mT
            squares += (1 - seen).square() @ (1 - hidden).square_().mT
        return means, len(self.fitted) - means - squares

    def evidence(self) -> Tensor:
        """Returns the log-likelihood of a review's decisions at each point of the grid.

        Images are offered by their scores alone, so their choice needs no correction.
        """
        found = torch.zeros(_GRID, dtype=torch.float64)
        for was_wrong in (False, True):
            for seen, hidden in self.of(self.is_checked & (self.was_wrong == was_wrong)).parts():
                wrong = seen[:, None] + (1 - seen[:, None]) * hidden[:, None]
                found += (wrong if was_wrong else 1 - wrong).clamp_(min=1e-7).log_().sum(3)
        return found


def estimated(doubts: Doubts, evidence: Tensor) -> tuple[Tensor, Estimate]:
    """Returns the scores, which are 0 for checked labels, and how many of the others are wrong."""
    totals, spreads = doubts.moments()
    unseen = (totals.square() - totals[..., :1].square()).clamp(min=0).sqrt().cummax(2)[0]  # λD
    # Each a takes the values of λD that lie nearest to its own.
    bounds = torch.cat([unseen[..., :1], (unseen[..., 1:] + unseen[..., :-1]) / 2], 2)

    def weights(mean: float) -> Tensor:
        above = (-bounds / max(mean, 1e-9)).exp()
        prior = _SHAPE_PRIOR * -above.diff(append=torch.zeros_like(above[..., :1]))
        logits = prior.log() - (_SHIFTS / _SHIFT_DEVIATION).square() / 2 + evidence
        return logits.flatten().softmax(0).view(_GRID)

    errors, count = float((1 - doubts.confidence).sum()), len(doubts.fitted)
    usual, wary = weights(_USUAL_MEAN * min(errors, _MOST_ERRORS * count)), weights(_WARY_MEAN * errors)
    of_shifts, of_grid = usual.sum((0, 2)), usual.round(decimals=12).float()  # tiny factors are slow
    averages = [of_shifts @ s.double() + ((1 - s) * (of_grid @ h).sum(0)).sum(0) for s, h in doubts.parts()]
    scores = torch.cat(averages).clamp(0, 1) * ~doubts.is_checked
    checked_totals, checked_spreads = doubts.of(doubts.is_checked).moments()
    means, deviations = totals - checked_totals, (spreads - checked_spreads).clamp(min=1e-9).sqrt()

    def quantile(level: float, weights: Tensor) -> float:
        """The count is distributed as a mixture of rounded normal ones."""

        def at_most(count: int) -> float:
            return float((weights * torch.special.ndtr((count + 0.5 - means) / deviations)).sum())

        return float(bisect_left(range(int((~doubts.is_checked).sum())), level, key=at_most))

    value = float(scores.sum())
    return scores, Estimate(value, min(quantile(0.025, usual), value), max(quantile(0.975, wary), value))
