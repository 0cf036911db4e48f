"""The study's table, with its ticks, footnotes and average, and the one that sets it beside a paper's."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from string import ascii_lowercase

import pandas as pd

from ..design import ABLATION, Design, Labels
from ..facts import CellFacts, Status
from ..findings import Findings
from ..grid import TICK, Grid, Heading
from ..phrases import bounds, counted, duration, percentages, sentence, signed
from . import Part, Place, labelled
from .budget import costs


def _tables(findings: Findings) -> Iterator[Grid]:
    yield _table(findings)
    if findings.design.has_published:
        yield _beside_published(findings)


def _table(findings: Findings) -> Grid:
    design, rows = findings.design, findings.design.table_rows
    scored = {design.metric: findings, "last": findings.last} if design.shows_last else {"ours": findings}
    texts = {part: _entries(each, with_difference=True) for part, each in scored.items()}
    if design.has_published and "published" in design.extras:
        texts["published"] = {cell: _published(cell, design) for cell in design.facts}
    ticks, further = _ticks(design), _further(findings)
    shown = [(*each, part) if len(texts) > 1 else each for each in _headings(design) for part in texts]
    letters = (letter * length for length in itertools.count(1) for letter in ascii_lowercase)
    notes = dict(zip(letters, _remarks(findings).items(), strict=False))
    body, bold, marks = [], set(), {}
    for row, (labels, cells) in enumerate(rows.items()):
        line = [*labels, *(column[row] for column in ticks.values())]
        noted = {cell: [mark for mark in notes if cell in notes[mark][1]] for cell in cells}
        # A mark that all of a row's cells have goes on its label.
        of_row = [m for m in notes if labels and all(m in noted[c] for c in cells if c in design.facts)]
        marks[row, len(labels) - 1] = ",".join(of_row)
        for cell in cells:
            marks[row, len(line)] = ",".join(mark for mark in noted[cell] if mark not in of_row)
            bold |= {(row, at) for at, each in enumerate(scored.values(), len(line)) if cell in each.best}
            line += [entries.get(cell, "") for entries in texts.values()]
        body.append([*line, *(column[row] for column in further.values())])
    return Grid(
        design.rows,
        [*zip(ticks, strict=True), *shown, *zip(further, strict=True)],
        body,
        bold=bold,
        bold_means=_bold_means(findings, bool(bold)),
        brief=f"Bold: the best of a {design.rivals[0]}, and those not shown to be worse." if bold else "",
        footnotes={mark: f"{note[:1].upper()}{note[1:]}." for mark, (note, _) in notes.items()},
        marks=marks,
    )


def _headings(design: Design) -> list[Heading]:
    above = ("oracle",) if design.metric == "oracle" else ()
    return [above + (each or (design.shown.noun,)) for each in design.column_titles]


def _ticks(design: Design) -> dict[str, list[str]]:
    """Returns the column of each component of an ablation, if that makes the rows."""
    if ABLATION not in design.rows:
        return {}
    arms = [row[design.rows.index(ABLATION)] for row in design.table_rows]
    return {name: [TICK * (arm in own) for arm in arms] for name, own in design.components.items()}


def _further(findings: Findings) -> dict[str, list[str]]:
    """Returns the columns with which the table ends."""
    design, columns = findings.design, {}
    if "compute" in design.extras:
        columns["compute"] = list(map(duration, costs(findings)["run_seconds"]))
    if design.average:
        columns["average"] = [_average(row, design.shown.digits) for _, row in averages(findings).iterrows()]
    return columns


def _spread(mean: float, deviation: float, digits: int) -> str:
    return f"{mean:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}")


def _entries(findings: Findings, with_difference: bool) -> dict[Labels, str]:
    """Returns each cell's text. It ends with its count of seeds, if those can differ or some are lacking."""
    design, texts = findings.design, {}
    planned = {len(runs) for runs in findings.finals_of.values()}
    with_count = len(planned) > 1 or any(len(each.counts) > 1 for each in design.looks)
    for cell, each in findings.cells.items():
        gaps = ", ".join(f"{count} {reason}" for reason, count in each.gaps.items() if count)
        text = _spread(each.mean, each.std, design.shown.digits)
        if with_difference and not math.isnan(each.difference):
            text += f" ({signed(each.difference, design.shown.digits)})"
        if gaps or with_count:
            text += f" [n={each.n}{gaps and f'; {gaps}'}]"
        texts[cell] = text if each.n else gaps or Status.MISSING.value
    return texts


