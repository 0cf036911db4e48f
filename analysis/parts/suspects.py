"""What `suspects` found: the wrong labels by class, and the classes that are confused."""

from collections.abc import Iterator

import pandas as pd

from ..findings import Findings
from ..grid import Grid, worded
from . import Part, Place

_TABLES = {  # by stem: the most rows to show, the columns that label a row, and the caption
    "suspects_by_class": (
        30,
        1,
        "Wrong labels by given label, estimated without true labels, and the class that they most often "
        "belong to.",
    ),
    "suspects_confused": (
        10,
        2,
        "The estimated number of images that have one class's label, but belong to another.",
    ),
    "annotators": (10, 1, "The annotators' votes and estimated accuracy, the least accurate first."),
}


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    return findings.suspects.frames() if findings.suspects else {}


def _tables(findings: Findings) -> Iterator[Grid]:
    for stem, frame in _frames(findings).items():
        if stem in _TABLES and len(frame):
            shown, stubs, words = _TABLES[stem]
            if len(frame) > shown:
                words += f" These are the first {shown} rows of {stem}.csv."
            yield worded(frame.head(shown), stubs, words)


PART = Part(
    "Labels",
    sentences=[(Place.WARNING, lambda findings: findings.suspects.cautions() if findings.suspects else [])],
    frames=_frames,
    tables=_tables,
)
