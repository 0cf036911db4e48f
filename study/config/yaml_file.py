"""Reads YAML as people mean it: `3e-4` is a number, `no` is a word, and a repeated key is an error."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from search_spaces.paths import Place, Tree

from ..errors import StudyError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.BaseLoader):
    """Reads plain values as YAML 1.2 does, without 1.1's yes/no, octal, base 60 and dates."""


for _kind, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]{1,18}",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"^(?:{_pattern})$"), None)

_SCALARS: dict[str, Callable[[str], object]] = {
    "null": lambda text: None,
    "bool": lambda text: text.lower() == "true",
    "int": int,
    "float": float,
    "str": str,
}


def _error(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Builder:
    """Turns nodes into plain values. Aliases are expanded here, so they count towards the limits."""

    def __init__(self) -> None:
        self.lines: dict[Place, int] = {}
        self._values = 0

    def build(self, node: yaml.Node, place: Place, depth: int = 1) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise _error(
                node.start_mark, f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels, aliases included"
            )
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        try:
            return _SCALARS[node.tag.removeprefix(_TAG)](node.value)
        except (KeyError, ValueError):
            raise _error(node.start_mark, f"cannot read {node.value!r} with the tag {node.tag}") from None

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> Tree:
        inherited: Tree = {}
        own: Tree = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _error(key_node.start_mark, "a key must be plain text; put it in quotes")
            key = key_node.value  # as typed: the label 0.20 keeps its zero
            if key_node.tag == _TAG + "merge":
                for source in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _error(key_node.start_mark, "<< takes a mapping")
                    inherited = self.build(source, place, depth) | inherited
                continue
            if key in own:
                first = self.lines[(*place, key)]
                raise _error(
                    key_node.start_mark, f"the key '{key}' is repeated; it first stands on line {first}"
                )
            self.lines[(*place, key)] = key_node.start_mark.line + 1
            own[key] = self.build(value_node, (*place, key), depth)
        return inherited | own


def parse_yaml(content: bytes, source: str) -> tuple[Any, dict[Place, int]]:
    """Returns the document, and the line on which each of its places stands."""
    if len(content) > MAX_BYTES:
        raise StudyError(f"{source}: larger than the limit of {MAX_BYTES // 1024} KiB")
    builder = _Builder()
    try:
        node = yaml.compose(content, _Loader)
        return (builder.build(node, ()) if node else None), builder.lines
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        before, odd_space, _ = content.partition("\N{NO-BREAK SPACE}".encode())
        hint = f"; line {len((before + b'.').splitlines())} has a non-breaking space" if odd_space else ""
        if re.search(rb"[{\[][^\n\"']*\$\{", content):
            hint += "; inside braces or brackets, put a path with ${NAME} in quotes"
        raise StudyError(f"{source}{line}: {_explain(error)}{hint}") from None
    except RecursionError:
        raise StudyError(f"{source}: nested more than {MAX_DEPTH} levels deep") from None
    except yaml.YAMLError as error:
        raise StudyError(
            f"{source}: not readable as text; save it as UTF-8 ({str(error).splitlines()[0]})"
        ) from None


def read_override(text: str, form: str) -> tuple[str, Any]:
    """Returns the path and the value of one `--set`. `form` says what is expected."""
    path, equals, value = text.partition("=")
    if not equals or not all(path.strip().split(".")):
        raise StudyError(f"--set {text}: expected {form}")
    return path.strip(), parse_yaml(value.encode(errors="surrogateescape"), f"--set {path}")[0]


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "a tab stands here; YAML takes only spaces"
    if "mapping values are not allowed" in problem:
        return "unexpected ':'; check the indentation and the line above, and quote text that holds a colon"
    if error.context and error.context_mark:
        return f"{problem} ({error.context}, from line {error.context_mark.line + 1})"
    return problem
