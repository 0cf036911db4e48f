"""Estimates a model's true accuracy from many noisy labels and a few that were checked at random.

This is prediction-powered inference with a tuned weight (Angelopoulos et al.). Agreement with the noisy label
is known for every validation image, and stands in for being right. The checked images measure its bias.
"""

import hashlib
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run
from trainables.data.load import load
from trainables.runtime.cards import best_device

from ..errors import StudyError
from ..jobs.features import StoredFeatures
from ..models.best_cell import Chosen

_LEAST_CHECKED = 10
_Z = NormalDist().inv_cdf(0.975)


class TrueAccuracy(NamedTuple):
    """An accuracy with its 95% interval, in per cent."""

    estimate: float
    low: float
    high: float
    checked: int  # images in the random sample, without dropped ones
    images: int  # in validation
    noisy: float  # the accuracy against the labels as they were given


def draw_sample(chosen: Chosen, data: Examples, seed: int, size: int) -> tuple[list[str], list[str]]:
    """Returns the paths of the next `size` unchecked validation images, and a warning if too few are left.

    No label or model sways their order. Those among them that a ranking has already had checked are listed
    too, though not counted. They are the disputed ones, so a sample without them would flatter the model.
    """
    if not size:
        return [], []
    validation = _validation_side(chosen, data, seed)
    if not len(validation):
        raise StudyError("--sample draws validation images, and this cell has none; set data.validation")
    undrawn = validation.where(~validation.sampled)
    is_checked = dict(zip(undrawn.name, undrawn.checked.tolist(), strict=True))
    order = sorted(is_checked, key=lambda path: hashlib.sha256(f"sample {path}".encode()).digest())
    unchecked_so_far = np.cumsum([not is_checked[path] for path in order])
    sample = order[: unchecked_so_far.searchsorted(size) + 1]
    left = int((~validation.checked).sum())
    warning = f"Only {left:,} validation image(s) are left to check, and the sample has them all."
    return sample, [warning] if left < size else []


def true_accuracy(chosen: Chosen, data: Examples) -> tuple[TrueAccuracy | None, list[str]]:
    """Returns the estimate for the model that `export` saves, if enough is checked, and words for it."""
    if not data.sampled.any():
        return None, []
    run, config, device = chosen.runs[0], chosen.config, best_device()
    side = _validation_side(chosen, data, run.seed)
    if np.count_nonzero(side.sampled & ~side.dropped) < _LEAST_CHECKED:
        return None, [
            f"An estimate of the true accuracy needs {_LEAST_CHECKED} or more validation images that were "
            "checked at random. --sample offers more."
        ]
    features = StoredFeatures(chosen.frozen_encoder(run), data, device).arrays() if run.features else None
    whole = config.data.model_copy(update={"trusted_validation": False})
    images = load(data.uncorrected(), whole, config.noise, run.seed, device, features)[0].validation
    predicted = images.map(chosen.scored_model(run).to(device)).argmax(1).cpu().numpy()
    accuracy = estimate_accuracy(
        predicted == side.given, side.sampled, predicted == side.labels, ~side.dropped
    )
    model = f"{chosen.cell.title}, seed {run.seed}"
    return accuracy, [
        f"True accuracy of {model}: {accuracy.estimate:.1f}% (95% interval {accuracy.low:.1f} to "
        f"{accuracy.high:.1f}), from {accuracy.checked:,} randomly checked labels among {accuracy.images:,} "
        f"validation images. Against their given labels it is {accuracy.noisy:.1f}%. The same images chose "
        "this model, so the estimate leans high."
    ]


def _validation_side(chosen: Chosen, data: Examples, seed: int) -> Examples:
    """Returns the validation examples of this seed's run, dropped ones included."""
    run = for_run(data, chosen.config.data, chosen.config.noise, seed)
    return run.where(run.side == Side.VALIDATION)


def estimate_accuracy(
    agrees: np.ndarray, sampled: np.ndarray, right: np.ndarray, kept: np.ndarray
) -> TrueAccuracy:
    """Returns the accuracy on images that belong to a class. Each argument has a truth value for each image.

    `agrees` says whether the prediction is the noisy label. For the `sampled` images, `right` says whether it
    is the checked label, and `kept` whether the image has a class at all.
    """
    f, k = agrees[sampled].astype(float), kept[sampled].astype(float)
    y, m, n = right[sampled] * k, len(f), len(agrees)
    # Half an image of each kind (agrees or not, right or not) keeps a sample without any error from
    # claiming certainty. It enters the weight and the variance, but not the estimate.
    counts = np.append(np.ones(m), [0.5] * 4)
    padded_f, padded_y, padded_k = np.hstack([[f, y, k], [[0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]]])
    centre = (counts @ padded_y) / (counts @ padded_k)
    (spread, together), (_, spread_of_f) = np.cov([padded_y - centre * padded_k, padded_f], aweights=counts)
    weight = min(max(together / spread_of_f, 0), 1)
    estimate = min(max((y.mean() + weight * (agrees.mean() - f.mean())) / k.mean(), 0), 1)

    # The sample is part of the n images, so only what the noisy labels leave unexplained costs more than 1/n.
    unexplained = spread - 2 * weight * together + weight**2 * spread_of_f
    variance = (spread / n + unexplained * (1 / m - 1 / n)) / k.mean() ** 2
    low, high = _wilson(estimate, centre * (1 - centre) / variance)
    return TrueAccuracy(100 * estimate, 100 * low, 100 * high, int(k.sum()), n, 100 * float(agrees.mean()))


def _wilson(share: float, size: float) -> tuple[float, float]:
    """Returns Wilson's interval, as if `size` checked labels had given this share. It lies in [0, 1]."""
    middle = share + _Z**2 / (2 * size)
    half = _Z * math.sqrt(share * (1 - share) / size + (_Z / (2 * size)) ** 2)
    return max((middle - half) / (1 + _Z**2 / size), 0), min((middle + half) / (1 + _Z**2 / size), 1)
