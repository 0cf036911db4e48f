"""Dotted paths into nested settings."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
Place = tuple[str | int, ...]
"""Where something stands in the study file, as the keys that lead to it."""

_NAMED_BY = {
    "data": "dataset",
    "data.second_test": "dataset",
    "network": "name",
    "method": "name",
    "noise": "kind",
    "optim": "name",
}
_OFF = {"none", "off", "no", "false"}
_ON = {"on", "yes", "true", "simclr"}


class SpaceError(ValueError):
    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def expand(path: str, value: Any) -> Any:
    """Spells out shorthands: `network: convnet4` is `network: {name: convnet4}`."""
    if isinstance(value, Mapping) and path != "noise.map":
        section: Tree = {}
        for key in sorted(value, key=lambda key: str(key).count(".")):
            write(section, str(key), expand(f"{path}.{key}".lstrip("."), value[key]))
        return section
    if path == "pretrain" and str(value).lower() in _OFF | _ON:
        return {} if str(value).lower() in _ON else None
    if path == "noise" and str(value).lower() in _OFF:
        return {"kind": "none"}
    field = _NAMED_BY.get(path.removeprefix("pretrain."))
    return {field: value} if field and isinstance(value, str) else value


def write(tree: Tree, path: str, value: Any) -> None:
    *sections, last = path.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = copy.deepcopy(value)


def patched(tree: Tree, patch: Mapping[str, Any]) -> Tree:
    """A copy in which each path of `patch` is replaced. Sections go in before the fields inside them."""
    result = copy.deepcopy(tree)
    for path in sorted(patch, key=lambda path: path.count(".")):
        write(result, path, expand(path, patch[path]))
    return result


def merged(*layers: Mapping[str, Any]) -> Tree:
    """Later layers win, field by field."""
    result: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            below = result.get(key)
            is_section = isinstance(value, Mapping) and isinstance(below, Mapping)
            result[key] = merged(result[key], value) if is_section else value
    return result


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    else:
        yield path, value


def within(path: str, section: str) -> bool:
    return path == section or path.startswith(f"{section}.")
