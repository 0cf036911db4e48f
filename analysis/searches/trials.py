"""Describes each search: what it chose, which settings mattered, and whether ASHA judged well.

ASHA stops poor trials early. It compares them at fixed epochs, called rungs. An audit is a stopped trial
that was trained to the end all the same.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..design import Design, Labels, Tuning, by_cell
from ..outcomes import Status
from ..statistics import resolution

_LEAST_FOR_IMPORTANCE = 8
_LEAST_FOR_CORRELATION = 3
_TIED = "the scores at the first rung are too close to tell apart"


@dataclass(frozen=True)
class Search:
    """One stage of one cell's search. `trials` and `audits` are rows of runs.csv.

    Their `val_acc` is the score that the search compared, which `select` can make a smoothed or balanced one.
    """

    cell: Labels
    stage: str
    paths: list[str]  # the searched settings
    trials: pd.DataFrame  # all that are planned
    audits: pd.DataFrame
    tuning: Tuning

    @property
    def origins(self) -> list[str]:
        """Where each of the first trials came from: "kept" or "start". The sampler drew the rest."""
        return self.tuning.get("origins", {}).get(self.stage, [])

    @property
    def ended(self) -> int:
        return int((self.trials["status"] != Status.MISSING).sum())

    @property
    def is_finished(self) -> bool:
        return self.ended == len(self.trials)

    @property
    def best(self) -> pd.Series | None:
        """The best trial so far that ran to its end. The earliest wins a tie, as in the search itself."""
        done = self.trials[self.trials["status"] == Status.DONE]
        return None if done.empty else done.iloc[done["val_acc"].argmax()]


def each_search(runs: pd.DataFrame, design: Design) -> Iterator[Search]:
    if not (runs["role"] == "search").any():
        return
    tried = runs[runs["role"] != "final"]
    if "val_score" in tried:
        tried = tried.assign(val_acc=tried["val_score"].astype(float).fillna(tried["val_acc"]))
    for cell, group in by_cell(tried, design).items():
        facts = design.facts.get(cell)
        space, tuning = (facts.space, facts.tuning) if facts else ({}, Tuning())
        for stage, rows in group.groupby("stage", sort=False):
            paths = [path for path in space if path.startswith("pretrain.") == (stage == "pretrain")]
            trials, audits = rows[rows["role"] == "search"], rows[rows["role"] == "audit"]
            yield Search(cell, str(stage), paths, trials, audits, tuning)


def overview(runs: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Returns a row for each search, with its best trial so far and the epochs that ASHA saved."""
    rows = []
    for search in each_search(runs, design):
        trials, best = search.trials, search.best
        pruned = trials[trials["status"] == Status.PRUNED]
        audited = search.audits.loc[search.audits["status"] == Status.DONE, "val_acc"]
        row = {
            "cell": design.title(search.cell),
            "stage": search.stage,
            "trials": search.ended,
            "trials_planned": len(trials),
            "progress": "finished" if search.is_finished else f"{search.ended} of {len(trials)}",
            "kept": search.origins.count("kept") or None,
            "stopped": len(pruned),
            "epochs_run": trials["epochs_run"].sum(),
            "epochs_saved": (pruned["epochs_planned"] - pruned["epochs_run"]).sum(skipna=False),
            "audited": len(audited),
        }
        if best is not None:
            row |= {"audited_better": int((audited > best["val_acc"]).sum()), "val_acc": best["val_acc"]}
            row |= {path: best.get(path) for path in search.paths}  # a conditional setting may be absent
        rows.append(row)
    return pd.DataFrame(rows)


def _best_so_far(curves: pd.DataFrame) -> dict[tuple[str, int], float]:
    """Returns what ASHA judges, by key and epoch: the score of a trial's best epoch so far."""
    rows = curves[curves["role"] != "final"].drop_duplicates(["key", "epoch"])
    if "preparatory" in rows:
        rows = rows[rows["preparatory"].isna()]
    best = rows["val_acc"].astype(float).groupby(rows["key"]).cummax()
    if "val_chosen" in rows:  # a run with a `select` section marks each epoch that takes the lead
        leading = rows["val_score"].astype(float).where(rows["val_chosen"] == 1)
        best = leading.groupby(rows["key"]).ffill().fillna(best)
    return dict(zip(zip(rows["key"], rows["epoch"], strict=True), best, strict=True))


