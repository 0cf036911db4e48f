"""What the searches spent and chose, which cells had none, and where a choice is in doubt."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from ..design import Design
from ..facts import Stage, Status
from ..findings import Findings
from ..grid import Grid, plain, worded
from ..outcomes import swings_of
from ..phrases import span, wherever, with_stage
from ..searches import Search
from ..statistics import reach_of, resolution, swings_of_gap
from . import Part, Place

_SAMPLERS = {"random": "by random search ", "grid": "by grid search "}


def _budget(findings: Findings) -> Iterator[str]:
    """Yields the sentences on what was tuned, with which budget, and what was not."""
    design, trials = findings.design, findings.runs[findings.runs["role"] == "search"]
    if sentences := [
        *_searched(trials, design),
        *_encoders(findings),
        *_tuned_in(design),
        *_tuned_before(design),
    ]:
        yield from sentences
        by_cell = design.by_cell(trials)
        untuned = [
            cell.labels
            for cell in design.described
            if by_cell[design.cell(cell.labels)].empty and not (cell.tuning.borrowed or cell.tuned_before)
        ]
        if untuned:
            yield f"{design.subject(untuned)} was not tuned, which favours the others."


def _searched(trials: pd.DataFrame, design: Design) -> Iterator[str]:
    """Yields the sentences on the search's budget and on how its trials ended."""
    if trials.empty:
        return
    by_cell = design.by_cell(trials)
    own = [rows for cell, rows in by_cell.items() if len(rows) and not design.facts[cell].tuning.tuned_in]
    planned = [len(rows) for rows in own]
    ended = [int((rows["status"] != Status.MISSING).sum()) for rows in own]
    counts = trials.groupby("status")["key"].nunique()  # a trial that cells share counts once
    stopped = f"ASHA stopped {counts.get(Status.PRUNED, 0)} early"
    tunings = [cell.tuning for cell in design.cells if cell.space]
    how = f"{_SAMPLERS.get(tunings[0].sampler, '') if tunings else ''}on {design.chosen_by}"
    if ended == planned:
        yield f"Settings were chosen {how}, in {_trials_a_cell(planned)}; {stopped}."
    else:
        yield (
            f"Settings are chosen {how}. The search is unfinished: {span(ended)} of "
            f"{span(planned)} trials a cell have ended; {stopped}."
        )
    for origin, words in {"kept": "kept from an earlier search", "start": "at given start points"}.items():
        given = [
            sum(each == origin for stage in tuning.origins.values() for each in stage) for tuning in tunings
        ]
        if any(given):
            yield f"That budget counts {span(given)} {words}."
    for status in (Status.DIVERGED, Status.FAILED):
        if status in counts:
            yield f"{counts[status]} trial(s) {status}."


def _encoders(findings: Findings) -> Iterator[str]:
    """Yields the sentences on how a search of pretraining chose the cells' encoders."""
    searches = [each for each in findings.each_search if each.stage == Stage.PRETRAIN]
    if not searches:
        return
    yield (
        f"A ridge probe chose each cell's encoder among {span([len(each.trials) for each in searches])} "
        "candidates, on that cell's noisy validation labels."
    )
    winners = defaultdict(list)  # by their candidates
    for each in searches:
        if each.best is not None:
            winners[frozenset(each.trials["encoder"].dropna())].append(each.best["encoder"])
    if any(len(chosen) > 1 for chosen in winners.values()):
        differ = any(len(set(chosen)) > 1 for chosen in winners.values())
        outcome = "but chose differently, so they differ in their encoder" if differ else "and chose alike"
        yield f"Cells that differ only in labels or fine-tuning share their candidates, {outcome}."


def _trials_a_cell(counts: list[int]) -> str:
    return "1 trial a cell" if set(counts) == {1} else f"{span(counts)} trials a cell"


def _tuned_in(design: Design) -> Iterator[str]:
    """Yields the sentence on the cells that did not search, but took another cell's winner."""
    tuned = {
        axis: label
        for cell in design.cells
        for axis, label in cell.tuning.tuned_in.items()
        if label != cell.labels[axis]
    }
    if name := ", ".join(f"{axis} = {label}" for axis, label in tuned.items()):
        yield (
            f"Only {name} was tuned, which favours it: the other cells take its winner, except for what they "
            "set themselves or do not share with it."
        )


def _tuned_before(design: Design) -> Iterator[str]:
    """Yields the sentences on the search of an earlier study, whose winners this one was given."""
    spent = [cell.tuned_before for cell in design.cells if cell.tuned_before]
    if not spent:
        return
    whose = "Settings were chosen"
    if len(spent) < len(design.cells):
        earlier = [cell.labels for cell in design.cells if cell.tuned_before]
        whose = f"{design.subject(earlier)} has settings that were chosen"
    budget = _trials_a_cell([each.trials for each in spent])
    yield f"{whose} by an earlier search on noisy validation labels, in {budget}."
    if leaders := "; ".join(dict.fromkeys(each.tuned_in for each in spent if each.tuned_in)):
        yield f"Only {leaders} was tuned, which favours it: the other cells take its winner."


