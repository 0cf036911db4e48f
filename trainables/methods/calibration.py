"""Turns class scores into probabilities of the true class, from noisy labels alone.

A temperature fitted plainly to noisy labels predicts those labels, and so is far too unsure of the true
class. Here the true class has the probabilities softmax(s·z), and a noise matrix T turns it into the given
label. The scale s and T are fitted together. They can be told apart because label noise spoils clear and
doubtful samples alike, while the model's own errors gather among the doubtful ones.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..runtime.compute import slow_import

# Where the labels cannot tell a sure model under heavy noise from an unsure one, this prefers the unsure.
_SCALE_PENALTY = 0.25  # in nats, for each unit of the logits' standard deviation
_SCALE_RANGE = (1e-3, 1e3)
_LARGEST_LOGIT = 15.0  # in a row of T


def calibrated_scale(scores: Tensor, labels: Tensor) -> float:
    """Returns the scale under which `labels` are most likely. No score may have seen its own label."""
    scores, labels = scores.double().cpu(), labels.cpu()
    scores = scores - scores.mean(1, keepdim=True)
    spread, classes = float(scores.square().mean().sqrt()), scores.shape[1]
    if not 0 < spread < math.inf:
        return 1.0
    scores = (scores / spread).T.contiguous()  # (classes, samples), since sums over short rows are slow
    cost, log_scale = _fit(scores, labels, free_entries=0)
    # Noise that differs between classes has to earn its parameters, by Akaike's criterion.
    if len(labels) > classes**2:
        cost_by_class, log_scale_by_class = _fit(scores, labels, free_entries=classes**2)
        if cost_by_class + classes * (classes - 1) < cost:
            log_scale = log_scale_by_class
    return float(f"{math.exp(log_scale) / spread:.3g}")  # further digits depend on the machine


def _fit(scores: Tensor, labels: Tensor, free_entries: int) -> tuple[float, float]:
    """Returns the least cost of the labels under softmax(s·z)·T, in nats, and its log s.

    It fits log s, the logit of T's diagonal, and perhaps one more logit for each entry of T.
    """
    minimize = slow_import("scipy.optimize").minimize
    identity = torch.eye(len(scores), dtype=scores.dtype)

    @torch.enable_grad()
    def cost_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = torch.tensor(point, requires_grad=True)
        scale, by_entry = values[0].exp(), values[2:].view_as(identity) if free_entries else 0
        matrix = (values[1] * identity + by_entry).softmax(1)
        likelihoods = ((scale * scores).softmax(0) * matrix.index_select(1, labels)).sum(0)
        # A mean, so that the optimizer's first step has a sensible size.
        cost = (_SCALE_PENALTY * scale - likelihoods.log().sum()) / len(labels)
        return cost.item(), torch.autograd.grad(cost, values)[0].numpy()

    start = np.concatenate([[0.5, 2.0], np.zeros(free_entries)])
    bounds = [np.log(_SCALE_RANGE), (0, _LARGEST_LOGIT), *[(-_LARGEST_LOGIT, _LARGEST_LOGIT)] * free_entries]
    options = {"maxiter": 100, "ftol": 1e-7 if free_entries else 1e-12, "gtol": 1e-8}
    found = minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.fun * len(labels), found.x[0]
