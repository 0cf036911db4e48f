"""Reads the import statements of a plug-in and its modules, and redirects those of the user's own modules.

A relative import in a file that belongs to no package starts from the plug-in's folder. That folder gets
the made-up package name `_folder0`, its parent `_folder1`, and so on.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeGuard

REDIRECT = "__plug_in_import__"
"""The function, in each module's globals, that wraps `importlib.import_module` wherever it is called."""

_NEVER_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def is_reserved(name: str) -> bool:
    """Whether an absolute import of this module never means a file of the user's."""
    top = name.partition(".")[0]
    return top in sys.stdlib_module_names or top in ("trainables", "search_spaces")


def folders_up(name: str) -> int | None:
    """Returns n for the made-up package `_folder<n>`, and None for any other name."""
    found = re.fullmatch(r"_folder(\d+)", name)
    return int(found[1]) if found else None


def _absolute(module: str | None, level: int, package: str) -> str:
    """Returns the full name of what `from ..module import` means in `package`, with `level` dots."""
    if not level:
        return module or ""
    parts = (package or "_folder0").split(".")
    if level <= len(parts):
        base = ".".join(parts[: len(parts) - level + 1])
    elif (up := folders_up(parts[0])) is not None:
        base = f"_folder{up + level - len(parts)}"
    else:
        base = f"_folder{level - 1}"
    return f"{base}.{module}" if module else base


@lru_cache(maxsize=4096)
def imports_of(source: bytes, path: str, package: str) -> tuple[str, ...]:
    """Returns all of the user's that a module may import, inside its functions too. Raises SyntaxError.

    The name `package.*` stands for all modules of a package.
    """
    found = []  # each name, and whether it is relative
    for node in _nodes_that_may_run(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            found += [(alias.name, False) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = _absolute(node.module, node.level, package)
            names = [base, *(f"{base}.{alias.name}" for alias in node.names)]
            found += [(name, node.level > 0) for name in names]
        elif _calls_import_module(node):
            found.append(_import_of_call(node, package))
    return tuple(name for name, is_relative in found if is_relative or not is_reserved(name))


def _nodes_that_may_run(node: ast.AST) -> Iterator[ast.AST]:
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_RUN:
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)


def _calls_import_module(node: ast.AST) -> TypeGuard[ast.Call]:
    if not (isinstance(node, ast.Call) and node.args):
        return False
    return getattr(node.func, "attr", getattr(node.func, "id", None)) == "import_module"


def _import_of_call(call: ast.Call, package: str) -> tuple[str, bool]:
    """A name that is only known at run time may be any module of the package that it starts with."""
    start = argument = call.args[0]
    while isinstance(start, ast.BinOp) or (isinstance(start, ast.JoinedStr) and start.values):
        start = start.left if isinstance(start, ast.BinOp) else start.values[0]
    if not (isinstance(start, ast.Constant) and isinstance(start.value, str)):
        return f"{package}.*", True
    name = start.value if start is argument else re.sub(r"[^.]*$", "*", start.value, count=1)
    level = len(name) - len(name.lstrip("."))
    anchors = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
    if level and anchors and isinstance(anchors[0], ast.Constant):
        return _absolute(name[level:], level, str(anchors[0].value)), False
    return _absolute(name[level:], level, package), level > 0


class Redirection(ast.NodeTransformer):
    """Rewrites a module's imports of the user's own modules, so that they name copies under `namespace`."""

    def __init__(self, namespace: str, package: str, is_own: Callable[[str], bool]) -> None:
        self._namespace = namespace
        self._package = package
        self._is_own = is_own

    def visit_Import(self, node: ast.Import) -> list[ast.Import]:
        aliases = []
        for alias in node.names:
            if not self._is_own(alias.name):
                aliases.append(alias)
                continue
            top = alias.name.partition(".")[0]
            aliases.append(ast.alias(f"{self._namespace}.{alias.name}", alias.asname or top))
            if not alias.asname and top != alias.name:  # `import a.b` loads a.b, but binds a
                aliases.append(ast.alias(f"{self._namespace}.{top}", top))
        return [ast.copy_location(ast.Import([alias]), node) for alias in aliases]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        name = _absolute(node.module, node.level, self._package)
        if node.level or self._is_own(name):
            node.module, node.level = f"{self._namespace}.{name}", 0
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _calls_import_module(node):
            node.func = ast.Call(ast.Name(REDIRECT, ast.Load()), [node.func], [])
        return self.generic_visit(node)
