"""Finds a method by its name, or in a user's file as `path.py:Class`."""

import hashlib
import sys
import types
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from ..config import InputError, match_name, user_path
from .base import Method, MethodConfig
from .ce import CrossEntropy
from .co_teaching import CoTeaching
from .crust import CRUST
from .d2l import D2L
from .decoupling import Decoupling
from .dividemix import DivideMix
from .elr import ELR
from .f_correction import FCorrection
from .gce import GCE
from .incv import INCV
from .l_dmi import LDMI
from .mentornet import MentorNet
from .mixup import Mixup
from .probe import Probe
from .promix import ProMix
from .rrl import RRL
from .sop import SOP
from .t_revision import TRevision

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
}


_pinned: dict[str, bytes] = {}


def plugin_sources(names: Iterable[str]) -> dict[str, bytes]:
    """The text of each plug-in among these methods, by its path."""
    files = (name.rpartition(":")[0] for name in names if name not in METHODS)
    return {file: _source(file) for file in files}


def pin_sources(sources: Mapping[str, bytes]) -> None:
    """Makes this process take these texts for those paths. A node of a cluster has no such files."""
    _pinned.update(sources)


def full_name(name: object, folder: Path) -> str:
    """The name as `find_method` takes it. A plug-in's path is resolved against `folder`."""
    file, colon, attribute = str(name).rpartition(":")
    if colon:
        return f"{user_path(file, folder)}:{attribute}"
    if str(name).endswith(".py"):
        raise InputError(f"name the class too, as in {name}:MyMethod")
    return match_name(name, METHODS)


def find_method(name: str) -> type[Method]:
    if name in METHODS:
        return METHODS[name]
    file, _, attribute = name.rpartition(":")
    method = getattr(_load(file, _source(file)), attribute, None)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"{file} has no subclass of trainables.Method called {attribute!r}")
    if not issubclass(method.Config, MethodConfig):
        raise InputError(f"{attribute}.Config must be a subclass of trainables.MethodConfig")
    if method.loss is Method.loss and method.epoch is Method.epoch:
        raise InputError(f"{attribute} must define loss() or epoch()")
    return method


def method_version(name: str) -> str:
    """What stands for the method in a run's key. For a plug-in that is its source, not its path."""
    if name in METHODS:
        return f"{name}@{METHODS[name].version}"
    file, _, attribute = name.rpartition(":")
    extended = [
        method_version(each) for each, method in METHODS.items() if issubclass(find_method(name), method)
    ]
    return "+".join([f"{attribute}@{_digest(_source(file))}", *extended])


def _digest(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _source(file: str) -> bytes:
    try:
        return _pinned.get(file) or Path(file).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error


@cache
def _load(file: str, source: bytes) -> types.ModuleType:
    # Compiled from the hashed bytes, so that stale bytecode can never run under a new key.
    module = types.ModuleType(f"noisestudy_plugin_{_digest(source)}")
    module.__file__ = file
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, file, "exec"), module.__dict__)
    except Exception as error:
        raise InputError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    return module
