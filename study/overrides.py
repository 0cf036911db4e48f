"""`--set path=value`."""

from typing import Any

from search_spaces.paths import Place, Tree, expand, patched

from .errors import StudyError
from .yaml_file import parse_yaml


def apply_override(document: Tree, override: str) -> Place:
    """Edits `document` in place, and returns the place that it wrote."""
    path, equals, text = override.partition("=")
    parts = path.strip().split(".")
    if not equals or not all(parts):
        raise StudyError(f"--set {override}: expected path=value, such as base.epochs=5")
    value, _ = parse_yaml(text.encode(errors="surrogateescape"), f"--set {path}")
    if parts[0] == "base" and len(parts) > 1 and isinstance(document.get("base"), dict):
        document["base"] = patched(expand("", document["base"]), {".".join(parts[1:]): value})
        return tuple(parts)

    tree: Any = document
    place: Place = ()
    while True:
        key, parts = _next_key(tree, place, parts)
        place = (*place, key)
        if not parts:
            tree[key] = value
            return place
        if not isinstance(tree.get(key), dict):
            is_patch = place[0] == "axes" and len(place) == 4
            spelt_out = expand(key, tree[key]) if is_patch else tree.get(key)
            if isinstance(spelt_out, list):
                raise StudyError(f"--set {override}: {key} is a list; set the whole of it")
            tree[key] = spelt_out if isinstance(spelt_out, dict) else {}
        tree = tree[key]


def _next_key(tree: Tree, place: Place, parts: list[str]) -> tuple[str, list[str]]:
    """Keys may hold dots themselves, as `noise.rate` does under `axes`."""
    for length in range(len(parts), 0, -1):
        if (key := ".".join(parts[:length])) in tree:
            return key, parts[length:]
    takes_paths = place in [("axes",), ("search", "space"), ("table", "baseline")]
    if takes_paths or (place[:1] == ("axes",) and len(place) == 3):
        return ".".join(parts), []
    return parts[0], parts[1:]
