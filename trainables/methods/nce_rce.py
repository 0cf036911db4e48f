"""An active and a passive loss (Ma et al., 2020): normalised cross-entropy with reverse cross-entropy."""

from pydantic import Field
from torch import Tensor

from ..data.split import Batch
from .base import Losses, Method, MethodConfig
from .kit import at_labels
from .sce import published_schedule, reverse_cross_entropy


def normalised_cross_entropy(log_p: Tensor, labels: Tensor) -> Tensor:
    """Returns NCE = ln p_y / Σ_k ln p_k, as the batch's mean."""
    return (at_labels(log_p, labels) / log_p.sum(1)).mean()


class NCERCE(Method):
    """L = α·NCE + β·RCE. Each term sums to a constant over a sample's labels."""

    class Config(MethodConfig):
        alpha: float = Field(1.0, ge=0)
        """α, the weight of normalised cross-entropy."""
        beta: float = Field(1.0, ge=0)
        """β, the weight of reverse cross-entropy."""

    space = {"method.alpha": {"log": [0.1, 10]}, "method.beta": {"log": [0.1, 10]}}
    defaults = published_schedule(1e-4)
    dataset_defaults = {
        "cifar100": published_schedule(1e-5, 200, 0.1) | {"method": {"alpha": 10, "beta": 0.1}},
        "small": {"optim": {"lr": 0.02}},  # at 0.01, so few steps do not fit the right labels
        "mnist": published_schedule(1e-3, 50) | {"method": {"beta": 10}},
    }
    data_parallel = True
    stackable = True

    def loss(self, batch: Batch) -> Losses:
        log_p = self.network(batch.images).log_softmax(1)
        return {
            "nce": self.config.alpha * normalised_cross_entropy(log_p, batch.labels),
            "rce": self.config.beta * reverse_cross_entropy(log_p, batch.labels),
        }
