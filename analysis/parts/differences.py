"""What is better than what, and by how much: in sentences, and in the tables of differences and effects."""

import math
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from ..design import Design, Pair
from ..findings import Findings
from ..grid import Columns, Grid
from ..phrases import bounds, counted, listed, percentages, signed, wherever
from ..sequential import ALPHA, Contrast, Verdict
from ..statistics import LEVEL
from . import Part, Place
from .seeds import changed_plan

_MANY_CONTRASTS = 10
_MOST_SENTENCES = 8  # about single comparisons; beyond them, only the first of each verdict are spelt out
_FEW = 3  # the places that a verdict names, and the comparisons of one verdict that are spelt out
_SHORT_OF_BETTER = {
    Verdict.WORSE: "worse than",
    Verdict.EQUIVALENT: "equivalent to",
    Verdict.UNDECIDED: "undecided against",
    Verdict.OPEN: "waiting for runs against",
}
_MEANS = {  # by the name of their frame and file
    "effects": "Main effects: each label less its reference, averaged over the other axes",
    "interactions": "Interactions: how much more a label gains over its reference at the other label than at "
    "the other reference, averaged over any further axes",
}


def _findings(findings: Findings) -> Iterator[str]:
    design, contrasts = findings.design, findings.contrasts.values()
    if not any(each.n for each in findings.cells.values()):
        return
    yield from _ours(findings)
    yield from _contrasts(findings) if contrasts else _leaders(findings)
    if any(each.seeds_needed for each in contrasts):
        yield (
            "To decide what is undecided, plan a new study with other seeds, or with looks. Seeds that are "
            "added to this one make a false verdict likelier."
        )
    chances = sum(1 / design.sharing(*pair) for pair in design.pairs)
    if round(chances) > _MANY_CONTRASTS and not design.plan_changes:
        yield (
            f"Among {len(contrasts)} comparisons, expect up to {ALPHA * chances:.1f} false verdicts "
            "by chance. `table.family: true` allows for their number."
        )
    yield from changed_plan(design)


def _ours(findings: Findings) -> Iterator[str]:
    """Yields where the row `ours` beats all of its rivals, and where that is not shown."""
    design, doubts = findings.design, {}
    for cell, rivals in design.against_ours.items():
        name = design.short_title(cell, design.ours)
        doubts[design.place_of(cell, design.ours)] = "; ".join(
            f"{_SHORT_OF_BETTER[verdict]} {listed((design.sides(pair)[2] for pair in pairs), ', ')}"
            for verdict, pairs in _by_verdict([(cell, each) for each in rivals], findings).items()
            if verdict != Verdict.BETTER
        )
    if won := [place for place, doubt in doubts.items() if not doubt]:
        yield f"{name} beats all other rows{' at ' if any(won) else ''}{'; '.join(won)}."
    unshown = [place for place, doubt in doubts.items() if doubt]
    for place in unshown[:_MOST_SENTENCES]:
        yield f"{_at(place)}{name} is not shown to beat all other rows. It is {doubts[place]}."
    yield from wherever("Nor is that shown at", unshown[_MOST_SENTENCES:])


def _at(place: str) -> str:
    return f"At {place}: " if place else ""


def _contrasts(findings: Findings) -> Iterator[str]:
    design, contrasts, by_rows = findings.design, findings.contrasts, defaultdict(list)
    for pair in contrasts:
        by_rows["{1} against {2}".format(*design.sides(pair))].append(pair)
    are_many = len(contrasts) > _MOST_SENTENCES
    if are_many and len(by_rows) <= _MOST_SENTENCES:
        yield from (f"{rows}: {'; '.join(_in_columns(pairs, findings))}." for rows, pairs in by_rows.items())
        return
    by_verdict = _by_verdict(sorted(contrasts, key=lambda pair: _interest(contrasts[pair])), findings)
    if are_many:
        tally = ", ".join(f"{len(pairs)} {verdict}" for verdict, pairs in by_verdict.items())
        whom = f" with {design.baseline_name}" if _has_one_baseline(design) else ""
        rest = "The clearest follow, and the table of differences has all."
        yield f"Of {len(contrasts)} comparisons{whom}: {tally}. {rest}"
    for pairs in by_verdict.values():
        yield from (_sentence(contrasts[pair], pair, design) for pair in pairs[: _FEW if are_many else None])


def _by_verdict(pairs: list[Pair], findings: Findings) -> dict[Verdict, list[Pair]]:
    found = {each: [pair for pair in pairs if findings.contrasts[pair].verdict == each] for each in Verdict}
    return {verdict: own for verdict, own in found.items() if own}


