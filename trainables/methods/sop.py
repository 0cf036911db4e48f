"""Sparse over-parameterisation (Liu et al., 2022): each sample learns the error in its own label."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..augment.policies import cutout
from .base import Epoch, Method, MethodConfig, Setup, Steps
from .kit import at_labels, one_hot


def sop_terms(logits: Tensor, labels: Tensor, u: Tensor, v: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the two losses, and the corrected prediction p + u²e_y − v²(1 − e_y), renormalised."""
    p, given = logits.softmax(1), one_hot(labels, logits)
    added, removed = (u**2 * given).clamp(0, 1), (v**2 * (1 - given)).clamp(0, 1)
    corrected = (p + added - removed.detach()).clamp(min=1e-4)
    corrected = corrected / corrected.sum(1, keepdim=True)
    residual = one_hot(p.argmax(1), p) + added - removed - given
    return {
        "ce": -at_labels(corrected, labels).log().mean(),
        "mse": residual.square().sum(1).mean(),
    }, corrected


class SOP(Method):
    class Config(MethodConfig):
        lr_u: float = Field(10.0, ge=0)
        """The learning rate of u, which adds probability to the given class."""
        lr_v: float = Field(10.0, ge=0)
        """The learning rate of v, which takes probability from the other classes."""
        init_std: float = Field(1e-8, gt=0, le=1)
        """The standard deviation of the first values of u and v."""
        w_consistency: float = Field(0.0, ge=0)
        """The weight of agreement with a strong view; SOP+ has 0.9."""
        w_balance: float = Field(0.0, ge=0)
        """The weight of the penalty for predicting some classes more than others; SOP+ has 0.1."""

    space = {"method.lr_u": {"log": [0.1, 100]}, "method.lr_v": {"log": [1, 100]}}
    defaults = {"epochs": 300, "optim": {"floor": 0.01}}
    dataset_defaults = {
        "cifar100": {"method": {"lr_u": 1}},
        # u grows by a factor each epoch, and from 1e-8 would need more epochs than these sets get.
        "small": {"method": {"init_std": 1e-3}},
        "vectors": {"method": {"init_std": 1e-3}},
    }
    asymmetric_defaults = {"any": {"method.lr_u": 0.1, "method.lr_v": 100}}
    extremes = [{"init_std": 1, "w_consistency": 0.9, "w_balance": 0.1}]
    needs_views_for = {"w_consistency": "its consistency loss"}

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.u = nn.Buffer(config.init_std * torch.randn(len(setup.train), 1))
        self.v = nn.Buffer(config.init_std * torch.randn(len(setup.train), setup.classes))

    def epoch(self, epoch: Epoch) -> Steps:
        config = self.config
        for images, labels, rows in epoch.batches(augmented=False):
            u, v = self.u[rows].requires_grad_(), self.v[rows].requires_grad_()
            logits = self.network(epoch.view(images))
            terms, corrected = sop_terms(logits, labels, u, v)
            if config.w_consistency:
                strong = self.network(cutout(epoch.strong_view(images), 0.5))
                divergence = F.kl_div(
                    strong.log_softmax(1), logits.detach().softmax(1), reduction="batchmean"
                )
                terms["consistency"] = config.w_consistency * divergence
            if config.w_balance:
                terms["balance"] = -config.w_balance * corrected.mean(0).log().mean()
            yield terms
            # Plain SGD at a constant rate, whatever the run's optimizer, and only on this batch's rows.
            assert u.grad is not None and v.grad is not None
            self.u.index_add_(0, rows, u.grad, alpha=-config.lr_u)
            self.v.index_add_(0, rows, v.grad, alpha=-config.lr_v)

    def trusted(self) -> Tensor:
        return self.u[:, 0].abs() < math.sqrt(0.5)
