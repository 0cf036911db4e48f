"""The sentences that say what a table's numbers mean."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from ..design import Design, by_cell
from ..escaping import sentence
from ..findings import Findings
from ..outcomes import Status
from ..parts import parts
from ..phrases import span, unit_of
from ..searches import budget_sentences

_OWN = dict.fromkeys(["folder", "csv"], "the study's own images") | {"arrays": "the study's own arrays"}
_TEST_LABELS = {
    "held out": "There is no test set: a tenth of the {items} is held out, apart from validation, and scored "
    "against its given labels, some of which may be wrong.",
    "given": "The test {items} are scored against their given labels, some of which may be wrong.",
}
_ENVIRONMENT = {  # columns of runs.csv, and their names in a sentence
    "environment/device": "device",
    "environment/threads": "threads",
    "environment/workers": "workers",
    "environment/compiled": "use of compile",
    "environment/precision": "precision",
}


def caption(findings: Findings) -> str:
    """Returns the caption of the main table."""
    runs, design = findings.runs, findings.design
    finals = runs[runs["role"] == "final"]
    datasets = ", ".join(dict.fromkeys(_OWN.get(cell.dataset, cell.dataset) for cell in design.cells))
    seeds = [len(rows) for rows in by_cell(finals, design).values() if len(rows)] or [0]
    spread = f"mean ± sample deviation over n = {span(seeds)} seeds" if max(seeds) > 1 else "from one seed"
    shown = design.shown
    where = f" on {datasets}" if datasets else ""
    epoch = shown.epoch or _selection(design)
    sentences = [f"{design.named(shown.name)}{unit_of(shown)}{where} {epoch}, {spread}."]
    if "last" in design.extras and design.metric != "last":
        last = replace(design, metric="last").shown
        sentences.append(f'Under "last": {design.named(last.name[0].lower() + last.name[1:])} {last.epoch}.')
    sentences += filter(None, [shown.definition])
    items = "rows" if all(cell.dataset == "arrays" for cell in design.cells) else "images"
    tested_on = {cell.tested_on for cell in design.cells}
    sentences += [words.format(items=items) for kind, words in _TEST_LABELS.items() if kind in tested_on]
    if design.baseline:
        sentences.append(f"In brackets: the mean difference from {design.baseline_name}, paired by seed.")
    if design.studies:
        sentences.append(
            f"The cells are from the studies {', '.join(dict.fromkeys(design.studies.values()))}. Cells of "
            "different studies are paired or ranked only where their data and noise are the same."
        )
        if design.baseline and design.study_axis:
            sentences.append("A cell's baseline is its own study's, or else the first such one in the table.")
    if (finals["status"] == Status.DIVERGED).any():
        sentences.append(
            "A seed that diverged has no score, even if it had a good epoch first. Its cell's mean is over "
            "the surviving seeds, which may flatter it."
        )
    sentences += _noise(finals, design)
    sentences += budget_sentences(runs, design)
    sentences += _environments(finals[finals["status"] == Status.DONE])
    sentences += [each for part in parts() for each in part.caption(findings)]
    if "compute" in design.extras:
        sentences.append(
            "Compute is the mean training time of one final run. Any pretraining, for one encoder, and any "
            "search, for one cell, stand apart."
        )
    if design.shows_published:
        sentences.append(f"Published figures are from {design.published_source}.")
        sentences += published_notes(design)
    return " ".join(sentences + _footnotes(design))


def published_notes(design: Design) -> list[str]:
    """Returns each note on the published figures, after the mark that those figures carry."""
    return [f"{mark} {sentence(text)}" for text, mark in design.note_marks.items()]


def _environments(done: pd.DataFrame) -> list[str]:
    """Returns a sentence if the table's runs were not all computed in the same way."""
    differences = []
    for column, name in _ENVIRONMENT.items():
        values = sorted(done[column].dropna().unique()) if column in done else []
        if len(values) > 1:
            shown = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
            differences.append(f"{name} ({', '.join(shown)})")
    if not differences:
        return []
    return [f"The runs differ in {' and in '.join(differences)}, which can change their results."]


def _footnotes(design: Design) -> list[str]:
    noted = defaultdict(list)
    for cell in design.cells:
        for note in cell.footnotes:
            noted[note].append(cell.labels)
        if cell.ensemble:
            noted["reports the ensemble of two networks"].append(cell.labels)
    return [f"{design.subject(cells)} {note}." for note, cells in noted.items()]


def _selection(design: Design) -> str:
    """Returns the words for the epoch at which the cells are scored."""
    validated = {cell.validation > 0 for cell in design.cells}
    if validated == {False}:
        return "at the last epoch"
    chosen = f"at the epoch with the best {design.chosen_by}"
    return f"{chosen} (the last where none is held out)" if False in validated else chosen


def _noise(finals: pd.DataFrame, design: Design) -> list[str]:
    """Returns a sentence for each kind of noise, with the rates that were asked for and realised."""
    groups = by_cell(finals, design)
    realised: dict[str, dict[tuple[float, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    several_datasets = len({cell.dataset for cell in design.cells}) > 1
    for cell in design.cells:
        if cell.noise != "none":
            setting = cell.noise_rate, f" on {cell.dataset}" if several_datasets else ""
            realised[cell.noise][setting] += (
                groups[design.cell(cell.labels)]["noise_realised"].dropna().tolist()
            )
    if design.cells and not realised:
        return ["No label noise was added."]
    sentences = []
    for convention, settings in realised.items():
        rates = [_rate(rate, where, wrong) for (rate, where), wrong in settings.items()]
        sentences.append(f"Noise is {convention}: {', '.join(rates)}.")
    return sentences


def _rate(asked: float, where: str, wrong: list[float]) -> str:
    realised = f"{sum(wrong) / len(wrong):.1f}% of labels wrong" if wrong else ""
    if not asked:
        return (realised or "its rate is unknown") + where
    return f"{100 * asked:g}%{where} ({realised})" if wrong else f"{100 * asked:g}%{where}"
