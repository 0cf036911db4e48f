"""Describes each search: what it chose, what mattered, whether ASHA judged well, and what lies at an edge.

ASHA stops poor trials early. It compares them at fixed epochs, called rungs. An audit is a stopped trial
that was trained to the end all the same.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .design import Design, Labels
from .facts import CellFacts, Stage, Status
from .sequential import ALPHA
from .statistics import resolution

_LEAST_FOR_IMPORTANCE = 8
_LEAST_FOR_CORRELATION = 3
_LEAST_FOR_CURVE = 2
_TIED = "the scores at the first rung are too close to tell apart"
_AT_END = 0.05  # of a range's width
_NEAR_END = 0.25  # which counts as the edge if no trial lies further out
_LEAST_STEPS = 3  # of two listed values, each is at an end
_SHUFFLES = 4000
_OF_A_SEARCH = ["search", "audit"]


@dataclass(frozen=True)
class Search:
    """One stage of one cell's search. `trials` and `audits` are rows of runs.csv.

    Their `val_acc` is the score that the search compared, which `select` can make a smoothed or balanced one.
    """

    cell: Labels
    title: str  # of the cell
    facts: CellFacts
    stage: str
    trials: pd.DataFrame  # all that are planned
    audits: pd.DataFrame
    so_far: dict[tuple[str, int], float]  # what ASHA judges, by key and epoch

    @property
    def paths(self) -> list[str]:
        """The searched settings."""
        return [path for path in self.facts.space if Stage.of(path) == self.stage]

    @property
    def origins(self) -> Sequence[str]:
        """Where each of the first trials came from: "kept" or "start". The sampler drew the rest."""
        return self.facts.tuning.origins.get(self.stage, [])

    @property
    def labels(self) -> int:
        """How many noisy labels score a trial."""
        return self.facts.tuning.labels or self.facts.validation

    @property
    def is_finished(self) -> bool:
        return self.having(Status.MISSING).empty

    @property
    def is_random(self) -> bool:
        return self.facts.tuning.sampler == "random"

    @property
    def has_rungs(self) -> bool:
        return bool(self.trials["rungs"].notna().any())

    def having(self, *statuses: Status) -> pd.DataFrame:
        return self.trials[self.trials["status"].isin(statuses)]

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The trials that have a score, at their end or where ASHA stopped them."""
        return self.having(Status.DONE, Status.PRUNED)

    @cached_property
    def best(self) -> pd.Series | None:
        """The winner, or until there is one the best trial that ran to its end. The earliest wins a tie."""
        done = self.having(Status.DONE)
        if (winner := self.facts.tuning.winners.get(self.stage)) is not None:
            done = done[done["trial"] == winner]
        return None if done.empty else done.iloc[done["val_acc"].argmax()]

    def overview(self) -> dict[str, object]:
        """Returns its row of searches.csv, with its best trial so far and the epochs that ASHA saved."""
        planned, pruned, folds = len(self.trials), self.having(Status.PRUNED), self.facts.tuning.folds
        ended = planned - len(self.having(Status.MISSING))
        audited = self.audits.loc[self.audits["status"] == Status.DONE, "val_acc"]
        row = {
            "cell": self.title,
            "stage": self.stage,
            "trials": ended,
            "trials_planned": planned,
            "progress": "finished" if self.is_finished else f"{ended} of {planned}",
            "kept": self.origins.count("kept") or None,
            "stopped": len(pruned),
            "folds": folds if folds > 1 else None,
            "epochs_run": folds * self.trials["epochs_run"].sum(),
            "epochs_saved": folds * (pruned["epochs_planned"] - pruned["epochs_run"]).sum(skipna=False),
            "audited": len(audited),
        }
        if (best := self.best) is not None:
            row |= {"audited_better": int((audited > best["val_acc"]).sum()), "val_acc": best["val_acc"]}
            row |= {path: best.get(path) for path in self.paths}  # a conditional setting may be absent
        return row

    def stops(self) -> Iterator[list[object]]:
        """Yields each stopped trial's row of stops.csv. The bar is the score that ASHA asked of it."""
        for _, trial in self.having(Status.PRUNED).iterrows():
            epoch, score, bar = trial["epochs_run"], trial["val_acc"], trial.get("rung_bar", math.nan)
            digits = next((each for each in (1, 2) if round(score, each) != round(bar, each)), 3)
            missed = f", where the bar was {bar:.{digits}f}" if pd.notna(bar) else ""
            yield [trial["trial"], epoch, score, bar, f"Stopped at epoch {epoch}: {score:.{digits}f}{missed}"]

    def rung_correlations(self) -> Iterator[list[object]]:
        """Yields Spearman's ρ between each rung and the end, over the finished and audited trials."""
        rungs = {trial["trial"]: _rungs(trial) for _, trial in self.trials.iterrows()}
        whole = pd.concat([self.trials, self.audits])
        whole = whole[whole["status"] == Status.DONE]
        for rung in range(max(map(len, rungs.values()))):
            found = []
            for key, number, end in zip(whole["key"], whole["trial"], whole["val_acc"], strict=True):
                if rung < len(rungs[number]) and (key, epoch := rungs[number][rung]) in self.so_far:
                    found.append((self.so_far[key, epoch], end, epoch))
            pairs = pd.DataFrame(found, columns=["early", "end", "epoch"])
            tells = len(pairs) >= _LEAST_FOR_CORRELATION and pairs[["early", "end"]].nunique().min() > 1
            rho = pairs["early"].rank().corr(pairs["end"].rank()) if tells else math.nan
            yield [rung + 1, pairs["epoch"].median(), len(pairs), len(self.audits), rho]

    @cached_property
    def _first_rung(self) -> pd.Series | None:
        """The trials' scores at the first rung, if the search is large enough for importances.

        Every trial reaches that rung, so the scores are comparable. Without ASHA they are the final scores.
        """
        values = [
            self.so_far.get((trial["key"], rungs[0])) if (rungs := _rungs(trial)) else trial["val_acc"]
            for _, trial in self.scored.iterrows()
        ]
        scores = pd.Series(values, self.scored.index, dtype=float).dropna()
        return scores if len(self.paths) > 1 and len(scores) >= _LEAST_FOR_IMPORTANCE else None

    @property
    def is_tied(self) -> bool:
        """Whether the validation set cannot tell even the best score at the first rung from the worst."""
        if self._first_rung is None:
            return False
        high, low = self._first_rung.max(), self._first_rung.min()
        return bool(high - low <= resolution((high + low) / 2, self.labels))

    def importances(self) -> list[tuple[str, float, str | None]]:
        """Returns each setting with its share of what a random forest explains at the first rung.

        The shares always sum to 1, even where there is only chance to explain. So a search of near-ties gets
        no shares, and a reason in their place.
        """
        if self._first_rung is None:
            return []
        if self.is_tied:
            return [(path, math.nan, _TIED) for path in self.paths]
        from sklearn.ensemble import RandomForestRegressor

        trials = self.trials.loc[self._first_rung.index].reindex(columns=self.paths)
        ranks = pd.DataFrame({path: _ranks(trials[path], *self.facts.space[path]) for path in self.paths})
        forest = RandomForestRegressor(32, random_state=0).fit(ranks, self._first_rung)
        return [
            (path, share, None) if trials[path].notna().any() else (path, math.nan, "no trial drew it")
            for path, share in zip(self.paths, forest.feature_importances_, strict=True)
        ]

    def expected_best(self) -> list[float]:
        """Returns the best validation score to expect from 1, 2, ... trials of a random search.

        The estimate needs independent trials that all ran to the end, so TPE, a grid and ASHA rule it out.
        A trial that diverged scores as a guess does.
        """
        if not self.is_random or self.has_rungs:
            return []
        drawn, guess = self.trials[len(self.origins) :], 100 / (self.facts.classes or math.inf)
        outcomes = zip(drawn["status"], drawn["val_acc"], strict=True)
        # Stop at the first trial without a result, or the quick trials would stand for the slow ones.
        ended = itertools.takewhile(lambda each: each[0] in (Status.DONE, Status.DIVERGED), outcomes)
        scores = [score if status == Status.DONE else guess for status, score in ended]
        return list(expected_maxima(scores)) if len(scores) >= _LEAST_FOR_CURVE else []

    def edges_reached(self) -> list[str]:
        """Names each setting whose scores rise to a winner at an edge, so that it needs a wider range."""
        if not self.is_finished or (best := self.best) is None:
            return []
        edges = [edge for path in self.paths for edge in _edges(self, path, *self.facts.space[path])]
        winner = self.trials["key"].tolist().index(best["key"])
        return [
            f"{edge.path} = {best[edge.path]:.3g} is {'beyond' if edge.inwards[winner] < 0 else 'at'} "
            f"{edge.words}"
            for edge in _beyond_chance(self, edges, best["val_acc"])
        ]


