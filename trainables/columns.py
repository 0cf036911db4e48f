"""Tells how much each column of standardised vectors should count.

Standardising lets a small column count as much as a large one, which suits a table with many units. After a
PCA, though, most columns are small because they hold only noise, and standardised they drown the rest.
Only labels can tell the two cases apart.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_LEAST_WEIGHT = 0.03  # so that a column which matters only together with others can still be learnt
_LEAST_DAMPED = 16  # fewer columns drown nothing
_CLEAR_GAIN = 1.2
_CLEAR_SEPARATION = 6.0  # in standard deviations of chance
_CHANCE = 0.01  # that any column of noise passes for one that is tied to the labels


def column_weights(standardised: Iterable[Tensor], deviation: Tensor, labels: Tensor) -> Tensor:
    """Returns 1 for each column, unless the classes are clearly further apart with small columns damped.

    Columns below some deviation then count in proportion to their variance, but for those that are clearly
    tied to the labels. `standardised` yields the rows in batches, and a label below 0 is not counted.
    """
    from scipy.special import chdtri

    labels, deviation = labels.cpu(), deviation.cpu()
    between = _between_classes(standardised, labels + 1, len(deviation))
    freedom = max(len(labels[labels >= 0].unique()) - 1, 1)  # in noise, `between` has a χ² distribution
    if not (varies := deviation > 0).any():
        return torch.ones(len(deviation))
    bounds = deviation[varies].quantile(1 - torch.logspace(0, -10, 21, base=2), interpolation="lower")
    choices = (deviation / bounds[:, None]).square().clamp(_LEAST_WEIGHT, 1).where(varies, 1)
    # The distance between the classes' means, in units of its own noise. The first choice damps nothing.
    counted = choices.square() * varies
    separations = counted @ (between - freedom) / counted.norm(dim=1) / (2 * freedom) ** 0.5
    best = choices[separations.argmax()]
    is_clear = separations.max() > max(_CLEAR_GAIN * float(separations[0]), _CLEAR_SEPARATION)
    is_noise = between < chdtri(freedom, _CHANCE / len(deviation))
    return best.where(is_noise & is_clear & ((1 - best).sum() >= _LEAST_DAMPED), 1)


def _between_classes(standardised: Iterable[Tensor], groups: Tensor, columns: int) -> Tensor:
    """Returns each column's sum of squares between the groups, of which number 0 is left out."""
    members = groups.bincount()
    sums, done = torch.zeros(len(members), columns), 0
    for batch in standardised:
        sums.index_add_(0, groups[done : done + len(batch)], batch.cpu())
        done += len(batch)
    sums, members = sums[1:], members[1:]
    return (sums.square() / members[:, None].clamp(min=1)).sum(0) - sums.sum(0).square() / members.sum()
