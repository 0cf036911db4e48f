"""Loads plug-ins, which a study names as `file.py:name` or `package.module:name`. It knows no kind of them.

A plug-in and the user's modules that it imports form a unit. Each version of a unit is compiled from the very
bytes that are hashed, under a package name of its own. So stale code never runs under a new key, a worker
needs none of the files, and two plug-ins can each have a `utils.py`.

A module of an installed library is hashed in the same way, but is imported as usual and is never sent.
"""

import ast
import hashlib
import importlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ..config import InputError, file_bytes, user_path
from .imports import REDIRECT, Redirection, is_reserved
from .modules import Module, Unit, find_unit, installed_file, own_file
from .tracebacks import NAMESPACE, blaming, described, installed_modules

_PACKED = ".modules.json"  # after a plug-in's path, names the packed unit that is sent along with it
ENDINGS = ("", _PACKED)
"""What follows a plug-in's path in the names of its `packed` files."""
_MAX_PATH_CHANGES = 5

_pinned: dict[str, Unit] = {}  # by a plug-in's file
_digests_in_keys: dict[str, str] = {}
# By a plug-in's file and text: the folders that it adds to `sys.path`, and those that were there before.
_import_paths: dict[tuple[str, bytes], tuple[list[str], list[str]]] = {}
_added_by_plugins: set[str] = set()


def is_plugin(name: str) -> bool:
    return ":" in name


def is_module(source: str) -> bool:
    """Whether what stands before the colon is a module's name, and not a file's."""
    return not source.endswith(".py") and all(part.isidentifier() for part in source.split("."))


def absolute_name(name: str, folder: Path) -> str:
    """Returns a typed name as the other functions take it: with an absolute path, or an installed module.

    A file's path is relative to `folder`. A module of the user's own is replaced by its file.
    """
    file, _, attribute = name.rpartition(":")
    if is_module(file) and not (folder / file).is_file():
        own = own_file(file, folder)
        return f"{own.absolute()}:{attribute}" if own else name
    return f"{user_path(file, folder).absolute()}:{attribute}"


def shown(name: str) -> str:
    """Returns the name without its folders, for a report or a message."""
    file, _, attribute = name.rpartition(":")
    path = Path(file)
    return f"{path.parent.name if path.name == '__init__.py' else path.name}:{attribute}"


