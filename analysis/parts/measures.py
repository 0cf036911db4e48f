"""Each class's results, and the cautions about unequal classes and about measures that runs lack."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from ..classes import CellClasses, each_cell, hardest
from ..design import Design
from ..findings import Findings
from ..grid import Grid, Heading
from ..metrics import MEASURES, column_of
from ..outcomes import Status
from ..phrases import counted
from . import Part, Table

_MOST_CLASSES = 12  # in a printed table


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    per_class, confusion = [], []
    for each in each_cell(findings):
        totals = each.totals()
        named = {
            column: [each.names[number] for number in totals[column]] for column in ("true", "predicted")
        }
        per_class.append(_labelled(each.measures(), each, findings.design))
        confusion.append(_labelled(totals.assign(**named), each, findings.design))
    frames = {"per_class": per_class, "confusion": confusion}
    return {stem: pd.concat(parts, ignore_index=True) for stem, parts in frames.items() if parts}


def _labelled(frame: pd.DataFrame, each: CellClasses, design: Design) -> pd.DataFrame:
    """Puts the cell's labels before the columns. An axis that has a column's name becomes `axis/NAME`."""
    names = [f"axis/{axis}" if axis in frame else axis for axis in design.axes]
    return pd.concat([pd.DataFrame(dict(zip(names, each.cell, strict=True)), frame.index), frame], axis=1)


def _tables(findings: Findings) -> Iterator[Table]:
    """Yields a table of recalls for each set of classes, with a row for each cell."""
    design, by_classes = findings.design, defaultdict(list)
    for each in each_cell(findings):
        by_classes[tuple(each.names)].append(each)
    for names, cells in by_classes.items():
        recalls = pd.DataFrame([each.measures()["recall"].to_numpy() for each in cells])
        shown = hardest(recalls.mean(), _MOST_CLASSES)
        body = [
            [*each.cell, *("" if pd.isna(value) else f"{value:.1f}" for value in row), str(each.seeds)]
            for each, row in zip(cells, recalls[shown].to_numpy(), strict=True)
        ]
        words = design.named(
            "Test accuracy (%) on each class, which is its recall, as the mean over seeds. It is taken at "
            "the epoch that validation chose, or at the last without validation."
        )
        if len(shown) < recalls.notna().any().sum():
            words += f" These are the {len(shown)} hardest of {len(names):,} classes; per_class.csv has all."
        headings: list[Heading] = [*((names[number],) for number in shown), ("seeds",)]
        yield Table("Classes", Grid(list(design.axes), headings, body, words), "per_class")


def _cautions(findings: Findings) -> Iterator[str]:
    design, runs = findings.design, findings.runs
    if design.measure == "accuracy":
        yield from dict.fromkeys(f"{cell.imbalance}." for cell in design.cells if cell.imbalance)
    done = runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]
    if "key" in done:  # cells may share a run
        done = done.drop_duplicates("key")
    errors = done["error"] if "error" in done else pd.Series(None, done.index, object)
    for error, count in errors.value_counts().items():
        yield f"For {counted(count, 'run')}, {str(error).rstrip('.')}."
    values = done.reindex(columns=[column_of(design.metric, "accuracy"), design.shown.column])
    if count := int((values.iloc[:, 0].notna() & values.iloc[:, 1].isna() & errors.isna()).sum()):
        yield _what_is_missing(design, count)


def _what_is_missing(design: Design, count: int) -> str:
    lack = f"The {design.shown.noun} ({design.shown.column}) is missing for {counted(count, 'finished run')}"
    cause = "trained before it was recorded"
    if design.measure not in MEASURES:
        cause = "trained before the measure was added or last edited, or given no finite number by it"
    command = f"`noisestudy run` with `--set table.measure={design.measure}`"
    if not design.shown.epoch:
        return f"{lack}, {cause}. {command} scores the kept weights, and trains nothing."
    return (
        f"{lack}, {cause}. {command} scores the kept weights, and trains nothing, but not every epoch's are "
        f"kept. If it is still missing {design.shown.epoch.partition(',')[0]}, use the metric `selected`, or "
        "train again with another --out."
    )


PART = Part(cautions=_cautions, tables=_tables, frames=_frames, plots={"Classes": ["classes.confusion"]})
