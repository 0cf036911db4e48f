"""The report's subjects. Each module sets `PART` to what it adds, and is listed in `analysis.report`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import pandas as pd

from ..findings import Findings
from ..grid import Grid

Sentences = Callable[[Findings], Iterable[str]]
"""Gives whole sentences, each with its full stop. They are plain text: every format escapes them."""


def labelled(frame: pd.DataFrame, labels: Iterable[Sequence[str]], axes: Iterable[str]) -> pd.DataFrame:
    """Puts each line's labels before its columns. An axis that has a column's name becomes `axis/NAME`."""
    names = [f"axis/{axis}" if axis in frame else axis for axis in axes]
    return pd.concat([pd.DataFrame(list(labels), frame.index, names), frame], axis=1)


class Place(Enum):
    """Where a sentence goes."""

    FINDINGS = auto()  # with which the terminal and the page open
    CAPTION = auto()  # how to read the main table
    PROTOCOL = auto()  # how the study was run, which a paper tells apart from the table
    WARNING = auto()  # a reason to doubt the table


class Part(NamedTuple):
    """What one subject adds to a report. Each function gives nothing where the study lacks the subject."""

    section: str  # of the page, for its tables and plots
    sentences: Sequence[tuple[Place, Sentences]] = ()
    frames: Callable[[Findings], Mapping[str, pd.DataFrame]] = lambda findings: {}  # CSV files, by stem
    tables: Callable[[Findings], Iterable[Grid]] = lambda findings: []
    stem: str = ""  # if given, the tables are also written to STEM.md and STEM.tex
    # Each as "module.function" of `analysis.plots`. They are named, as Matplotlib loads slowly.
    # The function's name is the stem of the figure's files, and its docstring the caption.
    plots: Sequence[str] = ()
