"""Gathers the classifiers' scores of every image.

With many classes, a table of them by images or by each other would not fit the memory. Each image then gets a
shortlist of its likeliest classes, whose places stand in for classes. The last place is for all the others.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import opinions
from .labelling import UNCHECKED, Labelling
from .nearest import Neighbours
from .noise_model import fit_noise_model
from .space import Space

NEIGHBOURS = 32
_CLOSE_NEIGHBOURS = 6
_MOST_CLASSES, _SHORTLIST = 500, 64
TABLE_COLUMNS = 48
"""Vectors of at most so many columns are taken for a table, on which trees are tried."""
_WIDE_TABLE_COLUMNS = 128  # up to so many, they are tried where the other classifiers do badly
_MOST_TREE_CLASSES = 32  # each needs trees of its own
NO_TRUST, ROUGH, FULL_TRUST = 0.6, 0.7, 0.8  # separations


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
        return place.where(is_listed, len(self.listed) - 1).where(labels != UNCHECKED, UNCHECKED)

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
    scores, listed = (scores - scores.mean(0)).topk(_SHORTLIST, 0)
    scores[-1] = 0  # an average class
    return Panel(scores[None], listed, goes_by_distance=False)


def own_panel(
    vectors: Tensor,
    space: Space,
    neighbours: Neighbours,
    labelling: Labelling,
    teaches: Tensor,
    is_table: bool,
) -> Panel:
    """Fits the classifiers. `is_table` says that the vectors spell out a table of few columns."""
    labels, classes, groups = labelling.current, labelling.classes, labelling.groups
    ridge, weight_variance = opinions.ridge_opinion(space, labels, classes, teaches)
    lends = teaches[neighbours.rows]
    if groups is not None:
        lends &= groups[neighbours.rows] != groups[:, None]
        ridge = opinions.without_own_group(
            lambda rows: opinions.ridge_opinion(space, labels, classes, rows).scores, labelling, teaches
        )
    # These estimate probabilities, so a rare class's scores vary less. This evens them out.
    members = labels[teaches].bincount(minlength=classes) + 1.0
    evening = (members / members.mean()).rsqrt()[:, None]

    def quick(rows: Tensor) -> Tensor:
        votes = [
            opinions.neighbour_opinion(neighbours.rows[rows], labels, classes, lends[rows], k)
            for k in (NEIGHBOURS, _CLOSE_NEIGHBOURS)
        ]
        return torch.stack([ridge(rows), *votes]).mul_(evening)

    if classes > _MOST_CLASSES:
        return _shortlisted(quick, space, labelling, teaches)
    scores = torch.empty(4, classes, len(labels))
    for rows in opinions.in_batches(torch.arange(len(labels)), classes):
        scores[:3, :, rows] = quick(rows)
    first = fit_noise_model(scores[:3, :, teaches], labelling.of(teaches))
    # The first model tells how much steeper logits are than the ridge's scores, and so how large weights get.
    logits = torch.tensordot(first.weights, scores[:3], 1)
    steepness = float((logits - logits.mean(0)).std() / scores[0].std().clamp(min=1e-6))
    weight_variance *= min(max(steepness, 1.0), 100.0) ** 2
    scores[3] = opinions.logistic_opinion(space, labelling, teaches, first.matrix, max(weight_variance, 1e-6))
    predicted = (logits + first.offsets).argmax(0)
    most_columns = _WIDE_TABLE_COLUMNS if separation(predicted, neighbours) < ROUGH else TABLE_COLUMNS
    if classes <= _MOST_TREE_CLASSES and (is_table or vectors.shape[1] <= most_columns):
        trees = opinions.tree_opinion(vectors, labelling, teaches, predicted)
        if trees is not None:
            return Panel.of(torch.cat([scores, trees[None]]), goes_by_distance=False)
    return Panel.of(scores, goes_by_distance=True)


def _shortlisted(quick: opinions.Opinion, space: Space, labelling: Labelling, teaches: Tensor) -> Panel:
    labels, classes = labelling.current, labelling.classes

    def centres(rows: Tensor) -> opinions.Opinion:
        return opinions.centre_opinion(space, labels, classes, rows)

    is_grouped = labelling.groups is not None
    closeness = opinions.without_own_group(centres, labelling, teaches) if is_grouped else centres(teaches)
    scores, listed = torch.empty(4, _SHORTLIST, len(labels)), labels.new_empty(_SHORTLIST, len(labels))
    for rows in opinions.in_batches(torch.arange(len(labels)), classes):
        found = torch.cat([quick(rows), closeness(rows)[None]])
        found -= found.mean(1, keepdim=True)
        shares = found / found.amax(1, keepdim=True).clamp(min=1e-9)
        listed[:, rows] = shares.sum(0).topk(_SHORTLIST, 0)[1]
        scores[:, :, rows] = found.take_along_dim(listed[None, :, rows], 1)
    scores[:, -1] = 0  # an average class
    return Panel(scores, listed)
