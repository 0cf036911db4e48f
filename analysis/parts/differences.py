"""What is better than what, and by how much: in sentences, and in the tables of differences and effects."""

import math
from collections.abc import Iterator

from ..design import Design, Labels
from ..findings import Findings
from ..grid import Grid, Heading
from ..phrases import bounds, counted, percentages, signed, wherever
from ..sequential import ALPHA, Contrast, Verdict
from ..statistics import LEVEL
from . import Part, Place
from .seeds import changed_plan

_MANY_CONTRASTS = 10
_MOST_SENTENCES = 8  # about single comparisons; beyond them, only the first of each verdict are spelt out
_SPELT_OUT = {
    Verdict.BETTER: 3,
    Verdict.WORSE: 2,
    Verdict.EQUIVALENT: 1,
    Verdict.UNDECIDED: 2,
    Verdict.OPEN: 0,
}


def _findings(findings: Findings) -> Iterator[str]:
    design, contrasts = findings.design, findings.contrasts.values()
    if not any(each.n for each in findings.cells.values()):
        return
    yield from _against_baseline(findings) if contrasts else _leaders(findings)
    if any(each.seeds_needed for each in contrasts):
        yield (
            "To decide what is undecided, plan a new study with other seeds, or with looks. Seeds that are "
            "added to this one make a false verdict likelier."
        )
    if len(contrasts) > _MANY_CONTRASTS and not _is_one_family(design) and not design.plan_changes:
        yield (
            f"Among {len(contrasts)} comparisons, expect up to {ALPHA * len(contrasts):.1f} false verdicts "
            "by chance. `table.family: true` allows for their number."
        )
    yield from changed_plan(design)


def _against_baseline(findings: Findings) -> Iterator[str]:
    design, contrasts = findings.design, findings.contrasts
    by_verdict = {
        verdict: sorted(
            (cell for cell, each in contrasts.items() if each.verdict == verdict),
            key=lambda cell: _interest(contrasts[cell]),
        )
        for verdict in Verdict
    }
    chosen = [cell for cells in by_verdict.values() for cell in cells]
    if len(chosen) > _MOST_SENTENCES:
        chosen = [cell for verdict, cells in by_verdict.items() for cell in cells[: _SPELT_OUT[verdict]]]
        tally = [f"{len(cells)} {verdict}" for verdict, cells in by_verdict.items() if cells]
        rest = " The clearest follow, and the table of differences has all." if chosen else ""
        yield f"Of {len(contrasts)} comparisons with {design.baseline_name}: {', '.join(tally)}.{rest}"
    for cell in chosen:
        yield _sentence(contrasts[cell], cell, design.compared[cell], design)


def _interest(contrast: Contrast) -> tuple[float, float]:
    """Sorts the undecided by how few seeds would decide them, and the others by their size."""
    return contrast.seeds_needed or math.inf, -abs(contrast.difference) if contrast.n else 0


def _leaders(findings: Findings) -> Iterator[str]:
    """Without a baseline, yields how the best mean of each group of rivals stands to the next best."""
    design, cells = findings.design, findings.cells
    groups = [
        sorted(scored, key=lambda cell: -findings.merit(cell))
        for group in design.rivals[1]
        if len(scored := [cell for cell in group if cells[cell].n]) > 1
    ]
    for first, second, *others in groups[:_MOST_SENTENCES]:
        yield _sentence(findings.compare(first, second), first, second, design, len(others) + 2)
    if len(groups) > _MOST_SENTENCES:
        yield f"The table has {counted(len(groups) - _MOST_SENTENCES, 'more such comparison')}."


def _sentence(contrast: Contrast, cell: Labels, other: Labels, design: Design, rivals: int = 2) -> str:
    """Returns one comparison in words. With more than two `rivals`, these are the two with the best means."""
    differing = [axis for axis, one, two in zip(design.axes, cell, other, strict=True) if one != two]
    shared = [axis for axis, labels in design.axes.items() if axis not in differing and len(labels) > 1]
    name, reference = design.short_title(cell, differing), design.short_title(other, differing)
    name, reference = name or design.title(cell), reference or design.title(other)
    if rivals > 2:
        name, reference = f"{name}, with the best mean of {rivals},", f"the next best, {reference},"
    where = f"At {place}: " if (place := design.short_title(cell, shared)) else ""
    return where + _verdict_in_words(contrast, name, reference, design).replace(",:", ":").replace(",.", ".")


def _verdict_in_words(contrast: Contrast, name: str, reference: str, design: Design) -> str:
    digits, unit = design.shown.digits, " points" if design.shown.in_percent else ""
    if not contrast.n:
        return f"{name} and {reference} have no scored seed in common."
    evidence = "one seed, which gives no interval"
    if contrast.n > 1:
        evidence = f"{contrast.n} seeds with one and the same result, which gives no interval"
    if contrast.has_interval:
        low, high = bounds(contrast.low, contrast.high, digits)
        evidence = f"{percentages([contrast.level])} interval {low} to {high}, {contrast.n} seeds"
    difference = f"{signed(contrast.difference, digits)}{unit} ({evidence})"
    if contrast.verdict in (Verdict.BETTER, Verdict.WORSE):
        size = bounds(contrast.difference, 0, digits)[0].lstrip("+-")
        return f"{name} is {contrast.verdict} than {reference} by {size}{unit} ({evidence})."
    if contrast.verdict == Verdict.EQUIVALENT:
        return f"{name} is equivalent to {reference} within a margin of {contrast.margin:g}: {difference}."
    if contrast.verdict == Verdict.OPEN:
        return f"{name} against {reference} waits for more runs. So far: {difference}."
    return f"{name} against {reference} is undecided: {difference}.{_way_out(contrast)}"


