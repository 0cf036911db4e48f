"""`table.average`: each row's mean over the columns, and its paired difference from another row's."""

import math
from collections.abc import Iterator
from statistics import fmean, stdev

import pandas as pd

from ..design import Design, Labels
from ..findings import Findings
from ..phrases import bounds, percentages, signed
from ..statistics import mean_gain
from . import Part, Place, layout


def _reference(design: Design) -> dict[str, str]:
    """Returns the labels that lead from a row to its reference: the baseline's, ours, or the first row's."""
    first = dict(zip(design.rows, design.combinations(design.rows)[0], strict=True))
    named = (
        {axis: each[axis] for axis in design.rows if axis in each} for each in (design.baseline, design.ours)
    )
    return next(filter(None, named), first)


def averages(findings: Findings) -> pd.DataFrame:
    """Returns a line for each row. One that lacks a column has no numbers, as they would mislead."""
    design, lines = findings.design, []
    rows, reference = dict(layout.rows_of(design)), _reference(design)
    scored = {cell for cell, each in findings.cells.items() if each.n}
    whole = {row: cells for row, cells in rows.items() if scored.issuperset(cells)}
    for row in rows:
        line: dict[str, object] = {}
        if cells := whole.get(row):
            line = _over_columns(findings, cells)
            other = tuple(reference.get(axis, label) for axis, label in zip(design.rows, row, strict=True))
            pairs = list(zip(cells, whole.get(other, []), strict=False))
            has_same_data = all(design.facts[one].task == design.facts[two].task for one, two in pairs)
            if other != row and pairs and (has_same_data or not design.studies):
                outcomes = [(findings.outcomes[one], findings.outcomes[two]) for one, two in pairs]
                line |= mean_gain(outcomes, design.level())._asdict() | line | {"against": ", ".join(other)}
        lines.append(line)
    columns = ["n", "mean", "std", "lost", "against", "difference", "low", "high"]
    return pd.DataFrame(lines, columns=columns).astype({"n": "Int64", "lost": "Int64"})


def _over_columns(findings: Findings, cells: list[Labels]) -> dict[str, object]:
    """Returns the mean of the cells' means, and its deviation over the seeds that all of them have."""
    outcomes = [findings.outcomes[cell] for cell in cells]
    seeds = set.intersection(*(set(each.scores) for each in outcomes))
    by_seed = [fmean(each.scores[seed] for each in outcomes) for seed in seeds]
    varies = len(seeds) > 1 and not all(each.is_repeated for each in outcomes)
    return {
        "n": len(seeds),
        "mean": fmean(findings.cells[cell].mean for cell in cells),
        "std": stdev(by_seed) if varies else math.nan,
        "lost": sum(sum(findings.cells[cell].gaps.values()) for cell in cells),
    }


def entries(findings: Findings) -> Iterator[str]:
    """Yields each row's text for the table's last column."""
    digits = findings.design.shown.digits
    for row in averages(findings).to_dict("records"):
        text = layout.mean_and_deviation(row["mean"], row["std"], digits) if pd.notna(row["mean"]) else "n/a"
        if pd.notna(row["difference"]):
            interval = (
                "; {} to {}".format(*bounds(row["low"], row["high"], digits)) if pd.notna(row["low"]) else ""
            )
            text += f" ({signed(row['difference'], digits)}{interval})"
        yield f"{text} [{row['lost']} without a score]" if row["lost"] else text


def _caption(findings: Findings) -> Iterator[str]:
    design = findings.design
    if design.average:
        name = ", ".join(design.label(*each) for each in _reference(design).items())
        interval = f"its difference from {name}, with a paired {percentages([design.level()])} interval"
        yield "Average: a row's mean over all columns" + (f", and in brackets {interval}." if name else ".")


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    design = findings.design
    if not design.average:
        return {}
    return {"average": layout.labelled(averages(findings), design.combinations(design.rows), design.rows)}


PART = Part("Accuracy", sentences=[(Place.CAPTION, _caption)], frames=_frames)
