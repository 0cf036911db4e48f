"""What a running study tells whoever is watching it, in this process or in another."""

from collections.abc import Callable
from typing import NamedTuple

from ..store.records import Result


class Event(NamedTuple):
    """A job has started or ended."""

    result: Result | None  # once it has ended
    kind: str
    key: str
    title: str
    epochs: int  # for embedding, the equal steps in which it reports progress
    images: int  # that it embeds
    flop: float  # of this job
    flop_left: float  # of all that has not ended
    jobs_left: int
    tunes: str  # if it is a trial, the title of its search
    best: str  # that search's best trial so far, in words


class Notice(NamedTuple):
    """A line for the user about the cluster, a fault or a wait."""

    notice: str
    is_wait: bool = False  # it stands in for the jobs' progress, until an empty one follows


Listener = Callable[[Event | Notice], None]
