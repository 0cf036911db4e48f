"""How the number of seeds was chosen, and what varies from one final run to the next."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import pandas as pd

from ..columns import ENVIRONMENT, shown
from ..design import Design, Labels
from ..facts import Looks
from ..findings import Findings
from ..phrases import listed, wherever
from ..sequential import ALPHA
from . import Part, Place


def _environments(findings: Findings) -> Iterator[str]:
    """Yields a sentence if the table's runs were not all computed in the same way."""
    done, differences = findings.finished, []
    for name in ENVIRONMENT:
        if len(values := sorted(done.get(f"environment/{name}", pd.Series()).dropna().unique())) > 1:
            texts = (str(value).removesuffix(".0") for value in values)
            differences.append(f"{name.replace('compiled', 'use of compile')} ({', '.join(texts)})")
    if differences:
        yield f"The runs differ in {' and in '.join(differences)}, which can change their results."


def changed_plan(design: Design) -> Iterator[str]:
    if design.plan_changes and (design.pairs or design.rivals[1]):
        yield (
            f"The plan was changed after its verdicts could be read ({'; '.join(design.plan_changes)}), so "
            "they are exploratory, and their chance of being false has no bound."
        )


def _looks(findings: Findings) -> Iterator[str]:
    design = findings.design
    plans = [each for each in design.looks if len(each.counts) > 1]
    yield from dict.fromkeys(_how_seeds_were_added(each, design) for each in plans)
    yield from changed_plan(design)
    if plans:
        yield "Stopping early tends to overstate a difference."
        if len({each.seeds for each in findings.contrasts.values()}) > 1:
            yield "A difference rests on the seeds that both cells have, and a mean on all of its own."
    if not all(map(design.shows_what_was_planned, design.looks)):
        yield (
            "The seeds were not planned for what this table shows. Its verdicts are exploratory: they allow "
            "for the looks, but not for the choice of what to show."
        )
    elif plans and not all(design.planned_looks(*pair) for pair in design.pairs):
        yield "Some of these contrasts were not planned. Their intervals still allow for the looks."


def _how_seeds_were_added(looks: Looks, design: Design) -> str:
    *earlier, last = looks.counts
    planned = shown(looks.metric, looks.measure)
    score = f"{planned.name[0].lower()}{planned.name[1:]} {planned.epoch}".strip()
    family = f"in any of the {looks.contrasts} contrasts" if looks.contrasts > 1 else "for each contrast"
    promise = "" if design.plan_changes else f"; the chance of a false one is at most {ALPHA:.0%} {family}"
    return (
        f"Seeds were added, at looks after {', '.join(map(str, earlier))} and {last}, only while a cell's "
        f"difference in {score} had no verdict{promise}."
    )


def _on_the_seeds(cell: Labels, findings: Findings) -> Iterator[str]:
    """Yields what varies from one of a cell's seeds to the next. {} stands for where that holds."""
    redrawn = findings.design.facts[cell].follows_seed
    if findings.outcomes[cell].is_repeated:
        yield "The seeds change nothing{}: they repeat one computation, so no deviation is shown."
    if "encoder" in redrawn:
        yield "Each seed pretrains an encoder of its own{}, so the spread covers pretraining too."
    elif findings.finals_of[cell].get("encoder", pd.Series()).notna().any():
        is_usual = not any("encoder" in each.follows_seed for each in findings.design.cells)
        yield f"{'A' if is_usual else 'Any other'} cell's seeds share one pretrained encoder."
    if images := " and ".join(each for each in redrawn if each != "encoder"):
        yield f"Each seed holds out other {images} data{{}}, so the spread covers the split too."


def _what_follows_the_seed(findings: Findings) -> Iterator[str]:
    design, places = findings.design, defaultdict(list)
    for cell in design.facts if findings.finals["seed"].nunique() > 1 else []:
        for words in _on_the_seeds(cell, findings):
            places[words].append(design.title(cell))
    for words, titles in places.items():
        yield words.format(f" at {listed(titles)}" if len(titles) < len(design.facts) else "")


def _twins(findings: Findings) -> list[str]:
    """Warns of the pairs of cells that trained runs of their own, and got the same numbers in all."""
    outcomes, runs, alike, twins = findings.outcomes, findings.finals_of, defaultdict(list), []
    for cell, each in outcomes.items():
        if each.scores and (digest := each.evidence[min(each.scores)].digest):
            alike[digest].append(cell)
    for pair in (pair for cells in alike.values() for pair in pairwise(cells)):
        one, other = (outcomes[cell].evidence for cell in pair)
        is_equal = all(one[seed].digest == other[seed].digest for seed in one.keys() & other.keys())
        if is_equal and set(runs[pair[0]]["key"]).isdisjoint(runs[pair[1]]["key"]):
            twins.append(" and ".join(map(findings.design.title, pair)))
    return wherever(
        "Two cells gave identical results with every seed, so the settings in which they differ had no "
        "effect",
        twins,
    )


_PROTOCOL = [(Place.PROTOCOL, each) for each in (_environments, _looks, _what_follows_the_seed)]
PART = Part("Differences", sentences=[*_PROTOCOL, (Place.WARNING, _twins)])
