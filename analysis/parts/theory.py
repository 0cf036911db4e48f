"""The measures of Xue et al.'s theory, for each encoder."""

import pandas as pd

from ..findings import Findings
from ..grid import plain
from ..outcomes import Status
from . import Part, Table


def _tables(findings: Findings) -> list[Table]:
    theory = findings.theory
    if theory.empty:
        return []
    parts = {
        "The representation matrix, scaled to a largest singular value of 1: the gap after the sub-classes' "
        "singular values, the sum of the rest, and the clean labels' alignment with the top vectors. Then "
        "the ridge probe's bias² and variance, and the share of flips that the theory tolerates.": {
            name: name.removeprefix("tolerance_")
            for name in [
                "gap",
                "tail",
                "alignment",
                "bias",
                "variance",
                "tolerance_symmetric",
                "tolerance_asymmetric",
            ]
        },
        "The Jacobian against the clean labels y, as in Xue et al.'s Table 4: the length of y in the span of "
        "the top singular vectors (information) and of the rest (nuisance), and the norm of JJ'y over that "
        "of JJ' (kernel).": {
            f"jacobian_{name}": name for name in ["images", "information", "nuisance", "kernel"]
        },
    }
    names = theory["encoder"] + theory["status"].map(
        lambda status: "" if status == Status.DONE else f" [{status}]"
    )
    shown = {
        words: theory.reindex(columns=list(columns)).rename(columns=columns)
        for words, columns in parts.items()
    }
    return [
        Table("Theory", plain(pd.concat([names.rename("encoder"), frame], axis=1), 1, words), "theory")
        for words, frame in shown.items()
        if frame.notna().any(axis=None)
    ]


PART = Part(
    frames=lambda findings: {"theory": findings.theory, "theory_curves": findings.theory_curves},
    tables=_tables,
    plots={"Theory": ["theory.spectrum", "theory.ridge_error", "theory.probe_tolerance", "theory.jacobian"]},
)