def _way_out(contrast: Contrast) -> str:
    if contrast.withheld:
        return " The side that looks good lost seeds to divergence, which may flatter it."
    if contrast.is_too_fine:
        return " The test set is too small to show a difference of this size."
    return ""


def _withheld(findings: Findings) -> list[str]:
    return wherever(
        f"A contrast is left {Verdict.UNDECIDED} where its interval favours a cell that diverged on some "
        "seeds, which the interval leaves out",
        (findings.design.title(cell) for cell, each in findings.contrasts.items() if each.withheld),
    )


def _tables(findings: Findings) -> Iterator[Grid]:
    if findings.contrasts:
        yield _differences(findings)
    if len(findings.effects):
        yield _effects(findings)


def _differences(findings: Findings) -> Grid:
    """Returns each cell's difference from its baseline, with its verdict."""
    design, contrasts = findings.design, findings.contrasts
    levels = {each.level for each in contrasts.values()}
    headings = ["difference", "verdict", f"{percentages(levels)} interval", "n", "seeds for a new study"]
    body = []
    for cell, each in contrasts.items():
        mean, interval, n = _interval(design, each.n, each.difference, each.low, each.high)
        interval += f" at {percentages([each.level])}" if interval and len(levels) > 1 else ""
        body.append([*cell, mean, each.verdict.value, interval, n, f"{each.seeds_needed or ''}"])
    words = _caption(f"Differences from {design.baseline_name}", findings)
    if any(row[-1] for row in body):
        words += " With that many other seeds, a new study would decide 4 times in 5, if all is as seen."
    else:
        headings, body = headings[:-1], [row[:-1] for row in body]
    return Grid(list(design.axes), [(heading,) for heading in headings], body, words)


def _effects(findings: Findings) -> Grid:
    """Returns each label's difference from its reference, averaged over the other axes."""
    design = findings.design
    body = [
        [axis, label, reference, *_interval(design, *gain)]
        for axis, label, reference, *gain in findings.effects.itertuples(index=False)
    ]
    headings: list[Heading] = [("difference",), (f"{percentages([design.level()])} interval",), ("n",)]
    what = "Main effects: each label less its reference, averaged over the other axes"
    return Grid(["axis", "label", "reference"], headings, body, _caption(what, findings))


def _interval(design: Design, n: int, difference: float, low: float, high: float) -> list[str]:
    digits = design.shown.digits
    interval = "" if math.isnan(low) else "[{}, {}]".format(*bounds(low, high, digits))
    return [signed(difference, digits), interval, str(n)]


def _caption(what: str, findings: Findings) -> str:
    """Returns what a table of differences must say about its intervals and verdicts."""
    design, shown = findings.design, findings.design.shown
    noun = f"oracle {shown.noun}" if design.metric == "oracle" else shown.noun
    sentences = [f"{what}, in {'points of ' if shown.in_percent else ''}{noun}, paired by seed."]
    if shown.lower_is_better:
        sentences.append("Lower is better.")
    sentences.append(_what_intervals_cover(findings))
    if any(len(each.counts) > 1 for each in design.looks):
        promise = "" if design.plan_changes else f", over which they hold at {LEVEL:.0%}"
        sentences.append(f"They are widened for the planned looks{promise}.")
    if _is_one_family(design):
        sentences.append("They are widened for the number of contrasts that the study planned.")
    else:
        sentences.append("They are not widened for the number of comparisons.")
    margins = {each.margin for each in design.looks if design.shows_what_was_planned(each)}
    if limits := " or ".join(f"±{margin:g}" for margin in sorted(filter(None, margins))):
        sentences.append(f"Equivalent means that an interval holds 0 and lies within {limits}.")
    return " ".join([*sentences, *changed_plan(design)])


def _what_intervals_cover(findings: Findings) -> str:
    runs = [each for cell in findings.outcomes.values() for each in cell.evidence.values()]
    if runs and all(each.swings for each in runs):
        return "The intervals cover the spread over seeds and the choice of test data."
    if any(each.swings or each.row for each in runs):
        return (
            "The intervals cover the spread over seeds. Where runs did not record how their score varies "
            "over the test data, they allow only for the least doubt that its size leaves."
        )
    return "The intervals cover the spread over seeds alone, as the runs say nothing of their test data."


def _is_one_family(design: Design) -> bool:
    return design.family or bool(design.looks and all(each.contrasts > 1 for each in design.looks))


PART = Part(
    "Differences",
    sentences=[(Place.FINDINGS, _findings), (Place.WARNING, _withheld)],
    frames=lambda findings: {"differences": findings.differences, "effects": findings.effects},
    tables=_tables,
    stem="differences",
    plots=["choices.differences", "choices.effects"],
)
