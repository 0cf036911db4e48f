"""What every section of a study file has in common."""

import difflib
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


class InputError(ValueError):
    """A fault in what the user supplied. Its message is shown without a traceback."""


def match_name(typed: object, names: Collection[str]) -> str:
    """The name that `typed` spells, whatever its case and punctuation: `CIFAR-10` is `cifar10`."""
    by_letters = {_letters(name): name for name in names}
    letters = _letters(str(typed))
    if letters in by_letters:
        return by_letters[letters]
    close = difflib.get_close_matches(letters, by_letters, n=1, cutoff=0.5)
    hint = f"; did you mean '{by_letters[close[0]]}'?" if close else ""
    raise InputError(f"{typed!r} is not one of {', '.join(names)}{hint}")


def user_path(typed: str | Path, folder: Path) -> Path:
    """Local Ray runs under a home folder of its own, and is told the user's in NOISESTUDY_HOME."""
    path, home = Path(typed), os.environ.get("NOISESTUDY_HOME")
    return Path(home, *path.parts[1:]) if home and path.parts[:1] == ("~",) else folder / path.expanduser()


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


class Config(BaseModel):
    """A frozen section that forbids unknown keys.

    Stored keys leave out fields at their default, so that a new field changes no old key. A released
    default must therefore never change. Each field's docstring becomes its line in docs/reference.md.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        options = get_args(annotation)
        if get_origin(annotation) is Literal and all(isinstance(option, str) for option in options):
            return match_name(value, options)
        is_section = any(isinstance(each, type) and issubclass(each, BaseModel) for each in options)
        takes_flags = annotation is Any or bool in (annotation, *options) or is_section
        items = value if isinstance(value, list | tuple) else [value]
        if not takes_flags and any(isinstance(item, bool) for item in items):
            raise InputError("true and false are not values for this field")  # pydantic would read 1 and 0
        return value
