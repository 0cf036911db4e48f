"""Optimizers, and learning-rate schedules that stretch with the number of epochs."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from .config import Config

_SCHEDULE_FIELDS = {
    "constant": set(),
    "cosine": {"cycles", "floor"},
    "step": {"milestones", "gamma"},
}


class OptimConfig(Config):
    name: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: float = Field(0.02, gt=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(1e-3, ge=0)
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    cycles: int = Field(1, ge=1)
    floor: float = Field(0.0, ge=0, le=1)
    milestones: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.5, 0.75)
    gamma: float = Field(0.1, gt=0, le=1)

    def unused_fields(self) -> set[str]:
        unused = set().union(*_SCHEDULE_FIELDS.values()) - _SCHEDULE_FIELDS[self.schedule]
        return unused if self.name == "sgd" else unused | {"momentum"}

    def lr_factor(self, progress: float) -> float:
        """The share of `lr` in force when `progress`, from 0 to below 1, of the phase has passed."""
        if self.schedule == "step":
            return self.gamma ** sum(progress >= milestone for milestone in self.milestones)
        if self.schedule == "cosine":
            return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * (progress * self.cycles % 1))) / 2
        return 1.0

    def build(self, groups: Iterable[dict[str, Any]]) -> torch.optim.Optimizer:
        shared: dict[str, Any] = {"lr": self.lr, "weight_decay": self.weight_decay, "fused": True}
        if self.name == "sgd":
            # Fused SGD fails when only some parameters have momentum yet, as when networks take turns.
            return torch.optim.SGD(
                groups, momentum=self.momentum, **shared | {"fused": None, "foreach": True}
            )
        return (torch.optim.Adam if self.name == "adam" else torch.optim.AdamW)(groups, **shared)
