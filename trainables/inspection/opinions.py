"""Classifiers, each of which scores an image's classes without having seen its label.

No row lends its label to its own group. All scores have the shape (classes, n), since sums over short rows
are slow. Most score any rows on demand, as such a table may not fit the memory.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..runtime.kernels import product
from .noise_model import minimise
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


class Labelling(NamedTuple):
    """The labels from which the search for wrong ones starts."""

    labels: Tensor  # as they are now
    given: Tensor  # as they first came
    is_checked: Tensor  # whether a person has confirmed the present one
    teaches: Tensor  # whether the classifiers may learn from it
    groups: Tensor  # numbers from 0, as of patients, whose images do not vouch for each other
    classes: int

    @classmethod
    def unchecked(cls, labels: Tensor, classes: int) -> "Labelling":
        everyone = torch.ones(len(labels), dtype=torch.bool)
        return cls(labels, labels, ~everyone, everyone, torch.arange(len(labels)), classes)

    def of(self, rows: Tensor) -> "Labelling":
        return Labelling._make([*(each[rows] for each in self[:-1]), self.classes])

    def likelihoods(self, matrix: Tensor) -> Tensor:
        """Returns how likely each image's labels are under each true class, as (classes, n)."""
        is_possible = ~self.is_checked | (self.labels == torch.arange(self.classes)[:, None])
        return matrix.index_select(1, self.given) * is_possible

    def class_sums(self, points: Tensor) -> Tensor:
        sums = torch.zeros(self.classes + 1, points.shape[1])
        return sums.index_add_(0, self.labels.where(self.teaches, self.classes), points)[:-1]

    def members(self) -> Tensor:
        return self.labels[self.teaches].bincount(minlength=self.classes)

    def folds(self, count: int) -> Tensor:
        """Deals each class out evenly, so that no fold takes most of a rare one. No group is parted."""
        kinds = torch.full([int(self.groups.max()) + 1], -1)
        kinds.scatter_reduce_(0, self.groups, self.labels.where(self.teaches, -1), "amax")
        order = _shuffled(torch.arange(len(kinds)))
        return order[kinds[order].argsort(stable=True)].argsort()[self.groups] % count


def ridge_opinion(space: Space, labelling: Labelling) -> tuple[Opinion, float]:
    """Returns the exact leave-one-out predictions of a ridge regression on centred one-hot labels.

    The columns are uncorrelated, so each penalty β costs one product. A row that does not teach has the
    target 0, which pulls towards no class. The number is the weights' variance that the chosen β stands for.
    """
    (points, energies), (labels, _, _, teaches, _, classes) = space, labelling
    shares = labelling.members() / teaches.sum()

    def targets(rows: Tensor) -> Tensor:
        return ((labels[rows] == torch.arange(classes)[:, None]).float() - shares[:, None]) * teaches[rows]

    def left_out(rows: Tensor, betas: Tensor) -> Tensor:
        chosen, inverses = points.index_select(0, rows), 1 / (energies + betas[:, None])
        fitted = moments @ (inverses[:, None] * chosen).mT
        leverages = (inverses @ chosen.square().T)[:, None]
        return (fitted - leverages * targets(rows)) / (1 - leverages)

    sums = labelling.class_sums(points)
    moments = sums - shares[:, None] * sums.sum(0)
    betas, errors = (float(energies.mean()) or 1.0) * torch.tensor(_BETAS), torch.zeros(len(_BETAS))
    sample = _shuffled(teaches.nonzero()[:, 0])[:_BETA_ROWS]
    for rows in in_batches(sample, classes):
        errors += (left_out(rows, betas) - targets(rows)).square().mean(1).sum(1)
    beta = betas[errors.argmin()][None]
    return lambda rows: left_out(rows, beta)[0], float(errors.min() / len(sample) / beta)


