"""CRUST (Mirzasoleiman et al., 2020): train each epoch on the samples with the most typical gradients."""

import math
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from .base import Epoch, Method, MethodConfig, Setup, Steps, share_of
from .kit import Mixed, one_hot, plain_steps

_LARGEST_GROUP = 8192  # a group's distances take its size squared, so a larger one is cut at random


def central_points(points: Tensor, count: int) -> Tensor:
    """Returns the `count` points of least summed distance to the rest, as CRUST's released code does."""
    exact = points.double()
    return torch.cdist(exact, exact).sum(0).argsort(stable=True)[:count]


def greedy_medoids(points: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Repeatedly adds the point that most lowers Σ_i min_j ‖g_i − g_j‖.

    Returns the medoids in order of choice, and each point's own medoid. A choice changes the gains only
    through the points that move to it, so the whole search reads about n·ln(count) rows, not n·count.
    """
    exact = points.double()
    distances = torch.cdist(exact, exact).fill_diagonal_(0).cpu().numpy()
    medoids = [int(distances.sum(0).argmin())]
    nearest, owners = distances[medoids[0]].copy(), np.full(len(points), medoids[0])
    gains = (nearest[:, None] - distances).clip(min=0).sum(0)
    while len(medoids) < count:
        gains[medoids[-1]] = -np.inf
        medoids.append(chosen := int(gains.argmax()))
        moved = np.flatnonzero(distances[chosen] < nearest)
        old, new = nearest[moved, None], distances[chosen, moved, None]
        gains -= (old - distances[moved].clip(new, old)).sum(0)
        nearest[moved], owners[moved] = new[:, 0], chosen
    owners[medoids] = medoids  # also where points coincide
    return np.array(medoids), owners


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

    space = {
        "method.ratio": {"uniform": [0.1, 0.9]},
        "method.alpha": {"log": [0.2, 8]},
    }
    defaults = {
        "optim": {"lr": 0.1, "weight_decay": 5e-4, "schedule": "step", "milestones": [2 / 3, 5 / 6]},
    }
    extremes = [
        {"ratio": 1e-6},
        {"ratio": 1e-6, "select": "greedy", "group_by": "predicted"},
        {"ratio": 1, "variant": "xue"},
    ]

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.labels = nn.Buffer(setup.train.labels.clone())
        self.weights = nn.Buffer(torch.ones(len(setup.train)))  # a medoid's cluster size, else 0

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        usual = (20 if config.variant == "xue" else 5) / 120
        return share_of(epochs, usual if config.warmup is None else config.warmup)

    def epoch(self, epoch: Epoch) -> Steps:
        since_warmup = self.since_warmup(epoch)
        if since_warmup < 0:
            yield from plain_steps(self.network, epoch.batches())
            return
        p = self.logits_on_train(self.network).softmax(1)
        if since_warmup == 0 and self.config.variant == "xue":
            half = torch.randperm(len(p), device=p.device)[: len(p) // 2]
            self.labels[half] = p[half].argmax(1)
        gradients = (p - one_hot(self.labels, p)) @ self.network.classifier.weight.detach()  # Wᵀ(p − e_y)
        groups = p.argmax(1) if self.config.group_by == "predicted" else self.labels
        train = self._on_medoids if self.config.select == "greedy" else self._on_central_points
        yield from train(gradients, _parts(groups), epoch)

    def _on_medoids(self, gradients: Tensor, parts: list[Tensor], epoch: Epoch) -> Steps:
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
            images = torch.lerp(epoch.batch(others).images, epoch.batch(rows).images, lam)
            losses = Mixed(images, self.labels[rows], self.labels[others], lam).losses(self.network(images))
            yield {"coreset": (weights * losses).sum() / weights.sum()}

    def _on_central_points(self, gradients: Tensor, parts: list[Tensor], epoch: Epoch) -> Steps:
        self.weights.zero_()
        for part in parts:
            self.weights[part[central_points(gradients[part], math.floor(self.config.ratio * len(part)))]] = 1
        self.weights.copy_(epoch.usable(self.weights))
        for images, _, rows in epoch.batches(self.weights.nonzero()[:, 0]):
            yield {"coreset": F.cross_entropy(self.network(images), self.labels[rows])}

    def trusted(self) -> Tensor:
        return (self.weights > 0) & (self.labels == self.setup.train.labels)
