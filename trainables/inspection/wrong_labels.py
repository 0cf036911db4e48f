"""Gives each label the probability that it is wrong."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.examples import Examples
from .estimate import Doubts, Estimate, estimated
from .noise_model import fit_noise_model
from .opinions import Labelling
from .panel import ROUGH, Features, Places, beyond_chance, own_panel, separation, users_panel

_NEGLIGIBLE = 1e-5
_LEAST_RECOGNISED = 3  # images of a class, for its labels to be judged
_CHANCE_LEVEL = 0.01
_CLEAR_GAP = 0.2  # between two scores that follow each other
# The noise model's γ comes in between these separations, and between these rates of wrong labels.
_TRUSTED_SEPARATIONS, _LOW_RATES = (0.6, 0.8), (0.02, 0.03)
_ANNOTATOR_COLUMNS = ["annotator", "votes", "accuracy"]
_VOTE_ROUNDS = 30
_IMAGINED_VOTES = 4.0  # of average accuracy, which steady an annotator who has cast few


class Verdicts(NamedTuple):
    """What is believed of each image's label, and of each class."""

    places: Places
    wrong: Tensor  # the probability that the label is wrong, in float64
    flagged: Tensor  # whether it is worth a look
    predicted: Tensor  # the likeliest class, if the label is not looked at
    suggested: Tensor  # the likeliest other class, if the label is flagged or not predicted; else the label
    listed: Tensor  # (places, n): the classes that were weighed for each image
    alternatives: Tensor  # the probability that each of those is the true class, but 0 for the label
    unjudged: Tensor  # for each class, whether too few of its images are recognised to flag any
    is_rough: bool  # whether the features are too weak for the scores to be taken as probabilities
    estimates: list[Estimate]  # among the unchecked labels that teach, and among the others
    annotators: pd.DataFrame  # as `Votes.weighed` gives them

    def confusions(self, labels: Tensor, counted: Tensor) -> pd.Series:
        """Returns the expected number of wrong labels among the `counted` images, by label and true class."""
        places, rows = (self.alternatives * counted > _NEGLIGIBLE).nonzero().T
        pairs = [labels[rows].numpy(), self.listed[places, rows].numpy()]
        return pd.Series(self.alternatives[places, rows].double().numpy()).groupby(pairs).sum()


class Votes(NamedTuple):
    """A row for each vote of several annotators. Each counts by how often its annotator is right.

    This is Dawid and Skene's (1979) method with one accuracy for each annotator. The classifiers give the
    prior, and the noise matrix says where a wrong vote goes.
    """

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
        for _ in range(_VOTE_ROUNDS):
            own = accuracies[self.annotators]
            likelihoods = torch.where(is_true, own, (1 - own) * mistakes).clamp(min=1e-12)
            posterior = logits.index_add(1, self.rows, likelihoods.log()).softmax(0)
            hits = self.annotators.bincount(posterior[self.labels, self.rows] * counted)
            average = (hits.sum() + 1) / (cast.sum() + 2)
            accuracies = (hits + _IMAGINED_VOTES * average) / (cast + _IMAGINED_VOTES)
        rows = zip(self.names, self.annotators.bincount().tolist(), accuracies.tolist(), strict=False)
        named = pd.DataFrame(rows, columns=_ANNOTATOR_COLUMNS).query("votes > 0 and annotator != ''").round(4)
        return posterior[:, self.firsts], named.sort_values("accuracy", kind="stable", ignore_index=True)


