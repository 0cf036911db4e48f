"""Lays results out as grids of text, for `formats` and the page to render."""

import math
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from ..contrasts import interval_level, looks_of
from ..design import Design, Labels, by_cell
from ..findings import Findings
from ..grid import TICK, Grid, Heading, bounds, signed
from ..outcomes import Status
from ..parts.verdicts import interval_sentences
from ..phrases import percentages
from ..ranking import rivals
from ..statistics import Difference
from ..summary import CellSummary, compute_seconds
from ..words.caption import caption, published_notes

_ABLATION = "ablation"  # the axis that `ablate` makes


def main_table(findings: Findings) -> Grid:
    """Returns the study's table: its labels, any ticks, and for each cell our score and its extras."""
    design = findings.design
    scored = {design.metric: findings}
    if "last" in design.extras and design.metric != "last":
        scored["last"] = Findings(findings.runs, replace(design, metric="last"))
    parts = list(scored) if len(scored) > 1 else ["ours"]
    parts += ["published"] if design.shows_published else []
    headings = _headings(design)
    if len(parts) > 1:
        headings = [(*heading, part) for heading in headings for part in parts]
    components = design.components if _ABLATION in design.rows else {}
    headings = [*((name,) for name in components), *headings]
    entries = [(each.cells, _entries(each, with_difference=True)) for each in scored.values()]
    body: list[list[str]] = []
    bold = set()
    for labels, cells in _rows(design):
        arm = dict(zip(design.rows, labels, strict=True)).get(_ABLATION)
        texts = [*labels, *(TICK if arm in arms else "" for arms in components.values())]
        for cell in cells:
            for summaries, entry in entries:
                if cell in summaries and summaries[cell].best:
                    bold.add((len(body), len(texts)))
                texts.append(entry(cell))
            if design.shows_published:
                texts.append(_published(cell, design))
        body.append(texts)
    if "compute" in design.extras:
        by_cells = by_cell(findings.runs, design)
        times = pd.DataFrame(
            compute_seconds([by_cells[cell] for cell in cells if cell in by_cells])
            for _, cells in _rows(design)
        )
        for name in map(str, times):
            if name == "compute" or times[name].notna().any():
                headings.append((name,))
                for row, seconds in zip(body, times[name], strict=True):
                    row.append(_duration(seconds))
    words = caption(findings) + (f" {TICK} marks the components that a row has." if components else "")
    return Grid(design.rows, headings, body, words, bold, _bold_means(findings, bool(bold)), design.maths)


def _bold_means(findings: Findings, has_bold: bool) -> str:
    design = findings.design
    line, groups = rivals(design)
    test = f"paired {percentages([interval_level(design)])} interval"
    rule = f"Nothing in a {line} is bold where that would mark most of it."
    if has_bold:
        return (
            f"Bold: the best of a {line} on the same data and noise, among cells with all their seeds, and "
            f"the next best down to the last that a {test} does not tell from it. {rule}"
        )
    is_testable = any(sum(findings.cells[cell].n > 1 for cell in group) > 1 for group in groups)
    return f"Nothing is bold: the best of a {line} is told from too few of its rivals." if is_testable else ""


def beside_published(findings: Findings) -> Grid:
    """Returns each row of the table as three: the published figures, ours, and the difference."""
    design, body, entry = findings.design, [], _entries(findings, with_difference=False)
    for labels, cells in _rows(design):
        blanks = [""] * len(labels)
        body += [
            [*labels, "published", *(_published(cell, design) for cell in cells)],
            [*blanks, "ours", *map(entry, cells)],
            [*blanks, "difference", *(_from_published(cell, findings) for cell in cells)],
        ]
    words = (
        f"Ours beside the published figures ({design.published_source}), which come from their authors' "
        "code, noise, settings and choice of epoch. The difference is ours less theirs."
    )
    return Grid([*design.rows, ""], _headings(design), body, " ".join([words, *published_notes(design)]))


