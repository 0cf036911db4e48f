"""Mixup (Zhang et al., 2018): train on blends of two images and of their labels."""

from pydantic import Field
from torch import Tensor

from ..augment.views import random_view
from .base import Epoch, Losses, Method, MethodConfig, Steps
from .kit import mix


class Mixup(Method):
    """On x = λx_i + (1 − λ)x_j, L = λ·CE(y_i) + (1 − λ)·CE(y_j)."""

    class Config(MethodConfig):
        alpha: float = Field(1.0, ge=0)
        """Weights are drawn from Beta(α, α); 0 switches mixing off."""

    space = {"method.alpha": {"log": [0.2, 8]}}
    defaults = {
        "epochs": 200,
        "optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [0.5, 0.75]},
    }
    data_parallel = True

    def epoch(self, epoch: Epoch) -> Steps:
        step = epoch.compiled(self._step)
        for images, labels, _ in epoch.batches(augmented=False):
            yield step(images, labels, images.new_full([], epoch.beta(self.config.alpha)))

    def _step(self, images: Tensor, labels: Tensor, lam: Tensor) -> Losses:
        mixed = mix(random_view(images, self.setup.augment), labels, lam)
        return {"mixup": mixed.losses(self.network(mixed.images)).mean()}
