"""The measures of Xue et al.'s theory, for each encoder."""

from collections.abc import Iterator

from ..facts import Status
from ..findings import Findings
from ..grid import Grid, plain
from . import Part

_TABLES = [  # each with its columns of theory.csv, and its caption
    (
        ["gap", "tail", "alignment", "bias", "variance", "tolerance_symmetric", "tolerance_asymmetric"],
        "The representation matrix, scaled to a largest singular value of 1: the gap after the sub-classes' "
        "singular values, the sum of the rest, and the clean labels' alignment with the top vectors. Then "
        "the ridge probe's bias² and variance, and the share of flips that the theory tolerates.",
    ),
    (
        ["jacobian_images", "jacobian_information", "jacobian_nuisance", "jacobian_kernel"],
        "The Jacobian against the clean labels y, as in Xue et al.'s Table 4: the length of y in the span of "
        "the top singular vectors (information) and of the rest (nuisance), and the norm of JJ'y over that "
        "of JJ' (kernel).",
    ),
]


def _tables(findings: Findings) -> Iterator[Grid]:
    theory = findings.theory
    for columns, words in _TABLES:
        frame = theory.reindex(columns=columns).rename(columns=lambda name: name.rpartition("_")[2])
        if frame.notna().any(axis=None):
            remarks = theory["status"].map(lambda status: "" if status == Status.DONE else f" [{status}]")
            frame.insert(0, "encoder", theory["encoder"] + remarks)
            yield plain(frame, 1, words)


PART = Part(
    "Theory",
    frames=lambda findings: {"theory": findings.theory, "theory_curves": findings.theory_curves},
    tables=_tables,
    stem="theory",
    plots=["theory.spectrum", "theory.ridge_error", "theory.probe_tolerance", "theory.jacobian"],
)
