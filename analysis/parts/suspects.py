"""What `suspects` found: the wrong labels by class, and the classes that are confused."""

from collections.abc import Iterator

import pandas as pd

from ..findings import Findings
from ..grid import Grid, worded
from . import Part, Place

_MOST_ROWS = 30
_CAPTIONS = {  # by stem
    "suspects_by_class": "Wrong labels by given label, estimated without true labels, and the class that "
    "they most often belong to.",
    "suspects_confused": "The estimated number of images that have one class's label, but belong to another.",
    "annotators": "The annotators' votes and estimated accuracy, the least accurate first.",
}


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    return findings.suspects.frames() if findings.suspects else {}


def _tables(findings: Findings) -> Iterator[Grid]:
    for stem, frame in _frames(findings).items():
        if stem in _CAPTIONS and len(frame):
            rest = f" These are the first {_MOST_ROWS} rows of {stem}.csv." if len(frame) > _MOST_ROWS else ""
            yield worded(frame.head(_MOST_ROWS), 2 if "likely_class" in frame else 1, _CAPTIONS[stem] + rest)


PART = Part(
    "Labels",
    sentences=[(Place.WARNING, lambda findings: findings.suspects.cautions() if findings.suspects else [])],
    frames=_frames,
    tables=_tables,
)
