"""BYOL (Grill et al., 2020): each view predicts what a moving average of the network makes of the other."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..config import Settings
from ..methods.base import Losses, Setup
from ..methods.kit import average_of, follow, projector
from .base import Objective
from .config import PretrainConfig

LARS_ON_CIFAR: Settings = {
    "name": "lars",
    "trust": 0.02,
    "cap_trust": True,
    "decay_norms": False,
    "schedule": "cosine",
    "warmup": 0.01,
}
"""solo-learn's optimizer for 1,000 epochs on CIFAR, of which 10 warm up. Barlow Twins takes it too."""


def on_small_data(**settings: Any) -> Settings:
    """Returns these settings over SimCLR's batch and optimizer for the small data sets."""
    optim = {"name": "adam", "lr": 3e-3, "weight_decay": 1e-6, "warmup": 0}
    return {"pretrain": {"batch_size": 128, "optim": optim, **settings}}


class BYOL(Objective):
    """L = Σ over both directions of 2 − 2·cos(prediction of one view, target of the other)."""

    class Config(PretrainConfig):
        hidden: int = Field(4096, ge=1, le=65_536)
        """The width of the hidden layer of the projection head and of the predictor."""
        momentum: float = Field(0.99, ge=0, le=1)
        """The first momentum of the target network's weights. It rises to 1 along a cosine."""

    defaults = {
        "pretrain": {
            "batch_size": 256,
            "projection": 256,
            "optim": LARS_ON_CIFAR | {"lr": 1.0, "weight_decay": 1e-5},
        }
    }
    dataset_defaults = {"small": on_small_data(batch_size=64, hidden=512, projection=128, momentum=0.98)}
    space = {"pretrain.momentum": {"uniform": [0.8, 0.999]}}
    passes = 2 + 2 / 3  # the target's passes are forward only

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.predictor = projector(config.projection, config.hidden, config.projection)
        self.target_encoder, self.target_head = average_of(self.network.encoder), average_of(self.head)

    def projection_head(self, features: int) -> nn.Module:
        return projector(features, self.config.hidden, self.config.projection)

    def loss(self, a: Tensor, b: Tensor) -> Losses:  # type: ignore[override]
        """`a` holds both views' predictions, and `b` in each row the target of the image's other view."""
        return {"byol": 2 * (2 - 2 * F.cosine_similarity(a, b).mean())}

    def step(self, views: Tensor) -> Losses:
        predictions = self.predictor(self.head(self.encode(views)))
        with torch.no_grad():
            targets = self.target_head(self.encode(views, self.target_encoder))
        return self.loss(predictions, targets.roll(len(targets) // 2, 0))

    def after_step(self, progress: float) -> None:
        momentum = 1 - (1 - self.config.momentum) * (1 + math.cos(math.pi * progress)) / 2
        follow(self.target_encoder, self.network.encoder, momentum)
        follow(self.target_head, self.head, momentum)
