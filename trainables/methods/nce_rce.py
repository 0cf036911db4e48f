"""An active and a passive loss (Ma et al., 2020): normalised cross-entropy with reverse cross-entropy."""

from typing import Any, ClassVar

from pydantic import Field

from ..data.split import Batch
from .base import Losses, Method, MethodConfig
from .robust_terms import normalised_cross_entropy, published_schedule, reverse_cross_entropy


class NCERCE(Method):
    """L = α·NCE + β·RCE."""

    class Config(MethodConfig):
        alpha: float = Field(1.0, ge=0)
        """α, the weight of normalised cross-entropy."""
        beta: float = Field(1.0, ge=0)
        """β, the weight of reverse cross-entropy."""

    space: ClassVar[dict[str, Any]] = {"method.alpha": {"log": [0.1, 10]}, "method.beta": {"log": [0.1, 10]}}
    defaults: ClassVar[dict[str, Any]] = published_schedule(1e-4)
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "cifar100": published_schedule(1e-5, 200, 0.1) | {"method": {"alpha": 10, "beta": 0.1}},
        "small": {"optim": {"lr": 0.02}},  # at 0.01, so few steps do not fit the right labels
        "mnist": published_schedule(1e-3, 50) | {"method": {"beta": 10}},
    }
    data_parallel = True

    def loss(self, batch: Batch) -> Losses:
        log_p = self.network(batch.images).log_softmax(1)
        return {
            "nce": self.config.alpha * normalised_cross_entropy(log_p, batch.labels),
            "rce": self.config.beta * reverse_cross_entropy(log_p, batch.labels),
        }
