"""What the table's numbers are, and why some may be missing or in doubt."""

import math
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from ..columns import column_of
from ..design import Design
from ..facts import Status
from ..findings import Findings
from ..phrases import counted, span, wherever
from . import Part, Place

_OWN = dict.fromkeys(["folder", "csv"], "the study's own images") | {"arrays": "the study's own arrays"}
_TEST_LABELS = {
    "held out": "There is no test set: a tenth of the {items} is held out, apart from validation, and scored "
    "against its given labels, some of which may be wrong.",
    "given": "The test {items} are scored against their given labels, some of which may be wrong.",
}


def _progress(findings: Findings) -> Iterator[str]:
    counts, runs = Counter(findings.finals["status"]), counted(len(findings.finals), "final run")
    if gaps := [f"{counts[each]} {each}" for each in (Status.MISSING, Status.FAILED) if counts[each]]:
        yield f"The study is unfinished, so what follows may change: of {runs}, {' and '.join(gaps)}."
    if counts[Status.DIVERGED]:
        yield f"{counts[Status.DIVERGED]} of {runs} diverged."


def _extremes(findings: Findings) -> Iterator[str]:
    """Yields the sentence that says what is measured, and how large it is."""
    design, shown = findings.design, findings.design.shown
    scored = [cell for cell, each in findings.cells.items() if each.n]
    scored.sort(key=lambda cell: findings.cells[cell].mean)
    means = [f"{findings.cells[cell].mean:.{shown.digits}f}{'%' * shown.in_percent}" for cell in scored]
    titles = map(design.short_title, scored)
    scores = [f"{mean} ({title})" if title else mean for mean, title in zip(means, titles, strict=True)]
    name = design.named(shown.name) + (f" {shown.epoch}" if design.metric.startswith("last") else "")
    name += " (lower is better)" if shown.lower_is_better else ""
    if not scored:
        yield "No cell has a score yet."
    elif len(scored) == 1:
        only = findings.cells[scored[0]]
        spread = f", with a deviation of {only.std:.{shown.digits}f}" if not math.isnan(only.std) else ""
        yield f"{name} is {scores[0]} over {counted(only.n, 'seed')}{spread}."
    elif means[0] == means[-1]:
        yield f"{name} is {means[0]} in all {len(scored)} cells that have a score."
    else:
        yield f"{name} ranges from {scores[0]} to {scores[-1]}."


def _caption(findings: Findings) -> Iterator[str]:
    design, shown = findings.design, findings.design.shown
    datasets = ", ".join(dict.fromkeys(_OWN.get(cell.dataset, cell.dataset) for cell in design.described))
    seeds = [len(rows) for rows in findings.finals_of.values() if len(rows)] or [0]
    spread = f"mean ± sample deviation over n = {span(seeds)} seeds" if max(seeds) > 1 else "from one seed"
    where = f" on {datasets}" if datasets else ""
    yield f"{design.named(shown.name)}{shown.unit}{where} {shown.epoch or _selection(design)}, {spread}."
    if design.shows_last:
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
    remedy = f"`noisestudy run` with `--set table.measure={design.measure}` scores the kept weights"
    rest = (
        f", but not every epoch's are kept. If it is still missing {design.shown.epoch.partition(',')[0]}, "
        "use the metric `selected`, or train again with another --out"
    )
    return f"{lack}, {cause}. {remedy}, and trains nothing{rest if design.shown.epoch else ''}."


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
    frames=lambda findings: {name: getattr(findings, name) for name in ("runs", "curves", "pretraining")},
    plots=["learning.curves", "learning.accuracy_vs_noise"],
)
