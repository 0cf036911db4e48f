"""The rows and entries of a table of cells, with its footnotes, ticks and published figures."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from string import ascii_lowercase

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


def column_labels(design: Design) -> list[Heading]:
    return [tuple(map(design.label, design.columns, each)) for each in design.combinations(design.columns)]


def headings_of(design: Design) -> list[Heading]:
    above = ("oracle",) if design.metric == "oracle" else ()
    return [above + (each or (design.shown.noun,)) for each in column_labels(design)]


def labelled(frame: pd.DataFrame, labels: Sequence[Labels], axes: Sequence[str]) -> pd.DataFrame:
    """Puts each line's labels before its columns. An axis that has a column's name becomes `axis/NAME`."""
    names = [f"axis/{axis}" if axis in frame else axis for axis in axes]
    return pd.concat([pd.DataFrame(list(labels), frame.index, names), frame], axis=1)


def mean_and_deviation(mean: float, deviation: float, digits: int) -> str:
    return f"{mean:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}")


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
    text = mean_and_deviation(cell.mean, cell.std, digits)
    if with_difference and not math.isnan(cell.difference):
        text += f" ({signed(cell.difference, digits)})"
    if gaps:
        return f"{text} [n={cell.n}; {gaps}]"
    return f"{text} [n={cell.n}]" if with_count else text


def components(design: Design) -> dict[str, list[str]]:
    """Returns the components that get a column of ticks."""
    return design.components if ABLATION in design.rows else {}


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
        yield "Compute is the mean training time of one final run, without any pretraining or search."
    if shows_published(design):
        yield f"Published figures are from {design.published_source}."
        yield from _published_notes(design)


def _ticks(findings: Findings) -> list[str]:
    return [f"{TICK} marks the components that a row has."] if components(findings.design) else []


def _remarks(design: Design) -> dict[str, list[Labels]]:
    """Returns the cells that each remark is about. A remark reads on from a cell's name."""
    noted = defaultdict(list)
    for cell, facts in design.facts.items():
        for note in facts.footnotes:
            noted[note].append(cell)
        if facts.ensemble:
            noted["reports the ensemble of two networks"].append(cell)
    return noted


def _remarks_in_words(findings: Findings) -> Iterator[str]:
    design = findings.design
    for note, cells in _remarks(design).items():
        yield f"{design.subject([design.facts[cell].labels for cell in cells])} {note}."


def trials(findings: Findings) -> Counter[tuple[Labels, str]]:
    """Counts the trials of each cell's search, by stage."""
    runs = findings.runs[findings.runs["role"] == "search"].reindex(columns=[*findings.design.axes, "stage"])
    return Counter((tuple(map(str, cell)), str(stage)) for *cell, stage in runs.to_numpy(object))


def footnotes(findings: Findings) -> dict[str, tuple[str, list[Labels]]]:
    """Returns whatever sets a cell apart from its rivals, by its mark, with the cells that it is about."""
    design, noted = findings.design, _remarks(findings.design)
    budgets = {
        cell: each.tuned_before.trials if each.tuned_before else 0 for cell, each in design.facts.items()
    }
    for (cell, _), count in trials(findings).items():
        budgets[cell] += count
    least = min(filter(None, budgets.values()), default=0)
    for cell, facts in design.facts.items():
        if facts.tuning.borrowed or (facts.tuned_before and facts.tuned_before.tuned_in):
            noted["takes settings that were tuned for another cell, which favours that one"].append(cell)
        elif least and not budgets[cell]:
            noted["was not tuned, which favours the others"].append(cell)
        elif budgets[cell] > least:
            noted[f"was tuned in {budgets[cell]} trials, and others in {least}"].append(cell)
    marks = (letter * length for length in itertools.count(1) for letter in ascii_lowercase)
    return {next(marks): (f"{note[:1].upper()}{note[1:]}.", cells) for note, cells in noted.items()}


PART = Part(
    "Accuracy",
    sentences=[(Place.CAPTION, _caption), (Place.PROTOCOL, _remarks_in_words), (Place.CAPTION, _ticks)],
    tables=_beside_published,
    stem="table",
)
