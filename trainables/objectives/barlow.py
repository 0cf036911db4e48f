"""Barlow Twins (Zbontar et al., 2021): two views' projections should correlate as the identity does."""

import torch
from pydantic import Field
from torch import Tensor, nn

from ..methods.base import Losses
from ..methods.kit import projector
from .base import Objective
from .byol import LARS_ON_CIFAR, on_small_data
from .config import PretrainConfig


def _standardised(z: Tensor) -> Tensor:
    variance, mean = torch.var_mean(z, 0, correction=0)
    return (z - mean) * (variance + 1e-5).rsqrt()  # BatchNorm's ε


class BarlowTwins(Objective):
    """L = Σ_i (1 − C_ii)² + λ·Σ_{i≠j} C_ij², where C correlates the two views' columns over the batch."""

    class Config(PretrainConfig):
        hidden: int = Field(2048, ge=1, le=65_536)
        """The width of the projection head's two hidden layers."""
        lam: float = Field(0.0051, ge=0)
        """λ, the weight of the correlations between different outputs."""
        scale: float = Field(0.1, gt=0)
        """A factor on the whole loss."""

    defaults = {
        "pretrain": {
            "batch_size": 256,
            "projection": 2048,
            "optim": LARS_ON_CIFAR | {"lr": 0.3, "weight_decay": 1e-4},
        }
    }
    dataset_defaults = {"small": on_small_data(hidden=128, projection=128)}
    space = {"pretrain.lam": {"log": [0.001, 0.1]}}

    def projection_head(self, features: int) -> nn.Module:
        return projector(features, self.config.hidden, self.config.hidden, self.config.projection)

    def loss(self, a: Tensor, b: Tensor) -> Losses:  # type: ignore[override]
        c = _standardised(a).T @ _standardised(b) / len(a)
        off_diagonal = c.square().sum() - c.diagonal().square().sum()
        return {
            "invariance": self.config.scale * (1 - c.diagonal()).square().sum(),
            "redundancy": self.config.scale * self.config.lam * off_diagonal,
        }
