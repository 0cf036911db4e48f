"""Gathers the classifiers' scores of every image.

With many classes, a table of them by images or by each other would not fit the memory. Each image then gets a
shortlist of its likeliest classes, whose places stand in for classes. The last place is for all the others.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import opinions
from .noise_model import fit_noise_model
from .opinions import Labelling
from .space import Neighbours, Space, nearest

_NEIGHBOURS, _CLOSE_NEIGHBOURS = 32, 6
_SEARCHED_AXES, _SEARCHED_AXES_OF_FEW, _FEW = 64, 128, 20_000
_MOST_CLASSES, _SHORTLIST = 500, 64
TABLE_COLUMNS = 48
"""Vectors of at most so many columns are taken for a table, on which trees are tried."""
_WIDE_TABLE_COLUMNS = 128  # up to so many, they are tried where the other classifiers do badly
_MOST_TREE_CLASSES = 32  # each needs trees of its own
ROUGH = 0.7
"""The `separation` below which features are weak."""


class Features(NamedTuple):
    """A vector for each example."""

    vectors: Tensor
    name: str = "the vectors"  # follows "judged by"
    is_table: bool = False  # whether they spell out a table of few columns
    probabilities: Tensor | None = None  # (n, classes), out of sample, which then judge the labels


class Places(NamedTuple):
    """Where the images lie. Twins must not vouch for each other, so only one of them is placed and leads."""

    leaders: Tensor  # their rows, in ascending order
    groups: Tensor  # for each image, its leader's number among those
    space: Space  # of the leaders
    neighbours: Neighbours

    @classmethod
    def of(cls, vectors: Tensor, labelling: Labelling, twins: np.ndarray | None) -> "Places":
        """An image that teaches leads if there is one, and of those a checked one."""
        if twins is None or (twins == twins[0]).all():  # a lone point could not be judged
            twins = np.arange(len(vectors))
        order = np.lexsort([~labelling.is_checked.numpy(), ~labelling.teaches.numpy()])
        numbers, firsts = np.unique(twins[order], return_index=True)
        leader_of = torch.from_numpy(order[firsts][numbers.searchsorted(twins)])
        leaders, groups = leader_of.unique(return_inverse=True)
        distinct = vectors if len(leaders) == len(vectors) else vectors[leaders]
        space = Space.of(distinct, labelling.labels.where(labelling.teaches, -1)[leaders])
        axes = _SEARCHED_AXES_OF_FEW if len(leaders) <= _FEW else _SEARCHED_AXES
        return cls(leaders, groups, space, nearest(space.points[:, :axes].contiguous(), _NEIGHBOURS))

    def nearest_images(self, count: int) -> np.ndarray:
        """Returns for each image the rows of at most so many near ones, which are no twins of it."""
        return self.leaders[self.neighbours.rows[self.groups, :count]].numpy()


class Panel(NamedTuple):
    """The classifiers' scores."""

    scores: Tensor  # (classifiers, places, n)
    listed: Tensor  # (places, n): the class in each place
    goes_by_distance: bool = True  # as against trees, or the user's own model

    @classmethod
    def of(cls, scores: Tensor, goes_by_distance: bool) -> "Panel":
        """Gives every class its own place."""
        return cls(scores, torch.arange(scores.shape[1])[:, None].expand_as(scores[0]), goes_by_distance)

    def at(self, rows: Tensor) -> "Panel":
        return self._replace(scores=self.scores[:, :, rows], listed=self.listed[:, rows])

    def places(self, labels: Tensor) -> Tensor:
        """Returns each image's label as a place in its list."""
        is_listed, place = (self.listed == labels).max(0)
        return place.where(is_listed, len(self.listed) - 1)

    def likeliest(self, values: Tensor) -> Tensor:
        return self.listed.gather(0, values.argmax(0)[None])[0]


def separation(predicted: Tensor, neighbours: Neighbours) -> float:
    """Returns how often close neighbours are predicted the same class, beyond chance (Cohen's κ)."""
    same = predicted[neighbours.rows[:, :_CLOSE_NEIGHBOURS]] == predicted[:, None]
    return beyond_chance(float(same.float().mean()), predicted)