def _bold_means(findings: Findings, has_bold: bool) -> str:
    line, groups = findings.design.rivals
    if has_bold:
        return (
            f"Bold: the best of a {line} on the same data and noise, among cells with all their seeds, and "
            f"those that a paired {percentages([findings.design.level()])} interval does not show to be "
            f"worse. Nothing in a {line} is bold where that would mark most of it."
        )
    is_testable = any(sum(findings.cells[cell].n > 1 for cell in group) > 1 for group in groups)
    return f"Nothing is bold: the best of a {line} is told from too few of its rivals." if is_testable else ""


def _reference(design: Design) -> dict[str, str]:
    """Returns the labels that lead from a row to its reference: the baseline's, ours, or the first row's."""
    named = ({a: b for a, b in each.items() if a in design.rows} for each in (design.baseline, design.ours))
    return next(filter(None, named), dict(zip(design.rows, next(iter(design.table_rows)), strict=True)))


def averages(findings: Findings) -> pd.DataFrame:
    """Returns each row's mean over its cells, with the deviation over the seeds that all of them have.

    A row that lacks a column has no numbers, as they would mislead.
    """
    design, lines = findings.design, {}
    scored = {cell for cell, each in findings.cells.items() if each.n}
    whole = {row: cells for row, cells in design.table_rows.items() if scored.issuperset(cells)}
    for row, cells in whole.items():
        outcomes, summaries = [findings.outcomes[c] for c in cells], [findings.cells[c] for c in cells]
        by_seed = pd.DataFrame([each.scores for each in outcomes]).dropna(axis=1).mean()
        lines[row] = {
            "n": len(by_seed),
            "mean": fmean(each.mean for each in summaries),
            "std": math.nan if all(each.is_repeated for each in outcomes) else by_seed.std(),
            "lost": sum(sum(each.gaps.values()) for each in summaries),
        }
        other = tuple(map(_reference(design).get, design.rows, row))
        pairs = list(zip(cells, whole.get(other, []), strict=False))
        if other != row and pairs and all(design.may_pair(*pair) for pair in pairs):
            lines[row] = vars(findings.mean_gain(pairs)) | lines[row] | {"against": ", ".join(other)}
    columns = ["n", "mean", "std", "lost", "against", "difference", "low", "high"]
    frame = pd.DataFrame([lines.get(row, {}) for row in design.table_rows], columns=columns)
    return frame.astype({"n": "Int64", "lost": "Int64"})


def _average(row: pd.Series, digits: int) -> str:
    if pd.isna(row["mean"]):
        return "n/a"
    text = _spread(row["mean"], row["std"], digits)
    if pd.notna(row["difference"]):
        ends = "; {} to {}".format(*bounds(row["low"], row["high"], digits)) if pd.notna(row["low"]) else ""
        text += f" ({signed(row['difference'], digits)}{ends})"
    return f"{text} [{row['lost']} without a score]" if row["lost"] else text


def _published_notes(design: Design) -> dict[str, str]:
    """Returns each note on the published figures as a sentence that begins with its mark, such as `[1]`."""
    notes = (note.text for cell in design.cells if cell.published for note in cell.published_notes)
    return {text: f"[{number}] {sentence(text)}" for number, text in enumerate(dict.fromkeys(notes), 1)}


def _published(cell: Labels, design: Design) -> str:
    """Returns a cell's published figure, with the marks of its notes."""
    facts = design.facts.get(cell)
    if not facts or not facts.published:
        return "n/a"
    figures = " ± ".join(str(figure) for figure in facts.published if figure is not None)
    marks = (_published_notes(design)[note.text].split()[0] for note in facts.published_notes)
    return " ".join([figures, *dict.fromkeys(marks)])


