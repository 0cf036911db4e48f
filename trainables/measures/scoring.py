"""Measures a method's predictions against a split's own labels."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from ..data.split import Split
from ..methods.base import Method, TwoNetworks
from ..runtime.seeding import stable_random
from .classes import calibration_error, macro_f1, recall_measures

PARTS = 20

Swings = dict[str, list[float]]
"""By the name of a measure, its change when each part of the rows in turn is left out. The changes are
scaled so that their squares sum to its variance, which shows how far it depends on which rows were drawn."""

MoreMeasures = Callable[[Tensor, Tensor], dict[str, float]]
"""Gives further measures by name, from one head's probabilities and the labels."""


def percent(hits: Tensor) -> float:
    return 100 * int(hits.sum()) / len(hits)


@torch.no_grad()
def class_scores(method: Method, split: Split) -> dict[str, Tensor]:
    """Returns every image's class scores from each head, which is one named output of `predict`."""
    chunks = [method.predict(images) for images in split.in_order()]
    return {head: torch.cat([chunk[head] for chunk in chunks]) for head in chunks[0]}


def suffixes(heads: dict[str, Tensor]) -> dict[str, str]:
    """Returns what ends the names of each head's measures: nothing for the first, and else `/HEAD`."""
    return {head: f"/{head}" if position else "" for position, head in enumerate(heads)}


def as_probabilities(method: type[Method], head: str, scores: Tensor) -> Tensor:
    """Returns the class probabilities that a head's scores stand for.

    Scores are logits, except that a method's own `predict` may give probabilities or a sum of two.
    """
    scores = scores if scores.is_floating_point() else scores.float()
    if method.predict in (Method.predict, TwoNetworks.predict):
        return scores.softmax(1)
    total = scores.sum(1, keepdim=True)
    if head == "ensemble" and method.ensembles_probabilities:
        return scores / total
    are_shares = (((total - 1.5).abs() - 0.5).abs() < 1e-4) & (scores.amin(1, keepdim=True) >= 0)
    return torch.where(are_shares, scores / total, scores.softmax(1))


def all_measures(
    method: Method, heads: dict[str, Tensor], labels: Tensor, name: str, more: MoreMeasures | None = None
) -> dict[str, float]:
    """Returns each measure of each of `class_scores`, as `NAME_MEASURE` or `NAME_MEASURE/HEAD`."""
    found: dict[str, float] = {}
    own = labels.cpu().numpy()
    for head, suffix in suffixes(heads).items():
        scores, probabilities = heads[head], as_probabilities(type(method), head, heads[head])
        chosen = scores.argmax(1, keepdim=True)
        predicted, confidence = chosen[:, 0].cpu().numpy(), probabilities.gather(1, chosen)[:, 0]
        is_hit = predicted == own
        measures = {
            "acc": 100 * int(is_hit.sum()) / len(own),
            **recall_measures(is_hit, own),
            "macro_f1": macro_f1(predicted, own),
            "ece": calibration_error(confidence.double().cpu().numpy(), is_hit),
        }
        if head != "knn":  # a vote leaves most classes tied at 0
            in_top5 = (scores.topk(min(5, scores.shape[1])).indices == labels[:, None]).any(1)
            by_class = recall_measures(in_top5.cpu().numpy(), own)
            measures |= {"top5": percent(in_top5)} | {f"top5_{each}": by_class[each] for each in by_class}
        if more:
            measures |= more(probabilities, labels)
        found |= {f"{name}_{measure}{suffix}": value for measure, value in measures.items()}
    return found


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
