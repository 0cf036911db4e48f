"""How the commands print results and warnings."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from ..results.report import StudyResult


def time_unit(seconds: float) -> tuple[int, str]:
    """Returns the unit that suits a time: its seconds, and its name."""
    return (60, "minutes") if seconds < 5400 else (3600, "hours")


def print_columns(header: list[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, *([str(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print_safely("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)


def show(result: "StudyResult") -> None:
    warn(result.warnings)
    print_safely(f"\n{result.text}\nReport: {result.report}")


def print_safely(text: str) -> None:
    """Prints a question mark for each character that the terminal cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    typer.echo(text.encode(encoding, "replace").decode(encoding))
