"""Measures a method's predictions against a split's own labels. Every measure is in per cent."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from ..data.split import Split
from ..head import Heads
from ..methods.base import Method, TwoNetworks
from ..runtime.kernels import softmax
from ..runtime.seeding import stable_random

PARTS = 20
ECE_BINS = 15

Swings = dict[str, list[float]]
"""By the name of a measure, its change when each part of the rows in turn is left out. The changes are
scaled so that their squares sum to its variance, which shows how far it depends on which rows were drawn."""

Rows = np.ndarray | slice
ALL_ROWS = slice(None)

MoreMeasures = Callable[[Tensor, Tensor], dict[str, float]]
"""Gives further measures by name, from one prediction's probabilities and the labels."""


def recall_measures(is_hit: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns the mean and the least of the classes' recalls. A class without images has no recall."""
    sizes = np.bincount(labels)
    recalls = np.bincount(labels, is_hit)[sizes > 0] / sizes[sizes > 0]
    return {"balanced": 100 * float(recalls.mean()), "worst_class": 100 * float(recalls.min())}


def macro_f1(predicted: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean F1 score of the classes that occur as a label or as a prediction."""
    occurrences = np.bincount(np.concatenate([labels, predicted]))
    hits = np.bincount(labels, predicted == labels, len(occurrences))
    return 100 * float((2 * hits[occurrences > 0] / occurrences[occurrences > 0]).mean())


def calibration_error(confidence: np.ndarray, is_hit: np.ndarray) -> float:
    """Returns the mean gap between confidence and accuracy, over equal bins that include their upper ends."""
    confidence = np.nan_to_num(confidence.astype(np.float64))
    bins = np.ceil(confidence * ECE_BINS).clip(1, ECE_BINS).astype(np.intp)
    return 100 * float(np.abs(np.bincount(bins, confidence - is_hit)).sum()) / len(is_hit)


def percent(hits: Tensor | np.ndarray) -> float:
    return 100 * int(hits.sum()) / len(hits)


class _Peers:
    """Methods whose linear heads standardise alike. The first to be scored on a split scores them all."""

    def __init__(self, methods: list[Method]) -> None:
        self._methods, self._heads = methods, Heads([method.network for method in methods])
        self._logits: dict[Hashable, Tensor] = {}

    def logits(self, method: Method, split: Split) -> Tensor:
        if (rows := split.identity) not in self._logits:
            chunks = [self._heads.logits(self._heads.standardised(each)) for each in split.in_order()]
            self._logits[rows] = torch.cat(chunks, 2)
        return self._logits[rows][self._methods.index(method)].T.contiguous()


_peers: ContextVar[Mapping[Method, _Peers] | None] = ContextVar("peers", default=None)


@contextmanager
def scored_together(groups: list[list[Method]]) -> Iterator[None]:
    """Lets each group share its products. No weight may change once one of a group has been scored."""
    token = _peers.set({method: peers for each in groups for peers in [_Peers(each)] for method in each})
    try:
        yield
    finally:
        _peers.reset(token)


@torch.no_grad()
def class_scores(method: Method, split: Split) -> dict[str, Tensor]:
    """Returns every image's class scores by each prediction, which is one named output of `predict`."""
    if len(split) and (peers := _peers.get()):
        return {"single": peers[method].logits(method, split)}
    chunks = [method.predict(images) for images in split.in_order()] if len(split) else [{}]
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def reported_scores(method: Method, split: Split) -> Tensor:
    """Returns the class scores of the first prediction."""
    return next(iter(class_scores(method, split).values()))


def suffixes(predictions: dict[str, Tensor]) -> dict[str, str]:
    """Returns what ends the names of each prediction's measures: nothing for the first, and else `/NAME`."""
    return {name: f"/{name}" if position else "" for position, name in enumerate(predictions)}


def as_probabilities(method: type[Method], prediction: str, scores: Tensor) -> Tensor:
    """Returns the class probabilities that a prediction's scores stand for.

    Scores are logits, except that a method's own `predict` may give probabilities or a sum of two.
    """
    scores = scores if scores.is_floating_point() else scores.float()
    if method.predict in (Method.predict, TwoNetworks.predict):
        return softmax(scores, 1)
    total = scores.sum(1, keepdim=True)
    if prediction == "ensemble" and method.ensembles_probabilities:
        return scores / total
    are_shares = (((total - 1.5).abs() - 0.5).abs() < 1e-4) & (scores.amin(1, keepdim=True) >= 0)
    return torch.where(are_shares, scores / total, scores.softmax(1))


def _is_in_top(k: int, scores: Tensor, labels: Tensor) -> Tensor:
    """Counts each label's rivals, in a fifth of the time of `topk`, which is left to settle ties."""
    columns = scores.T.contiguous()
    own = columns.gather(0, labels[None].clamp(0, len(columns) - 1))
    is_in = (columns < own).sum(0, dtype=torch.int32) >= len(columns) - k
    is_open = ~is_in & ((columns > own).sum(0, dtype=torch.int32) < k)
    is_in[is_open] = (scores[is_open].topk(min(k, len(columns))).indices == labels[is_open, None]).any(1)
    return is_in & (labels >= 0) & (labels < len(columns))


def measurer(
    method: Method,
    predictions: dict[str, Tensor],
    labels: Tensor,
    name: str,
    more: MoreMeasures | None = None,
) -> Callable[[Rows], dict[str, float]]:
    """Returns a function that takes each measure of each of `class_scores` on some of the rows.

    It names them `NAME_MEASURE` or `NAME_MEASURE/PREDICTION`.
    """
    ends = suffixes(predictions)
    measurers = {each: _measurer(type(method), each, predictions[each], labels, more) for each in predictions}
    return lambda rows: {
        f"{name}_{measure}{ends[prediction]}": value
        for prediction, measures in measurers.items()
        for measure, value in measures(rows).items()
    }


def _measurer(
    method: type[Method], prediction: str, scores: Tensor, labels: Tensor, more: MoreMeasures | None
) -> Callable[[Rows], dict[str, float]]:
    """Does the work on the scores once, since a jackknife asks for many sets of rows."""
    probabilities, chosen = as_probabilities(method, prediction, scores), scores.argmax(1)
    confidence = probabilities.gather(1, chosen[:, None])[:, 0].double()
    columns = [each.cpu().numpy() for each in (labels, chosen, confidence, _is_in_top(5, scores, labels))]

    def measures(rows: Rows) -> dict[str, float]:
        own, predicted, confidence, in_top5 = (each[rows] for each in columns)
        is_hit = predicted == own
        found = {"acc": percent(is_hit), **recall_measures(is_hit, own), "macro_f1": macro_f1(predicted, own)}
        found["ece"] = calibration_error(confidence, is_hit)
        if prediction != "knn":  # a vote leaves most classes tied at 0
            found["top5"] = percent(in_top5)
            found |= {f"top5_{name}": value for name, value in recall_measures(in_top5, own).items()}
        return found | more(probabilities[rows].contiguous(), labels[rows]) if more else found

    return measures


def swings(rows: int, measure: Callable[[np.ndarray], Mapping[str, float]]) -> Swings:
    """Returns the swings of each measure that has a value without every part. `measure` takes row numbers.

    This is a jackknife over fixed parts of a split. Every run has the same parts, so two runs' swings
    subtract as their measures do.
    """
    count = min(PARTS, rows)
    if count < 2:
        return {}
    parts = stable_random("parts").permutation(rows) % count
    taken = [measure(np.flatnonzero(parts != part)) for part in range(count)]
    found = {}
    for name in taken[0]:
        if all(name in each for each in taken):
            values = np.array([each[name] for each in taken])
            scaled = (values - values.mean()) * math.sqrt((count - 1) / count)
            found[name] = [float(f"{each:.4g}") for each in scaled]
    return found
