"""What the report says about the seeds: how their number was chosen, and what varies with them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..contrasts import is_on_planned_measure, looks_of, planned_looks
from ..design import Design, Labels, Looks, by_cell
from ..findings import Findings
from ..metrics import shown
from ..phrases import listed
from ..ranking import rivals
from ..sequential import ALPHA, Verdict
from ..statistics import LEVEL
from . import Part

_MANY_CONTRASTS = 10


def interval_sentences(findings: Findings) -> list[str]:
    """Returns what a table of differences must say about its intervals and verdicts."""
    design, plans = findings.design, looks_of(findings.design)
    sentences = [_what_intervals_cover(findings)]
    if any(len(each["counts"]) > 1 for each in plans):
        promise = "" if design.plan_changes else f", over which they hold at {LEVEL:.0%}"
        sentences.append(f"They are widened for the planned looks{promise}.")
    if _is_one_family(design):
        sentences.append("They are widened for the number of contrasts that the study planned.")
    else:
        sentences.append("They are not widened for the number of comparisons.")
    margins = {each["margin"] for each in plans if is_on_planned_measure(each, design)}
    if limits := " or ".join(f"±{margin:g}" for margin in sorted(filter(None, margins))):
        sentences.append(f"Equivalent means that an interval holds 0 and lies within {limits}.")
    return [*sentences, *_changed_plan(design)]


def _what_intervals_cover(findings: Findings) -> str:
    runs = [each for cell in findings.outcomes.values() for each in cell.evidence.values()]
    if runs and all(each.swings for each in runs):
        return "The intervals cover the spread over seeds and the choice of test data."
    if any(each.swings or each.row for each in runs):
        return (
            "The intervals cover the spread over seeds. Where runs did not record how their score varies "
            "over the test data, they allow only for the least doubt that its size leaves."
        )
    return "The intervals cover the spread over seeds alone, as the runs say nothing of their test data."


def _is_one_family(design: Design) -> bool:
    plans = looks_of(design)
    return design.family or bool(plans and all(each["contrasts"] > 1 for each in plans))


def _changed_plan(design: Design) -> Iterator[str]:
    if design.plan_changes and (design.compared or rivals(design)[1]):
        yield (
            f"The plan was changed after its verdicts could be read ({'; '.join(design.plan_changes)}), so "
            "they are exploratory, and their chance of being false has no bound."
        )


def _opening(findings: Findings) -> Iterator[str]:
    design, contrasts = findings.design, findings.contrasts.values()
    if not any(each.n for each in findings.cells.values()):
        return
    if any(each.seeds_needed for each in contrasts):
        yield (
            "To decide what is undecided, plan a new study with other seeds, or with looks. Seeds that are "
            "added to this one make a false verdict likelier."
        )
    if len(contrasts) > _MANY_CONTRASTS and not _is_one_family(design) and not design.plan_changes:
        yield (
            f"Among {len(contrasts)} comparisons, expect up to {ALPHA * len(contrasts):.1f} false verdicts "
            "by chance. `table.family: true` allows for their number."
        )
    yield from _changed_plan(design)


def _caption(findings: Findings) -> Iterator[str]:
    design = findings.design
    plans = [each for each in looks_of(design) if len(each["counts"]) > 1]
    yield from dict.fromkeys(_how_seeds_were_added(each, design) for each in plans)
    yield from _changed_plan(design)
    if plans:
        yield "Stopping early tends to overstate a difference."
        if len({each.seeds for each in findings.contrasts.values()}) > 1:
            yield "A difference rests on the seeds that both cells have, and a mean on all of its own."
    if not all(is_on_planned_measure(each, design) for each in looks_of(design)):
        yield (
            "The seeds were not planned for what this table shows. Its verdicts are exploratory: they allow "
            "for the looks, but not for the choice of what to show."
        )
    elif plans and not all(
        planned_looks(cell, design.baseline_of(cell), design) for cell in findings.contrasts
    ):
        yield "Some of these contrasts were not planned. Their intervals still allow for the looks."
    yield from _what_follows_the_seed(findings)


def _how_seeds_were_added(looks: Looks, design: Design) -> str:
    *earlier, last = looks["counts"]
    planned = shown(looks["metric"], looks["measure"])
    score = " ".join(
        filter(None, [planned.name.replace("Test", "test").replace("Top", "top"), planned.epoch])
    )
    family = (
        f"in any of the {looks['contrasts']} contrasts" if looks["contrasts"] > 1 else "for each contrast"
    )
    promise = "" if design.plan_changes else f"; the chance of a false one is at most {ALPHA:.0%} {family}"
    return (
        f"Seeds were added, at looks after {', '.join(map(str, earlier))} and {last}, only while a cell's "
        f"difference in {score} had no verdict{promise}."
    )


def _what_follows_the_seed(findings: Findings) -> Iterator[str]:
    design, finals = findings.design, findings.runs[findings.runs["role"] == "final"]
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


def _cautions(findings: Findings) -> Iterator[str]:
    withheld = [cell for cell, each in findings.contrasts.items() if each.withheld]
    if withheld:
        yield (
            f"A contrast is left {Verdict.UNDECIDED} where its interval favours a cell that diverged on some "
            f"seeds, which the interval leaves out: {listed(map(findings.design.title, withheld))}."
        )
    if twins := [" and ".join(map(findings.design.title, pair)) for pair in _identical_cells(findings)]:
        yield (
            "Two cells gave identical results with every seed, so the settings in which they differ had no "
            f"effect: {listed(twins)}."
        )


def _identical_cells(findings: Findings) -> Iterator[tuple[Labels, Labels]]:
    """Yields the pairs of cells that trained runs of their own, and got the same numbers in all."""
    outcomes, alike = findings.outcomes, defaultdict(list)
    for cell, each in outcomes.items():
        if each.scores and (digest := each.evidence[min(each.scores)].digest):
            alike[digest].append(cell)
    pairs = [pair for cells in alike.values() for pair in pairwise(cells)]
    runs = by_cell(findings.runs[findings.runs["role"] == "final"], findings.design) if pairs else {}
    for pair in pairs:
        one, other = (outcomes[cell].evidence for cell in pair)
        is_equal = all(one[seed].digest == other[seed].digest for seed in one.keys() & other.keys())
        if is_equal and set(runs[pair[0]]["key"]).isdisjoint(runs[pair[1]]["key"]):
            yield pair


PART = Part(opening=_opening, caption=_caption, cautions=_cautions)
