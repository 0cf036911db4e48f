"""Reads and writes nested settings by dotted paths, such as `optim.lr`."""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]
"""Settings as YAML gives them, in nested sections."""
Values = dict[str, Any]
"""Settings as YAML gives them, by their dotted paths."""
Place = tuple[str | int, ...]
"""Where something stands in the study file, as the keys that lead to it."""

MISSING: Any = object()
"""What `read` returns for a path that is not there."""

STAGES = {"pretrain": "pretraining", "features": "features"}
"""The sections that add a stage to a run just by being there, each with its name in a message."""
VIEW_SECTIONS = ("augment", "pretrain.views")
_NO_VIEW = {"pad": 0, "crop_area": 1, "rotation": 0, "flip": False, "jitter": 0, "greyscale": 0, "blur": 0}
_NAMED_BY = {
    "data": "dataset",
    "data.second_test": "dataset",
    "network": "name",
    "method": "name",
    "noise": "kind",
    "optim": "name",
    "pretrain": "objective",
}
_OPTIONAL = ("pretrain", "features", "data.second_test", "noise.outliers")
_OFF = {"none", "off", "no", "false"}
_ON = {"on", "yes", "true"}


class SpaceError(ValueError):
    """A fault in a study file, with the place where it stands."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def letters(name: object) -> str:
    """Returns a name without what people spell in different ways: case, spaces, `_` and `-`."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()


def expand(path: str, value: Any) -> Any:
    """Returns `value` with its shorthands spelt out: `network: convnet4` is `network: {name: convnet4}`."""
    if isinstance(value, Mapping) and path != "noise.map":
        section: Tree = {}
        for key in sorted(value, key=lambda key: str(key).count(".")):
            write(section, str(key), expand(f"{path}.{key}".lstrip("."), value[key]))
        return section
    word = str(value).lower()
    if word in _OFF:
        if path in _OPTIONAL:
            return None
        if path == "noise":
            return {"kind": "none"}
        if path in VIEW_SECTIONS:  # each operation is named, or the data set's defaults would switch it on
            return dict(_NO_VIEW)
    if path == "pretrain" and word in _ON:
        return {}
    if path in (*VIEW_SECTIONS, "features") and word in _ON | {"default"}:
        return {}
    field = _NAMED_BY.get(path.removeprefix("pretrain."))
    return {field: value} if field and isinstance(value, str) else value


def read(tree: Any, path: str) -> Any:
    """Returns the value at `path`, or MISSING."""
    for key in path.split("."):
        if not isinstance(tree, Mapping) or key not in tree:
            return MISSING
        tree = tree[key]
    return tree


def write(tree: Tree, path: str, value: Any) -> None:
    """Sets `path` in place, and makes the sections on the way to it."""
    *sections, last = path.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = copy.deepcopy(value)


def patched(tree: Tree, patch: Mapping[str, Any]) -> Tree:
    """Returns a copy with each path of `patch` replaced. Sections go in before the fields inside them."""
    result = copy.deepcopy(tree)
    for path in sorted(patch, key=lambda path: path.count(".")):
        write(result, path, expand(path, patch[path]))
    return result


def merged(*layers: Mapping[str, Any]) -> Tree:
    """Returns the layers as one tree. Later layers win, field by field."""
    result: Tree = {}
    for layer in layers:
        for key, value in layer.items():
            below = result.get(key)
            is_section = isinstance(value, Mapping) and isinstance(below, Mapping)
            result[key] = merged(result[key], value) if is_section else value
    return result


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each single value with its path. An empty section has none."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key}" if path else key)
    else:
        yield path, value


def stated(path: str, value: Any) -> Values:
    """Returns what `path: value` says, by path: each single value, and `{}` for each empty section."""
    value = expand(path, value)
    if not isinstance(value, Mapping) or not value or path == "noise.map":
        return {path: value}
    return {leaf: said for key in value for leaf, said in stated(f"{path}.{key}", value[key]).items()}


def empty_sections(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yields the path of each section that is typed as `{}`."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from empty_sections(value, f"{prefix}{key}.") if value else [f"{prefix}{key}"]


def sections_around(path: str) -> list[str]:
    """Returns the sections that hold `path`, outermost first: `a` and `a.b` for `a.b.c`."""
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def optional_section(path: str) -> str | None:
    """Returns the section around `path` that a run may lack altogether, if there is one."""
    return next((section for section in sections_around(path) if section in _OPTIONAL), None)


def within(path: str, section: str) -> bool:
    """Returns whether `path` is `section` or lies inside it."""
    return path == section or path.startswith(f"{section}.")


def overlap(first: str, second: str) -> bool:
    """Returns whether one path is the other or lies inside it."""
    return within(first, second) or within(second, first)
