"""Joins several classifiers' scores into probabilities of the true class, and learns how labels go wrong.

The true class k has the probabilities softmax(Σ_v w_v·scores_v + b). It gets the label y with a probability
in proportion to M[k, y]·exp(γ·looks_y). Both steps are fitted to the given labels. They can be told apart
because a classifier errs on doubtful images, while wrong labels turn up among the clear ones too.

- Row k of M is the softmax of δ·[y = k] + τ·log(share of label y) + u[k, y]. So noise is alike for all
  classes, and falls on each label in proportion to its use, until the labels give evidence for more.
- `looks` says how much the image looks like each class. People err more on doubtful images, and towards the
  class that these resemble. Without γ, such errors would be put down to the classifiers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# The priors, in nats.
_WEIGHT_COST = 0.25  # for each unit of a score's deviation; it prefers an unsure model to heavy noise
_UNEVEN_WEIGHT_COST = 1.0  # for the squared differences between weights, so that small sets use an average
_CLEANNESS_COST = 0.5  # for each unit of δ, like half a wrong label; it keeps the noise above 0
_RIGHT_LABELS = 4.0  # imagined ones, so that features which tell nothing do not make every label wrong
_EVENNESS_COST = 3.0  # for τ = 0, where a rare label is given by mistake as often as a common one
_PAIR_COST = 1.0  # for each unit of u, so that a pair of classes needs more than one image to stand out
_OFFSET_DEVIATION = 3.0
_PULL_COST = 0.5  # for each unit of γ
_LARGEST_PULL = 1.5  # beyond it, a classifier's own errors on clean labels start to pass for noise

_MOST_SCORES, _LEAST_ROWS = 200_000, 40  # the fit reads about so many scores, but so many rows of each class
_STEPS, _ROUGH_STEPS = 80, 20


@dataclass(frozen=True)
class NoiseModel:
    weights: Tensor  # w, for each classifier
    offsets: Tensor  # b, as (classes, 1)
    matrix: Tensor  # M
    pull: float  # γ

    def logits(self, scores: Tensor) -> Tensor:
        return torch.tensordot(self.weights, scores, 1) + self.offsets

    def looks(self, scores: Tensor) -> Tensor:
        """Returns the logits less their largest, in units of its usual lead over their mean."""
        logits = self.logits(scores)
        logits -= logits.amax(0)
        return logits.div_(logits.mean().neg().clamp(min=1.0)).clamp_(min=-3)

    def posterior(self, scores: Tensor, labels: Tensor, looks: Tensor) -> Tensor:
        """Returns the true class's probabilities once the label is seen, as (classes, n)."""
        joint = self.logits(scores).softmax(0).add_(1e-20).mul_(self.matrix.index_select(1, labels))
        if self.pull:
            joint /= self.matrix @ (self.pull * looks).exp_()
        return joint.div_(joint.sum(0))


def fit_noise_model(
    scores: Tensor,
    labels: Tensor,
    unlisted: int = 0,
    looks: Tensor | None = None,
    trust: float = 1.0,
    fixed: NoiseModel | None = None,
) -> NoiseModel:
    """Fits to `scores` of shape (classifiers, classes, n). The last class stands for `unlisted` more.

    Without `looks`, γ is 0 and the fit is rougher. `trust`, from 0 to 1, scales γ's limit. With `fixed`, its
    w and b stay, and only the noise is fitted anew.
    """
    fit = _Fit(scores, labels, unlisted, looks, fixed)
    steps, largest_pull = (_ROUGH_STEPS, 0.0) if looks is None else (_STEPS, trust * _LARGEST_PULL)
    return fit.model(minimise(fit.cost_and_gradient, fit.start, steps, fit.limits(largest_pull)))


