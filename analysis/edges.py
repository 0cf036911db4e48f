"""Finds the searches whose scores rise towards an end of a range, where a wider one might do better."""

import math
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .facts import Status
from .searches import Search
from .sequential import ALPHA

_AT_END = 0.05  # of a range's width
_NEAR_END = 0.25  # which counts as the edge if no trial lies further out
_LEAST_STEPS = 3  # of two listed values, each is at an end
_SHUFFLES = 4000


class _Edge(NamedTuple):
    """An end of a range that could be moved. Each array has an entry for each of the search's trials."""

    path: str
    words: str
    inwards: np.ndarray  # the distance from this end, in widths of the range
    holds: np.ndarray  # whether the trial lies at the edge


def winners_at_edges(searches: Sequence[Search]) -> Iterator[str]:
    """Yields, for each finished search whose scores rise to a winner at an edge, its cell and settings."""
    for search in searches:
        if search.is_finished and (best := search.best) is not None:
            edges = [
                edge for path in search.paths for edge in _edges(search, path, *search.facts.space[path])
            ]
            winner = search.trials["key"].tolist().index(best["key"])
            found = [
                f"{edge.path} = {best[edge.path]:.3g} is {'beyond' if edge.inwards[winner] < 0 else 'at'} "
                f"{edge.words}"
                for edge in _beyond_chance(search, edges, best["val_acc"])
            ]
            if found:
                yield f"{search.title} ({', '.join(found)})"


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not pd.isna(value)


def _edges(search: Search, path: str, kind: str, values: Sequence[Any]) -> Iterator[_Edge]:
    if path not in search.trials or not all(map(is_number, values)):
        return
    low, high = min(values), max(values)
    if {"choice": len(values), "int": high - low + 1}.get(kind, math.inf) < _LEAST_STEPS:
        return

    def share(value: Any) -> float:
        if not is_number(value):
            return math.nan
        if kind != "log":
            return float((value - low) / (high - low))
        return math.log(value / low) / math.log(high / low) if value > 0 else -math.inf

    shares = np.array([share(value) for value in search.trials[path]])
    for side, end, inwards in [("low", low, shares), ("high", high, 1 - shares)]:
        if end not in search.facts.tuning.limits.get(path, []) and not np.isnan(inwards).all():
            outermost = np.nanmin(inwards)
            reach = 0 if kind == "choice" else max(_AT_END, outermost if outermost <= _NEAR_END else 0)
            yield _Edge(path, f"the {side} end of {low:g} to {high:g}", inwards, inwards <= reach)


def _beyond_chance(search: Search, edges: list[_Edge], best: float) -> list[_Edge]:
    """Returns the edges that hold the winner, and towards which the scores rise more than by chance.

    Chance is the scores shuffled among the trials. In only `ALPHA` of the shuffles may any edge do as well.
    """
    scores = search.trials["val_acc"].astype(float)
    # A trial further in that ties with the winner shows that nothing is gained at the edge.
    wins = ((search.trials["status"] == Status.DONE) & (scores == best)).to_numpy()
    if not any(edge.holds[wins].all() for edge in edges):
        return []
    ranks, as_drawn = _unit_ranks(scores.fillna(-math.inf)), np.arange(len(scores))
    shuffles = np.random.default_rng(0).permuted(np.tile(as_drawn, (_SHUFFLES, 1)), axis=1)
    orders = np.vstack([as_drawn, shuffles])
    rises = np.array(
        [
            np.where((edge.holds | ~wins[orders]).all(1), ranks[orders] @ -_unit_ranks(edge.inwards), 0)
            for edge in edges
        ]
    ).round(9)
    steepest = rises.max(0)
    return [
        edge
        for edge, rise in zip(edges, rises[:, 0], strict=True)
        if rise > 0 and np.mean(steepest >= rise) <= ALPHA
    ]


def _unit_ranks(values: pd.Series | np.ndarray) -> np.ndarray:
    """Returns ranks whose dot product with others is Spearman's correlation. A missing value counts as 0."""
    ranks = pd.Series(values).rank()
    centred = (ranks - ranks.mean()).fillna(0).to_numpy()
    unit: np.ndarray = centred / (np.linalg.norm(centred) or 1)
    return unit
