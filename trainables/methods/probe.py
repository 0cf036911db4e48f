"""The ridge probe of Xue et al. (2022, eq. 3): a linear classifier on fixed features, in closed form."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .base import Epoch, Losses, Method, MethodConfig, Phase


def ridge_weights(features: Tensor, targets: Tensor, beta: float) -> Tensor:
    """W = (FᵀF + βI)⁻¹FᵀY, in float64 because FᵀF squares the condition number."""
    features, targets = features.double(), targets.double()
    identity = torch.eye(features.shape[1], dtype=torch.float64, device=features.device)
    return torch.linalg.solve(features.T @ features + beta * identity, features.T @ targets)


class Probe(Method):
    class Config(MethodConfig):
        # No fixed default: an untrained encoder's features are so small that a β of 1 drowns them.
        beta: float | None = Field(None, gt=0)
        """The penalty; by default the features' mean square."""

    ignores = ("epochs", "batch_size", "balanced_batches", "optim", "augment", "freeze_encoder")
    takes_soft_labels = True
    passes = 1 / 3  # forward only
    data_parallel = True  # every worker solves the same system

    @classmethod
    def phases(cls, config: Any, epochs: int) -> list[Phase]:
        return [Phase("solve", 1)]

    def parameter_groups(self, phase: Phase) -> list[dict[str, Any]]:
        return []

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        self.eval()
        train, classifier = self.setup.train, self.network.classifier
        features = train.map(self.network.encoder)
        given = F.one_hot(train.labels, self.setup.classes).float()
        targets = given if train.soft_labels is None else train.soft_labels
        with torch.no_grad():
            beta = self.config.beta or float(features.square().mean()) or 1.0
            classifier.weight.copy_(ridge_weights(features, targets, beta).T)
            classifier.bias.zero_()
            error = (classifier(features) - targets).square().sum(1).mean()
        epoch.notes["method/beta"] = beta
        yield {"squared_error": error}
