"""Hashes what Python code does, whatever its comments and layout, and whichever Python reads it.

It walks the syntax tree itself, because the tokens and the text of `ast.dump` differ between Pythons.
Docstrings count as comments, unless the code reads them.
"""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache

_OF_SPELLING = ("kind", "type_comment", "type_ignores")  # fields of nodes; `kind` is the u of u"text"
_OF_NAMES = ("id", "attr", "name", "value")  # the fields in which code can name an attribute


def code_digest(sources: Mapping[str, bytes]) -> str:
    """Returns a digest of these modules' code, given by their names. Raises SyntaxError."""
    reads_docstrings = any(map(_reads_docstrings, sources.values()))
    return _hash(
        ascii([(name, _module_digest(source, reads_docstrings)) for name, source in sources.items()])
    )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@lru_cache(maxsize=4096)
def _reads_docstrings(source: bytes) -> bool:
    names = (getattr(node, field, None) for node in ast.walk(ast.parse(source)) for field in _OF_NAMES)
    return any(name in ("__doc__", "getdoc") for name in names if isinstance(name, str))


@lru_cache(maxsize=4096)
def _module_digest(source: bytes, with_docstrings: bool) -> str:
    """Hashes the tree, node by node. It does not recurse, since a long sum is a deep tree."""
    words: list[str] = []
    waiting: list[object] = [ast.parse(source)]
    while waiting:
        item = waiting.pop()
        if isinstance(item, ast.AST):
            fields = dict(_fields(item))
            words.append(f"{type(item).__name__}({','.join(fields)})")
            waiting += fields.values()
        elif isinstance(item, list):
            items = [each for each in item if with_docstrings or not _is_docstring(each)]
            words.append(f"[{len(items)}]")
            waiting += items
        else:
            words.append(hex(item) if type(item) is int else ascii(item))  # `hex` has no limit of length
    return _hash(" ".join(words))


def _fields(node: ast.AST) -> Iterator[tuple[str, object]]:
    """Yields the fields that say something. Those that a later Python adds are empty for older syntax."""
    for name, value in sorted(ast.iter_fields(node)):
        if isinstance(node, ast.JoinedStr) or name == "format_spec":
            value = _pieces(value if isinstance(value, list) else getattr(value, "values", [value]))
        # A body counts even if empty, so that a module's first docstring changes nothing.
        if name == "body" or (name not in _OF_SPELLING and value not in (None, [])):
            yield name, value


def _pieces(parts: list[ast.expr | None]) -> list[object]:
    """Returns the parts of an f-string with its literal text joined, as Pythons split that differently."""
    pieces: list[object] = []
    for part in filter(None, parts):
        piece = part.value if isinstance(part, ast.Constant) else part
        if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return [piece for piece in pieces if piece != ""]


def _is_docstring(node: object) -> bool:
    return (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and type(node.value.value) is str
    )