def _warnings(findings: Findings) -> Iterator[str]:
    searches = findings.each_search
    yield from wherever(
        "The validation set is too small to tell the best trial from the next",
        (search.title for search in searches if _is_close(search)),
    )
    yield from wherever(
        "No importances are given where the trials' scores at the first rung are too close for the "
        "validation set to tell apart",
        (search.title for search in searches if search.is_tied),
    )
    yield from wherever(
        "An audited trial, which ASHA had stopped, ended above the winner",
        (search.title for search in searches if search.overview().get("audited_better")),
    )
    yield from wherever(
        "A winner lies at the edge of its range, and the scores rise towards it, so a better value may "
        "lie beyond. Widen the range, and set search.keep to keep the trials so far",
        (f"{each.title} ({', '.join(edges)})" for each in searches if (edges := each.edges_reached())),
    )
    if any(search.is_random and search.has_rungs for search in searches):
        yield (
            "The expected best score for each budget is not given where ASHA may stop trials, since it "
            "needs each one's final score. Set search.asha to null for it."
        )


def _is_close(search: Search) -> bool:
    """Returns whether validation cannot tell the winner from the next. It pairs them, if both have swings."""
    best, trials, images = search.best, search.trials, search.facts.validation
    if best is None or not search.is_finished or not images:
        return False
    others = trials[(trials["key"] != best["key"]) & trials["val_acc"].notna()]
    if others.empty:
        return False
    rival = others.iloc[others["val_acc"].argmax()]
    gap = best["val_acc"] - rival["val_acc"]
    swings = swings_of_gap(*(swings_of(dict(each), "val_score") for each in (best, rival)))
    return bool(gap <= (reach_of(swings) if len(swings) else resolution(best["val_acc"], images)))


def _tables(findings: Findings) -> Iterator[Grid]:
    """Yields what the searches chose, what they cost, and how well their rungs foretold the end."""
    searches, design = findings.searches, findings.design
    if searches.empty:
        return
    paths = [name for name in searches if any(name in cell.space for cell in design.cells)]
    titles = {design.title(cell): design.short_title(cell) or "all" for cell in findings.cells}
    names = [with_stage(titles[each.title], each.stage) for each in findings.each_search]
    # The settings stand one below another, since a column for each would run off the page.
    settings = [
        "\n".join(f"{path} = {_value(value)}" for path, value in row.items() if pd.notna(value))
        for _, row in searches[paths].iterrows()
    ]
    chosen = pd.DataFrame({"cell": names, "chosen settings": settings})
    chosen["validation (%)"] = searches["val_acc"].round(1) if "val_acc" in searches else None
    chosen["trials ended"] = searches["progress"].where(searches["progress"] != "finished")
    yield replace(plain(chosen, 1, "What each search chose, or its best trial so far."), prose={1})
    costs = searches.drop(columns=[*paths, "stage", "progress", "val_acc"], errors="ignore")
    words = (
        "Each search's trials, and the epochs that ASHA saved. Of the stopped trials that were audited, "
        '"audited better" ended above the winner.'
    )
    yield worded(costs.assign(cell=names), 1, words)
    if len(stops := _stops(findings)):
        reasons = pd.DataFrame({"cell": stops["cell"].map(titles), "trial": stops["trial"]})
        words = "Why ASHA stopped each trial. The earlier trials' scores at that epoch set the bar."
        yield replace(plain(reasons.assign(reason=stops["reason"]), 1, words), prose={2})
    if len(rungs := findings.rungs):
        words = (
            "Spearman's rank correlation between each rung and the end, over the n trials that ran to the "
            "end. Without search.asha.audit these are only the survivors."
        )
        yield worded(rungs.assign(cell=rungs["cell"].map(titles)).round(2), 1, words)


def _stops(findings: Findings) -> pd.DataFrame:
    rows = [row for search in findings.each_search for row in search.stops()]
    return pd.DataFrame(rows, columns=["cell", "trial", "epoch", "score", "bar", "reason"])


def _value(value: object) -> str:
    is_fraction = isinstance(value, float) and not value.is_integer()
    return f"{value:.4g}" if is_fraction else str(value).removesuffix(".0")


PART = Part(
    "Searches",
    sentences=[(Place.PROTOCOL, _budget), (Place.WARNING, _warnings)],
    frames=lambda findings: (
        {name: getattr(findings, name) for name in ("searches", "rungs", "importance", "expected_best")}
        | {"stops": _stops(findings)}
    ),
    tables=_tables,
    plots=[
        "choices.search_history",
        "choices.importance",
        "search_space.search_settings",
        "search_space.parallel_coordinates",
        "search_space.expected_best",
    ],
)
