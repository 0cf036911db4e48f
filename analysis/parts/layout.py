"""The rows and entries of a table of cells, and its optional columns: ticks, times and published figures."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from ..design import Design, Labels
from ..facts import Status
from ..findings import CellSummary, Findings
from ..grid import TICK, Grid, Heading
from ..phrases import sentence, signed
from . import Part, Place

ABLATION = "ablation"  # the axis that `ablate` makes


def rows_of(design: Design) -> list[tuple[Labels, list[Labels]]]:
    """Returns the labels of each row of the table, with the row's cells from left to right."""
    axes, columns = design.rows + design.columns, design.combinations(design.columns)
    return [
        (row, [design.cell(dict(zip(axes, row + column, strict=True))) for column in columns])
        for row in design.combinations(design.rows)
    ]


def headings_of(design: Design) -> list[Heading]:
    above = ("oracle",) if design.metric == "oracle" else ()
    columns = design.combinations(design.columns)
    return [
        above + (tuple(map(design.label, design.columns, each)) or (design.shown.noun,)) for each in columns
    ]


def entries(findings: Findings, with_difference: bool) -> dict[Labels, str]:
    """Returns each cell's text. Each ends with its count of seeds, if those can differ."""
    cells, design = findings.cells, findings.design
    planned = {each.n + sum(each.gaps.values()) for each in cells.values()}
    with_count = len(planned) > 1 or any(len(each.counts) > 1 for each in design.looks)
    return {
        cell: _entry(each, design.shown.digits, with_difference, with_count) for cell, each in cells.items()
    }


def _entry(cell: CellSummary, digits: int, with_difference: bool, with_count: bool) -> str:
    """Returns a cell's text. A mean over fewer seeds than were planned always says so."""
    gaps = ", ".join(f"{count} {reason}" for reason, count in cell.gaps.items() if count)
    if not cell.n:
        return gaps or Status.MISSING.value
    text = f"{cell.mean:.{digits}f}" + (f" ± {cell.std:.{digits}f}" if not math.isnan(cell.std) else "")
    if with_difference and not math.isnan(cell.difference):
        text += f" ({signed(cell.difference, digits)})"
    if gaps:
        return f"{text} [n={cell.n}; {gaps}]"
    return f"{text} [n={cell.n}]" if with_count else text


def components(design: Design) -> dict[str, list[str]]:
    """Returns the components that get a column of ticks."""
    return design.components if ABLATION in design.rows else {}


def times(findings: Findings) -> dict[str, list[str]]:
    """Returns the columns of the extra `compute`, by their headings."""
    if "compute" not in findings.design.extras:
        return {}
    runs = findings.design.by_cell(findings.runs)
    rows = ([runs[cell] for cell in cells if cell in runs] for _, cells in rows_of(findings.design))
    return {
        str(name): list(map(_duration, seconds))
        for name, seconds in pd.DataFrame(map(_seconds, rows)).items()
        if name == "compute" or seconds.notna().any()
    }


def _seconds(cells: list[pd.DataFrame]) -> dict[str, float]:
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


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.2g} s"


def shows_published(design: Design) -> bool:
    """Returns whether the main table has a column for the published figures, which are accuracies."""
    return "published" in design.extras and design.measure == "accuracy"


def published(cell: Labels, design: Design) -> str:
    """Returns a cell's published figure, with the marks of its notes."""
    facts = design.facts.get(cell)
    if not facts or not facts.published:
        return "n/a"
    figures = " ± ".join(str(figure) for figure in facts.published if figure is not None)
    marks = dict.fromkeys(design.note_marks[note.text] for note in facts.published_notes)
    return " ".join([figures, *marks])


def _beside_published(findings: Findings) -> Iterator[Grid]:
    """Yields a table in which each row becomes three: the published figures, ours, and the difference."""
    design, body = findings.design, []
    if not design.has_published:
        return
    ours = entries(findings, with_difference=False)
    gaps = {
        cell: "not comparable" if facts.published and not facts.is_comparable else signed(gap)
        for (cell, facts), gap in zip(design.facts.items(), findings.summary["vs_published"], strict=True)
    }
    for labels, cells in rows_of(design):
        blanks = [""] * len(labels)
        body += [
            [*labels, "published", *(published(cell, design) for cell in cells)],
            [*blanks, "ours", *(ours.get(cell, "") for cell in cells)],
            [*blanks, "difference", *(gaps.get(cell, "") for cell in cells)],
        ]
    words = (
        f"Ours beside the published figures ({design.published_source}), which come from their authors' "
        "code, noise, settings and choice of epoch. The difference is ours less theirs."
    )
    yield Grid([*design.rows, ""], headings_of(design), body, " ".join([words, *_published_notes(design)]))


def _published_notes(design: Design) -> list[str]:
    """Returns each note on the published figures, after the mark that those figures carry."""
    return [f"{mark} {sentence(text)}" for text, mark in design.note_marks.items()]


def _caption(findings: Findings) -> Iterator[str]:
    design = findings.design
    if "compute" in design.extras:
        yield (
            "Compute is the mean training time of one final run. Any pretraining, for one encoder, and any "
            "search, for one cell, stand apart."
        )
    if shows_published(design):
        yield f"Published figures are from {design.published_source}."
        yield from _published_notes(design)
    yield from _footnotes(design)
    if components(design):
        yield f"{TICK} marks the components that a row has."


def _footnotes(design: Design) -> list[str]:
    noted = defaultdict(list)
    for cell in design.cells:
        for note in cell.footnotes:
            noted[note].append(cell.labels)
        if cell.ensemble:
            noted["reports the ensemble of two networks"].append(cell.labels)
    return [f"{design.subject(cells)} {note}." for note, cells in noted.items()]


PART = Part("Accuracy", sentences=[(Place.CAPTION, _caption)], tables=_beside_published, stem="table")
