"""Whatever sets a cell apart from its rivals. Each remark is a sentence of the protocol, and a footnote."""

from collections import defaultdict
from collections.abc import Iterator

from ..design import Labels
from ..facts import CellFacts
from ..findings import Findings
from ..phrases import counted
from . import Part, Place


def remarks(findings: Findings) -> dict[str, list[Labels]]:
    """Returns the cells that each remark is about. A remark reads on from a cell's name."""
    cells, noted = findings.design.facts, defaultdict(list)
    budgets = {cell: facts.tuned_before.trials if facts.tuned_before else 0 for cell, facts in cells.items()}
    for search in findings.each_search:
        budgets[search.cell] += len(search.trials)
    least = min(filter(None, budgets.values()), default=0)
    for cell, facts in cells.items():
        ensemble = ["reports the ensemble of two networks"] if facts.ensemble else []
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


def _sentences(findings: Findings) -> Iterator[str]:
    design = findings.design
    for note, cells in remarks(findings).items():
        yield f"{design.subject([design.facts[cell].labels for cell in cells])} {note}."


PART = Part("Accuracy", sentences=[(Place.PROTOCOL, _sentences)])
