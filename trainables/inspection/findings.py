"""Inspects examples by their features. It is the way into this package, and needs no study.

A network that was trained on the labels may have learnt the wrong ones by heart. Its features then hide them
from any classifier, however it is cross-validated. Such a network gives way to features that saw no label.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from ..config import InputError
from ..data.examples import Examples, Side
from .estimate import Estimate
from .issues import find_issues, twin_groups
from .opinions import Labelling
from .panel import Features
from .wrong_labels import Verdicts, Votes, judge_labels

_LEAST_HELD_OUT = 30  # validation images, to tell whether a network has memorised
_CLEAR_LEAD = 1.5  # in standard errors; validation also chose the network's epoch, and so favours it
_MEMORISED = 0.15  # the share of disputed labels that may vanish among trained images without remark
_STILL_FOUND = 2 / 3  # a network that has memorised must flag this share of what other features flag
_ROUGH = (
    "The features keep the classes apart poorly, so the estimated number of wrong labels is rough, and many "
    "flagged labels may be right."
)
_AGREED = 0.99  # the share of predicted labels above which they may have been given away
_GIVEN_AWAY = (
    "Hardly a label is disputed. Wrong ones are hidden if a column gives the labels away, as a path or a row "
    "number may, or if your probabilities are not out of sample."
)
_LONE_GROUPS = "No class is in more than one group, so the rows of a group had to vouch for each other."
_TEST_WARNING = (
    "Test images are ranked too. Mending or dropping only those that a model disputes raises that model's "
    "test score, and the score of models like it, even if none has improved. Report the score on the "
    "untouched test set as well."
)
_LEAST_CONFUSED = 0.5  # expected images, for a pair of classes to be listed


@dataclass(frozen=True)
class Inspection:
    """What was found among some examples."""

    examples: Examples
    verdicts: Verdicts
    judged_by: str  # the name of the features
    doubts: list[str]  # of those features
    test: bool  # whether test examples were asked for

    @property
    def warnings(self) -> list[str]:
        return [*self.doubts, _TEST_WARNING] if self.test else self.doubts

    @property
    def is_ranked(self) -> np.ndarray:
        return np.asarray(self.examples.split != Side.TEST) | self.test

    @property
    def unjudged(self) -> list[str]:
        """The classes that the features do not recognise."""
        return list(self._names[self.verdicts.unjudged.numpy()])

    @property
    def estimate(self) -> Estimate:
        """The wrong labels among the ranked examples that no one has checked, but for `unjudged` classes."""
        taught, others = self.verdicts.estimates
        ranks_others = self.is_ranked[self.examples.side == Side.TEST].any()
        return Estimate(*np.add(taught, others).tolist()) if ranks_others else taught

    @cached_property
    def issues(self) -> pd.DataFrame:
        """Twins and outliers, as `find_issues` gives them."""
        return find_issues(self.examples, self.verdicts, self.is_ranked)

    @cached_property
    def ranked(self) -> pd.DataFrame:
        """The ranked examples under their rows' numbers, the worst first.

        The score is the probability that the label is wrong. A true label that is not known is empty.
        """
        examples, verdicts, names = self.examples, self.verdicts, self._names
        columns = {
            "path": examples.name,
            "label": names[examples.labels],
            "suggested": names[verdicts.suggested.numpy()],
            "score": verdicts.wrong.numpy(),
            "true_label": np.where(examples.true >= 0, names[examples.true.clip(min=0)], ""),
            "flagged": verdicts.flagged.numpy(),
            "split": np.array([each.name.lower() for each in Side])[examples.side],
        }
        return pd.DataFrame(columns)[self.is_ranked].sort_values("score", ascending=False, kind="stable")

    def confusions(self) -> pd.DataFrame:
        """Returns the expected number of wrong labels by label and true class, the largest first."""
        verdicts, labels = self.verdicts, torch.from_numpy(self.examples.labels)
        counts = verdicts.confusions(labels, torch.from_numpy(self.is_ranked) & ~verdicts.unjudged[labels])
        pairs = counts[counts >= _LEAST_CONFUSED].rename(lambda number: self._names[number])
        pairs = pairs.sort_values(ascending=False, kind="stable").round(1)
        return pairs.rename_axis(["label", "likely_class"]).reset_index(name="images")

    @property
    def _names(self) -> np.ndarray:
        return np.array(self.examples.class_names, object)


def inspect_examples(
    examples: Examples,
    features: Features,
    untaught: Features | None = None,
    test: bool = False,
    noise_is_shared: bool = False,
) -> Inspection:
    """Scores every training and validation label, and with `test` every test label, which sways no other.

    If `features` were trained on these labels, `untaught` are some that were not. `noise_is_shared` says
    that the test labels went wrong as the others did.
    """
    teaches, groups = examples.side != Side.TEST, np.unique(examples.group, return_inverse=True)[1]
    classes = len(np.unique(examples.labels[teaches]))
    if classes < 2:
        raise InputError(f"judging labels needs at least 2 classes, and the corrections leave {classes}")
    are_lone = len(np.unique((groups * examples.info.classes + examples.labels)[teaches])) == classes
    if not examples.has_named_groups or are_lone:
        groups = np.arange(len(examples))
    columns = map(torch.from_numpy, (examples.labels, examples.given, examples.checked, teaches, groups))
    labelling = Labelling._make([*columns, examples.info.classes])
    twins, votes = twin_groups(examples), Votes.of(examples)

    def inspected(by: Features) -> Inspection:
        verdicts = judge_labels(by, labelling, twins, votes, noise_is_shared)
        return Inspection(examples, verdicts, by.name, [], test)

    found = _sounder(inspected(features), inspected(untaught)) if untaught else inspected(features)
    if found.verdicts.is_rough:
        found.doubts.append(_ROUGH)
    if examples.has_named_groups and are_lone:
        found.doubts.append(_LONE_GROUPS)
    is_agreed = (found.verdicts.predicted.numpy() == examples.given).mean() >= _AGREED
    is_users = features.is_table or features.probabilities is not None
    if is_users and is_agreed and found.verdicts.wrong.max() <= 0.5 and not examples.checked.any():
        found.doubts.append(_GIVEN_AWAY)
    return found


def _sounder(trained: Inspection, untaught: Inspection) -> Inspection:
    """Returns what the network found only if it leads on held-out labels, and still finds enough."""
    examples, verdicts = trained.examples, (trained.verdicts, untaught.verdicts)
    own_hits, other_hits = (each.predicted.numpy() == examples.labels for each in verdicts)
    leads = (own_hits.astype(int) - other_hits)[examples.side == Side.VALIDATION]
    if len(leads) >= _LEAST_HELD_OUT and leads.sum() <= _CLEAR_LEAD * np.linalg.norm(leads):
        return untaught
    if not (sign := _sign_of_memorising(trained)):
        return trained
    found, expected = (each.flagged.numpy()[examples.side == Side.TRAIN].sum() for each in verdicts)
    if found and found >= _STILL_FOUND * expected:
        trained.doubts.append(f"{sign} Wrong labels that it has learnt by heart are missed, and not counted.")
        return trained
    untaught.doubts.append(
        f"{sign} So the labels were judged by {untaught.judged_by}, which saw none of them."
    )
    return untaught


def _sign_of_memorising(trained: Inspection) -> str:
    """Returns a sentence if the features may agree more with trained labels than with held-out ones."""
    from scipy.stats import hypergeom

    examples = trained.examples
    disputed = trained.verdicts.predicted.numpy() != examples.given
    seen, unseen = disputed[examples.side == Side.TRAIN], disputed[examples.side == Side.VALIDATION]
    if len(unseen) < _LEAST_HELD_OUT:
        return (
            "Too few images are held out for validation to tell whether the network has memorised its labels."
        )
    among_seen, among_unseen = seen.mean(), unseen.mean()
    by_chance = hypergeom.cdf(seen.sum(), len(seen) + len(unseen), seen.sum() + unseen.sum(), len(seen))
    if among_seen >= (1 - _MEMORISED) * among_unseen or by_chance > 0.05:
        return ""
    return (
        f"The network has memorised labels: its features dispute {among_seen:.0%} of those that it was "
        f"trained on, but {among_unseen:.0%} of the held-out ones."
    )
