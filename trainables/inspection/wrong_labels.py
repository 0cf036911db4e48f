"""Gives each label the probability that it is wrong.

With many classes, a table of them by images or by each other would not fit the memory. Each image then gets a
shortlist of its likeliest classes, whose places stand in for classes. The last place is for all the others.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from .labelling import UNCHECKED, Labelling, Twins
from .nearest import Neighbours
from .noise_model import fit_noise_model
from .opinions import centre_opinion, in_batches, logistic_opinion, neighbour_opinion, ridge_opinion
from .space import Space

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NEIGHBOURS = 32
_MOST_CLASSES, _SHORTLIST = 500, 64
_NEGLIGIBLE = 1e-5
_CLOSE_NEIGHBOURS = 6
_LEAST_RECOGNISED = 3  # images of a class, for its labels to be judged
_CHANCE_LEVEL = 0.01
_NO_TRUST, _FULL_TRUST = 0.6, 0.8  # separations


class Verdicts(NamedTuple):
    """What is believed of each image's label, and of each class."""

    wrong: Tensor  # the probability that the label is wrong, in float64
    flagged: Tensor  # whether it is more likely wrong than right
    predicted: Tensor  # the likeliest class, if the label is not looked at
    suggested: Tensor  # the likeliest other class, if the label is flagged or not predicted; else the label
    listed: Tensor  # (places, n): the classes that were weighed for each image
    alternatives: Tensor  # the probability that each of those is the true class, but 0 for the label
    unjudged: Tensor  # for each class, whether too few of its images are recognised to flag any
    separation: float  # how well the features keep the classes apart, from 0 to 1

    @property
    def is_rough(self) -> bool:
        """Whether the features are too weak for the scores to be taken as probabilities."""
        return self.separation < (_NO_TRUST + _FULL_TRUST) / 2

    def confusions(self, labels: Tensor, counted: Tensor) -> "csr_array":
        """Returns the expected number of wrong labels among the `counted` images, by label and true class."""
        from scipy.sparse import csr_array

        places, rows = (self.alternatives * counted > _NEGLIGIBLE).nonzero().T
        pairs = labels[rows].numpy(), self.listed[places, rows].numpy()
        return csr_array((self.alternatives[places, rows].numpy(), pairs), shape=[len(self.unjudged)] * 2)


def judge_labels(
    space: Space,
    neighbours: Neighbours,
    twins: Twins,
    labelling: Labelling,
    teaches: Tensor,
    noise_is_shared: bool,
) -> Verdicts:
    """Judges all labels by those in `teaches`. Twins share their leader's scores, which saw none of theirs.

    The other labels sway no verdict on those. They get a noise matrix of their own, unless `noise_is_shared`.
    """
    labels, (leaders, groups) = labelling.current, twins
    scores, listed = _scores(space, neighbours, labelling.of(leaders), teaches[leaders])
    if len(leaders) < len(groups):
        scores, listed = scores[:, :, groups], listed[:, groups]
    placed = _by_place(labelling, listed)
    taught = scores[:, :, teaches], placed.of(teaches)
    looks = fit_noise_model(*taught).looks(scores)
    # In weak features, the classifiers' errors look just like people's errors on doubtful images.
    separation = _separation(_likeliest(looks, listed)[leaders], neighbours)
    trust = min(max((separation - _NO_TRUST) / (_FULL_TRUST - _NO_TRUST), 0.0), 1.0)
    model = fit_noise_model(*taught, looks[:, teaches], trust)
    posterior = model.posterior(scores, placed, looks)
    if not (noise_is_shared or teaches.all()):
        others = scores[:, :, ~teaches], placed.of(~teaches), looks[:, ~teaches]
        posterior[:, ~teaches] = fit_noise_model(*others, trust, fixed=model).posterior(*others)
    predicted = _likeliest(model.logits(scores), listed)

    own = posterior.gather(0, placed.current[None])[0].double()
    alternatives = posterior.scatter_(0, placed.current[None], 0)
    wrong = alternatives.sum(0).double()
    wrong /= wrong + own
    # A class that the classifiers cannot recognise looks just like one that consists of mistakes.
    teachers = leaders[teaches[leaders]]
    unjudged = _unrecognised(labels[teachers], predicted[teachers], labelling.classes)
    wrong = torch.where(unjudged[labels], wrong / (1 + wrong), wrong)  # so at most 1/2, in the same order
    flagged = wrong > 0.5
    is_doubted = flagged | ((predicted != labels) & (labelling.checked == UNCHECKED))
    suggested = torch.where(is_doubted, _likeliest(alternatives, listed), labels)
    unjudged &= labels.bincount(minlength=labelling.classes) > 0
    return Verdicts(wrong, flagged, predicted, suggested, listed, alternatives, unjudged, separation)


