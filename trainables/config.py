"""What every section of a study file has in common."""

import difflib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from .baseline import baseline_of, rows_of

_VARIABLE = re.compile(r"\$(?:\{([^}]+)\}|([A-Za-z_][A-Za-z0-9_]*))")

Settings = dict[str, Any]
"""Settings of a run as a study file spells them: nested, or by dotted paths."""


class InputError(ValueError):
    """A fault in what the user supplied. Its message is shown without a traceback."""


@contextmanager
def refusing(fault: str, remedy: str = "", kinds: Any = Exception) -> Iterator[None]:
    """Turns an error of these kinds into an InputError that gives the fault, its cause and the remedy."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except kinds as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:300]
        raise InputError(f"{fault}: {cause.rstrip('.')}" + (remedy and f". {remedy}")) from None


def file_bytes(file: str | Path) -> bytes:
    with refusing(f"cannot read {file}"):
        return Path(file).read_bytes()


def match_name(typed: object, names: Collection[str]) -> str:
    """Returns the name that `typed` spells, whatever its case and punctuation: `CIFAR-10` is `cifar10`."""
    by_letters = {_letters(name): name for name in names}
    letters = _letters(str(typed))
    if letters in by_letters:
        return by_letters[letters]
    close = difflib.get_close_matches(letters, by_letters, n=1, cutoff=0.5)
    hint = f"; did you mean '{by_letters[close[0]]}'?" if close else ""
    raise InputError(f"{typed!r} is not one of {', '.join(names)}{hint}")


def user_path(typed: str | Path, folder: Path) -> Path:
    """Returns the path that a user typed, with `~`, `$NAME` and `${NAME}` expanded, relative to `folder`.

    A file whose name really holds a `$` is taken as it is.
    """
    as_typed = folder / _with_home(Path(typed))
    named = [part for part in [as_typed, *as_typed.parents] if "$" in part.name]
    if not _VARIABLE.search(str(typed)) or (named and named[0].exists()):
        return as_typed
    return folder / _with_home(Path(_VARIABLE.sub(_value_of_variable, str(typed))))


def _with_home(path: Path) -> Path:
    # Local Ray runs under a home folder of its own, and is told the user's in NOISESTUDY_HOME.
    if path.parts[:1] == ("~",) and (home := os.environ.get("NOISESTUDY_HOME")):
        return Path(home, *path.parts[1:])
    try:
        return path.expanduser()
    except RuntimeError:
        raise InputError(f"{path.parts[0]} is no user's home folder; write ~/ for your own") from None


def _value_of_variable(match: re.Match[str]) -> str:
    name = match[1] or match[2]
    if not name.isidentifier():
        raise InputError(f"{match[0]} cannot be expanded; write a variable as $NAME or ${{NAME}}")
    value = (name == "HOME" and os.environ.get("NOISESTUDY_HOME")) or os.environ.get(name)
    if not value:
        raise InputError(f"the environment variable {name} is not set; export it, or write the path in full")
    return value


def is_stored(info: ValidationInfo) -> bool:
    """Returns whether the settings are a finished run's, which keeps what it was trained with."""
    return bool(info.context and info.context.get("stored"))


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


@lru_cache(maxsize=4096)
def _what_it_takes(section: type[BaseModel], field: str) -> tuple[tuple[str, ...], bool]:
    """Returns the names among which a field chooses, if it does, and whether it takes true and false."""
    annotation = section.model_fields[field].annotation
    options = get_args(annotation)
    is_choice = get_origin(annotation) is Literal and all(isinstance(option, str) for option in options)
    is_section = any(isinstance(each, type) and issubclass(each, BaseModel) for each in options)
    return options if is_choice else (), annotation is Any or bool in (annotation, *options) or is_section


class Config(BaseModel):
    """A frozen section that forbids unknown keys.

    A field with a default needs a row in `baseline.py`. Its docstring becomes its line in docs/reference.md.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def is_given(self, name: str) -> bool:
        """Returns whether a field holds neither its default nor its baseline, so that a user meant it."""
        return getattr(self, name) not in (type(self).model_fields[name].default, baseline_of(self, name))

    @model_validator(mode="before")
    @classmethod
    def _as_it_was_stored(cls, section: Any, info: ValidationInfo) -> Any:
        """Gives stored settings the baseline of a field that they lack, since they ran without it."""
        return rows_of(cls) | section if isinstance(section, dict) and is_stored(info) else section

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        names, takes_flags = _what_it_takes(cls, str(info.field_name))
        if names:
            return match_name(value, names)
        items = value if isinstance(value, list | tuple) else [value]
        if not takes_flags and any(isinstance(item, bool) for item in items):
            raise InputError("true and false are not values for this field")  # pydantic would read 1 and 0
        return value


class WithEpochShares(Config):
    """A section with settings that stretch with the run, such as a warm-up.

    It tells a user who typed a number of epochs for one of them that a share is meant.
    """

    epoch_shares: ClassVar[tuple[str, ...]] = ()  # the names of those settings

    @field_validator("*", mode="wrap")
    @classmethod
    def _explain_shares(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            if info.field_name not in cls.epoch_shares or not problem["type"].startswith("less_than"):
                raise
            raise InputError(
                f"{problem['msg'].removeprefix('Input ')}, not {problem['input']}. It is a share of the "
                "epochs, not a number of them: for 10 of 200 epochs, write 0.05"
            ) from None
