"""How the number of seeds was chosen, and what varies from one final run to the next."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..columns import shown
from ..design import Design
from ..facts import Looks
from ..findings import Findings
from ..phrases import listed, wherever
from ..sequential import ALPHA
from . import Part, Place

_ENVIRONMENT = {  # columns of runs.csv, and their names in a sentence
    "environment/device": "device",
    "environment/threads": "threads",
    "environment/workers": "workers",
    "environment/compiled": "use of compile",
    "environment/precision": "precision",
}


def _environments(findings: Findings) -> Iterator[str]:
    """Yields a sentence if the table's runs were not all computed in the same way."""
    done, differences = findings.finished, []
    for column, name in _ENVIRONMENT.items():
        values = sorted(done[column].dropna().unique()) if column in done else []
        if len(values) > 1:
            texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
            differences.append(f"{name} ({', '.join(texts)})")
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
    score = " ".join(
        filter(None, [planned.name.replace("Test", "test").replace("Top", "top"), planned.epoch])
    )
    family = f"in any of the {looks.contrasts} contrasts" if looks.contrasts > 1 else "for each contrast"
    promise = "" if design.plan_changes else f"; the chance of a false one is at most {ALPHA:.0%} {family}"
    return (
        f"Seeds were added, at looks after {', '.join(map(str, earlier))} and {last}, only while a cell's "
        f"difference in {score} had no verdict{promise}."
    )


def _what_follows_the_seed(findings: Findings) -> Iterator[str]:
    design, finals = findings.design, findings.finals
    if finals["seed"].nunique() < 2:
        return
    if repeated := [cell for cell, each in findings.outcomes.items() if each.is_repeated]:
        where = (
            "" if len(repeated) == len(findings.outcomes) else f" at {listed(map(design.title, repeated))}"
        )
        yield f"The seeds change nothing{where}: they repeat one computation, so no deviation is shown."
    redrawn = {cell: facts.follows_seed for cell, facts in design.facts.items()}
    if "encoder" in finals and finals["encoder"].notna().any():
        own = [cell for cell, parts in redrawn.items() if "encoder" in parts]
        pretrained = finals[finals["encoder"].notna()]
        cells = len(pretrained[list(design.axes)].drop_duplicates()) if design.axes else 1
        if not own:
            yield "A cell's seeds share one pretrained encoder."
        elif len(own) >= cells:
            yield "Each seed pretrains an encoder of its own, so the spread covers pretraining too."
        else:
            places = listed(map(design.title, own))
            yield f"A cell's seeds share one pretrained encoder, but each has its own at {places}."
    held_out = {
        cell: " and ".join(each for each in parts if each != "encoder") for cell, parts in redrawn.items()
    }
    for images in filter(None, dict.fromkeys(held_out.values())):
        moved = [cell for cell, each in held_out.items() if each == images]
        where = "" if len(moved) == len(redrawn) else f" at {listed(map(design.title, moved))}"
        yield f"Each seed holds out other {images} data{where}, so the spread covers the split too."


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


PART = Part(
    "Differences",
    sentences=[
        (Place.PROTOCOL, _environments),
        (Place.PROTOCOL, _looks),
        (Place.PROTOCOL, _what_follows_the_seed),
        (Place.WARNING, _twins),
    ],
)