def differences(findings: Findings) -> Grid:
    """Returns each cell's difference from its baseline, with its verdict."""
    design, contrasts = findings.design, findings.contrasts
    levels = {each.level for each in contrasts.values()}
    headings = ["difference", "verdict", f"{percentages(levels)} interval", "n", "seeds for a new study"]
    body = []
    for cell, each in contrasts.items():
        mean, interval, n = _interval(Difference(each.n, each.difference, each.low, each.high), design)
        interval += f" at {percentages([each.level])}" if interval and len(levels) > 1 else ""
        body.append([*cell, mean, each.verdict.value, interval, n, f"{each.seeds_needed or ''}"])
    words = _interval_words(f"Differences from {design.baseline_name}", findings)
    if any(row[-1] for row in body):
        words += " With that many other seeds, a new study would decide 4 times in 5, if all is as seen."
    else:
        headings, body = headings[:-1], [row[:-1] for row in body]
    return Grid(list(design.axes), [(heading,) for heading in headings], body, words)


def effects(findings: Findings) -> Grid:
    """Returns each label's difference from its reference, averaged over the other axes."""
    design = findings.design
    body = [
        [axis, label, reference, *_interval(Difference(*gain), design)]
        for axis, label, reference, *gain in findings.effects.itertuples(index=False)
    ]
    headings: list[Heading] = [
        ("difference",),
        (f"{percentages([interval_level(design)])} interval",),
        ("n",),
    ]
    what = "Main effects: each label less its reference, averaged over the other axes"
    return Grid(["axis", "label", "reference"], headings, body, _interval_words(what, findings))


def _interval(gain: Difference, design: Design) -> list[str]:
    digits = design.shown.digits
    interval = "" if pd.isna(gain.low) else "[{}, {}]".format(*bounds(gain.low, gain.high, digits))
    return [signed(gain.difference, digits), interval, str(gain.n)]


def _interval_words(what: str, findings: Findings) -> str:
    design, shown = findings.design, findings.design.shown
    noun = f"oracle {shown.noun}" if design.metric == "oracle" else shown.noun
    first = f"{what}, in {'points of ' if shown.in_percent else ''}{noun}, paired by seed."
    return " ".join(
        [first, *(["Lower is better."] if shown.lower_is_better else []), *interval_sentences(findings)]
    )


def _rows(design: Design) -> list[tuple[Labels, list[Labels]]]:
    """Returns the labels of each row of the table, with the row's cells from left to right."""
    axes, columns = design.rows + design.columns, design.combinations(design.columns)
    return [
        (row, [design.cell(dict(zip(axes, row + column, strict=True))) for column in columns])
        for row in design.combinations(design.rows)
    ]


def _headings(design: Design) -> list[Heading]:
    above = ("oracle",) if design.metric == "oracle" else ()
    columns = design.combinations(design.columns)
    return [
        above + (tuple(map(design.label, design.columns, each)) or (design.shown.noun,)) for each in columns
    ]


def _entries(findings: Findings, with_difference: bool) -> Callable[[Labels], str]:
    """Returns the function that gives a cell's text. It is blank where several studies leave a gap."""
    cells, design = findings.cells, findings.design
    planned = {each.n + sum(each.gaps.values()) for each in cells.values()}
    with_count = len(planned) > 1 or any(len(each["counts"]) > 1 for each in looks_of(design))

    def entry(cell: Labels) -> str:
        return _entry(cells[cell], design.shown.digits, with_difference, with_count) if cell in cells else ""

    return entry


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


def _published(cell: Labels, design: Design) -> str:
    """Returns a cell's published figure, with the marks of its notes."""
    facts = design.facts.get(cell)
    if not facts or not facts.published:
        return "n/a"
    figures = " ± ".join(str(figure) for figure in facts.published if figure is not None)
    marks = dict.fromkeys(design.note_marks[note.text] for note in facts.published_notes)
    return " ".join([figures, *marks])


def _from_published(cell: Labels, findings: Findings) -> str:
    facts = findings.design.facts.get(cell)
    if cell not in findings.cells:
        return ""
    if facts and facts.published and not facts.is_comparable:
        return "not comparable"
    return signed(findings.cells[cell].vs_published)


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.2g} s"