def _rungs(trial: pd.Series) -> list[int]:
    return [int(float(epoch)) for epoch in str(trial["rungs"]).split()] if pd.notna(trial["rungs"]) else []


def rung_correlations(runs: pd.DataFrame, curves: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Returns Spearman's ρ between each rung and the end, over the trials that finished or were audited."""
    rows, scores = [], _best_so_far(curves)
    for search in each_search(runs, design):
        rungs = {trial["trial"]: _rungs(trial) for _, trial in search.trials.iterrows()}
        whole = pd.concat([search.trials, search.audits])
        whole = whole[whole["status"] == Status.DONE]
        for rung in range(max(map(len, rungs.values()))):
            pairs = pd.DataFrame(
                [
                    (scores[key, rungs[number][rung]], end, rungs[number][rung])
                    for key, number, end in zip(whole["key"], whole["trial"], whole["val_acc"], strict=True)
                    if rung < len(rungs[number]) and (key, rungs[number][rung]) in scores
                ],
                columns=["early", "end", "epoch"],
            )
            tells = len(pairs) >= _LEAST_FOR_CORRELATION and pairs[["early", "end"]].nunique().min() > 1
            rho = pairs["early"].rank().corr(pairs["end"].rank()) if tells else math.nan
            title = design.title(search.cell)
            rows.append([title, rung + 1, pairs["epoch"].median(), len(pairs), len(search.audits), rho])
    return pd.DataFrame(rows, columns=["cell", "rung", "epoch", "n", "audited", "spearman"])


def first_rung_scores(
    runs: pd.DataFrame, curves: pd.DataFrame, design: Design
) -> Iterator[tuple[Search, pd.Series]]:
    """Yields each search that is large enough for importances, and its trials' scores at the first rung.

    Every trial reaches that rung, so the scores are comparable. Without ASHA they are the final scores.
    """
    searches = [search for search in each_search(runs, design) if len(search.paths) > 1]
    at_epoch = _best_so_far(curves) if searches else {}
    for search in searches:
        scored = search.trials[search.trials["status"].isin([Status.DONE, Status.PRUNED])]
        values = [
            at_epoch.get((trial["key"], rungs[0])) if (rungs := _rungs(trial)) else trial["val_acc"]
            for _, trial in scored.iterrows()
        ]
        scores = pd.Series(values, scored.index, dtype=float).dropna()
        if len(scores) >= _LEAST_FOR_IMPORTANCE:
            yield search, scores


def is_near_tie(scores: pd.Series, images: int) -> bool:
    """Returns whether so many validation images cannot tell even the best score from the worst."""
    return bool(scores.max() - scores.min() <= resolution((scores.max() + scores.min()) / 2, images))


def importance(runs: pd.DataFrame, curves: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Returns each setting's share of what a random forest explains of the scores at the first rung.

    The shares always sum to 1, even where there is only chance to explain. So a search of near-ties gets
    no shares, and a `reason` in their place.
    """
    rows = []
    for search, scores in first_rung_scores(runs, curves, design):
        facts, title = design.facts[search.cell], design.title(search.cell)
        if is_near_tie(scores, facts.validation):
            rows += [[title, search.stage, path, math.nan, _TIED] for path in search.paths]
            continue
        from sklearn.ensemble import RandomForestRegressor

        trials = search.trials.loc[scores.index].reindex(columns=search.paths)
        ranks = pd.DataFrame({path: _ranks(trials[path], *facts.space[path]) for path in search.paths})
        forest = RandomForestRegressor(32, random_state=0).fit(ranks, scores)
        for path, share in zip(search.paths, forest.feature_importances_, strict=True):
            if trials[path].isna().all():
                rows.append([title, search.stage, path, math.nan, "no trial drew it"])
            else:
                rows.append([title, search.stage, path, share, None])
    return pd.DataFrame(rows, columns=["cell", "stage", "setting", "importance", "reason"])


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
