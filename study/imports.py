"""Imports this distribution's other packages, although their names are common words.

A script's own folder comes first on `sys.path`, and it may well hold an `analysis.py`.
"""

import gc
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from .errors import StudyError
from .version import release

_ROOT = Path(__file__).parent.parent
_NEEDED_BY_NAME = ("trainables", "search_spaces")


class _OwnPackages:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(_ROOT)]) if name in _NEEDED_BY_NAME else None


@contextmanager
def own_packages_first() -> Iterator[None]:
    for name in _NEEDED_BY_NAME:
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and Path(origin).parent.resolve() != (_ROOT / name).resolve():
            raise StudyError(
                f"{origin} is already imported as '{name}', a name that noisestudy needs; rename it"
            )
    sys.meta_path.insert(0, _OwnPackages)
    try:
        yield
    finally:
        sys.meta_path.remove(_OwnPackages)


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


def own_analysis() -> ModuleType:
    """Our `analysis`. Where the user has one too, ours is loaded under another name."""
    ours = _ROOT / "analysis" / "__init__.py"
    found = importlib.util.find_spec("analysis")
    if found and found.origin and Path(found.origin).resolve() == ours.resolve():
        return importlib.import_module("analysis")
    alias = "noisestudy_analysis"
    if alias not in sys.modules:
        spec = importlib.util.spec_from_file_location(alias, ours)
        assert spec and spec.loader
        sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[alias])
    return sys.modules[alias]
