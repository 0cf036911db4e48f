"""The active negative loss (Ye et al., 2023): raise the label's probability, and push down all others."""

import math

import torch
from pydantic import Field
from torch import Tensor

from ..data.split import Batch
from .base import Losses, Method, MethodConfig
from .kit import at_labels
from .nce_rce import normalised_cross_entropy
from .sce import published_schedule

_LOG_FLOOR = math.log(1e-7)  # the least log-probability in the negative loss


def normalised_negative_cross_entropy(log_p: Tensor, labels: Tensor) -> Tensor:
    """Returns NNCE = 1 − (A + ln p_y) / Σ_k (A + ln p_k), where p is at least 1e-7 and A = −ln 1e-7."""
    above_floor = (log_p - _LOG_FLOOR).clamp(min=0)
    return (1 - at_labels(above_floor, labels) / above_floor.sum(1)).mean()


class ANL(Method):
    """L = α·NCE + β·NNCE + δ‖w‖₁. The last term takes the place of weight decay."""

    class Config(MethodConfig):
        alpha: float = Field(5.0, ge=0)
        """α, the weight of normalised cross-entropy."""
        beta: float = Field(5.0, ge=0)
        """β, the weight of normalised negative cross-entropy."""
        delta: float = Field(5e-5, ge=0)
        """δ, the weight of the L1 norm of all that is trained."""

    space = {
        "method.alpha": {"log": [1, 10]},
        "method.beta": {"log": [1, 10]},
        "method.delta": {"log": [1e-7, 1e-4]},
    }
    defaults = published_schedule(0)
    dataset_defaults = {
        "cifar100": published_schedule(0, 200, 0.1) | {"method": {"alpha": 10, "beta": 1, "delta": 5e-7}},
        # CIFAR-10's weights lose whole classes in a short run, so these take CIFAR-100's.
        "small": {"method": {"alpha": 10, "beta": 1}},
        "vectors": {"method": {"alpha": 10, "beta": 1}},
        "mnist": published_schedule(0, 50) | {"method": {"alpha": 1, "beta": 1, "delta": 1e-6}},
    }
    data_parallel = True

    def loss(self, batch: Batch) -> Losses:
        config, log_p = self.config, self.network(batch.images).log_softmax(1)
        terms = {
            "nce": config.alpha * normalised_cross_entropy(log_p, batch.labels),
            "nnce": config.beta * normalised_negative_cross_entropy(log_p, batch.labels),
        }
        if norms := [each.abs().sum() for each in self.parameters() if config.delta and each.requires_grad]:
            terms["l1"] = config.delta * torch.stack(norms).sum()
        return terms
