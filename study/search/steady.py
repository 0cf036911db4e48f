"""`search.score: steady`, which keeps a search from fitting the luck of a few noisy labels.

Its numbers were chosen on the tuning tasks of `manual/search_tasks.py`.
"""

import math
from collections.abc import Sequence

import numpy as np

from search_spaces.paths import Values
from search_spaces.ranges import Range, Space
from trainables.selection import SelectConfig

GRACE = 0.2  # ASHA's. Before that, a setting that memorises fast still leads
_STRETCH = 0.25  # of the epochs
_REACH = 0.15  # of a range's width, over which two trials say much about each other
_LUCKS = (0.25, 0.025, 0.0001)  # of a score's standard error. Trials share their labels, and so most of it
_MOST_RIVALS = 100


def steady_rule(select: SelectConfig, epochs: int) -> SelectConfig:
    """Returns how a trial is scored: by its latest stretch of epochs within a standard error of its best.

    A final run's own choice of epoch is noisy, so a setting that stays near its peak is worth more than one
    that only touches it. What a network memorises long after its peak does not count.
    """
    smooth = max(select.smooth, math.ceil(_STRETCH * epochs))
    return select.model_copy(update={"smooth": smooth, "skip_start": True, "within": max(select.within, 1.0)})


def likeliest_best(space: Space, trials: Sequence[Values], scores: Sequence[float], labels: int) -> int:
    """Returns the position of the best trial, once each score has been pulled towards its neighbours'.

    That is the mean of a Gaussian process, with as much luck as the scores show. Those that lie on a smooth
    curve keep their order, and none wins from more than a standard error behind.
    """
    rivals = np.sort(np.argsort(np.negative(scores), kind="stable")[:_MOST_RIVALS])
    own = np.take(scores, rivals)
    share = np.clip(own.max() / 100, 0.01, 0.99)
    error = 100 * math.sqrt(share * (1 - share) / max(labels, 1))
    distances = sum(_gaps(each, [trials[at].get(path) for at in rivals]) ** 2 for path, each in space.items())
    alike, gains = own.var() * np.exp(-distances / (2 * _REACH**2)), own - own.mean()

    def surprise(covariance: np.ndarray) -> float:
        return float(gains @ np.linalg.solve(covariance, gains) + np.linalg.slogdet(covariance)[1])

    likeliest = min((alike + (luck * error) ** 2 * np.eye(len(own)) for luck in _LUCKS), key=surprise)
    expected = (alike @ np.linalg.solve(likeliest, gains)).round(9)
    return int(rivals[np.where(own >= own.max() - error, expected, -np.inf).argmax()])


def _gaps(each: Range, values: list[object]) -> np.ndarray:
    """Returns how far apart each two values are, in widths of the range. Unlike choices are one apart."""
    texts = np.array(list(map(repr, values)))
    unlike = (texts[:, None] != texts).astype(float)
    if each.kind == "choice":
        return unlike
    numbers = np.array(
        [value if isinstance(value, int | float) else None for value in [*each.values, *values]], float
    )
    with np.errstate(all="ignore"):  # a start point may lie off the scale
        low, high, *places = np.log(numbers) if each.kind == "log" else numbers
        gaps = np.abs(np.subtract.outer(places, places)) / (high - low)
    return np.where(np.isfinite(gaps), gaps, unlike)