def minimise(
    cost_and_gradient: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    steps: int,
    limits: Sequence[float] = (),
) -> Tensor:
    """Runs L-BFGS for at most so many steps. The first values stay between 0 and their `limits`."""
    from scipy.optimize import minimize

    def on_arrays(values: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = cost_and_gradient(torch.from_numpy(values).float())
        return cost, gradient.double().numpy()

    bounds = [(0, each) for each in limits] + [(None, None)] * (len(start) - len(limits)) if limits else None
    options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 1e-8}  # the cost has flat valleys
    found = minimize(on_arrays, start.double(), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return torch.from_numpy(found.x).float()


class _Fit:
    """The cost of a model, whose values are w, δ, τ, γ, b and u in a row."""

    def __init__(
        self, scores: Tensor, labels: Tensor, unlisted: int, looks: Tensor | None, fixed: NoiseModel | None
    ) -> None:
        kinds, classes, count = scores.shape
        rows, self._stands_for = _sample(labels, classes)
        self._scores, self._labels, self._fixed = scores[:, :, rows], labels[rows], fixed
        self._looks = None if looks is None else looks[:, rows]
        members = labels.bincount(minlength=classes) + 0.5
        self._log_shares = (members / members.mean()).log()
        self._means = self._scores.mean(2)
        if unlisted:  # the first places hold most labels, but each is just one class
            self._log_shares = torch.tensor([0.0] * (classes - 1) + [math.log(1 + unlisted)])
            self._means = torch.zeros_like(self._means)
        centred = self._scores - self._means[:, :, None]
        self._spreads = (centred - centred.mean(1, keepdim=True)).square().mean((1, 2)).sqrt().clamp(min=1e-6)
        self._sizes = [kinds, 1, 1, 1, classes, classes**2]
        # The optimizer moves in units in which the cost curves about equally in all directions.
        curvatures = [
            torch.full([kinds + 3], count / 100),
            members / 10,
            (members[:, None] * members / count / 20).flatten() + 1,
        ]
        self._units = (torch.cat(curvatures) + 1).rsqrt()
        if unlisted:  # b and u stay 0, or the last place could explain every wrong label away
            self._units[kinds + 3 :] = 1e-6
        first = torch.tensor([*[2 / kinds] * kinds, math.log(4 * (classes + unlisted)), 1.0, 0.0])
        self.start = torch.cat([first, torch.zeros(classes + classes**2)]) / self._units

    def limits(self, largest_pull: float) -> list[float]:
        limits = [*[50.0] * self._sizes[0], 25.0, 1.0, largest_pull]
        return [limit / float(unit) for limit, unit in zip(limits, self._units, strict=False)]

    def model(self, values: Tensor) -> NoiseModel:
        weights, cleanness, proportion, pull, offsets, pairs = (values * self._units).split(self._sizes)
        classes = len(offsets)
        logits = (proportion * self._log_shares).repeat(classes, 1)
        logits.diagonal().copy_(cleanness.expand(classes))
        matrix = (logits + pairs.view(classes, -1)).softmax(1).clamp(min=1e-12)
        if self._fixed:
            return NoiseModel(self._fixed.weights, self._fixed.offsets, matrix, float(pull))
        weights = weights / self._spreads
        offsets = offsets + self._log_shares - weights @ self._means
        return NoiseModel(weights, offsets[:, None], matrix, float(pull))

    def cost_and_gradient(self, values: Tensor) -> tuple[float, Tensor]:
        weights, cleanness, proportion, pull, offsets, pairs = (values * self._units).split(self._sizes)
        model, given, looks = self.model(values), self._labels, self._looks
        prior = model.logits(self._scores).softmax(0).add_(1e-20)
        joint = prior * model.matrix.index_select(1, given)
        if looks is not None:
            pulls = (pull * looks).exp_()
            totals = model.matrix @ pulls
            joint.mul_(pulls.gather(0, given[None])).div_(totals)
        evidence = joint.sum(0)
        posterior = joint.mul_(self._stands_for / evidence)

        slopes = prior.mul_(self._stands_for).sub_(posterior).mul_(self._fixed is None)
        of_offsets = slopes.sum(1)
        of_weights = (self._scores.flatten(1) @ slopes.flatten() - self._means @ of_offsets) / self._spreads
        # The slope in M's logits is the expected less the found number of images, by true class and label.
        found = torch.zeros_like(model.matrix).index_add_(1, given, posterior)
        expected, of_pull = found.sum(1, keepdim=True), torch.zeros(1)
        if looks is not None:
            shares = posterior / totals
            expected = shares @ pulls.T
            of_pull += (shares * (model.matrix @ (pulls * looks))).sum()
            of_pull -= looks.gather(0, given[None])[0] @ self._stands_for
        imagined = _RIGHT_LABELS / len(found)
        of_logits = (expected + imagined) * model.matrix - found
        of_logits.diagonal().sub_(imagined)

        sizes = (pairs.square() + 0.25).sqrt()  # |u|, rounded off at 0
        cost = (
            -(evidence.log() * self._stands_for).double().sum()
            + _WEIGHT_COST * weights.sum()
            + _UNEVEN_WEIGHT_COST * (weights - weights.mean()).square().sum()
            + _CLEANNESS_COST * cleanness.double()
            - imagined * model.matrix.diagonal().log().sum()
            + _EVENNESS_COST * (1 - proportion)
            + _PULL_COST * pull
            + offsets.square().sum() / (2 * _OFFSET_DEVIATION**2)
            + _PAIR_COST * (sizes - 0.5).sum()
        )
        gradient = [
            of_weights + _WEIGHT_COST + 2 * _UNEVEN_WEIGHT_COST * (weights - weights.mean()),
            of_logits.trace()[None] + _CLEANNESS_COST,
            ((of_logits.sum(0) - of_logits.diagonal()) @ self._log_shares)[None] - _EVENNESS_COST,
            of_pull + _PULL_COST,
            of_offsets + offsets / _OFFSET_DEVIATION**2,
            of_logits.flatten() + _PAIR_COST * pairs / sizes,
        ]
        return float(cost), torch.cat(gradient) * self._units


def _sample(labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Returns rows that thin out the large classes only, and how many rows each stands for."""
    members = labels.bincount(minlength=classes)
    chances = (max(_MOST_SCORES / classes**2, _LEAST_ROWS) / members).clamp(max=1)[labels]
    rows = (torch.rand(len(labels), generator=torch.Generator().manual_seed(0)) < chances).nonzero()[:, 0]
    return rows, 1 / chances[rows]
