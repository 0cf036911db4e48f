"""What a search spent, in words for the caption, and what a smaller budget would have found."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..design import Design, by_cell
from ..outcomes import Status
from ..phrases import span
from .trials import Search, each_search

_SAMPLERS = {"random": "by random search ", "grid": "by grid search "}
_LEAST_FOR_CURVE = 2


def budget_sentences(runs: pd.DataFrame, design: Design) -> list[str]:
    """Returns the caption's sentences on what was tuned, with which budget, and what was not."""
    trials = runs[runs["role"] == "search"]
    sentences = [*_searched(trials, design), *_tuned_in(design), *_tuned_before(design)]
    searched = {cell for cell, group in by_cell(trials, design).items() if len(group)} if sentences else ()
    untuned = [
        facts.labels
        for cell, facts in design.facts.items()
        if not (cell in searched or facts.tuning.get("borrowed") or facts.tuned_before)
    ]
    if sentences and untuned:
        sentences.append(f"{design.subject(untuned)} was not tuned, which favours the others.")
    return sentences


def _searched(trials: pd.DataFrame, design: Design) -> list[str]:
    """Returns the sentences on the search's budget and on how its trials ended."""
    if trials.empty:
        return []
    takers = {cell: facts.tuning for cell, facts in design.facts.items() if facts.tuning.get("tuned_in")}
    cells = {cell: group for cell, group in by_cell(trials, design).items() if cell not in takers}
    planned = [len(group) for group in cells.values() if len(group)]
    ended = [int((group["status"] != Status.MISSING).sum()) for group in cells.values() if len(group)]
    counts = trials.groupby("status")["key"].nunique()  # a trial that cells share counts once
    stopped = f"ASHA stopped {counts.get(Status.PRUNED, 0)} early"
    searched = [facts for facts in design.cells if facts.space]
    sampler = _SAMPLERS.get(searched[0].tuning.get("sampler", ""), "") if searched else ""
    how = f"{sampler}on {design.chosen_by}"
    if ended == planned:
        budget = span(planned)
        noun = "trial" if budget == "1" else "trials"
        sentences = [f"Settings were chosen {how}, in {budget} {noun} a cell; {stopped}."]
    else:
        sentences = [
            f"Settings are chosen {how}. The search is unfinished: {span(ended)} of "
            f"{span(planned)} trials a cell have ended; {stopped}."
        ]
    for origin, words in {"kept": "kept from an earlier search", "start": "at given start points"}.items():
        given = [
            sum(each.count(origin) for each in facts.tuning.get("origins", {}).values()) for facts in searched
        ]
        if any(given):
            sentences.append(f"That budget counts {span(given)} {words}.")
    sentences += [
        f"{count} trial(s) {each}."
        for each in (Status.DIVERGED, Status.FAILED)
        if (count := counts.get(each))
    ]
    return sentences


def _tuned_in(design: Design) -> list[str]:
    """Returns the sentences on the cells that did not search, but took another cell's winner."""
    takers = [facts for facts in design.cells if facts.tuning.get("tuned_in")]
    if not takers:
        return []
    tuned = {
        axis: label
        for facts in takers
        for axis, label in facts.tuning["tuned_in"].items()
        if label != facts.labels[axis]
    }
    name = ", ".join(f"{axis} = {label}" for axis, label in tuned.items())
    return [
        f"Only {name} was tuned, which favours it: the other cells take its winner, except for what they set "
        "themselves or do not share with it."
    ]


def _tuned_before(design: Design) -> list[str]:
    """Returns the sentences on the search of an earlier study, whose winners this one was given."""
    earlier = [facts for facts in design.cells if facts.tuned_before]
    spent = [facts.tuned_before for facts in earlier if facts.tuned_before]
    if not spent:
        return []
    budget = span(each["trials"] for each in spent)
    whose = "Settings were chosen"
    if len(earlier) < len(design.cells):
        whose = f"{design.subject([facts.labels for facts in earlier])} has settings that were chosen"
    sentences = [
        f"{whose} by an earlier search on noisy validation labels, in {budget} "
        f"{'trial' if budget == '1' else 'trials'} a cell."
    ]
    if leaders := "; ".join(dict.fromkeys(each["tuned_in"] for each in spent if each["tuned_in"])):
        sentences.append(f"Only {leaders} was tuned, which favours it: the other cells take its winner.")
    return sentences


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


def expected_best(runs: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Returns the expected best validation score against the number of trials, for each random search.

    The estimate needs independent trials that all ran to the end, so TPE, a grid and ASHA rule it out.
    """
    rows = []
    for search in each_search(runs, design):
        if _is_random(search) and not _has_rungs(search):
            scores = _independent_scores(search, design.facts[search.cell].classes)
            means = list(expected_maxima(scores)) if len(scores) >= _LEAST_FOR_CURVE else []
            rows += [[design.title(search.cell), search.stage, *each] for each in enumerate(means, 1)]
    return pd.DataFrame(rows, columns=["cell", "stage", "trials", "expected_best"])


def lacks_curve_for_asha(runs: pd.DataFrame, design: Design) -> bool:
    """Returns whether a random search has no curve only because ASHA could stop its trials."""
    return any(_is_random(search) and _has_rungs(search) for search in each_search(runs, design))


def _is_random(search: Search) -> bool:
    return search.tuning.get("sampler") == "random"


def _has_rungs(search: Search) -> bool:
    return bool(search.trials["rungs"].notna().any())


def _independent_scores(search: Search, classes: int) -> list[float]:
    """Returns the scores of the trials that were drawn at random. One that diverged scores as a guess does.

    They stop at the first trial without a result, or the quick trials would stand for the slow ones.
    """
    drawn = search.trials[len(search.origins) :]
    outcomes = zip(drawn["status"], drawn["val_acc"], strict=True)
    ended = itertools.takewhile(lambda each: each[0] in (Status.DONE, Status.DIVERGED), outcomes)
    return [score if status == Status.DONE else 100 / classes if classes else 0.0 for status, score in ended]
