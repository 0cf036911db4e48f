"""Classifiers, each of which scores an image's classes without having seen its label.

Only the rows in `teaches` lend their labels, and none to its own group. All scores have the shape
(classes, n), since sums over short rows are slow. Most score any rows on demand, as such a table may not fit
the memory.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .labelling import Labelling
from .minimise import minimise
from .space import ROWS_AT_ONCE, Space

_BETAS = [10 ** (power / 2) for power in range(-4, 5)]  # ridge penalties, in units of a column's mean energy
_BETA_ROWS = 4096  # that choose among them
# A small set can afford more folds and steps, and needs them.
_FOLDS_AND_STEPS = {4_000: (10, 20), 20_000: (5, 15), math.inf: (3, 10)}  # by the most rows
_SCORES_AT_ONCE = 2**20
_CURVATURE = 0.02  # a typical p(1 − p), which only conditions the optimizer
_FOLDS = 5  # of the trees, and where whole groups are left out
_MOST_TREE_ROWS = 30_000  # that one fit learns from
_LEAST_PROBABILITY = 1e-4

Opinion = Callable[[Tensor], Tensor]
"""Gives the scores of some rows."""


class RidgeOpinion(NamedTuple):
    scores: Opinion
    weight_variance: float  # of the prior that the chosen penalty stands for


def ridge_opinion(space: Space, labels: Tensor, classes: int, teaches: Tensor) -> RidgeOpinion:
    """Returns the exact leave-one-out predictions of a ridge regression on centred one-hot labels.

    The columns are uncorrelated, so each penalty β costs one product. A row that does not teach has the
    target 0, which pulls towards no class.
    """
    points, energies = space
    shares = labels[teaches].bincount(minlength=classes) / teaches.sum()

    def targets(rows: Tensor) -> Tensor:
        return ((labels[rows] == torch.arange(classes)[:, None]).float() - shares[:, None]) * teaches[rows]

    def left_out(rows: Tensor, betas: Tensor) -> Tensor:
        chosen, inverses = points[rows], 1 / (energies + betas[:, None])
        fitted = moments @ (inverses[:, None] * chosen).mT
        leverages = (inverses @ chosen.square().T)[:, None]
        return (fitted - leverages * targets(rows)) / (1 - leverages)

    sums = _class_sums(points, labels, classes, teaches)
    moments = sums - shares[:, None] * sums.sum(0)
    betas, errors = (float(energies.mean()) or 1.0) * torch.tensor(_BETAS), torch.zeros(len(_BETAS))
    sample = _shuffled(teaches.nonzero()[:, 0])[:_BETA_ROWS]
    for rows in in_batches(sample, classes):
        errors += (left_out(rows, betas) - targets(rows)).square().mean(1).sum(1)
    beta = betas[errors.argmin()][None]
    return RidgeOpinion(lambda rows: left_out(rows, beta)[0], float(errors.min() / len(sample) / beta))


def in_batches(rows: Tensor, classes: int) -> tuple[Tensor, ...]:
    return rows.split(min(ROWS_AT_ONCE, _SCORES_AT_ONCE // classes + 1))


def without_own_group(fit: Callable[[Tensor], Opinion], labelling: Labelling, teaches: Tensor) -> Opinion:
    """Returns an opinion that scores each fold of groups by a fit to the others. `fit` takes `teaches`."""
    folds = _folds(labelling, teaches, _FOLDS)
    fits = [fit(teaches & (folds != fold)) for fold in range(_FOLDS)]
    return lambda rows: torch.stack([each(rows) for each in fits]).take_along_dim(folds[None, None, rows], 0)[
        0
    ]


def neighbour_opinion(neighbours: Tensor, labels: Tensor, classes: int, lends: Tensor, k: int) -> Tensor:
    """Returns each class's share of the first k neighbours' labels, where `lends`. Nearer ones count more."""
    rows = neighbours[:, :k]
    weights = lends[:, :k] / (torch.arange(rows.shape[1]) + k / 4)
    votes = torch.zeros(len(rows), classes).scatter_add_(1, labels[rows], weights)
    return F.normalize(votes, p=1).T.contiguous()


def tree_opinion(columns: Tensor, labelling: Labelling, teaches: Tensor, rival: Tensor) -> Tensor | None:
    """Returns the cross-validated scores of boosted trees, which suit a table's thresholds and interactions.

    They are slow, so it gives up unless they beat the `rival`'s predictions on the first fold.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    labels, folds = labelling.current, _folds(labelling, teaches, _FOLDS)
    probabilities = torch.zeros(len(labels), labelling.classes)
    for fold in folds.unique().tolist():
        held = (folds == fold).nonzero()[:, 0]
        rows = _shuffled((teaches & (folds != fold)).nonzero()[:, 0])[:_MOST_TREE_ROWS]
        if len(labels[rows].unique()) < 2:
            return None
        trees = HistGradientBoostingClassifier(
            max_iter=60, max_leaf_nodes=15, l2_regularization=5, early_stopping=False, random_state=0
        ).fit(columns[rows].numpy(), labels[rows].numpy())
        found = torch.from_numpy(trees.predict_proba(columns[held].numpy())).float()
        probabilities[held[:, None], torch.from_numpy(trees.classes_)] = found
        hits, rival_hits = (
            (each == labels)[teaches & (folds == 0)] for each in (probabilities.argmax(1), rival)
        )
        if hits.sum() <= rival_hits.sum():
            return None
    return as_scores(probabilities)


