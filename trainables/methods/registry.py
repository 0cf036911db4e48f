"""Finds a method by its name, or in a user's file as `path.py:Class`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..config import InputError, match_name
from ..plugins import loader
from .anl import ANL
from .base import Method, MethodConfig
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


def plugin_sources(names: Iterable[str]) -> dict[str, bytes]:
    """Returns, by path, the files that another machine needs to load the plug-ins among these methods."""
    return loader.sources(name for name in names if name not in METHODS)


def pin_sources(sources: Mapping[str, bytes]) -> None:
    """Makes this process use what `plugin_sources` returned, since a cluster's node has no such files."""
    loader.pin(sources)


def full_name(name: object, folder: Path) -> str:
    """Returns the name as `find_method` takes it. A plug-in's path is resolved against `folder`."""
    if loader.is_plugin(str(name)):
        return loader.absolute_name(str(name), folder)
    if str(name).endswith(".py"):
        raise InputError(f"name the class too, as in {name}:MyMethod")
    return match_name(name, METHODS)


def find_method(name: str) -> type[Method]:
    """Returns the class of a built-in method or of a plug-in."""
    if name in METHODS:
        return METHODS[name]
    file, _, attribute = name.rpartition(":")
    method = loader.find(name)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"{file} has no subclass of trainables.Method called {attribute!r}")
    if not issubclass(method.Config, MethodConfig):
        raise InputError(f"{attribute}.Config must be a subclass of trainables.MethodConfig")
    if method.loss is Method.loss and method.epoch is Method.epoch:
        raise InputError(f"{attribute} must define loss() or epoch()")
    return method


def method_version(name: str) -> str:
    """Returns what stands for the method in a run's key.

    For a plug-in that is its code and its modules' code, with the versions of the methods that it extends.
    """
    if name in METHODS:
        return f"{name}@{METHODS[name].version}"
    plugin = find_method(name)
    extended = [method_version(each) for each, method in METHODS.items() if issubclass(plugin, method)]
    return "+".join([loader.version(name), *extended])
