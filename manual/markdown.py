"""Tables, intervals and verdicts, as the manual writes them."""

from collections.abc import Iterable, Sequence

from analysis.phrases import signed
from analysis.sequential import Contrast, Verdict
from analysis.statistics import Difference


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def interval(gain: Difference, digits: int = 1) -> str:
    """A bound that rounds to 0 keeps its sign, which decides the verdict."""
    return f"{signed(gain.difference, digits)} [{gain.low:+.{digits}f}, {gain.high:+.{digits}f}]"


def verdict(contrast: Contrast) -> str:
    """Returns the verdict. The kept studies are over, so a look that lacks its seeds decides nothing."""
    is_undecided = contrast.verdict in (Verdict.UNDECIDED, Verdict.OPEN)
    return "undecided" if is_undecided else f"**{contrast.verdict}**"