def searches_in(runs: pd.DataFrame, curves: pd.DataFrame, design: Design) -> list[Search]:
    tried = runs[runs["role"].isin(_OF_A_SEARCH)]
    if tried.empty:
        return []
    if "val_score" in tried:
        tried = tried.assign(val_acc=tried["val_score"].astype(float).fillna(tried["val_acc"]))
    found, so_far = [], _best_so_far(curves)
    for cell, group in design.by_cell(tried).items():
        title, facts = design.title(cell), design.facts[cell]
        for stage, rows in group.groupby("stage", sort=False):
            trials, audits = rows[rows["role"] == "search"], rows[rows["role"] == "audit"]
            found.append(Search(cell, title, facts, str(stage), trials, audits, so_far))
    return found


def _best_so_far(curves: pd.DataFrame) -> dict[tuple[str, int], float]:
    """Returns the score of a trial's best epoch so far, by key and epoch."""
    rows = curves[curves["role"].isin(_OF_A_SEARCH)].drop_duplicates(["key", "epoch"])
    if "preparatory" in rows:
        rows = rows[rows["preparatory"].isna()]
    best = rows["val_acc"].astype(float).groupby(rows["key"]).cummax()
    if "val_chosen" in rows:  # a run with a `select` section marks each epoch that takes the lead
        leading = rows["val_score"].astype(float).where(rows["val_chosen"] == 1)
        best = leading.groupby(rows["key"]).ffill().fillna(best)
    return dict(zip(zip(rows["key"], rows["epoch"], strict=True), best, strict=True))


