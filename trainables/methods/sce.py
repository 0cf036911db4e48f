"""Symmetric cross-entropy (Wang et al., 2019): cross-entropy in both directions."""

import math

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..config import Settings
from ..data.split import Batch
from .base import Losses, Method, MethodConfig
from .kit import at_labels

_LOG_ZERO = math.log(1e-4)  # what the reverse cross-entropy takes for ln 0


def reverse_cross_entropy(log_p: Tensor, labels: Tensor) -> Tensor:
    """Returns RCE = −Σ_k p_k ln [k = y] = 9.21·(1 − p_y), as the batch's mean."""
    return -_LOG_ZERO * (1 - at_labels(log_p, labels).exp()).mean()


def published_schedule(weight_decay: float, epochs: int = 120, lr: float = 0.01) -> Settings:
    """Returns the run of Ye et al.'s comparison of these losses: clipped SGD under a cosine."""
    return {"epochs": epochs, "optim": {"lr": lr, "weight_decay": weight_decay, "clip": 5}}


class SCE(Method):
    """L = α·CE + β·RCE."""

    class Config(MethodConfig):
        alpha: float = Field(0.1, ge=0)
        """α, the weight of cross-entropy."""
        beta: float = Field(1.0, ge=0)
        """β, the weight of reverse cross-entropy."""

    space = {"method.alpha": {"log": [0.01, 10]}, "method.beta": {"log": [0.1, 1]}}
    defaults = published_schedule(1e-4)
    dataset_defaults = {
        "cifar100": published_schedule(1e-5, 200, 0.1) | {"method": {"alpha": 6, "beta": 0.1}},
        "mnist": published_schedule(1e-3, 50) | {"method": {"alpha": 0.01}},
    }
    data_parallel = True
    stackable = True

    def loss(self, batch: Batch) -> Losses:
        log_p = self.network(batch.images).log_softmax(1)
        return {
            "ce": self.config.alpha * F.nll_loss(log_p, batch.labels),
            "rce": self.config.beta * reverse_cross_entropy(log_p, batch.labels),
        }
