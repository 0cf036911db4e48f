"""The main table, what its numbers are, and why some may be missing or in doubt."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from ..columns import column_of
from ..design import Design, Labels
from ..facts import Status
from ..findings import Findings
from ..grid import TICK, Grid
from ..phrases import counted, duration, percentages, span, wherever
from . import Part, Place, average, budget, layout

_OWN = dict.fromkeys(["folder", "csv"], "the study's own images") | {"arrays": "the study's own arrays"}
_TEST_LABELS = {
    "held out": "There is no test set: a tenth of the {items} is held out, apart from validation, and scored "
    "against its given labels, some of which may be wrong.",
    "given": "The test {items} are scored against their given labels, some of which may be wrong.",
}


def _table(findings: Findings) -> Iterator[Grid]:
    """Yields the study's table: its labels, any ticks, and for each cell our score and its layout."""
    design, components = findings.design, layout.components(findings.design)
    scored = {design.metric: findings}
    if _shows_last(design):
        scored["last"] = Findings(findings.runs, replace(design, metric="last"))
    parts = list(scored) if len(scored) > 1 else ["ours"]
    parts += ["published"] if layout.shows_published(design) else []
    headings = layout.headings_of(design)
    if len(parts) > 1:
        headings = [(*heading, part) for heading in headings for part in parts]
    further = {}
    if "compute" in design.extras:
        further["compute"] = list(map(duration, budget.costs(findings)["run_seconds"]))
    if design.average:
        further["average"] = list(average.entries(findings))
    headings = [*((name,) for name in components), *headings, *((name,) for name in further)]
    columns = [(each.best, layout.entries(each, with_difference=True)) for each in scored.values()]
    body, bold, marks, notes = [], set(), {}, layout.footnotes(findings)
    for row, (labels, cells) in enumerate(layout.rows_of(design)):
        arm = dict(zip(design.rows, labels, strict=True)).get(layout.ABLATION)
        texts = [*labels, *(TICK if arm in arms else "" for arms in components.values())]
        present = {cell for cell in cells if cell in design.facts}
        of_row = [mark for mark, (_, noted) in notes.items() if labels and present.issubset(noted)]
        if of_row:
            marks[row, len(labels) - 1] = of_row
        for cell in cells:
            marks[row, len(texts)] = [
                m for m, (_, noted) in notes.items() if cell in noted and m not in of_row
            ]
            for best, entry in columns:
                if cell in best:
                    bold.add((row, len(texts)))
                texts.append(entry.get(cell, ""))
            if layout.shows_published(design):
                texts.append(layout.published(cell, design))
        body.append([*texts, *(column[row] for column in further.values())])
    yield Grid(
        design.rows,
        headings,
        body,
        bold=bold,
        bold_means=_bold_means(findings, bool(bold)),
        brief=f"Bold: the best of a {design.rivals[0]}, and those not shown to be worse." if bold else "",
        footnotes={mark: text for mark, (text, _) in notes.items()},
        marks={place: ",".join(each) for place, each in marks.items()},
    )


def _shows_last(design: Design) -> bool:
    return "last" in design.extras and design.metric != "last"


def _bold_means(findings: Findings, has_bold: bool) -> str:
    line, groups = findings.design.rivals
    test = f"paired {percentages([findings.design.level()])} interval"
    rule = f"Nothing in a {line} is bold where that would mark most of it."
    if has_bold:
        return (
            f"Bold: the best of a {line} on the same data and noise, among cells with all their seeds, and "
            f"those that a {test} does not show to be worse. {rule}"
        )
    is_testable = any(sum(findings.cells[cell].n > 1 for cell in group) > 1 for group in groups)
    return f"Nothing is bold: the best of a {line} is told from too few of its rivals." if is_testable else ""


def _progress(findings: Findings) -> Iterator[str]:
    finals = findings.finals["status"]
    counts = Counter(finals)
    gaps = [f"{counts[each]} {each}" for each in (Status.MISSING, Status.FAILED) if counts[each]]
    if gaps:
        yield (
            f"The study is unfinished, so what follows may change: of {counted(len(finals), 'final run')}, "
            f"{' and '.join(gaps)}."
        )
    if counts[Status.DIVERGED]:
        yield f"{counts[Status.DIVERGED]} of {counted(len(finals), 'final run')} diverged."