def _rungs(trial: pd.Series) -> list[int]:
    return [int(float(epoch)) for epoch in str(trial["rungs"]).split()] if pd.notna(trial["rungs"]) else []


def _ranks(drawn: pd.Series, kind: str, options: list[object]) -> pd.Series:
    """Returns a setting's values as ranks. Trees see only order, so ranks serve for any kind of range."""
    if kind == "choice" and None in options:
        drawn = drawn.astype(object).fillna("null")
    ranks = (drawn.map(str, na_action="ignore") if kind == "choice" else drawn.astype(float)).rank()
    absent = ranks.isna()
    if absent.all():
        return ranks.fillna(0)
    # Where a conditional setting is absent, it takes another trial's value at random. A value of its own
    # would stand for the setting that it depends on, and would take a part of that one's importance.
    ranks[absent] = np.random.default_rng(0).choice(ranks[~absent], absent.sum())
    return ranks


def expected_maxima(scores: Sequence[float]) -> np.ndarray:
    """Returns the mean, over all subsets of n of these scores, of the subset's best, for n = 1, 2, ...

    For independent trials that is an unbiased estimate of the best score that n trials find. The i-th lowest
    of N is the best of a subset with probability C(i - 1, n - 1) / C(N, n).
    """
    ordered, count = np.sort(scores), len(scores)
    lower = np.arange(count + 1)
    within = np.ones(count + 1)  # the chance that the subset lies among the lowest 0, 1, ..., N scores
    means = np.empty(count)
    for drawn in range(count):
        within *= (lower - drawn).clip(min=0) / (count - drawn)
        means[drawn] = np.diff(within) @ ordered
    return means


class _Edge(NamedTuple):
    """An end of a range that could be moved. Each array has an entry for each of the search's trials."""

    path: str
    words: str
    inwards: np.ndarray  # the distance from this end, in widths of the range
    holds: np.ndarray  # whether the trial lies at the edge


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not pd.isna(value)


def shares_of(values: pd.Series, kind: str, low: float, high: float) -> pd.Series:
    """Returns how far along a range each value lies, from 0 to 1 inside it. What is no number gets NaN."""
    numbers = values.where(values.map(is_number)).astype(float)
    if kind == "log":
        return numbers.map(lambda x: -math.inf if x <= 0 else math.log(x / low)) / math.log(high / low)
    return (numbers - low) / (high - low)


def _edges(search: Search, path: str, kind: str, values: Sequence[Any]) -> Iterator[_Edge]:
    if path not in search.trials or not all(map(is_number, values)):
        return
    low, high = min(values), max(values)
    if {"choice": len(values), "int": high - low + 1}.get(kind, math.inf) < _LEAST_STEPS:
        return
    shares = shares_of(search.trials[path], kind, low, high).to_numpy()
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
    ranks, orders = _unit_ranks(scores.fillna(-math.inf)), np.tile(range(len(scores)), (1 + _SHUFFLES, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)  # the first stays as drawn
    rises = np.zeros((len(edges), len(orders)))
    for number, edge in enumerate(edges):
        holds_winner = (edge.holds | ~wins[orders]).all(1)
        rises[number] = np.where(holds_winner, ranks[orders] @ -_unit_ranks(edge.inwards), 0).round(9)
    steepest = rises.max(0)
    is_rare = [rise > 0 and np.mean(steepest >= rise) <= ALPHA for rise in rises[:, 0]]
    return list(itertools.compress(edges, is_rare))


def _unit_ranks(values: pd.Series | np.ndarray) -> np.ndarray:
    """Returns ranks whose dot product with others is Spearman's correlation. A missing value counts as 0."""
    ranks = pd.Series(values).rank().to_numpy()
    centred = np.nan_to_num(ranks - np.nanmean(ranks))
    unit: np.ndarray = centred / (np.linalg.norm(centred) or 1)
    return unit
