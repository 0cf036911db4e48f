"""The form of `seeds` that plans looks, in place of listing the seeds."""

from itertools import pairwise
from typing import Any

from pydantic import Field, ValidationError, field_validator

from trainables.config import Config, InputError

MAX_LOOKS = 20
MAX_SEEDS = 10_000


class LooksSpec(Config):
    """Adds the seeds 0, 1, 2, ... in stages, and only to cells whose difference from the baseline is open."""

    looks: list[int] = Field(min_length=1, max_length=MAX_LOOKS)
    """How many seeds a cell has at each look, as in `[3, 6, 12]`. It needs `table.baseline`."""
    margin: float | None = Field(None, gt=0)
    """A difference too small to matter, in points. Without it no cell is `equivalent` to the baseline."""
    family: bool = False
    """The same as `table.family`."""

    @field_validator("looks", mode="before")
    @classmethod
    def _is_a_list(cls, looks: Any) -> Any:
        if not isinstance(looks, list | tuple):  # `looks: 3` could mean three looks or three seeds
            raise InputError(
                f"expected the seeds at each look, in brackets, such as [3, 6, 12], not {looks!r}"
            )
        return looks

    @field_validator("looks")
    @classmethod
    def _rise(cls, looks: list[int]) -> list[int]:
        if looks[0] < 2:
            raise InputError("these are counts of seeds, and an interval needs 2 or more, as in [3, 6, 12]")
        if any(earlier >= later for earlier, later in pairwise(looks)):
            raise InputError("each look counts all seeds so far, so the counts must rise, as in [3, 6, 12]")
        if looks[-1] > MAX_SEEDS:
            raise InputError(f"{looks[-1]:,} seeds; the limit is {MAX_SEEDS:,}")
        return looks


def seeds_of_looks(section: dict[str, Any]) -> list[int]:
    """Returns every seed that the looks may ask for. A faulty section is reported where it is a field."""
    try:
        return list(range(LooksSpec.model_validate(section).looks[-1]))
    except ValidationError:
        return [0]
