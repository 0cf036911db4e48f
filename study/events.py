"""What the agenda tells whoever is watching, in this process or in another."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel


class Event(BaseModel):
    what: Literal["started", "ended"]
    kind: Literal["encoders", "runs", "theory"]
    key: str
    title: str
    epochs: int
    flop: float  # of this job
    flop_left: float  # of all that has not ended
    jobs_left: int


class Notice(BaseModel):
    """A line for the user about the cluster."""

    notice: str


Listener = Callable[[Event | Notice], None]
