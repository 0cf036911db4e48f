"""Lifts the arrays out of a study that a program gives as a mapping, so that the rest can be text."""

from collections.abc import Mapping
from typing import Any

from trainables.config import InputError
from trainables.sources.in_memory import reference_to
from trainables.sources.npz import known_name


def without_arrays(study: Mapping[str, Any]) -> Any:
    """Returns the study with a reference in place of each array of `dataset: arrays`."""
    return _lifted(study, (), _data_settings(study.get("base"), ()))


def _lifted(value: Any, path: tuple[str, ...], data: dict[str, Any]) -> Any:
    """`data` has the settings of the data that are in force here."""
    if isinstance(value, Mapping):
        data = data | _data_settings(value, path)
        return {key: _lifted(inner, (*path, *str(key).split(".")), data) for key, inner in value.items()}
    is_list = isinstance(value, list | tuple)
    is_axis = is_list and len(path) == 3 and path[0] == "axes" and any(map(_is_array, value))
    is_for_arrays = path[-2:-1] == ("data",) and str(data.get("dataset", "arrays")).lower() == "arrays"
    if is_for_arrays and not is_axis and (_is_array(value) or is_list or isinstance(value, range)):
        if name := known_name(path[-1]):
            return reference_to(name, value, data.get("x"))
        if len(getattr(value, "shape", ())) > 1:
            raise InputError(f"{path[-1]} is no name of an array; the inputs are x, and their labels y")
    return [_lifted(each, path, data) for each in value] if is_list else value


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def _data_settings(section: Any, path: tuple[str, ...]) -> dict[str, Any]:
    """Returns what a section sets below `data`, whether its keys are nested or dotted."""
    found: dict[str, Any] = {}
    for key, value in section.items() if isinstance(section, Mapping) else ():
        inner = (*path, *str(key).split("."))
        if inner[-2:-1] == ("data",):
            found[known_name(inner[-1]) or inner[-1]] = value
        elif inner[-1] == "data" and path != ("axes",):
            found |= {"dataset": value} if isinstance(value, str) else _data_settings(value, inner)
    return found
