"""Audits each search: what it chose, what mattered, what ASHA saved, and whether its rungs told the truth."""

import math
from collections.abc import Iterator

import pandas as pd

from .design import Design, Labels, by_cell

_LEAST_FOR_IMPORTANCE = 8
_LEAST_FOR_CORRELATION = 3


def each_search(
    runs: pd.DataFrame, design: Design
) -> Iterator[tuple[Labels, str, pd.DataFrame, pd.DataFrame]]:
    """Each search's cell and stage, its trials, and its audits."""
    if not (runs["role"] == "search").any():
        return
    for cell, group in by_cell(runs[runs["role"] != "final"], design).items():
        for stage, rows in group.groupby("stage", sort=False):
            yield cell, str(stage), rows[rows["role"] == "search"], rows[rows["role"] == "audit"]


def _paths(design: Design, cell: Labels, stage: str) -> list[str]:
    space = design.facts[cell].space if cell in design.facts else {}
    return [path for path in space if path.startswith("pretrain.") == (stage == "pretrain")]


def winner(trials: pd.DataFrame) -> pd.Series | None:
    """As the search chose: once all have ended, the earliest of the best that ran to their end."""
    done = trials[trials["status"] == "done"]
    return (
        None if done.empty or (trials["status"] == "missing").any() else done.iloc[done["val_acc"].argmax()]
    )


def overview(runs: pd.DataFrame, design: Design) -> pd.DataFrame:
    rows = []
    for cell, stage, trials, audits in each_search(runs, design):
        pruned, best = trials[trials["status"] == "pruned"], winner(trials)
        audited = audits.loc[audits["status"] == "done", "val_acc"]
        row = {
            "cell": design.title(cell),
            "stage": stage,
            "trials": len(trials),
            "stopped": len(pruned),
            "epochs_run": trials["epochs_run"].sum(),
            "epochs_saved": (pruned["epochs_planned"] - pruned["epochs_run"]).sum(skipna=False),
            "audited": len(audited),
        }
        if best is not None:
            row |= {"audited_better": int((audited > best["val_acc"]).sum()), "val_acc": best["val_acc"]}
            row |= {path: best[path] for path in _paths(design, cell, stage)}
        rows.append(row)
    return pd.DataFrame(rows)


def _best_so_far(curves: pd.DataFrame) -> dict[tuple[str, int], float]:
    """What ASHA judges, by key and epoch."""
    rows = curves[curves["role"] != "final"].drop_duplicates(["key", "epoch"])
    if "preparatory" in rows:
        rows = rows[rows["preparatory"].isna()]
    best = rows["val_acc"].astype(float).groupby(rows["key"]).cummax()
    return dict(zip(zip(rows["key"], rows["epoch"], strict=True), best, strict=True))


def _rungs(trial: pd.Series) -> list[int]:
    return [int(float(epoch)) for epoch in str(trial["rungs"]).split()] if pd.notna(trial["rungs"]) else []


def rung_correlations(runs: pd.DataFrame, curves: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Spearman's ρ between each rung and the end, over the trials that finished or were audited."""
    rows, scores = [], _best_so_far(curves)
    for cell, _, trials, audits in each_search(runs, design):
        rungs = {trial["trial"]: _rungs(trial) for _, trial in trials.iterrows()}
        whole = pd.concat([trials, audits]).query("status == 'done'")
        for rung in range(max(map(len, rungs.values()))):
            pairs = pd.DataFrame(
                [
                    (scores[key, rungs[number][rung]], end, rungs[number][rung])
                    for key, number, end in zip(whole["key"], whole["trial"], whole["val_acc"], strict=True)
                    if rung < len(rungs[number])
                ],
                columns=["early", "end", "epoch"],
            )
            tells = len(pairs) >= _LEAST_FOR_CORRELATION and pairs[["early", "end"]].nunique().min() > 1
            rho = pairs["early"].rank().corr(pairs["end"].rank()) if tells else math.nan
            rows.append([design.title(cell), rung + 1, pairs["epoch"].median(), len(pairs), len(audits), rho])
    return pd.DataFrame(rows, columns=["cell", "rung", "epoch", "n", "audited", "spearman"])


def importance(runs: pd.DataFrame, curves: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Each setting's share of what a random forest explains, at the first rung, which every trial reached."""
    rows, scores = [], _best_so_far(curves)
    for cell, stage, trials, _ in each_search(runs, design):
        paths, scored = _paths(design, cell, stage), trials[trials["status"].isin(["done", "pruned"])]
        if len(paths) < 2 or len(scored) < _LEAST_FOR_IMPORTANCE:
            continue
        from sklearn.ensemble import RandomForestRegressor

        target = [
            scores[trial["key"], _rungs(trial)[0]] if _rungs(trial) else trial["val_acc"]
            for _, trial in scored.iterrows()
        ]
        space = design.facts[cell].space
        # Trees see only order, so a rank serves for a logarithm, and for a choice.
        ranks = {
            path: (scored[path].astype(str) if space[path][0] == "choice" else scored[path]).rank()
            for path in paths
        }
        forest = RandomForestRegressor(32, random_state=0).fit(pd.DataFrame(ranks), target)
        shares = zip(paths, forest.feature_importances_, strict=True)
        rows += [[design.title(cell), stage, path, share] for path, share in shares if len(set(target)) > 1]
    return pd.DataFrame(rows, columns=["cell", "stage", "setting", "importance"])
