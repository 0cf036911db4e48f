"""Writes review.html, on which a person keeps, relabels or drops images. It needs no server or other file."""

import base64
import hashlib
import json
from pathlib import Path
from typing import NotRequired, TypedDict

from . import rendered

_SCRIPTS = ("review-decisions.js", "review-chart.js", "review.js")  # they run as one


class Shown(TypedDict):
    """An image that the page shows, for a decision or beside another."""

    path: str
    content: str  # its cell in the corrections file
    label: int
    side: str
    picture: str  # a data URI; empty for a vector
    cells: NotRequired[str]  # of a table's row
    original: NotRequired[str]  # a link to its file
    locked: NotRequired[bool]  # a test image, which is only shown
    suggested: NotRequired[int]
    sure: NotRequired[bool]  # whether the suggestion may be accepted unseen
    neighbours: NotRequired[list[int]]


class Offer(TypedDict):
    """A reason to look at an image. `image` and `other` are places in the page's `images`."""

    image: int
    kind: str  # label, random, or a kind of issues.csv
    score: float
    other: NotRequired[int]  # the twin to keep. The page makes one card of it and all that name it


class EarlierRow(TypedDict):
    """A row of the corrections file, which the saved file repeats."""

    path: str
    content: str
    label: int  # negative if the image is dropped
    random: bool
    further: list[str]  # its cells in the user's own columns


class Review(TypedDict):
    """All that the page holds."""

    name: str
    storage: str  # the key under which the browser keeps the progress
    data: str  # changes with any picture, name or given label
    written: float  # when the corrections file was, in milliseconds since 1970
    version: str  # changes with the data, that file and the offers
    has_report: bool  # whether index.html stands beside it
    file: str  # the name of the file that it saves
    advice: str  # what to do with that file
    notes: list[str]
    classes: list[str]
    images: list[Shown]
    offers: list[Offer]
    sample: list[str]  # the paths of the random sample in its order, with those that were checked before
    further_columns: list[str]
    earlier: list[EarlierRow]


def review_page(review: Review) -> str:
    script = "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    return rendered(
        "review.html",
        review=review,
        # Without "<", no name can end the element that holds it.
        content=json.dumps(review, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
