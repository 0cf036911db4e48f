"""Scores a method on the noisy validation labels. These scores choose epochs and settings.

Noisy accuracy ranks classifiers much as true accuracy does, but noisy balanced accuracy does not: most images
with a rare label are flips from common classes. So where the study's settings fix the noise matrix T, the
counts C̃ of given label by prediction are first corrected to C = T⁻ᵀC̃. No true label is read for that.
"""

import numpy as np
from torch import Tensor

from ..data.catalog import DatasetInfo
from ..data.config import DataConfig
from ..data.noise.config import NoiseConfig
from ..data.split import Split
from ..methods.base import Method, Run
from .scoring import Swings, class_scores, percent, reported_scores, suffixes, swings

_LARGEST_GAIN = 100  # of T⁻¹; beyond it the corrected counts are nothing but sampling error
_SHARPNESS = 6  # at 2, soft accuracy prefers confident settings to accurate ones


def soft_hits(scores: Tensor, labels: np.ndarray) -> np.ndarray:
    """Returns the probability of each row's label, once the row's scores have a deviation of `_SHARPNESS`.

    Their mean moves less from epoch to epoch than accuracy does, and a model gains nothing by scaling its
    scores up. It is linear in the probabilities, so symmetric noise reorders no models.
    """
    values = np.ascontiguousarray(scores.float().cpu().numpy().T, float)  # sums over classes are then fast
    is_label = np.arange(len(values))[:, None] == labels
    with np.errstate(all="ignore"):
        weights = np.exp(_SHARPNESS * (values - values.max(0)) / values.std(0))
        shares = (weights * is_label).sum(0) / weights.sum(0)
    # A row whose scores are all equal, or not all finite, counts as it does in accuracy.
    return np.where(np.isfinite(shares), shares, values.argmax(0) == labels)


class Validator:
    """Gives each prediction's `val_acc` and `val_balanced`, and `val_soft` if the run chooses `by` that."""

    def __init__(
        self, split: Split, data: DataConfig, noise: NoiseConfig, info: DatasetInfo, by: str = "accuracy"
    ) -> None:
        self._split, self._by = split, by
        self._labels = split.labels.cpu().numpy()
        self._inverse = _inverse_noise(data, noise, info)
        given = np.bincount(self._labels, minlength=info.classes)
        sizes, least = given.astype(float), np.ones(info.classes)
        if self._inverse is not None:
            sizes = given @ self._inverse  # estimates of the true classes' sizes
            variances = (given @ self._inverse**2 - sizes).clip(min=0)
            least = np.maximum(2 * np.sqrt(variances), 1)
        # A class counts for less if its size is within two standard errors of 0, as its recall is a guess.
        weights = 1 / np.maximum(sizes, least)
        self._weights = weights / max(weights @ sizes.clip(min=0), 1e-9)

    def score(self, method: Method) -> dict[str, float]:
        predictions, measures = class_scores(method, self._split), {}
        for prediction, suffix in suffixes(predictions).items():
            scores = predictions[prediction]
            predicted = scores.argmax(1).cpu().numpy()
            measures[f"val_acc{suffix}"] = percent(predicted == self._labels)
            measures[f"val_balanced{suffix}"] = self.balanced(predicted)
            if self._by == "soft":
                measures[f"val_soft{suffix}"] = 100 * float(soft_hits(scores, self._labels).mean())
        return measures

    def balanced(self, predicted: np.ndarray) -> float:
        """Returns the classes' mean recall in per cent. A corrected one is an estimate, and can pass 100."""
        is_class = predicted < len(self._weights)  # a plug-in may have an output for "none of these"
        labels, predicted = self._labels[is_class], predicted[is_class]
        credit = predicted == labels if self._inverse is None else self._inverse[labels, predicted]
        return 100 * float(self._weights @ np.bincount(predicted, credit, len(self._weights)))

    def swings(self, method: Method) -> Swings:
        """Returns the swings of the first prediction's `val_score`."""
        scores = reported_scores(method, self._split)
        predicted = scores.argmax(1).cpu().numpy()
        hits = soft_hits(scores, self._labels) if self._by == "soft" else predicted == self._labels

        def score(rows: np.ndarray) -> dict[str, float]:
            if self._by != "balanced":
                return {"val_score": 100 * float(hits[rows].mean())}
            kept = np.full_like(predicted, len(self._weights))  # the other rows name no class
            kept[rows] = predicted[rows]
            return {"val_score": self.balanced(kept) * len(predicted) / len(rows)}

        return swings(len(predicted), score)


def _inverse_noise(data: DataConfig, noise: NoiseConfig, info: DatasetInfo) -> np.ndarray | None:
    """Returns T⁻¹, or None if no noise is added, or the settings fix no matrix that can be undone."""
    if not noise.changes_labels or not info.classes or data.trusted_validation:
        return None
    identity = np.eye(info.classes)
    if noise.kind == "symmetric":
        # T = aI + (1 − a)/K has a closed inverse, which spares a large K the elimination.
        kept = 1 - noise.rate * (1 if noise.includes_true_class else info.classes / (info.classes - 1))
        return (identity - (1 - kept) / info.classes) / kept if abs(kept) > 1 / _LARGEST_GAIN else None
    if noise.kind == "matrix":
        matrix = np.array(noise.matrix, float)
    elif noise.kind in ("asymmetric", "pair"):
        moves = noise.moves(info)
        moved = identity[[moves.get(label, label) for label in range(info.classes)]]
        matrix = (1 - noise.rate) * identity + noise.rate * moved
    else:
        return None
    try:
        inverse = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return None
    return inverse if np.abs(inverse).max() < _LARGEST_GAIN else None


def balanced_note(run: Run, info: DatasetInfo | None = None) -> str:
    """Returns what a caption says if `val_balanced` chooses, as the end of a sentence about the row."""
    if run.data.trusted_validation:
        return ""
    is_corrected = _inverse_noise(run.data, run.noise, info or run.data.info) is not None
    notes = ["corrects balanced validation accuracy by the added noise's true matrix"] if is_corrected else []
    if run.has_real_noise or (run.noise.changes_labels and not is_corrected):
        notes.append(
            "chooses by balanced accuracy under noise of unknown matrix, which can mislead, because wrong "
            "labels from common classes may outnumber a rare class's own"
        )
    return ", and ".join(notes)
