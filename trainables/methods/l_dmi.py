"""L_DMI (Xu et al., 2019): after cross-entropy, raise the determinant-based mutual information."""

import math

import torch
from pydantic import Field
from torch import Tensor

from ..optim import OptimConfig
from .base import Epoch, Method, MethodConfig, Phase, Steps, share_of
from .kit import one_hot, plain_steps

_LEAST_SINGULAR_VALUE = 1e-4  # of YᵀP; it bounds the gradient where the matrix is nearly singular


def dmi_loss(logits: Tensor, labels: Tensor, offset: float = 0) -> Tensor:
    """Returns −ln(|det(YᵀP)| + offset). Classes that the batch lacks are left out, as they would make it 0.

    The determinant shrinks by a factor with each class, so any offset drowns it once there are enough
    classes. Without an offset, each singular value s counts as √(s² + δ²), which has no such limit.
    """
    p = logits.double().softmax(1)
    given = one_hot(labels, p)
    present, identity = given.any(0), torch.eye(p.shape[1], dtype=p.dtype, device=p.device)
    joint = torch.where(present[:, None] & present, given.T @ p, identity)
    if not offset:
        squared = joint.T @ joint + _LEAST_SINGULAR_VALUE**2 * identity
        return (-torch.linalg.slogdet(squared).logabsdet / 2).to(logits.dtype)
    log_det = torch.linalg.slogdet(joint + 1e-9 * identity).logabsdet  # a singular matrix has no gradient
    return -torch.logaddexp(log_det, torch.full_like(log_det, math.log(offset))).to(logits.dtype)


class LDMI(Method):
    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        warmup: float = Field(1.2, gt=0, le=10)
        """The length of the first phase, cross-entropy under the run's `optim`, as a share of the epochs."""
        lr: float = Field(1e-6, gt=0)
        """The learning rate of the L_DMI phase."""
        offset: float = Field(0.0, ge=0)
        """Added to the determinant. With many classes any offset above 0 stops all learning."""

    space = {"method.lr": {"log": [1e-7, 1e-2]}}
    defaults = {
        "epochs": 100,
        "batch_size": 256,
        "optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [1 / 3, 2 / 3]},
    }
    dataset_defaults = {
        "cifar10": {"method": {"offset": 1e-3}}  # as in the authors' code for this data set
    }
    extremes = [{"offset": 1e-3}]

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        gentle = OptimConfig(lr=config.lr, weight_decay=1e-4, schedule="constant")
        return [
            Phase("ce", share_of(epochs, config.warmup), preparatory=True),
            Phase("dmi", epochs, gentle, from_best=True),
        ]

    def epoch(self, epoch: Epoch) -> Steps:
        if epoch.phase.name == "ce":
            yield from plain_steps(self.network, epoch.batches())
            return
        offset, losses = self.config.offset, []
        for images, labels, _ in epoch.batches():
            loss = dmi_loss(self.network(images), labels, offset)
            losses.append(loss.detach())
            yield {"dmi": loss}
        # Below a hundredth of the offset, a determinant keeps under 1% of its gradient.
        if offset and losses and torch.stack(losses).median() > -math.log(1.01 * offset):
            epoch.fall_back("determinant_below_offset")