def beyond_chance(share: float, predicted: Tensor) -> float:
    by_chance = float((predicted.bincount() / len(predicted)).square().sum())
    return max(share - by_chance, 0.0) / max(1 - by_chance, 1e-6)


def users_panel(probabilities: Tensor) -> Panel:
    """Returns the panel of one model, from its out-of-sample probabilities (n, classes)."""
    scores = opinions.as_scores(probabilities)
    if len(scores) <= _MOST_CLASSES:
        return Panel.of(scores[None], goes_by_distance=False)
    listed = _shortlisted(lambda rows: scores[None, :, rows], *probabilities.shape)
    return listed._replace(goes_by_distance=False)


def own_panel(features: Features, places: Places, labelling: Labelling) -> Panel:
    """Fits the classifiers to the leaders, whose `labelling` it is."""
    leaders, _, space, neighbours = places
    count, classes, teaches = len(leaders), labelling.classes, labelling.teaches
    ridge, weight_variance = opinions.ridge_opinion(space, labelling)
    quick = [
        opinions.without_own_group(
            lambda taught: ridge if taught is labelling else opinions.ridge_opinion(space, taught)[0],
            labelling,
        ),
        opinions.neighbour_opinion(neighbours.rows, labelling, _NEIGHBOURS),
        opinions.neighbour_opinion(neighbours.rows, labelling, _CLOSE_NEIGHBOURS),
    ]
    # These estimate probabilities, so a rare class's scores vary less. This evens them out.
    members = labelling.members() + 1.0
    evening = (members / members.mean()).rsqrt()[:, None]

    def quick_scores(rows: Tensor) -> Tensor:
        return torch.stack([each(rows) for each in quick]).mul_(evening)

    if classes > _MOST_CLASSES:
        centres = opinions.without_own_group(partial(opinions.centre_opinion, space), labelling)
        return _shortlisted(lambda rows: torch.cat([quick_scores(rows), centres(rows)[None]]), count, classes)
    scores = torch.empty(4, classes, count)
    for rows in opinions.in_batches(torch.arange(count), classes):
        scores[:3, :, rows] = quick_scores(rows)
    first = fit_noise_model(scores[:3, :, teaches], labelling.given[teaches])
    # The first model tells how much steeper logits are than the ridge's scores, and so how large weights get.
    logits = torch.tensordot(first.weights, scores[:3], 1)
    steepness = float((logits - logits.mean(0)).std() / scores[0].std().clamp(min=1e-6))
    weight_variance *= min(max(steepness, 1.0), 100.0) ** 2
    scores[3] = opinions.logistic_opinion(space, labelling, first.matrix, max(weight_variance, 1e-6))
    predicted = (logits + first.offsets).argmax(0)
    most_columns = _WIDE_TABLE_COLUMNS if separation(predicted, neighbours) < ROUGH else TABLE_COLUMNS
    if classes <= _MOST_TREE_CLASSES and (features.is_table or features.vectors.shape[1] <= most_columns):
        trees = opinions.tree_opinion(features.vectors[leaders], labelling, predicted)
        if trees is not None:
            return Panel.of(torch.cat([scores, trees[None]]), goes_by_distance=False)
    return Panel.of(scores, goes_by_distance=True)


def _shortlisted(scores_of: opinions.Opinion, count: int, classes: int) -> Panel:
    """`scores_of` gives all classifiers' scores of some rows."""
    scores, listed = [], []
    for rows in opinions.in_batches(torch.arange(count), classes):
        found = scores_of(rows)
        found -= found.mean(1, keepdim=True)
        listed.append((found / found.amax(1, keepdim=True).clamp(min=1e-9)).sum(0).topk(_SHORTLIST, 0)[1])
        scores.append(found.take_along_dim(listed[-1][None], 1))
        scores[-1][:, -1] = 0  # an average class
    return Panel(torch.cat(scores, 2), torch.cat(listed, 1))
