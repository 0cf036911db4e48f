"""Reasons to doubt a table, as sentences."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..design import by_cell
from ..findings import Findings
from ..metrics import METRICS
from ..outcomes import Status, swings_of
from ..parts import parts
from ..phrases import listed
from ..searches import each_search, first_rung_scores, is_near_tie
from ..statistics import reach_of, resolution, swings_of_gap

_UNEVEN = 0.7  # the cheapest mistake's cost over the dearest one's, below which validation is biased
_FALSE_ALARMS = 0.001  # the chance that symmetric noise is taken for uneven noise


def cautions(findings: Findings) -> list[str]:
    """Returns the notes from the check of the data, then each doubt with the places that it applies to."""
    doubts = {
        "The validation set is too small to tell the best trial from the next": _close_searches(findings),
        "No importances are given where the trials' scores at the first rung are too close for the "
        "validation set to tell apart": _tied_searches(findings),
        "Under this noise even a perfect classifier scores too near chance on validation to be told from "
        "it, so the choices made by validation are blind": _without_signal(findings),
        "A class's most common label is a wrong one, so validation rewards that mistake": _misled(findings),
        "The noise is asymmetric, so validation is lenient with mistakes that follow the noise, and may "
        "choose an epoch or a trial that is worse on the test set": _biased(findings),
        "A method fell back to something simpler in its last epoch, so the row may not show that method": (
            _fallen_back(findings)
        ),
        "An audited trial, which ASHA had stopped, ended above the winner": _beaten(findings),
    }
    notes = dict.fromkeys(f"{note}." for cell in findings.design.cells for note in cell.notes)
    return [
        *notes,
        *(f"{doubt}: {listed(places)}." for doubt, each in doubts.items() if (places := list(each))),
        *(each for part in parts() for each in part.cautions(findings)),
    ]


def _close_searches(findings: Findings) -> Iterator[str]:
    design = findings.design
    for search in each_search(findings.runs, design):
        best, trials = search.best, search.trials
        if best is not None and search.is_finished and search.cell in design.facts:
            others = trials[(trials["key"] != best["key"]) & trials["val_acc"].notna()]
            if len(others) and _is_close(
                best, others.iloc[others["val_acc"].argmax()], design.facts[search.cell].validation
            ):
                yield design.title(search.cell)


def _is_close(best: pd.Series, rival: pd.Series, images: int) -> bool:
    """Returns whether validation cannot tell two trials apart. It pairs them, if both have their swings."""
    gap = best["val_acc"] - rival["val_acc"]
    swings = swings_of_gap(*(swings_of(dict(each), "val_score") for each in (best, rival)))
    return bool(gap <= (reach_of(swings) if len(swings) else resolution(best["val_acc"], images)))


def _tied_searches(findings: Findings) -> Iterator[str]:
    design = findings.design
    for search, scores in first_rung_scores(findings.runs, findings.curves, design):
        if is_near_tie(scores, design.facts[search.cell].validation):
            yield design.title(search.cell)


def _without_signal(findings: Findings) -> Iterator[str]:
    design = findings.design
    for cell, runs in by_cell(findings.runs, design).items():
        if (facts := design.facts.get(cell)) and facts.validation and facts.classes and facts.noise != "none":
            chance, ceiling = 100 / facts.classes, 100 - runs["noise_realised"].mean()
            if ceiling - chance < resolution((ceiling + chance) / 2, facts.validation):
                yield design.title(cell)


def _label_counts(findings: Findings) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each noise setting's labels by true class (rows) and given label, without any outliers."""
    if findings.noise.empty:
        return
    for setting, counts in findings.noise.groupby("setting", sort=False):
        matrix = counts.pivot_table("count", "true", "given").to_numpy(int)
        yield str(setting), matrix[: matrix.shape[1]]


def _is_outvoted(counts: np.ndarray) -> bool:
    return bool((counts.max(1) > counts.diagonal()).any())


def _misled(findings: Findings) -> Iterator[str]:
    return (setting for setting, counts in _label_counts(findings) if _is_outvoted(counts))


def _biased(findings: Findings) -> Iterator[str]:
    design = findings.design
    picks_epoch = not METRICS[design.metric].epoch and any(cell.validation for cell in design.cells)
    if picks_epoch or (findings.runs["role"] == "search").any():
        for setting, counts in _label_counts(findings):
            if _is_uneven(counts) and not _is_outvoted(counts):  # which has a stronger caution
                yield setting


def _is_uneven(counts: np.ndarray) -> bool:
    """Returns whether some mistakes cost a classifier much less than others on these labels.

    Predicting k for an image of class c costs P(label c | c) - P(label k | c) of noisy accuracy. Symmetric
    noise gives every mistake one cost, so it ranks classifiers as the true labels do.
    """
    sizes = counts.sum(1, keepdims=True)
    is_mistake = ~np.eye(len(counts), dtype=bool) & (sizes > 0)
    if not counts[is_mistake].any():
        return False
    costs = ((counts.diagonal()[:, None] - counts) / sizes.clip(min=1))[is_mistake]
    # A small sample of symmetric noise looks uneven too, so one count must be too high for chance.
    even_share = counts[is_mistake].sum() / counts.sum() / (len(counts) - 1)
    chance = bdtrc(counts - 1, sizes, even_share)[is_mistake].min() * is_mistake.sum()
    return bool(costs.min() < _UNEVEN * costs.max() and chance < _FALSE_ALARMS)


def _fallen_back(findings: Findings) -> Iterator[str]:
    """Yields each cell with a final run whose last epoch logged a `fallback/` measure, and the reasons."""
    curves, runs = findings.curves, findings.runs
    if not (columns := [name for name in curves.columns if name.startswith("fallback/")]):
        return
    done = runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]
    last_epochs = curves.drop_duplicates("key", keep="last")
    for cell, group in by_cell(done, findings.design).items():
        fired = last_epochs.loc[last_epochs["key"].isin(group["key"]), columns].gt(0).any()
        if reasons := [name.removeprefix("fallback/") for name in columns if fired[name]]:
            yield f"{findings.design.title(cell)} ({', '.join(reasons)})"


def _beaten(findings: Findings) -> Iterable[str]:
    searches = findings.searches
    return searches.loc[searches["audited_better"] > 0, "cell"] if "audited_better" in searches else []
