"""Gives any two cells of a study their verdict, by a rule that is valid for how their seeds were chosen."""

from collections.abc import Callable

import pandas as pd

from .design import Design, Labels, Looks, by_cell
from .outcomes import Outcomes
from .sequential import Contrast, decide, judge, level_for

Compare = Callable[[Labels, Labels], Contrast]
"""Returns the contrast of a cell with a reference."""


def compare(runs: pd.DataFrame, outcomes: dict[Labels, Outcomes], design: Design) -> Compare:
    """Returns the function that compares two cells of these runs.

    A contrast that a study planned gets the verdict of its looks. Any other is judged once, on the seeds
    that both cells were given. If looks chose their number, its interval is as wide as a look's, which
    holds wherever the study stopped. It has no margin, as that was set for something else.
    """
    seeds = {cell: set(rows["seed"]) for cell, rows in by_cell(runs[runs["role"] == "final"], design).items()}
    lower_is_better = design.shown.lower_is_better

    def contrast(cell: Labels, reference: Labels) -> Contrast:
        pair = outcomes[cell], outcomes[reference]
        if looks := planned_looks(cell, reference, design):
            return decide(*pair, looks["counts"], looks["margin"], looks["contrasts"], lower_is_better)
        level = interval_level(design, [cell, reference])
        return judge(*pair, sorted(seeds[cell] & seeds[reference]), level, None, lower_is_better)

    return contrast


def with_baseline(contrast: Compare, design: Design) -> dict[Labels, Contrast]:
    """Returns each cell's contrast with its baseline."""
    return {cell: contrast(cell, design.baseline_of(cell)) for cell in design.compared}


def contrast_frame(contrasts: dict[Labels, Contrast], design: Design) -> pd.DataFrame:
    """Returns what differences.csv holds: a row for each contrast."""
    columns = {name: name for name in ("n", "difference", "low", "high", "verdict", "seeds_needed")}
    if looks_of(design):
        columns["interval_level"] = "level"
    frame = pd.DataFrame(
        [[getattr(each, field) for field in columns.values()] for each in contrasts.values()],
        columns=list(columns),
    ).astype({"verdict": str, "seeds_needed": "Int64"})
    # An axis may have one of these names. No axis has a "/".
    frame = frame.rename(columns={axis: f"contrast/{axis}" for axis in design.axes})
    return pd.concat([pd.DataFrame(list(contrasts), columns=list(design.axes)), frame], axis=1)


def looks_of(design: Design, cells: list[Labels] | None = None) -> list[Looks]:
    """Returns the looks of those of the cells that have any; by default of all cells."""
    return [design.looks[cell] for cell in (design.looks if cells is None else cells) if cell in design.looks]


def is_on_planned_measure(looks: Looks, design: Design) -> bool:
    return (looks["metric"], looks["measure"]) == (design.metric, design.measure)


def planned_looks(cell: Labels, reference: Labels, design: Design) -> Looks | None:
    """Returns the looks of this contrast, if a study planned it, and on what the table shows."""
    both = looks_of(design, [cell, reference])
    if len(both) < 2:
        return None
    own, theirs = both
    is_planned = own["group"] == theirs["group"] and theirs["is_baseline"] and not own["is_baseline"]
    return own if is_planned and is_on_planned_measure(own, design) else None


def interval_level(design: Design, cells: list[Labels] | None = None) -> float:
    """Returns the level for an interval on these cells, which allows for every count that they could have."""
    plans = looks_of(design, cells)
    counts = {count for each in plans for count in each["counts"]}
    sharing = [1, len(design.compared) if design.family else 1, *(each["contrasts"] for each in plans)]
    return level_for(len(counts) or 1, max(sharing))
