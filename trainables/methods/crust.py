"""CRUST (Mirzasoleiman et al., 2020): train each epoch on the samples with the most typical gradients."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .base import Epoch, Losses, Method, MethodConfig, Setup, share_of
from .medoids import central_points, greedy_medoids
from .mixup import mixup_loss
from .terms import one_hot

_LARGEST_GROUP = 8192  # a group's distances take its size squared, so a larger one is cut at random


def _parts(groups: Tensor) -> list[Tensor]:
    """Returns each group's members in random order. A very large group is cut into several parts."""
    shuffled = torch.randperm(len(groups), device=groups.device)
    members = [shuffled[groups[shuffled] == group] for group in groups.unique()]
    return [part for each in members for part in each.tensor_split(math.ceil(len(each) / _LARGEST_GROUP))]


class CRUST(Method):
    """Selects as the authors' code does: for each given label, the gradients closest to all the others.

    `select: greedy` is the paper's algorithm instead. It removes no label noise, because each wrong label's
    gradient lies far from the rest and so becomes a medoid of its own.
    """

    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        ratio: float = Field(0.5, gt=0, le=1)
        """The share of each group that is kept."""
        alpha: float = Field(1.0, ge=0)
        """For `select: greedy`: each medoid is mixed with a member of its cluster by Beta(α, α)."""
        select: Literal["greedy", "central"] = "central"
        """`central` keeps the most typical gradients. `greedy` keeps weighted medoids, and wrong labels."""
        group_by: Literal["predicted", "given"] = "given"
        """The label by which samples are grouped."""
        variant: Literal["original", "xue"] = "original"
        """`xue` warms up for longer, then gives a random half of the samples their predicted label."""
        warmup: float | None = Field(None, ge=0, le=1)
        """The share of the epochs with plain cross-entropy; by default 5/120, and 20/120 for `xue`."""

        def unused_fields(self) -> set[str]:
            return {"alpha"} if self.select == "central" else set()

    space: ClassVar[dict[str, Any]] = {
        "method.ratio": {"uniform": [0.1, 0.9]},
        "method.alpha": {"log": [0.2, 8]},
    }
    defaults: ClassVar[dict[str, Any]] = {
        "optim": {"lr": 0.1, "weight_decay": 5e-4, "schedule": "step", "milestones": [2 / 3, 5 / 6]},
    }
    extremes: ClassVar[list[dict[str, Any]]] = [
        {"ratio": 1e-6},
        {"ratio": 1e-6, "select": "greedy", "group_by": "predicted"},
        {"ratio": 1, "variant": "xue"},
    ]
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
        gradients = (p - one_hot(self.labels, p)) @ self.network.classifier.weight.detach()  # Wᵀ(p − e_y)
        groups = p.argmax(1) if self.config.group_by == "predicted" else self.labels
        train = self._on_medoids if self.config.select == "greedy" else self._on_central_points
        yield from train(gradients, _parts(groups), epoch)

    def _on_medoids(self, gradients: Tensor, parts: list[Tensor], epoch: Epoch) -> Iterator[Losses]:
        shuffled = torch.cat(parts)
        everyone = torch.arange(len(shuffled), device=shuffled.device)
        owners = everyone.clone()
        for part in parts:
            _, own = greedy_medoids(gradients[part], math.floor(self.config.ratio * len(part)))
            owners[part] = part[torch.from_numpy(own).to(part.device)]
        if len(owners.unique()) < 2:
            epoch.fall_back("nothing_selected")
            owners = everyone
        self.weights.copy_(owners.bincount(minlength=len(owners)))
        first_member = torch.zeros_like(owners).scatter_reduce_(
            0, owners[shuffled], everyone, "amin", include_self=False
        )
        partners = shuffled[first_member]  # for each medoid, a random member of its cluster
        for rows in epoch.order(self.weights.nonzero()[:, 0]):
            lam, others, weights = epoch.beta(self.config.alpha), partners[rows], self.weights[rows]
            logits = self.network(torch.lerp(epoch.batch(others).images, epoch.batch(rows).images, lam))
            losses = mixup_loss(logits, self.labels[rows], self.labels[others], lam)
            yield {"coreset": (weights * losses).sum() / weights.sum()}

    def _on_central_points(self, gradients: Tensor, parts: list[Tensor], epoch: Epoch) -> Iterator[Losses]:
        self.weights.zero_()
        for part in parts:
            self.weights[part[central_points(gradients[part], math.floor(self.config.ratio * len(part)))]] = 1
        if self.weights.sum() < 2:
            epoch.fall_back("nothing_selected")
            self.weights.fill_(1)
        for images, _, rows in epoch.batches(self.weights.nonzero()[:, 0]):
            yield {"coreset": F.cross_entropy(self.network(images), self.labels[rows])}

    def trusted(self) -> Tensor:
        return (self.weights > 0) & (self.labels == self.setup.train.labels)
