"""CRUST (Mirzasoleiman et al., 2020): train on the gradients' medoids, each mixed with its cluster."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .base import Epoch, Losses, Method, MethodConfig, Setup, share_of
from .medoids import greedy_medoids
from .mixup import mixup_loss
from .terms import one_hot

_LARGEST_GROUP = 8192  # a group's distances take its size squared, so a larger one is cut at random


class CRUST(Method):
    """Xue et al.'s variant warms up for longer, then gives a random half of the samples their prediction."""

    class Config(MethodConfig):
        ratio: float = Field(0.5, gt=0, le=1)
        alpha: float = Field(1.0, ge=0)
        group_by: Literal["predicted", "given"] = "predicted"
        variant: Literal["original", "xue"] = "original"
        warmup: float | None = Field(None, ge=0, le=1)  # None is 5 epochs in 120, and 20 in Xue's variant

    defaults: ClassVar[dict[str, Any]] = {
        "optim": {"lr": 0.1, "weight_decay": 5e-4, "schedule": "step", "milestones": [2 / 3, 5 / 6]}
    }
    extremes: ClassVar[list[dict[str, Any]]] = [{"ratio": 1e-6}, {"ratio": 1, "variant": "xue"}]
    labels: Tensor
    weights: Tensor

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.register_buffer("labels", setup.train.labels.clone())
        self.register_buffer("weights", torch.ones(len(setup.train)))  # a medoid's cluster size, else 0

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        usual = (20 if config.variant == "xue" else 5) / 120
        return share_of(epochs, usual if config.warmup is None else config.warmup)

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        since_warmup = epoch.index - self.warmup_epochs(self.config, self.setup.epochs)
        if since_warmup < 0:
            for images, labels, _ in epoch.batches():
                yield {"ce": F.cross_entropy(self.network(images), labels)}
            return
        p = self.logits_on_train(self.network).softmax(1)
        if since_warmup == 0 and self.config.variant == "xue":
            half = torch.randperm(len(p), device=p.device)[: len(p) // 2]
            self.labels[half] = p[half].argmax(1)
        partners = self._select(p, epoch)
        for rows in epoch.order(self.weights.nonzero()[:, 0]):
            lam, others, weights = epoch.beta(self.config.alpha), partners[rows], self.weights[rows]
            logits = self.network(torch.lerp(epoch.batch(others).images, epoch.batch(rows).images, lam))
            losses = mixup_loss(logits, self.labels[rows], self.labels[others], lam)
            yield {"coreset": (weights * losses).sum() / weights.sum()}

    def _select(self, p: Tensor, epoch: Epoch) -> Tensor:
        """Weights the medoids, and returns for each a random member of its cluster."""
        gradients = (p - one_hot(self.labels, p)) @ self.network.classifier.weight.detach()  # Wᵀ(p − e_y)
        groups = p.argmax(1) if self.config.group_by == "predicted" else self.labels
        everyone, shuffled = torch.arange(len(p), device=p.device), torch.randperm(len(p), device=p.device)
        owners = everyone.clone()
        for group in groups.unique():
            members = shuffled[groups[shuffled] == group]
            for part in members.tensor_split(math.ceil(len(members) / _LARGEST_GROUP)):
                _, own = greedy_medoids(gradients[part], math.floor(self.config.ratio * len(part)))
                owners[part] = part[torch.from_numpy(own).to(p.device)]
        if len(owners.unique()) < 2:
            epoch.fall_back("nothing_selected")
            owners = everyone
        self.weights.copy_(owners.bincount(minlength=len(p)))
        first_member = torch.zeros_like(owners).scatter_reduce_(
            0, owners[shuffled], everyone, "amin", include_self=False
        )
        return shuffled[first_member]

    def trusted(self) -> Tensor:
        return (self.weights > 0) & (self.labels == self.setup.train.labels)