def find_function(name: str) -> Callable[..., Any]:
    """Runs the file of `file.py:name` as it now stands, and returns its function or class `name`."""
    file, _, attribute = name.rpartition(":")
    module = _load(file)[1]
    if callable(function := getattr(module, attribute, None)):
        return function
    own = [key for key, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
    has = f"; it has {', '.join(own)}" if own else ""
    raise InputError(f"{file} has no function or class called {attribute!r}{has}")


@contextmanager
def run_afresh(name: str) -> Iterator[Callable[..., Any]]:
    """Yields the function from a new copy of its unit, whose top level reads its files again."""
    file, _, attribute = name.rpartition(":")
    importer = _Importer(unit_of(name), copy=uuid.uuid4().hex)
    try:
        yield find_function(name) if is_module(file) else getattr(importer.run(), attribute)
    finally:
        importer.withdraw()


def unit_of(name: str) -> Unit:
    return _load(name.rpartition(":")[0])[0]


def version(name: str) -> str:
    """Returns what stands for `file.py:name` in a key: the name and a digest of the unit's code."""
    digest = unit_of(name).digest
    return f"{name.rpartition(':')[2]}@{_digests_in_keys.get(digest, digest)}"


def use_digests(digests: Mapping[str, str]) -> None:
    """Makes `version` replace these digests by those under which the store in use knows the same code."""
    _digests_in_keys.clear()
    _digests_in_keys.update(digests)


def sources(names: Iterable[str]) -> dict[str, Unit]:
    """Returns, by their files, the units that let another machine load these plug-ins."""
    files = {name.rpartition(":")[0] for name in names}
    return {file: _load(file)[0] for file in files if not is_module(file)}


def packed(unit: Unit) -> dict[str, bytes]:
    """Returns, by ending, the files that stand for a unit when they lie side by side in any folder.

    They are the plug-in's own file and, if it imports modules of the user's, one more that packs them.
    """
    return {"": unit.main.source} | ({_PACKED: unit.model_dump_json().encode()} if unit.modules else {})


def unpacked(file: str, files: Mapping[str, bytes]) -> Unit:
    """Returns the unit that `packed` gave these files for, without running it."""
    if _PACKED not in files:
        return Unit(main=Module(name="_plug_in", path=file, source=files[""]))
    unit = Unit.model_validate_json(files[_PACKED])
    if unit.main.source != files[""]:
        raise InputError(f"{file} was edited after its modules were packed; delete {file + _PACKED}")
    return unit


def pin(units: Mapping[str, Unit]) -> None:
    """Makes this process take what `sources` returned, in place of anything on its own disk."""
    _pinned.update(units)


@contextmanager
def pinned(units: Mapping[str, Unit]) -> Iterator[None]:
    """Pins these units for a while, so that an edit meanwhile cannot run under the old text's keys."""
    before = dict(_pinned)
    pin(units)
    try:
        yield
    finally:
        _pinned.clear()
        _pinned.update(before)


def _load(file: str) -> tuple[Unit, ModuleType]:
    if is_module(file):
        return _installed(file)
    unit = _pinned.get(file)
    if not unit and Path(file + _PACKED).is_file():  # it came from another machine
        unit = unpacked(file, {ending: file_bytes(file + ending) for ending in ENDINGS})
    if unit:
        return unit, _run(unit)
    source = file_bytes(file)
    usual = [str(folder) for folder in sys.path if folder not in _added_by_plugins]
    added, at_first = _import_paths.setdefault((file, source), ([], usual))
    if b"sys.path" in source:  # an edit of it during training must not change the key
        usual = at_first
    # Only running a plug-in shows which folders it adds to `sys.path`. Its modules are then sought again.
    for _ in range(_MAX_PATH_CHANGES):
        unit, known = find_unit(file, source, added, usual), len(added)
        try:
            with _noting_additions(added):
                module = _run(unit)
            if len(added) == known:
                return unit, module
        except InputError:
            if len(added) == known:
                raise
    raise InputError(f"{file} adds another folder to sys.path each time it is loaded")


@cache
def _installed(name: str) -> tuple[Unit, ModuleType]:
    """Imports a library's module. Python does that once, so its text is read once too."""
    file = installed_file(name)
    installed_modules.add(name)
    with blaming(f"{name} failed to load"):
        module = importlib.import_module(name)
    source = file_bytes(file)
    if file.suffix != ".py":  # compiled, so that its imports cannot be read
        return Unit(main=Module(name=name, path=str(file), source=source, is_compiled=True)), module
    unit = find_unit(str(file), source, [], [])
    # Other libraries lie beside a top-level module, and must not count as its own.
    own = [each for each in unit.modules if each.name.partition(".")[0] == name.partition(".")[0]]
    return unit.model_copy(update={"modules": tuple(own)}), module


@contextmanager
def _noting_additions(added: list[str]) -> Iterator[None]:
    """Extends `added` by the folders that the block puts on `sys.path`, where other plug-ins' are hidden."""
    hidden = [folder for folder in sys.path if folder in _added_by_plugins and folder not in added]
    sys.path[:] = before = [folder for folder in sys.path if folder not in hidden]
    try:
        yield
    finally:
        new = [str(folder) for folder in sys.path if folder not in before]
        added += [folder for folder in new if folder not in added]
        _added_by_plugins.update(new)
        sys.path += [folder for folder in hidden if folder not in sys.path]


@cache
def _run(unit: Unit) -> ModuleType:
    """Imports the unit's plug-in, under a package name that no other unit has."""
    return _Importer(unit).run()


class _Importer:
    """Serves one unit's modules to Python's import system."""

    def __init__(self, unit: Unit, copy: str = "") -> None:
        self.namespace = NAMESPACE + hashlib.sha256(ascii(unit).encode()).hexdigest()[:16] + copy
        self.path = unit.main.path
        self._modules = {module.name: module for module in unit.modules}
        self._own = {name for name in self._modules if "." not in name and not is_reserved(name)}
        # If one of its modules imports the plug-in back, both must get the same copy of it.
        main = next((module for module in unit.modules if module.path == unit.main.path), None)
        if main is None:
            has_package = unit.main.package in self._modules
            main = unit.main if has_package else unit.main.model_copy(update={"name": "_plug_in"})
        self._modules[main.name], self.main = main, main.name

    def run(self) -> ModuleType:
        sys.meta_path.insert(0, self)
        try:
            return importlib.import_module(f"{self.namespace}.{self.main}")
        except (Exception, SystemExit) as error:
            self.withdraw()
            raise InputError(f"{self.path} failed to load: {described(error)}") from error

    def withdraw(self) -> None:
        """Makes Python forget it, and all that it has served."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name in [name for name in sys.modules if name.partition(".")[0] == self.namespace]:
            del sys.modules[name]

    def is_own(self, name: str) -> bool:
        return name.partition(".")[0] in self._own

    def redirect(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def own(name: object) -> object:
            return f"{self.namespace}.{name}" if isinstance(name, str) and self.is_own(name) else name

        return lambda *names, **named: load(*map(own, names), **{key: own(named[key]) for key in named})

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name == self.namespace:
            return ModuleSpec(name, None, is_package=True)
        top, _, rest = name.partition(".")
        if top != self.namespace or not (module := self._modules.get(rest)):
            return None
        return spec_from_file_location(name, module.path, loader=_Loader(name, module, self))


class _Loader(SourceFileLoader):
    """Compiles a module from the text that was hashed, and neither reads nor writes bytecode."""

    def __init__(self, name: str, module: Module, importer: _Importer) -> None:
        super().__init__(name, module.path)
        self._module = module
        self._importer = importer

    def get_data(self, path: str) -> bytes:
        return self._module.source if path == self.path else super().get_data(path)

    def get_code(self, name: str) -> CodeType:
        redirection = Redirection(self._importer.namespace, self._module.package, self._importer.is_own)
        tree = redirection.visit(ast.parse(self._module.source, self.path))
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        setattr(module, REDIRECT, self._importer.redirect)
        super().exec_module(module)
