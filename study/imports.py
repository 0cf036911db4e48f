"""Imports this distribution's other packages, although their names are common words.

A script's own folder comes first on `sys.path`, and it may well hold an `analysis.py`.
"""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from .errors import StudyError
from .version import release

_ROOT = Path(__file__).parent.parent


def own_packages_first() -> None:
    """Loads those of our packages that are needed by their names, if a module of the user's hides them."""
    for name in ("trainables", "search_spaces"):
        if _is_hidden(name):
            if theirs := sys.modules.get(name):
                raise StudyError(f"{theirs} is imported under a name that noisestudy needs; rename it")
            _load(name, alias=name)


def own_analysis() -> ModuleType:
    """Our `analysis`. Where the user has one too, ours is loaded under another name."""
    if _is_hidden("analysis"):
        return sys.modules.get("noisestudy_analysis") or _load("analysis", alias="noisestudy_analysis")
    return importlib.import_module("analysis")


def _is_hidden(name: str) -> bool:
    found = importlib.util.find_spec(name)
    return not (found and found.origin and Path(found.origin).parent.resolve() == (_ROOT / name).resolve())


def _load(name: str, alias: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(alias, _ROOT / name / "__init__.py")
    assert spec and spec.loader
    sys.modules[alias] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Pauses the garbage collector, which would spend a third of torch's import walking the new objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # leaves them in the oldest generation, which is seldom walked
        if was_enabled:
            gc.enable()


@cache
def shared_versions() -> dict[str, str]:
    """Returns the versions that every node of a cluster must have, without a build's mark such as +cpu.

    A library's next release may compute otherwise, or rename the weights that another node has stored.
    """
    libraries = ("ray", "torch", "transformers", "timm")
    return {"noisestudy": release(), **{name: version(name).partition("+")[0] for name in libraries}}
