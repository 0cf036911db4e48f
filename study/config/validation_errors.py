"""Turns errors, pydantic's too, into a place and a sentence."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from search_spaces.paths import SpaceError
from trainables.config import InputError

_PLAIN_WORDS = {  # by pydantic's type of error
    **dict.fromkeys(["model_type", "dict_type"], "should be a mapping"),
    **dict.fromkeys(["list_type", "tuple_type"], "should be a list in brackets"),
}


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Gives an error in the settings, which is raised inside the block, this place."""
    try:
        yield
    except (InputError, SpaceError) as error:
        raise SpaceError(place, str(error)) from None


def field_paths(model: type[BaseModel], prefix: str = "") -> list[str]:
    """Returns the dotted path of every section and field of a model."""
    paths = []
    for name, field in model.model_fields.items():
        paths.append(prefix + name)
        for option in (field.annotation, *get_args(field.annotation)):
            if isinstance(option, type) and issubclass(option, BaseModel):
                paths += field_paths(option, f"{prefix}{name}.")
    return paths


def did_you_mean(path: str, known: Collection[str]) -> str:
    """Returns a hint for a misspelt path: a close key in its section, or the same key in another."""
    section, _, key = path.rpartition(".")
    beside = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    key = _SYNONYMS.get(key.lower(), key.lower()) if key.lower() not in beside else key.lower()
    elsewhere = sorted((each for each in known if each.rpartition(".")[2] == key and each != path), key=len)
    close = (
        difflib.get_close_matches(key, beside, n=1, cutoff=0.75)
        or elsewhere
        or difflib.get_close_matches(key, beside, n=1)
        or difflib.get_close_matches(path, known, n=1, cutoff=0.7)
    )
    if close:
        return f"; did you mean '{close[0]}'?"
    return f"; expected one of {', '.join(beside)}" if beside else ""


_SYNONYMS = {
    "learning_rate": "lr",
    "lambda": "lam",
    "wd": "weight_decay",
    "model": "network",
    "type": "kind",
    "depth": "name",
}


def first_problem(error: ValidationError, known: Collection[str]) -> SpaceError:
    """Returns the most useful of pydantic's complaints, with its place and in plain words."""
    # A misspelt key also makes its right spelling go missing, and is the more useful of the two.
    problem: Any = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    place, value = problem["loc"], problem["input"]
    if problem["type"] == "extra_forbidden":
        key = str(place[-1])
        if value is None and key.isdigit():
            return SpaceError(place, "unknown key; write decimals with a point, not a comma")
        if value is None and ":" in key:
            return SpaceError(place, "unknown key; put a space after the colon")
        return SpaceError(place, "unknown key" + did_you_mean(".".join(map(str, place)), known))
    if problem["type"] == "missing":
        return SpaceError(place, "this is required")
    if problem["type"] == "value_error":
        return SpaceError(place, str(problem["ctx"]["error"]))
    message = _PLAIN_WORDS.get(problem["type"], problem["msg"])
    shown = "empty" if value is None else f"{value!r:.60}"
    hint = "; write decimals with a point" if isinstance(value, str) and "," in value else ""
    return SpaceError(place, f"{message.removeprefix('Input ')}, not {shown}{hint}")
