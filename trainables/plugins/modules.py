"""Finds the user's own modules that a plug-in imports, without running any of them.

A module is the user's own unless it belongs to Python, to noisestudy or to an installed library.
"""

import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from ..config import InputError, file_bytes
from .digest import code_digest
from .imports import folders_up, imports_of, is_reserved
from .tracebacks import blaming

_OUR_COMMON_NAMES = ("study", "analysis")  # a module of the user's may have these names too
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


class Module(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """One module's text, as it was read."""

    name: str
    path: str  # for a package without an __init__.py, where that file would be
    source: bytes
    is_compiled: bool = False

    @property
    def package(self) -> str:
        """The package that its relative imports start from."""
        return self.name if Path(self.path).name == "__init__.py" else self.name.rpartition(".")[0]


class Unit(BaseModel, frozen=True):
    """A plug-in's file with the user's modules that it imports. It is hashed, sent and loaded as a whole."""

    main: Module
    modules: tuple[Module, ...] = ()

    @property
    def digest(self) -> str:
        """A hash of its code, which no comment, layout or path changes."""
        if self.main.is_compiled:
            return hashlib.sha256(self.main.source).hexdigest()[:16]
        return code_digest({"": self.main.source} | {each.name: each.source for each in self.modules})


class _Place(NamedTuple):
    """Where a module is. A package without an __init__.py has no file, and may span several folders."""

    file: Path | None
    folders: Sequence[Path] = ()  # that hold its submodules


def find_unit(file: str, source: bytes, first: Sequence[str], last: Sequence[str]) -> Unit:
    """Looks for the plug-in's modules in the folders `first`, then beside it, then in the folders `last`."""
    search = _Search(Path(file).absolute(), first, last)
    is_package = search.package and Path(file).name == "__init__.py"
    name = search.package if is_package else f"{search.package}._plug_in".lstrip(".")
    main = Module(name=name, path=file, source=source)
    try:
        search.follow_imports(main)
    except SyntaxError as error:
        raise InputError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    return Unit(main=main, modules=tuple(search.modules[name] for name in sorted(search.modules)))


class _Search:
    """Follows imports as Python would if the plug-in were run as a script."""

    def __init__(self, file: Path, first: Sequence[str], last: Sequence[str]) -> None:
        self.modules: dict[str, Module] = {}
        self._file = file
        self._place = cache(self._look_for)
        # A plug-in inside a package may import from that package, by its name or relatively.
        names: list[str] = []
        root = file.parent
        while root.name and "." not in root.name and (root / "__init__.py").is_file():
            names.insert(0, root.name)
            root = root.parent
        self.package, self._root = ".".join(names), root
        self._folders = [Path(each).absolute() for each in (*first, str(file.parent), *last)]

    def follow_imports(self, module: Module) -> None:
        for name in imports_of(module.source, module.path, module.package):
            if name.endswith(".*"):
                self._add_submodules(name.removesuffix(".*"))
            else:
                self._add(name)

    def _add(self, name: str, is_parent: bool = False) -> None:
        """Adds the module with the packages above it. A bare folder counts only if a module in it is used."""
        place = self._place(name)
        if name in self.modules or place is None or not (place.file or is_parent):
            return
        file = place.file or place.folders[0] / "__init__.py"
        self.modules[name] = Module(name=name, path=str(file), source=file_bytes(file) if place.file else b"")
        if parent := name.rpartition(".")[0]:
            self._add(parent, is_parent=True)
        self.follow_imports(self.modules[name])

    def _add_submodules(self, package: str) -> None:
        place = self._place(package)
        for folder in place.folders if place else []:
            for file in [*folder.glob("*.py"), *(each.parent for each in folder.glob("*/__init__.py"))]:
                if file.stem.isidentifier() and not file.stem.startswith("__"):
                    self._add(f"{package}.{file.stem}")

    def _look_for(self, name: str) -> _Place | None:
        parent, _, last = name.rpartition(".")
        if parent:
            above = self._place(parent)
            return _place_in(above.folders, last) if above else None
        beside, folders = self._file.parent, self._folders
        if (up := folders_up(name)) is not None:
            return _Place(None, [beside.joinpath(*[".."] * up)])
        if name and name == self.package.partition(".")[0]:
            return _place_in([self._root], name)
        if not name.isidentifier():
            return None
        if name in _OUR_COMMON_NAMES:
            folders = [folder for folder in folders if not (folder / "trainables").is_dir()]
        place = _place_in(folders, name)
        if name == self._file.stem:  # a plug-in may be named after a library that it imports
            place = _place_in([folder for folder in folders if folder != beside], name) or place
        if place is None:
            return None if name in _OUR_COMMON_NAMES else _editable_place(name)
        homes = {each.parent for each in place.folders or filter(None, [place.file])}
        if beside.name not in _LIBRARY_FOLDERS:
            homes.discard(beside)
        return None if any(map(_holds_libraries, homes)) else place


def _place_in(folders: Sequence[Path], name: str) -> _Place | None:
    """Looks in each folder for a package, then a module. As in Python, bare folders come last of all."""
    bare = []
    for folder in folders:
        # Every key repeats this search, and `os.path` is several times faster than `pathlib`.
        path = f"{folder}/{name}"
        is_folder = os.path.isdir(path)  # noqa: PTH112
        if is_folder and os.path.isfile(f"{path}/__init__.py"):  # noqa: PTH113
            return _Place(Path(path, "__init__.py"), [Path(path)])
        if os.path.isfile(f"{path}.py"):  # noqa: PTH113
            return _Place(Path(f"{path}.py"))
        if is_folder:
            bare.append(Path(path))
    return _Place(None, bare) if bare else None


def own_file(module: str, folder: Path) -> Path | None:
    """Returns the file of a module of the user's own, or None for one of an installed library.

    It looks in `folder` first, and then wherever Python would.
    """
    *packages, last = module.split(".")
    beside = _place_in([folder.joinpath(*packages)], last)
    if beside and beside.file and not is_reserved(module):
        return beside.file
    file = installed_file(module)
    root = file.parents[module.count(".") + (file.name == "__init__.py")]
    return None if is_reserved(module) or file.suffix != ".py" or _holds_libraries(root) else file


def installed_file(module: str) -> Path:
    """Returns the file that Python would import this module from."""
    spec = None
    with blaming(f"{module} failed to load"):
        try:
            spec = importlib.util.find_spec(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):  # then its package lacks some other module
                raise
    if spec is None or not spec.has_location:
        raise InputError(
            f"there is no module {module}, installed or beside the study file. For a file, write "
            f"{module.replace('.', '/')}.py before the colon"
        )
    return Path(str(spec.origin))


def _editable_place(name: str) -> _Place | None:
    """Finds a project that `pip install -e` has linked in through an import hook, not through `sys.path`."""
    for finder in sys.meta_path:
        if finder.__module__.startswith("__editable__") and (spec := finder.find_spec(name, None)):
            folders = [Path(folder) for folder in spec.submodule_search_locations or []]
            return _Place(Path(spec.origin), folders) if spec.origin and spec.origin.endswith(".py") else None
    return None


@cache
def _holds_libraries(folder: Path) -> bool:
    """Whether an installer filled this folder, as with `pip install --target`."""
    return (
        not _LIBRARY_FOLDERS.isdisjoint(folder.parts)
        or folder.is_relative_to(sysconfig.get_path("stdlib"))
        or any(folder.glob("*.dist-info"))
    )
