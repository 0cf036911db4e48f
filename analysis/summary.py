"""The statistics of each cell over its final seeds."""

import math
from dataclasses import dataclass
from statistics import fmean, stdev

import pandas as pd

from .design import Design, Labels, by_cell
from .escaping import sentence
from .outcomes import Outcomes, Status
from .statistics import paired

_WITHOUT_RESULT = (Status.DIVERGED, Status.FAILED, Status.MISSING)


@dataclass(frozen=True)
class CellSummary:
    """One entry of the table. A statistic is NaN if there are too few seeds, or they changed nothing."""

    n: int  # the seeds that have a score
    mean: float
    std: float
    mean_last: float  # of the same measure at the last epoch
    std_last: float
    gaps: dict[str, int]  # the seeds without a score, by reason: their status, or "unmeasured"
    difference: float  # the mean gain over the baseline cell, on the seeds that both finished
    vs_published: float  # NaN where the published figure is absent or not comparable
    best: bool = False  # set in bold; `ranking` decides that


def final_outcomes(runs: pd.DataFrame, design: Design) -> dict[Labels, Outcomes]:
    """Returns how each cell's final seeds ended, with the table's metric. Search trials never count."""
    finals = runs[runs["role"] == "final"].reset_index(drop=True)
    read = [
        name for name in map(str, finals) if name in ("seed", "status", design.shown.column) or "/" in name
    ]
    groups = by_cell(finals, design)
    if sum(rows["seed"].nunique() for rows in groups.values()) < len(finals):
        raise ValueError(
            "a cell has a seed twice, or a label outside the design; name every axis of the runs"
        )
    records = [dict(zip(read, row, strict=True)) for row in finals[read].to_numpy(object, na_value=math.nan)]
    return {
        cell: Outcomes.of((records[row] for row in rows.index), design.shown) for cell, rows in groups.items()
    }


def summarise(
    runs: pd.DataFrame, outcomes: dict[Labels, Outcomes], design: Design
) -> dict[Labels, CellSummary]:
    """Returns each cell's mean and sample deviation over seeds, and counts the seeds that have no score."""
    finals = by_cell(runs[runs["role"] == "final"], design)
    scores = {cell: each.scores for cell, each in outcomes.items()}
    last_column, summaries = design.shown.last_column, {}
    for cell, group in finals.items():
        values = list(scores[cell].values())
        mean = fmean(values) if values else math.nan
        last = group[group["status"] == Status.DONE].reindex(columns=[last_column])[last_column]
        gaps = {status.value: int((group["status"] == status).sum()) for status in _WITHOUT_RESULT}
        baseline, facts = design.baseline_of(cell), design.facts.get(cell)
        varies = len(values) > 1 and not outcomes[cell].is_repeated
        theirs = math.nan
        if facts and facts.published and facts.is_comparable and design.measure == "accuracy":
            theirs = facts.published[0]
        summaries[cell] = CellSummary(
            n=len(values),
            mean=mean,
            std=stdev(values) if varies else math.nan,
            mean_last=last.mean(),
            std_last=last.std() if not outcomes[cell].is_repeated else math.nan,
            gaps=gaps | {"unmeasured": len(last) - len(values)},
            difference=math.nan if baseline == cell else paired(scores[cell], scores[baseline]).difference,
            vs_published=mean - theirs,
        )
    return summaries


def summary_frame(summaries: dict[Labels, CellSummary], design: Design) -> pd.DataFrame:
    """Returns what table.csv holds: a row for each cell."""
    has_published = design.measure == "accuracy" and any(cell.published for cell in design.cells)
    rows = []
    for cell, summary in summaries.items():
        row: dict[str, str | float | None] = {
            **dict(zip(design.axes, cell, strict=True)),
            "n": summary.n,
            "mean": summary.mean,
            "std": summary.std,
            "mean_last": summary.mean_last,
            "std_last": summary.std_last,
            **summary.gaps,
            "metric": design.metric,
            "best": summary.best,
        }
        if design.measure != "accuracy":
            row.setdefault("measure", design.measure)  # an axis may have this name
        if design.baseline:
            row["difference"] = summary.difference
        if has_published:
            facts = design.facts.get(cell)
            theirs, deviation = facts.published if facts and facts.published else (math.nan, None)
            row["published"], row["published_std"] = theirs, math.nan if deviation is None else deviation
            row["vs_published"] = summary.vs_published
            if design.note_marks:
                notes = facts.published_notes if facts and facts.published else []
                row["published_note"] = " ".join(sentence(note.text) for note in notes) or None
        rows.append(row)
    return pd.DataFrame(rows)


def compute_seconds(cells: list[pd.DataFrame]) -> dict[str, float]:
    """Returns the mean time of one final run, of one encoder and of one cell's search, from each cell's runs.

    A search counts its trials, and the encoders that only they use. NaN stands for none.
    """
    runs = pd.concat(cells)
    finals = runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]
    searches = []
    for trials in (each[each["role"] == "search"] for each in cells):
        encoders = trials[~trials["encoder"].isin(finals["encoder"])].drop_duplicates("encoder")
        if len(trials):
            searches.append(trials["seconds"].sum() + encoders["encoder_seconds"].sum())
    return {
        "compute": finals.drop_duplicates("key")["seconds"].mean(),
        "pretraining": finals.drop_duplicates("encoder")["encoder_seconds"].astype(float).mean(),
        "search": fmean(searches) if searches else math.nan,
    }
