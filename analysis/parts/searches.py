"""Where each search's winner lies in its space, and what a random search gains from its budget."""

from collections.abc import Iterator

from ..findings import Findings
from ..phrases import listed
from ..searches.budget import expected_best, lacks_curve_for_asha
from ..searches.edges import winners_at_edges
from . import Part


def _cautions(findings: Findings) -> Iterator[str]:
    if places := list(winners_at_edges(findings.runs, findings.design)):
        yield (
            "A winner lies at the edge of its range, and the scores rise towards it, so a better value may "
            f"lie beyond. Widen the range, and set search.keep to keep the trials so far: {listed(places)}."
        )
    if lacks_curve_for_asha(findings.runs, findings.design):
        yield (
            "The expected best score for each budget is not given where ASHA may stop trials, since it "
            "needs each one's final score. Set search.asha to null for it."
        )


PART = Part(
    cautions=_cautions,
    frames=lambda findings: {"expected_best": expected_best(findings.runs, findings.design)},
    plots={
        "Searches": [
            "search_space.search_settings",
            "search_space.parallel_coordinates",
            "search_space.expected_best",
        ]
    },
)