def in_batches(rows: Tensor, classes: int) -> tuple[Tensor, ...]:
    return rows.split(min(ROWS_AT_ONCE, _SCORES_AT_ONCE // classes + 1))


def without_own_group(fit: Callable[[Labelling], Opinion], labelling: Labelling) -> Opinion:
    """Scores each fold of groups by a fit to the others. A fit leaves out single rows by itself."""
    if len(labelling.groups.unique()) == len(labelling.groups):
        return fit(labelling)
    folds = labelling.folds(_FOLDS)
    fits = [fit(labelling._replace(teaches=labelling.teaches & (folds != fold))) for fold in range(_FOLDS)]

    def scores(rows: Tensor) -> Tensor:
        return torch.stack([each(rows) for each in fits]).take_along_dim(folds[None, None, rows], 0)[0]

    return scores


def neighbour_opinion(neighbours: Tensor, labelling: Labelling, k: int) -> Opinion:
    """Scores each class by its share of the first k neighbours' labels. Nearer ones count more."""

    def scores(rows: Tensor) -> Tensor:
        near, labels, groups = neighbours.index_select(0, rows)[:, :k], labelling.labels, labelling.groups
        lends = labelling.teaches.take(near) & (groups.take(near) != groups[rows, None])
        weights = lends / (torch.arange(near.shape[1]) + k / 4)
        votes = torch.zeros(len(rows), labelling.classes).scatter_add_(1, labels.take(near), weights)
        return F.normalize(votes, p=1).T

    return scores


def tree_opinion(columns: Tensor, labelling: Labelling, rival: Tensor) -> Tensor | None:
    """Returns the cross-validated scores of boosted trees, which suit a table's thresholds and interactions.

    They are slow, so it gives up unless they beat the `rival`'s predictions on the first fold.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    labels, teaches, folds = labelling.labels, labelling.teaches, labelling.folds(_FOLDS)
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
        lead = (probabilities.argmax(1) == labels).int() - (rival == labels).int()
        if fold == folds.min() and lead[teaches & (folds == fold)].sum() <= 0:
            return None
    return as_scores(probabilities)


def as_scores(probabilities: Tensor) -> Tensor:
    """Returns the scores of probabilities (n, classes), of which a model may have rounded some to 0."""
    return (probabilities + _LEAST_PROBABILITY).log().T.contiguous()


def centre_opinion(space: Space, labelling: Labelling) -> Opinion:
    """Returns a function that gives rows' closeness to each class's centre, as it is without that row.

    It stands in for the logistic regression where that would have too many weights.
    """
    sums = labelling.class_sums(space.points)
    sizes = labelling.members()[:, None] + 1.0  # one imagined member lies at 0
    centres = sums / sizes

    def scores(rows: Tensor) -> Tensor:
        chosen, own = space.points[rows], labelling.labels[rows]
        counts = labelling.teaches[rows, None].float()
        closeness = torch.addmm(centres.square().sum(1, keepdim=True) / -2, centres, chosen.T)
        without = (sums[own] - counts * chosen) / (sizes[own] - counts)
        return closeness.scatter_(0, own[None], (without * (chosen - without / 2)).sum(1)[None])

    return scores


def logistic_opinion(space: Space, labelling: Labelling, matrix: Tensor, weight_variance: float) -> Tensor:
    """Returns the cross-validated logits of a logistic regression for the true class.

    It is fitted through the noise `matrix`, so a wrong label hardly pulls on it. All folds are fitted at
    once, as they share the passes over the points.
    """
    points, classes = space.points, labelling.classes
    count, steps = next(each for most, each in _FOLDS_AND_STEPS.items() if len(points) <= most)
    folds = labelling.folds(count)
    learns = (labelling.teaches & (folds != torch.arange(count)[:, None])).float()  # (folds, n)
    sizes = learns @ torch.ones(len(points), 1)
    members = torch.zeros(count, classes).index_add_(1, labelling.labels, learns) + 0.5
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
            prior = product(weights, rows).add_(offsets).view(count, classes, -1).softmax(1).add_(1e-12)
            joint = prior * likelihoods
            evidence = joint.sum(1, keepdim=True)
            cost -= float((evidence.log() * counts).sum())
            slopes = prior.sub_(joint.div_(evidence)).mul_(counts).flatten(0, 1)
            of_weights += product(slopes, rows.T)
            of_offsets += slopes.sum(1, keepdim=True)
        return cost, torch.cat([of_offsets * offset_units, of_weights * units], 1).flatten()

    fitted = minimise(cost_and_gradient, torch.zeros(count * classes * (1 + points.shape[1])), steps)
    weights, offsets = unpacked(fitted)
    logits = [
        product(weights, rows).add_(offsets).view(count, classes, -1).take_along_dim(own[None, None], 0)[0]
        for rows, own in zip(points.split(ROWS_AT_ONCE), folds.split(ROWS_AT_ONCE), strict=True)
    ]
    return torch.cat(logits, 1)


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
