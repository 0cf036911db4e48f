"""Mixup (Zhang et al., 2018): train on blends of two images and of their labels."""

from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .base import Epoch, Losses, Method, MethodConfig


def mixup_loss(logits: Tensor, labels: Tensor, partner_labels: Tensor, lam: float) -> Tensor:
    return lam * F.cross_entropy(logits, labels) + (1 - lam) * F.cross_entropy(logits, partner_labels)


class Mixup(Method):
    class Config(MethodConfig):
        alpha: float = Field(1.0, ge=0)  # 0 switches mixing off

    defaults: ClassVar[dict[str, Any]] = {
        "epochs": 200,
        "optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [0.5, 0.75]},
    }
    data_parallel = True

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        alpha = self.config.alpha
        for images, labels, _ in epoch.batches():
            lam = float(epoch.random.beta(alpha, alpha)) if alpha else 1.0
            partners = torch.randperm(len(labels), device=labels.device)
            logits = self.network(torch.lerp(images[partners], images, lam))
            yield {"mixup": mixup_loss(logits, labels, labels[partners], lam)}
