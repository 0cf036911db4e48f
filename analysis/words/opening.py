"""The findings in plain sentences, with which the terminal and the page open."""

import math
from collections import Counter
from collections.abc import Iterator

from ..design import Design, Labels
from ..findings import Findings
from ..grid import bounds, signed
from ..outcomes import Status
from ..parts import parts
from ..phrases import counted, percentages
from ..ranking import rivals
from ..sequential import Contrast, Verdict

_MOST_SENTENCES = 8  # about single comparisons; beyond them, only the first of each verdict are spelt out
_SPELT_OUT = {
    Verdict.BETTER: 3,
    Verdict.WORSE: 2,
    Verdict.EQUIVALENT: 1,
    Verdict.UNDECIDED: 2,
    Verdict.OPEN: 0,
}


def opening(findings: Findings) -> list[str]:
    """Returns what is better, by how much, and what is undecided."""
    sentences = [*_progress(findings)]
    if any(cell.n for cell in findings.cells.values()):
        sentences += _extremes(findings)
        sentences += _against_baseline(findings) if findings.contrasts else _leaders(findings)
    return sentences + [each for part in parts() for each in part.opening(findings)]


def _progress(findings: Findings) -> Iterator[str]:
    finals = findings.runs.loc[findings.runs["role"] == "final", "status"]
    counts = Counter(finals)
    gaps = [f"{counts[each]} {each}" for each in (Status.MISSING, Status.FAILED) if counts[each]]
    if gaps:
        yield (
            f"The study is unfinished, so what follows may change: of {counted(len(finals), 'final run')}, "
            f"{' and '.join(gaps)}."
        )
    if counts[Status.DIVERGED]:
        yield f"{counts[Status.DIVERGED]} of {counted(len(finals), 'final run')} diverged."
    if not any(cell.n for cell in findings.cells.values()):
        yield "No cell has a score yet."


def _extremes(findings: Findings) -> Iterator[str]:
    """Yields the sentence that says what is measured, and how large it is."""
    design = findings.design
    shown, unit = design.shown, "%" if design.shown.in_percent else ""
    scored = sorted(
        (cell for cell, each in findings.cells.items() if each.n), key=lambda cell: findings.cells[cell].mean
    )
    name = design.named(shown.name) + (f" {shown.epoch}" if design.metric.startswith("last") else "")
    name += " (lower is better)" if shown.lower_is_better else ""

    def score(cell: Labels) -> str:
        title = design.short_title(cell)
        return f"{findings.cells[cell].mean:.{shown.digits}f}{unit}" + (f" ({title})" if title else "")

    means = {f"{findings.cells[cell].mean:.{shown.digits}f}" for cell in scored}
    if len(scored) > len(means) == 1:
        yield f"{name} is {means.pop()}{unit} in all {len(scored)} cells that have a score."
    elif len(scored) > 1:
        yield f"{name} ranges from {score(scored[0])} to {score(scored[-1])}."
    else:
        only = findings.cells[scored[0]]
        spread = f", with a deviation of {only.std:.{shown.digits}f}" if not math.isnan(only.std) else ""
        yield f"{name} is {score(scored[0])} over {counted(only.n, 'seed')}{spread}."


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
        yield _sentence(contrasts[cell], cell, design.baseline_of(cell), design)


def _interest(contrast: Contrast) -> tuple[float, float]:
    """Sorts the undecided by how few seeds would decide them, and the others by their size."""
    return contrast.seeds_needed or math.inf, -abs(contrast.difference) if contrast.n else 0


def _leaders(findings: Findings) -> Iterator[str]:
    """Without a baseline, yields how the best mean of each group of rivals stands to the next best."""
    design, cells = findings.design, findings.cells
    groups = [
        sorted(scored, key=lambda cell: -design.shown.sign * cells[cell].mean)
        for group in rivals(design)[1]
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
