"""Finds a method by its name, or in a user's file as `path.py:Class`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from ..config import InputError, match_name
from ..plugins import loader
from .anl import ANL
from .base import Method
from .ce import CrossEntropy
from .co_teaching import CoTeaching
from .crust import CRUST
from .cufit import CUFIT
from .d2l import D2L
from .decoupling import Decoupling
from .disc import DISC
from .dividemix import DivideMix
from .elr import ELR
from .elr_plus import ELRPlus
from .f_correction import FCorrection
from .gce import GCE
from .incv import INCV
from .jocor import JoCoR
from .l_dmi import LDMI
from .mentornet import MentorNet
from .mixup import Mixup
from .nce_rce import NCERCE
from .probe import Probe
from .promix import ProMix
from .rrl import RRL
from .sce import SCE
from .sop import SOP
from .ssr import SSR
from .t_revision import TRevision
from .turn import TURN

_Kind = TypeVar("_Kind", bound=Method)

METHODS: dict[str, type[Method]] = {
    "ce": CrossEntropy,
    "probe": Probe,
    "mixup": Mixup,
    "gce": GCE,
    "elr": ELR,
    "crust": CRUST,
    "f_correction": FCorrection,
    "decoupling": Decoupling,
    "co_teaching": CoTeaching,
    "mentornet": MentorNet,
    "d2l": D2L,
    "incv": INCV,
    "t_revision": TRevision,
    "l_dmi": LDMI,
    "dividemix": DivideMix,
    "rrl": RRL,
    "sop": SOP,
    "promix": ProMix,
    "turn": TURN,
    "cufit": CUFIT,
    "jocor": JoCoR,
    "ssr": SSR,
    "disc": DISC,
    "elr_plus": ELRPlus,
    "sce": SCE,
    "nce_rce": NCERCE,
    "anl": ANL,
}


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
        found, base = loader.find(name), self.base
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{file} has no subclass of trainables.{base.__name__} called {attribute!r}")
        if not issubclass(found.Config, base.Config):
            raise InputError(f"{attribute}.Config must be a subclass of trainables.{base.Config.__name__}")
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


def _check(method: type[Method], name: str) -> None:
    if method.loss is Method.loss and method.epoch is Method.epoch:
        raise InputError(f"{name} must define loss() or epoch()")


_REGISTRY = Registry(Method, METHODS, _check)
full_name, find_method, method_version = _REGISTRY.full_name, _REGISTRY.find, _REGISTRY.version