def _beside_published(findings: Findings) -> Grid:
    """Returns a table in which each row becomes three: the published figures, ours, and the difference."""
    design, ours, body = findings.design, _entries(findings, with_difference=False), []
    gaps = {
        cell: "not comparable" if facts.published and not facts.is_comparable else signed(gap)
        for (cell, facts), gap in zip(design.facts.items(), findings.summary["vs_published"], strict=True)
    }
    for labels, cells in design.table_rows.items():
        blanks = [""] * len(labels)
        body += [
            [*labels, "published", *(_published(cell, design) for cell in cells)],
            [*blanks, "ours", *(ours.get(cell, "") for cell in cells)],
            [*blanks, "difference", *(gaps.get(cell, "") for cell in cells)],
        ]
    words = (
        f"Ours beside the published figures ({design.published_source}), which come from their authors' "
        "code, noise, settings and choice of epoch. The difference is ours less theirs."
    )
    words = " ".join([words, *_published_notes(design).values()])
    return Grid([*design.rows, ""], _headings(design), body, words)


def _caption(findings: Findings) -> Iterator[str]:
    design = findings.design
    if design.average:
        name = ", ".join(design.label(*each) for each in _reference(design).items())
        interval = f"its difference from {name}, with a paired {percentages([design.level()])} interval"
        yield "Average: a row's mean over all columns" + (f", and in brackets {interval}." if name else ".")
    if "compute" in design.extras:
        yield "Compute is the mean training time of one final run, without any pretraining or search."
    if _ticks(design):
        yield f"{TICK} marks the components that a row has."
    if design.has_published and "published" in design.extras:
        yield f"Published figures are from {design.published_source}."
        yield from _published_notes(design).values()


def _remarks(findings: Findings) -> dict[str, list[Labels]]:
    """Returns each remark that sets cells apart from others, with those cells. It reads on from a name."""
    cells, noted = findings.design.facts, defaultdict(list)
    budgets = {cell: facts.tuned_before.trials if facts.tuned_before else 0 for cell, facts in cells.items()}
    for search in findings.each_search:
        budgets[search.cell] += len(search.trials)
    least = min(filter(None, budgets.values()), default=0)
    of_two = "the ensemble of two networks"
    if findings.design.metric == "knn":
        of_two = "its first network's neighbours, at the epoch of its ensemble"
    for cell, facts in cells.items():
        ensemble = [f"reports {of_two}"] if facts.ensemble else []
        for note in [*_on_tuning(facts, budgets[cell], least), *facts.footnotes, *ensemble]:
            noted[note].append(cell)
    return noted


def _on_tuning(facts: CellFacts, trials: int, least: int) -> Iterator[str]:
    """`least` is the smallest budget of any cell that was tuned."""
    leader = facts.tuned_before.tuned_in if facts.tuned_before else ""
    if facts.tuned_before:
        budget = counted(facts.tuned_before.trials, "trial")
        yield f"has settings that an earlier search chose on noisy validation labels, in {budget}"
    if facts.tuning.borrowed:
        leader = ", ".join(f"{a} = {b}" for a, b in facts.tuning.tuned_in.items() if b != facts.labels[a])
    if leader:
        yield (
            "takes another cell's winner, except for what it sets itself or does not share with that one. "
            f"Only {leader} was tuned, which favours it"
        )
    elif least and not trials:
        yield "was not tuned, which favours the others"
    elif trials > least:
        yield f"was tuned in {trials} trials, and others in {least}"


def _protocol(findings: Findings) -> Iterator[str]:
    design = findings.design
    for note, cells in _remarks(findings).items():
        yield f"{design.subject([design.facts[cell].labels for cell in cells])} {note}."


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    design, frames = findings.design, {"table": findings.summary}
    if design.average:
        frames["average"] = labelled(averages(findings), design.table_rows, design.rows)
    return frames


_SENTENCES = [(Place.PROTOCOL, _protocol), (Place.CAPTION, _caption)]
PART = Part("Accuracy", sentences=_SENTENCES, frames=_frames, tables=_tables, stem="table")
