"""Finds a method by its name, or in a user's file as `path.py:Class`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Generic, TypeVar

from ..config import InputError, match_name
from ..plugins import loader
from .base import Method

_Kind = TypeVar("_Kind", bound=Method)

METHODS: dict[str, type[Method]] = {
    file.name: kind
    for file in iter_modules([str(Path(__file__).parent)])
    if file.name not in ("base", "registry")
    for kind in vars(import_module(f".{file.name}", __package__)).values()
    if isinstance(kind, type) and issubclass(kind, Method) and kind.__module__.endswith(f".{file.name}")
}
"""Each file of this folder that defines a method, by the file's name."""


@dataclass(frozen=True)
class Registry(Generic[_Kind]):
    """Finds the subclasses of `base`, which is `Method` or `Objective`: the built-in ones, and plug-ins."""

    base: type[_Kind]
    built_in: Mapping[str, type[_Kind]]
    check: Callable[[type[_Kind], str], None]  # refuses a plug-in that cannot train, by its class's name

    def full_name(self, name: object, folder: Path) -> str:
        """Returns the name as `find` takes it. A plug-in's path is resolved against `folder`."""
        if loader.is_plugin(str(name)):
            return loader.absolute_name(str(name), folder)
        if str(name).endswith(".py"):
            raise InputError(f"name the class too, as in {name}:My{self.base.__name__}")
        return match_name(name, self.built_in)

    def find(self, name: str) -> type[_Kind]:
        if not loader.is_plugin(name):
            return self.built_in.get(name) or self.built_in[match_name(name, self.built_in)]
        file, _, attribute = name.rpartition(":")
        found, base = loader.find_function(name), self.base
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{file} has no subclass of trainables.{base.__name__} called {attribute!r}")
        if not issubclass(found.Config, base.Config):
            raise InputError(f"{attribute}.Config must be a subclass of trainables.{base.Config.__name__}")
        _check_forms(found, attribute)
        self.check(found, attribute)
        return found

    def version(self, name: str) -> str:
        """Returns what stands for the class in a key.

        For a plug-in that is its code and its modules' code, with the versions of those that it extends.
        """
        if name in self.built_in:
            return f"{name}@{self.built_in[name].version}"
        plugin = self.find(name)
        extended = [self.version(each) for each, kind in self.built_in.items() if issubclass(plugin, kind)]
        return "+".join([loader.version(name), *extended])


def _check_forms(plugin: type[Method], name: str) -> None:
    """Refuses a member that is read from the class, if it was written in a form that cannot be."""
    for member, usual in vars(Method).items():
        own = getattr(plugin, member)
        if isinstance(usual, classmethod):
            arguments = list(inspect.signature(usual.__func__).parameters)
            try:
                inspect.signature(own).bind(*arguments[1:])
            except TypeError:
                form = f"a @classmethod that takes ({', '.join(arguments)})"
                raise InputError(f"{name}.{member} must be {form}") from None
        elif member in Method.__annotations__ and (inspect.isroutine(own) or isinstance(own, property)):
            raise InputError(f"{name}.{member} must be a plain value, as in `{member} = {usual!r}`")


def _check(method: type[Method], name: str) -> None:
    if method.loss is Method.loss and method.epoch is Method.epoch:
        raise InputError(f"{name} must define loss() or epoch()")


_REGISTRY = Registry(Method, METHODS, _check)
full_name, find_method, method_version = _REGISTRY.full_name, _REGISTRY.find, _REGISTRY.version
