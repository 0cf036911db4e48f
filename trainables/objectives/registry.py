"""Finds an objective by its name, or in a user's file as `path.py:Class`."""

from pathlib import Path

from ..config import InputError, match_name
from ..plugins import loader
from .barlow import BarlowTwins
from .base import Objective
from .byol import BYOL
from .config import PretrainConfig
from .contrastive import SimCLR, Spectral

OBJECTIVES: dict[str, type[Objective]] = {
    "simclr": SimCLR,
    "spectral": Spectral,
    "byol": BYOL,
    "barlow": BarlowTwins,
}
DEFAULT_OBJECTIVE: str = PretrainConfig.model_fields["objective"].default


def full_objective_name(name: object, folder: Path) -> str:
    """Returns the name as `find_objective` takes it. A plug-in's path is resolved against `folder`."""
    if loader.is_plugin(str(name)):
        return loader.absolute_name(str(name), folder)
    if str(name).endswith(".py"):
        raise InputError(f"name the class too, as in {name}:MyObjective")
    return match_name(name, OBJECTIVES)


def find_objective(name: str) -> type[Objective]:
    """Returns the class of a built-in objective or of a plug-in."""
    if not loader.is_plugin(name):
        return OBJECTIVES[match_name(name, OBJECTIVES)]
    file, _, attribute = name.rpartition(":")
    objective = loader.find(name)
    if not (isinstance(objective, type) and issubclass(objective, Objective)):
        raise InputError(f"{file} has no subclass of trainables.Objective called {attribute!r}")
    if not issubclass(objective.Config, PretrainConfig):
        raise InputError(f"{attribute}.Config must be a subclass of trainables.Objective.Config")
    if all(getattr(objective, each) is getattr(Objective, each) for each in ("loss", "step", "epoch")):
        raise InputError(f"{attribute} must define loss(a, b), step(views) or epoch()")
    for layer in [objective.defaults, *objective.dataset_defaults.values()]:
        if stray := [path for path in layer if path.partition(".")[0] != "pretrain"]:
            raise InputError(f"{attribute}'s defaults may set only `pretrain`; write pretrain.{stray[0]}")
    return objective


def objective_version(name: str) -> str:
    """Returns what stands for the objective in an encoder's key.

    For a plug-in that is its code and its modules' code, with the versions of the objectives that it extends.
    """
    if name in OBJECTIVES:
        return f"{name}@{OBJECTIVES[name].version}"
    plugin = find_objective(name)
    extended = [objective_version(each) for each, kind in OBJECTIVES.items() if issubclass(plugin, kind)]
    return "+".join([loader.version(name), *extended])
