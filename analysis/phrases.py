"""Small pieces of text that the report's sentences and tables share."""

import json
import math
from collections.abc import Iterable

_NAMED = 4  # places in one sentence


def counted(number: int, noun: str, plural: str = "") -> str:
    """Returns a number with its noun: "1 epoch", "1,200 epochs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def span(counts: Iterable[int]) -> str:
    """Returns "3", or "3 to 12" where the counts differ. It is blank if there are none."""
    distinct = sorted(set(counts))
    return " to ".join(map("{:,}".format, distinct[:1] + distinct[1:][-1:]))


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.2g} s"


def setting(value: object) -> str:
    """Returns a setting's value as a study file would have it, with a fraction cut to four digits."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "none"
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"
    if isinstance(value, list | dict):
        return json.dumps(value)  # as runs.csv has it
    return value if isinstance(value, str) else str(value).lower()


def percentages(levels: Iterable[float]) -> str:
    """Returns the distinct levels of some intervals, as in "95%" or "95% or 98.33%"."""
    return " or ".join(
        f"{100 * level:.4g}%" if level < 0.9999 else f"{100 * level:.7g}%" for level in sorted(set(levels))
    )


def sentence(text: str) -> str:
    """Returns a user's text on one line and with a final stop, so that another sentence can follow it."""
    text = " ".join(text.split())
    return text if text.endswith((".", "!", "?", "。")) else f"{text}."


def signed(points: float, digits: int = 1) -> str:
    """Returns a difference with its sign. One that rounds to zero has no sign, and NaN is left blank."""
    if math.isnan(points):
        return ""
    text = f"{points:+.{digits}f}"
    return text if float(text) else text[1:]


def bounds(low: float, high: float, digits: int = 1) -> tuple[str, str]:
    """Returns the ends of an interval. One near zero gets more digits, as its sign decides the verdict."""

    def bound(points: float) -> str:
        texts = (signed(points, each) for each in range(digits, digits + 3))
        return next((text for text in texts if float(text)), signed(points, digits))

    return bound(low), bound(high)


def listed(places: Iterable[str], between: str = "; ") -> str:
    """Returns the first few distinct places, and says how many more there are."""
    distinct = list(dict.fromkeys(places))
    rest = [f"and {len(distinct) - _NAMED} more"] if len(distinct) > _NAMED else []
    return between.join(distinct[:_NAMED] + rest)


def wherever(doubt: str, places: Iterable[str]) -> list[str]:
    """Returns a sentence that ends with the places that the doubt applies to, or none if there are none."""
    named = listed(places)
    return [f"{doubt}: {named}."] if named else []


def with_stage(name: str, stage: str) -> str:
    """Returns the name of a cell's search, which says so if it tunes the pretraining."""
    return f"{name} (pretraining)" if stage == "pretrain" else name