def as_scores(probabilities: Tensor) -> Tensor:
    """Returns the scores of probabilities (n, classes), of which a model may have rounded some to 0."""
    return (probabilities + _LEAST_PROBABILITY).log().T.contiguous()


def centre_opinion(space: Space, labels: Tensor, classes: int, teaches: Tensor) -> Opinion:
    """Returns a function that gives rows' closeness to each class's centre, as it is without that row.

    It stands in for the logistic regression where that would have too many weights.
    """
    sums = _class_sums(space.points, labels, classes, teaches)
    sizes = labels[teaches].bincount(minlength=classes)[:, None] + 1.0  # one imagined member lies at 0
    centres = sums / sizes

    def scores(rows: Tensor) -> Tensor:
        chosen, own, counts = space.points[rows], labels[rows], teaches[rows, None].float()
        closeness = torch.addmm(centres.square().sum(1, keepdim=True) / -2, centres, chosen.T)
        without = (sums[own] - counts * chosen) / (sizes[own] - counts)
        return closeness.scatter_(0, own[None], (without * (chosen - without / 2)).sum(1)[None])

    return scores


def logistic_opinion(
    space: Space, labelling: Labelling, teaches: Tensor, matrix: Tensor, weight_variance: float
) -> Tensor:
    """Returns the cross-validated logits of a logistic regression for the true class.

    It is fitted through the noise `matrix`, so a wrong label hardly pulls on it. All folds are fitted at
    once, as they share the passes over the points.
    """
    points, classes = space.points, labelling.classes
    count, steps = next(each for most, each in _FOLDS_AND_STEPS.items() if len(points) <= most)
    folds = _folds(labelling, teaches, count)
    learns = (teaches & (folds != torch.arange(count)[:, None])).float()  # (folds, n)
    sizes = learns @ torch.ones(len(points), 1)
    members = torch.zeros(count, classes).index_add_(1, labelling.current, learns) + 0.5
    # The optimizer moves in units in which the cost curves about equally in all directions.
    units = (_CURVATURE * space.energies + 1 / weight_variance).rsqrt()
    offset_units = (_CURVATURE * classes * members).rsqrt().view(-1, 1)
    base = (members / (sizes + 1)).log().view(-1, 1)
    batches = [
        (points[rows[0] : rows[-1] + 1], labelling.of(rows).likelihoods(matrix), learns[:, None, rows])
        for rows in torch.arange(len(points)).split(ROWS_AT_ONCE)
    ]

    def unpacked(values: Tensor) -> tuple[Tensor, Tensor]:
        values = values.view(count * classes, -1)
        return values[:, 1:] * units, base + values[:, :1] * offset_units

    def cost_and_gradient(values: Tensor) -> tuple[float, Tensor]:
        weights, offsets = unpacked(values)
        cost = float(weights.square().sum()) / (2 * weight_variance)
        of_weights, of_offsets = weights / weight_variance, torch.zeros_like(offsets)
        for rows, likelihoods, counts in batches:
            prior = torch.addmm(offsets, weights, rows.T).view(count, classes, -1).softmax(1).add_(1e-12)
            joint = prior * likelihoods
            evidence = joint.sum(1, keepdim=True)
            cost -= float((evidence.log() * counts).sum())
            slopes = prior.sub_(joint.div_(evidence)).mul_(counts).flatten(0, 1)
            of_weights.addmm_(slopes, rows)
            of_offsets += slopes.sum(1, keepdim=True)
        return cost, torch.cat([of_offsets * offset_units, of_weights * units], 1).flatten()

    fitted = minimise(cost_and_gradient, torch.zeros(count * classes * (1 + points.shape[1])), steps)
    weights, offsets = unpacked(fitted)
    logits = [
        torch.addmm(offsets, weights, rows.T).view(count, classes, -1).take_along_dim(own[None, None], 0)[0]
        for rows, own in zip(points.split(ROWS_AT_ONCE), folds.split(ROWS_AT_ONCE), strict=True)
    ]
    return torch.cat(logits, 1)


def _class_sums(points: Tensor, labels: Tensor, classes: int, teaches: Tensor) -> Tensor:
    return torch.zeros(classes + 1, points.shape[1]).index_add_(0, labels.where(teaches, classes), points)[
        :-1
    ]


def _folds(labelling: Labelling, teaches: Tensor, count: int) -> Tensor:
    """Deals each class out evenly, so that no fold takes most of a rare one. A group stays in one fold."""
    labels = torch.where(teaches, labelling.current, -1)
    groups = torch.arange(len(labels)) if labelling.groups is None else labelling.groups
    kinds = torch.full([int(groups.max()) + 1], -1).scatter_reduce_(0, groups, labels, "amax")
    order = _shuffled(torch.arange(len(kinds)))
    return order[kinds[order].argsort(stable=True)].argsort()[groups] % count


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
