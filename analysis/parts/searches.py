"""What the searches spent, where a choice is in doubt, and what each setting does around the winner."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import pandas as pd

from ..facts import Origin, Stage, Status
from ..findings import Findings
from ..grid import Grid, plain, worded
from ..outcomes import Outcomes, swings_of
from ..phrases import setting, span, wherever, with_stage
from ..searches import Search
from ..statistics import mean_gain, reach_of, resolution, swings_of_gap
from . import Part, Place, labelled
from .differences import gain_columns

_SAMPLERS = {"random": "by random search ", "grid": "by grid search "}
_ORIGINS: dict[Origin, str] = {"kept": "kept from an earlier search", "start": "at given start points"}
_FRAMES = ("searches", "rungs", "importance", "expected_best", "stops")
_STEP_COLUMNS = ["cell", "setting", "value", "chosen", "mean", "n", "difference", "low", "high"]


def _searched(findings: Findings) -> Iterator[str]:
    """Yields the sentences on the search's budget and on how its trials ended."""
    design, trials = findings.design, findings.runs[findings.runs["role"] == "search"]
    if trials.empty:
        return
    by_cell = design.by_cell(trials)
    own = [rows for cell, rows in by_cell.items() if len(rows) and not design.facts[cell].tuning.tuned_in]
    planned = [len(rows) for rows in own]
    ended = [int((rows["status"] != Status.MISSING).sum()) for rows in own]
    counts = trials.groupby("status")["key"].nunique()  # a trial that cells share counts once
    stopped = f"ASHA stopped {counts.get(Status.PRUNED, 0)} early"
    tunings = [cell.tuning for cell in design.cells if cell.space]
    # The rule for a run's epoch stands in brackets. A steady search has its own.
    is_steady = any(each.is_steady for each in tunings)
    measure = re.sub(r" \(.*?\)", "", design.chosen_by) if is_steady else design.chosen_by
    how = f"{_SAMPLERS.get(tunings[0].sampler, '') if tunings else ''}on {measure}"
    if ended == planned:
        budget = "1 trial" if set(planned) == {1} else f"{span(planned)} trials"
        yield f"Settings were chosen {how}, in {budget} a cell; {stopped}."
    else:
        yield (
            f"Settings are chosen {how}. The search is unfinished: {span(ended)} of "
            f"{span(planned)} trials a cell have ended; {stopped}."
        )
    if is_steady:
        yield (
            "A trial was scored by its mean over a quarter of the epochs, at or after its peak, and the "
            "winner was chosen with its neighbours' scores in view."
        )
    if folds := [each.folds for each in tunings if each.folds > 1]:
        where = "" if len(folds) == len(tunings) else f" in {len(folds)} of the {len(tunings)} searched cells"
        epochs = span(findings.searches["epochs_run"])
        yield (
            f"Trials were scored on every noisy training label, by {span(folds)}-fold cross-validation"
            f"{where}. Counting each fold, a search trained {epochs} epochs."
        )
    for origin, words in _ORIGINS.items():
        given = [sum(stage.count(origin) for stage in tuning.origins.values()) for tuning in tunings]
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
    best, trials, images = search.best, search.trials, search.labels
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
    """Yields what the searches cost, why trials were stopped, and how well the rungs foretold the end."""
    searches, design = findings.searches, findings.design
    if searches.empty:
        return
    titles = {design.title(cell): design.short_title(cell) or "all" for cell in findings.cells}
    names = [with_stage(titles[each.title], each.stage) for each in findings.each_search]
    paths = {path for cell in design.cells for path in cell.space}
    costs = searches.drop(columns=[*paths, "stage", "progress"], errors="ignore").assign(cell=names)
    words = (
        "Each search's trials, the epochs that ASHA saved, and its best score so far. Of the stopped trials "
        'that were audited, "audited better" ended above the winner.'
    )
    yield worded(costs.rename(columns={"val_acc": "validation (%)"}).round(1), 1, words)
    if len(stops := findings.stops):
        words = "Why ASHA stopped each trial. The earlier trials' scores at that epoch set the bar."
        reasons = stops[["cell", "trial", "reason"]].assign(cell=stops["cell"].map(titles))
        yield replace(plain(reasons, 1, words), prose={2})
    if len(rungs := findings.rungs):
        words = (
            "Spearman's rank correlation between each rung and the end, over the n trials that ran to the "
            "end. Without search.asha.audit these are only the survivors."
        )
        yield worded(rungs.drop(columns="stage").assign(cell=rungs["cell"].map(titles)).round(2), 1, words)


def sensitivity_steps(findings: Findings) -> pd.DataFrame:
    """Returns a row for each value that a cell tried, with its gain over the chosen one, paired by seed."""
    design, rows = findings.design, []
    varied = findings.runs[findings.runs["role"] == "sensitivity"]
    for cell, runs in design.by_cell(varied).items() if len(varied) else []:
        for _, step in runs.dropna(subset="key").groupby("trial"):
            own = Outcomes.of((dict(run) for _, run in step.iterrows()), design.shown)
            path = step["varied/setting"].iloc[0]
            is_chosen = step["key"].isin(findings.finals_of[cell]["key"]).all()
            gain = mean_gain([(own, findings.outcomes[cell])], design.level())
            mean = fmean(own.scores.values()) if own.scores else None
            reach = (None, None) if is_chosen else (gain.low, gain.high)
            rows.append([cell, path, step[path].iloc[0], is_chosen, mean, gain.n, gain.difference, *reach])
    return pd.DataFrame(rows, columns=_STEP_COLUMNS).astype(dict.fromkeys(["mean", "low", "high"], float))


def value_in_words(path: str, value: object) -> str:
    """A head without a rate finds its own. Any other setting without a value is switched off."""
    return "default" if path == "optim.lr" and pd.isna([value]).all() else setting(value)


def _sensitivity_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    frame = sensitivity_steps(findings)
    return {"sensitivity": labelled(frame, frame.pop("cell"), findings.design.axes)}


def _sensitivity_table(findings: Findings) -> Iterator[Grid]:
    design, frame = findings.design, sensitivity_steps(findings)
    if frame.empty:
        return
    labels = [
        [*cell, path, value_in_words(path, value) + (" (chosen)" if is_chosen else "")]
        for cell, path, value, is_chosen in frame[_STEP_COLUMNS[:4]].itertuples(index=False)
    ]
    means = [f"{mean:.{design.shown.digits}f}" if pd.notna(mean) else "" for mean in frame["mean"]]
    words = (
        f"{design.shown.name}{design.shown.unit} when one setting moves and the others keep their chosen "
        "values, and its gain over the chosen value, paired by seed. These runs chose nothing."
    )
    gains = gain_columns(frame, [design.level()] * len(frame), design)
    yield Grid.of([*design.axes, "setting", "value"], labels, {"mean": means} | gains, words)


PART = Part(
    "Searches",
    sentences=[(Place.PROTOCOL, _searched), (Place.PROTOCOL, _encoders), (Place.WARNING, _warnings)],
    frames=lambda findings: {name: getattr(findings, name) for name in _FRAMES},
    tables=_tables,
    plots=[
        "search_space.search_history",
        "search_space.importance",
        "search_space.search_settings",
        "search_space.parallel_coordinates",
        "search_space.expected_best",
        "search_space.sensitivity",
    ],
)
SENSITIVITY = Part("Searches", frames=_sensitivity_frames, tables=_sensitivity_table, stem="sensitivity")
