"""L_DMI (Xu et al., 2019): after cross-entropy, raise the determinant-based mutual information."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..optim import OptimConfig
from .base import Epoch, Losses, Method, MethodConfig, Phase, share_of
from .terms import one_hot


def dmi_loss(logits: Tensor, labels: Tensor, offset: float = 1e-3) -> Tensor:
    """−ln(|det(YᵀP)| + offset), over the classes in the batch: an absent one would make it constant."""
    p = logits.double().softmax(1)
    given = one_hot(labels, p)
    present, identity = given.any(0), torch.eye(p.shape[1], dtype=p.dtype, device=p.device)
    joint = torch.where(present[:, None] & present, given.T @ p, identity)
    log_det = torch.linalg.slogdet(joint + 1e-9 * identity).logabsdet  # a singular matrix has no gradient
    return -torch.logaddexp(log_det, torch.full_like(log_det, math.log(offset))).to(logits.dtype)


class LDMI(Method):
    class Config(MethodConfig):
        warmup: float = Field(1.2, gt=0, le=10)
        """Of cross-entropy, under the run's `optim`."""
        lr: float = Field(1e-6, gt=0)
        """Of the L_DMI phase."""

    defaults: ClassVar[dict[str, Any]] = {
        "epochs": 100,
        "batch_size": 256,
        "optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [1 / 3, 2 / 3]},
    }

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        gentle = OptimConfig(lr=config.lr, weight_decay=1e-4, schedule="constant")
        return [
            Phase("ce", share_of(epochs, config.warmup), preparatory=True),
            Phase("dmi", epochs, gentle, from_best=True),
        ]

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        loss = F.cross_entropy if epoch.phase.name == "ce" else dmi_loss
        for images, labels, _ in epoch.batches():
            yield {epoch.phase.name: loss(self.network(images), labels)}
