"""Finds an objective by its name, or in a user's file as `path.py:Class`."""

from ..config import InputError
from ..methods.registry import Registry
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


def _check(objective: type[Objective], name: str) -> None:
    if all(getattr(objective, each) is getattr(Objective, each) for each in ("loss", "step", "epoch")):
        raise InputError(f"{name} must define loss(a, b), step(views) or epoch()")
    for layer in [objective.defaults, *objective.dataset_defaults.values()]:
        if stray := [path for path in layer if path.partition(".")[0] != "pretrain"]:
            raise InputError(f"{name}'s defaults may set only `pretrain`; write pretrain.{stray[0]}")


_REGISTRY = Registry(Objective, OBJECTIVES, _check)
full_objective_name = _REGISTRY.full_name
find_objective, objective_version = _REGISTRY.find, _REGISTRY.version