def _in_columns(pairs: list[Pair], findings: Findings) -> Iterator[str]:
    """Yields each verdict that one comparison of rows gets, with where it does and the differences there."""
    design, shown = findings.design, findings.design.shown
    for verdict, own in _by_verdict(pairs, findings).items():
        gains = sorted(gain.difference for pair in own if (gain := findings.contrasts[pair]).n)
        ends = " to ".join(dict.fromkeys(signed(each, shown.digits) for each in gains[:1] + gains[-1:]))
        size = f" ({ends}{' points' if shown.in_percent else ''})" if ends else ""
        places = " and ".join(f"at {design.sides(pair)[0]}" for pair in own)
        is_counted = len(own) > _FEW or own == pairs
        yield f"{verdict} {f'in {len(own)} of {len(pairs)}' if is_counted else places}{size}"


def _has_one_baseline(design: Design) -> bool:
    return all(design.baseline_of(cell) == other for cell, other in design.pairs)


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
        yield _sentence(findings.compare(first, second), (first, second), design, len(others) + 2)
    if len(groups) > _MOST_SENTENCES:
        yield f"The table has {counted(len(groups) - _MOST_SENTENCES, 'more such comparison')}."


def _sentence(contrast: Contrast, pair: Pair, design: Design, rivals: int = 2) -> str:
    """Returns one comparison in words. With more than two `rivals`, these are the two with the best means."""
    place, name, reference = design.sides(pair)
    if rivals > 2:
        name, reference = f"{name}, with the best mean of {rivals},", f"the next best, {reference},"
    return _at(place) + _verdict_in_words(contrast, name, reference, design)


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
    undecided = f"{name} against {reference} is undecided: {difference}."
    if contrast.withheld:
        return f"{undecided} The side that looks good lost seeds to divergence, which may flatter it."
    return undecided + " The test set is too small to show a difference of this size." * contrast.is_too_fine


def _withheld(findings: Findings) -> list[str]:
    return wherever(
        f"A contrast is left {Verdict.UNDECIDED} where its interval favours a cell that diverged on some "
        "seeds, which the interval leaves out",
        (findings.design.title(cell) for (cell, _), each in findings.contrasts.items() if each.withheld),
    )


def _tables(findings: Findings) -> Iterator[Grid]:
    design, contrasts = findings.design, findings.contrasts
    if contrasts:
        stubs = [*design.axes, *([] if _has_one_baseline(design) else ["against"])]
        labels = [[*pair[0], design.sides(pair)[2]][: len(stubs)] for pair in contrasts]
        frame, whom = findings.differences, design.baseline_name
        whom = "the row that each is set against" if len(stubs) > len(design.axes) else whom
        words = _caption(f"Differences from {whom}", findings, with_ours=bool(design.against_ours))
        columns = gain_columns(frame, [each.level for each in contrasts.values()], design)
        columns = {"difference": [], "verdict": [each.verdict.value for each in contrasts.values()]} | columns
        columns["seeds for a new study"] = [str(each.seeds_needed or "") for each in contrasts.values()]
        if any(each.seeds_needed for each in contrasts.values()):
            words += " With that many other seeds, a new study would decide 4 times in 5, if all is as seen."
        yield Grid.of(stubs, labels, columns, words)
    for name, what in _MEANS.items():
        if len(frame := getattr(findings, name)):
            steps = frame.iloc[:, :-4].rename(columns=lambda name: name.replace("_", " "))
            columns = gain_columns(frame, [design.level()] * len(frame), design)
            yield Grid.of(steps.columns, steps.values, columns, _caption(what, findings))


def gain_columns(frame: pd.DataFrame, levels: list[float], design: Design) -> Columns:
    """Returns the columns for a frame of differences, each of which has an interval at its level."""
    digits, intervals = design.shown.digits, []
    for low, high, level in zip(frame["low"], frame["high"], levels, strict=True):
        at = f" at {percentages([level])}" if len(set(levels)) > 1 else ""
        intervals.append("" if math.isnan(low) else "[{}, {}]{}".format(*bounds(low, high, digits), at))
    return {
        "difference": [signed(each, digits) for each in frame["difference"]],
        f"{percentages(levels)} interval": intervals,
        "n": list(map(str, frame["n"])),
    }


def _caption(what: str, findings: Findings, with_ours: bool = False) -> str:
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
    if design.family or (design.looks and all(each.contrasts > 1 for each in design.looks)):
        sentences.append("They are widened for the number of contrasts that the study planned.")
    elif with_ours:
        ours = ", ".join(design.ours.values())
        sentences.append(f"Those of {ours} are widened, as its rivals share {ALPHA:.0%} in each column.")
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


PART = Part(
    "Differences",
    sentences=[(Place.FINDINGS, _findings), (Place.WARNING, _withheld)],
    frames=lambda findings: {name: getattr(findings, name) for name in ("differences", *_MEANS)},
    tables=_tables,
    stem="differences",
    plots=["learning.differences", "learning.effects"],
)