@torch.no_grad()
def judge_labels(
    features: Features,
    labelling: Labelling,
    twins: np.ndarray | None = None,
    votes: Votes | None = None,
    noise_is_shared: bool = False,
) -> Verdicts:
    """Judges all labels by those that teach. `twins` has one number for all the images of one thing.

    The other labels sway no verdict on those. They get a noise matrix of their own, unless `noise_is_shared`.
    The classifiers learn from corrections, but the noise is that of the labels as they first came. People
    check the most suspect images first, so the corrected labels would make the rest seem cleaner than it is.
    """
    places = Places.of(features.vectors, labelling, twins)
    if features.probabilities is None:  # twins share their leader's scores, which saw none of their labels
        panel = own_panel(features, places, labelling.of(places.leaders)).at(places.groups)
    else:
        panel = users_panel(features.probabilities)
    labels, teaches, scores = labelling.labels, labelling.teaches, panel.scores
    given, unlisted = panel.places(labelling.given), labelling.classes - len(panel.listed)
    taught = scores[:, :, teaches], given[teaches]
    rough = fit_noise_model(*taught, unlisted)
    looks = rough.looks(scores)
    if panel.goes_by_distance:
        apart = separation(panel.likeliest(looks)[places.leaders], places.neighbours)
    else:
        apart = beyond_chance(float(rough.logits(scores).softmax(0).amax(0).mean()), panel.likeliest(looks))
    # In weak features, the classifiers' errors look just like people's errors on doubtful images.
    # Where few labels are wrong, γ would count doubtful ones for each clear one. `estimated` does that.
    rate = 1 - float(rough.posterior(*taught, looks).gather(0, given[None, teaches]).mean())
    trust = float(np.interp(apart, _TRUSTED_SEPARATIONS, [0, 1]) * np.interp(rate, _LOW_RATES, [0, 1]))
    model = fit_noise_model(*taught, unlisted, looks[:, teaches], trust)
    logits, posterior = model.logits(scores), model.posterior(scores, given, looks)
    if not (noise_is_shared or teaches.all()):
        others, their_looks = (scores[:, :, ~teaches], given[~teaches]), looks[:, ~teaches]
        theirs = fit_noise_model(*others, unlisted, their_looks, trust, fixed=model)
        posterior[:, ~teaches] = theirs.posterior(*others, their_looks)
    predicted, prior = panel.likeliest(logits), logits.softmax(0)
    annotators = pd.DataFrame(columns=_ANNOTATOR_COLUMNS)
    if votes:
        votes = votes._replace(labels=panel.at(votes.rows).places(votes.labels))
        weighed, annotators = votes.weighed(logits, model.matrix, teaches)
        cast = votes.rows.bincount(minlength=len(labels))[votes.firsts]
        posterior = weighed.where(cast > 0, posterior)
        prior = weighed.where(cast > 1, prior)  # few errors hide where several people agree

    own = posterior.gather(0, given[None])[0].double()
    alternatives = posterior.scatter_(0, given[None], 0)
    fitted = alternatives.sum(0).double()
    fitted /= fitted + own
    is_checked, support = labelling.is_checked, prior.gather(0, given[None])[0]
    doubts = Doubts(fitted, support, prior.amax(0), is_checked, labels != labelling.given)
    # A class that the classifiers cannot recognise looks just like one that consists of mistakes.
    teachers = places.leaders[teaches[places.leaders]]
    unjudged = _unrecognised(labels[teachers], predicted[teachers], labelling.classes)
    wrong = fitted / (1 + fitted) * ~is_checked  # for such a class: at most 1/2, in the same order
    flagged, estimates = torch.zeros_like(teaches), []
    for part in (teaches, ~teaches):
        rows = (part & ~unjudged[labels]).nonzero()[:, 0]
        reviewed = (part | (teaches & noise_is_shared)) & ~unjudged[labels]
        wrong[rows], estimate = estimated(doubts.of(rows), doubts.of(reviewed).evidence())
        flagged[rows[_worth_a_look(wrong[rows], estimate)]] = True
        estimates.append(estimate)
    is_doubted = flagged | ((panel.likeliest(prior) != labels) & ~is_checked)
    suggested = torch.where(is_doubted, panel.likeliest(alternatives), labels)
    alternatives = F.normalize(alternatives, p=1, dim=0, eps=1e-37).mul_(wrong)
    unjudged &= labels.bincount(minlength=labelling.classes) > 0
    of_images = wrong, flagged, predicted, suggested, panel.listed, alternatives
    return Verdicts(places, *of_images, unjudged, apart < ROUGH, estimates, annotators)


def _worth_a_look(scores: Tensor, estimate: Estimate) -> Tensor:
    """Returns the worst rows: as many as are estimated, and all above 1/2 or above a clear gap."""
    scores, order = scores.sort(descending=True, stable=True)
    above_gaps = 1 + (scores.diff() < -_CLEAR_GAP).nonzero()[:, 0]
    return order[: max(round(estimate.value), int((scores > 0.5).sum()), *above_gaps.tolist())]


def _unrecognised(labels: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Returns, for each class, whether its label is predicted too seldom, or no more often than by chance."""
    from scipy.stats import hypergeom

    hits, members, guesses = (
        each.bincount(minlength=classes).numpy() for each in (labels[predicted == labels], labels, predicted)
    )
    by_chance = hypergeom.sf(hits - 1, len(labels), members, guesses)
    return torch.from_numpy((hits < _LEAST_RECOGNISED) | (by_chance > _CHANCE_LEVEL))
