"""Tables of text that is Markdown already."""

from collections.abc import Iterable, Sequence

from analysis.statistics import Difference


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def interval(gain: Difference, digits: int = 1) -> str:
    mean, low, high = (f"{value:+z.{digits}f}" for value in gain[1:])
    return f"{mean} [{low}, {high}]"
