"""A claim's verdict, in the words of docs/results.md."""

from typing import NamedTuple

from analysis.sequential import Contrast, Verdict

from .markdown import interval


class Judged(NamedTuple):
    """A claim in words, and the contrast that decides it."""

    words: str
    contrast: Contrast


def gain_in_words(contrast: Contrast, digits: int = 1) -> str:
    return interval(contrast, digits)


def verdict_in_words(contrast: Contrast) -> str:
    """Returns the verdict. The kept studies are over, so a look that lacks its seeds decides nothing."""
    is_undecided = contrast.verdict in (Verdict.UNDECIDED, Verdict.OPEN)
    return "undecided" if is_undecided else f"**{contrast.verdict}**"
