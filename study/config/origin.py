"""Where a study comes from: a file, a recipe, or a mapping that a program gives."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from search_spaces.paths import Place, SpaceError, Tree
from trainables.config import InputError
from trainables.sources.in_memory import reference_to
from trainables.sources.npz import known_name

from .. import recipes
from ..errors import StudyError
from .spec import MAX_RUNS
from .yaml_file import MAX_BYTES

StudySource = str | os.PathLike[str] | Mapping[str, Any]


class StudyText(NamedTuple):
    content: bytes
    name: str  # for messages
    folder: Path  # what its paths are relative to
    lasting_name: str  # for the store: the file's absolute path, or "recipe NAME"; empty for a mapping


@dataclass(frozen=True)
class Locator:
    """Finds where a place of the study was typed."""

    name: str = "study"
    lines: dict[Place, int] = field(default_factory=dict)  # a mapping has none
    edited: list[Place] = field(default_factory=list)  # by --set

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a SpaceError into a StudyError that starts with the file, the line and the path."""
        try:
            yield
        except SpaceError as error:
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.place)
            raise StudyError(f"{self.name}{self._line(error.place)}: {path.lstrip('.')}: {error}") from None

    def _line(self, place: Place) -> str:
        """Returns the line of `place`, or of the nearest section around it that was typed."""
        if any(place[: len(each)] == each or each[: len(place)] == place for each in self.edited):
            return " with --set"
        by_path = {".".join(map(str, each)): line for each, line in self.lines.items()}
        paths = (".".join(map(str, place[:length])) for length in range(len(place), -1, -1))
        return next((f":{by_path[path]}" for path in paths if path in by_path), "")


def read_source(source: StudySource) -> StudyText:
    if isinstance(source, Mapping):
        try:
            plain = _without_arrays(source, (), _data_settings(source.get("base"), ()))
            text = json.dumps(plain, default=_plain, ensure_ascii=False)
            return StudyText(text.encode(), "study", Path.cwd(), "")
        except (TypeError, ValueError, RecursionError, OSError) as error:
            raise StudyError(f"study: {error}") from None
    path = Path(source).expanduser()
    if not path.is_file() and str(source).lower() in recipes.names():
        name = f"recipe {source}"
        return StudyText(recipes.text(str(source)).encode(), name, Path.cwd(), name.lower())
    try:
        with path.open("rb") as file:
            return StudyText(
                file.read(MAX_BYTES + 1), str(source), path.absolute().parent, str(path.resolve())
            )
    except OSError as error:
        raise StudyError(
            f"cannot read {source}: {error.strerror}. {recipes.suggestion(str(source))}"
        ) from None


def _plain(value: Any) -> Any:
    """Converts for JSON the paths, ranges and NumPy values that a program may put in a mapping."""
    if isinstance(value, range | Mapping):
        return list(value[: MAX_RUNS + 1]) if isinstance(value, range) else dict(value)
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _without_arrays(value: Any, path: tuple[str, ...], data: Tree) -> Any:
    """Puts a reference in place of each array of `dataset: arrays`, so that the rest can be text.

    `data` has the settings of the data that are in force at `path`.
    """
    if isinstance(value, Mapping):
        data = data | _data_settings(value, path)
        return {
            key: _without_arrays(inner, (*path, *str(key).split(".")), data) for key, inner in value.items()
        }
    is_list = isinstance(value, list | tuple)
    is_axis = is_list and len(path) == 3 and path[0] == "axes" and any(map(_is_array, value))
    is_for_arrays = path[-2:-1] == ("data",) and str(data.get("dataset", "arrays")).lower() == "arrays"
    if is_for_arrays and not is_axis and (_is_array(value) or is_list or isinstance(value, range)):
        if name := known_name(path[-1]):
            return reference_to(name, value, data.get("x"))
        if len(getattr(value, "shape", ())) > 1:
            raise InputError(f"{path[-1]} is no name of an array; the inputs are x, and their labels y")
    return [_without_arrays(each, path, data) for each in value] if is_list else value


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _data_settings(section: Any, path: tuple[str, ...]) -> Tree:
    """Returns what a section sets below `data`, whether its keys are nested or dotted."""
    found: Tree = {}
    for key, value in section.items() if isinstance(section, Mapping) else ():
        inner = (*path, *str(key).split("."))
        if inner[-2:-1] == ("data",):
            found[known_name(inner[-1]) or inner[-1]] = value
        elif inner[-1] == "data" and path != ("axes",):
            found |= {"dataset": value} if isinstance(value, str) else _data_settings(value, inner)
    return found