def _extremes(findings: Findings) -> Iterator[str]:
    """Yields the sentence that says what is measured, and how large it is."""
    design = findings.design
    shown, unit = design.shown, "%" if design.shown.in_percent else ""
    scored = sorted(
        (cell for cell, each in findings.cells.items() if each.n), key=lambda cell: findings.cells[cell].mean
    )
    if not scored:
        yield "No cell has a score yet."
        return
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


def _caption(findings: Findings) -> Iterator[str]:
    design, shown = findings.design, findings.design.shown
    datasets = ", ".join(dict.fromkeys(_OWN.get(cell.dataset, cell.dataset) for cell in design.described))
    seeds = [len(rows) for rows in findings.finals_of.values() if len(rows)] or [0]
    spread = f"mean ± sample deviation over n = {span(seeds)} seeds" if max(seeds) > 1 else "from one seed"
    where = f" on {datasets}" if datasets else ""
    yield f"{design.named(shown.name)}{shown.unit}{where} {shown.epoch or _selection(design)}, {spread}."
    if _shows_last(design):
        yield f'Under "last": {design.named(f"test {shown.noun}")} at the last epoch.'
    if shown.definition:
        yield shown.definition
    if shown.lower_is_better:
        yield "Lower is better."
    items = "rows" if all(cell.dataset == "arrays" for cell in design.cells) else "images"
    tested_on = {cell.tested_on for cell in design.cells}
    yield from (words.format(items=items) for kind, words in _TEST_LABELS.items() if kind in tested_on)
    if design.baseline:
        yield f"In brackets: the mean difference from {design.baseline_name}, paired by seed."
    if design.studies:
        yield (
            f"The cells are from the studies {', '.join(dict.fromkeys(design.studies.values()))}. Cells of "
            "different studies are paired or ranked only where their data and noise are the same."
        )
        if design.baseline and design.study_axis:
            yield "A cell's baseline is its own study's, or else the first such one in the table."
    if (findings.finals["status"] == Status.DIVERGED).any():
        yield (
            "A seed that diverged has no score, even if it had a good epoch first. Its cell's mean is over "
            "the surviving seeds, which may flatter it."
        )


def _selection(design: Design) -> str:
    """Returns the words for the epoch at which the cells are scored."""
    validated = {cell.validation > 0 for cell in design.described}
    if validated == {False}:
        return "at the last epoch"
    chosen = f"at the epoch with the best {design.chosen_by}"
    return f"{chosen} (the last where none is held out)" if False in validated else chosen


def _warnings(findings: Findings) -> Iterator[str]:
    design, done = findings.design, findings.finished
    yield from dict.fromkeys(f"{note}." for cell in design.cells for note in cell.notes)
    yield from wherever(
        "A method fell back to something simpler in its last epoch, so the row may not show that method",
        _fallen_back(findings),
    )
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
    if not design.shown.in_percent:
        cause = "trained before the measure was added or last edited, or given no finite number by it"
    command = f"`noisestudy run` with `--set table.measure={design.measure}`"
    if not design.shown.epoch:
        return f"{lack}, {cause}. {command} scores the kept weights, and trains nothing."
    return (
        f"{lack}, {cause}. {command} scores the kept weights, and trains nothing, but not every epoch's are "
        f"kept. If it is still missing {design.shown.epoch.partition(',')[0]}, use the metric `selected`, or "
        "train again with another --out."
    )


def _fallen_back(findings: Findings) -> Iterator[str]:
    """Yields each cell with a final run whose last epoch logged a `fallback/` measure, and the reasons."""
    curves = findings.curves
    if not (columns := [name for name in curves.columns if name.startswith("fallback/")]):
        return
    last_epochs = curves.drop_duplicates("key", keep="last")
    for cell, group in findings.design.by_cell(findings.finished).items():
        fired = last_epochs.loc[last_epochs["key"].isin(group["key"]), columns].gt(0).any()
        if reasons := [name.removeprefix("fallback/") for name in columns if fired[name]]:
            yield f"{findings.design.title(cell)} ({', '.join(reasons)})"


PART = Part(
    "Accuracy",
    sentences=[
        (Place.FINDINGS, _progress),
        (Place.FINDINGS, _extremes),
        (Place.CAPTION, _caption),
        (Place.WARNING, _warnings),
    ],
    frames=lambda findings: {"runs": findings.runs, "curves": findings.curves, "table": findings.summary},
    tables=_table,
    stem="table",
    plots=["learning.curves", "learning.accuracy_vs_noise"],
)