def _by_place(labelling: Labelling, listed: Tensor) -> Labelling:
    """Returns the labels as places in each image's list."""

    def places(labels: Tensor) -> Tensor:
        is_listed, place = (listed == labels).max(0)
        return place.where(is_listed, len(listed) - 1).where(labels != UNCHECKED, UNCHECKED)

    unlisted = labelling.classes - len(listed)
    return Labelling(places(labelling.given), places(labelling.checked), len(listed), unlisted)


def _likeliest(values: Tensor, listed: Tensor) -> Tensor:
    return listed.gather(0, values.argmax(0)[None])[0]


def _separation(predicted: Tensor, neighbours: Neighbours) -> float:
    """Returns how often close neighbours are predicted the same class, beyond chance (Cohen's κ)."""
    same = float((predicted[neighbours.rows[:, :_CLOSE_NEIGHBOURS]] == predicted[:, None]).float().mean())
    by_chance = float((predicted.bincount() / len(predicted)).square().sum())
    return max(same - by_chance, 0.0) / max(1 - by_chance, 1e-6)


def _unrecognised(labels: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Returns, for each class, whether its label is predicted too seldom, or no more often than by chance."""
    from scipy.stats import hypergeom

    hits, members, guesses = (
        each.bincount(minlength=classes).numpy() for each in (labels[predicted == labels], labels, predicted)
    )
    by_chance = hypergeom.sf(hits - 1, len(labels), members, guesses)
    return torch.from_numpy((hits < _LEAST_RECOGNISED) | (by_chance > _CHANCE_LEVEL))


def _scores(
    space: Space, neighbours: Neighbours, labelling: Labelling, teaches: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns all classifiers' scores, as (classifiers, places, n), and the class in each place."""
    labels, classes = labelling.current, labelling.classes
    ridge, weight_variance = ridge_opinion(space, labels, classes, teaches)
    # These estimate probabilities, so a rare class's scores vary less. This evens them out.
    members = labels[teaches].bincount(minlength=classes) + 1.0
    evening = (members / members.mean()).rsqrt()[:, None]

    def opinions(rows: Tensor) -> Tensor:
        votes = [
            neighbour_opinion(neighbours.rows[rows], k, labels, classes, teaches)
            for k in (NEIGHBOURS, _CLOSE_NEIGHBOURS)
        ]
        return torch.stack([ridge(rows), *votes]).mul_(evening)

    batches = in_batches(torch.arange(len(labels)), classes)
    scores = torch.empty(4, _SHORTLIST if classes > _MOST_CLASSES else classes, len(labels))
    if classes > _MOST_CLASSES:
        listed = labels.new_empty(scores.shape[1:])
        closeness = centre_opinion(space, labels, classes, teaches)
        for rows in batches:
            found = torch.cat([opinions(rows), closeness(rows)[None]])
            found -= found.mean(1, keepdim=True)
            shares = found / found.amax(1, keepdim=True).clamp(min=1e-9)
            listed[:, rows] = shares.sum(0).topk(_SHORTLIST, 0)[1]
            scores[:, :, rows] = found.take_along_dim(listed[None, :, rows], 1)
        scores[:, -1] = 0  # an average class
        return scores, listed
    for rows in batches:
        scores[:3, :, rows] = opinions(rows)
    first = fit_noise_model(scores[:3, :, teaches], labelling.of(teaches))
    # The first model tells how much steeper logits are than the ridge's scores, and so how large weights get.
    logits = torch.tensordot(first.weights, scores[:3], 1)
    steepness = float((logits - logits.mean(0)).std() / scores[0].std().clamp(min=1e-6))
    weight_variance *= min(max(steepness, 1.0), 100.0) ** 2
    scores[3] = logistic_opinion(space, labelling, teaches, first.matrix, max(weight_variance, 1e-6))
    return scores, torch.arange(classes)[:, None].expand(-1, len(labels))
