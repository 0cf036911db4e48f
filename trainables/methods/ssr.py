"""SSR (Feng et al., 2022): relabel what the network is sure of, and keep the labels that neighbours back."""

import math
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ..augment.policies import rand_augment
from .base import Epoch, MethodConfig, Selects, Setup, Steps
from .kit import at_labels, mix, neighbour_vote, projector


def support(features: Tensor, labels: Tensor, classes: int, k: int) -> Tensor:
    """Returns the vote for each sample's own label, as a share of the top vote.

    Its k nearest samples by cosine vote, itself among them. Each vote is divided by the size of its class.
    """
    z, ballots = F.normalize(features), F.one_hot(labels, classes)
    counts = (neighbour_vote(z, z, ballots, k, temperature=math.inf) * min(k, len(z))).round()
    votes = counts / ballots.sum(0).clamp(min=1)
    return at_labels(votes, labels) / votes.amax(1)


def oversampled(labels: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Returns `count` positions, equally many for each label. Within a label, all are used equally often."""
    present = random.permutation(np.unique(labels))
    each = math.ceil(count / len(present))
    draws = [np.resize(random.permutation(np.flatnonzero(labels == label)), each) for label in present]
    return np.stack(draws, 1).ravel()[:count]


def rand_augmented(images: Tensor, epoch: Epoch, operations: int) -> Tensor:
    """Returns a view after so many of RandAugment's operations. That of a vector is the run's own."""
    if not operations or images.dim() == 2:
        return epoch.view(images)
    return epoch.strong_view(images, partial(rand_augment, steps=operations))


class SSR(Selects):
    """Each step mixes two strong views of a class-balanced batch of the kept samples, under cross-entropy."""

    class Config(MethodConfig):
        relabel: float = Field(0.9, ge=0, le=1)
        """θ_r: a prediction replaces the label, for one epoch, if its probability is above this."""
        select: float = Field(1.0, ge=0, le=1)
        """θ_s: a sample is kept if its label gets at least this share of the top vote."""
        k: int = Field(200, ge=1)
        """The number of neighbours that vote. It is cut to half of the mean class's size."""
        alpha: float = Field(4.0, ge=0)
        """Mixing weights are drawn from Beta(α, α); 0 switches mixing off."""
        strong_operations: int = Field(2, ge=0, le=16)
        """The number of RandAugment's operations in a strong view."""
        w_consistency: float = Field(0.0, ge=0)
        """The weight of agreement between the features of a weak and a strong view; SSR+ has 1."""

    space = {
        "method.relabel": {"uniform": [0.6, 1]},
        "method.k": {"choice": [10, 25, 50, 100, 200]},
    }
    defaults = {"epochs": 300, "optim": {"weight_decay": 5e-4, "floor": 0.02}}
    extremes = [{"relabel": 0, "select": 0, "w_consistency": 1}]
    needs_views_for = {"w_consistency": "its consistency loss"}
    ignores = ("balance",)  # it draws equal classes itself
    passes = 2 + 1 / 3

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        if config.w_consistency:
            self.projector = setup.projection(128, hidden=[256])
            self.predictor = projector(128, 256, 128)

    def epoch(self, epoch: Epoch) -> Steps:
        config, train = self.config, self.setup.train
        labels, selected = self._relabel_and_select(epoch)
        count = self.setup.steps * min(self.setup.batch_size, len(train))
        drawn = oversampled(labels[selected].cpu().numpy(), count, epoch.random)
        batches = epoch.batches(selected[torch.from_numpy(drawn).to(selected.device)], augmented=False)
        unlabelled = epoch.batches(augmented=False) if config.w_consistency else iter(())
        for images, _, rows in batches:
            views = torch.cat([rand_augmented(images, epoch, config.strong_operations) for _ in range(2)])
            share = epoch.beta(config.alpha)
            mixed = mix(views, labels[rows].repeat(2), max(share, 1 - share))
            terms = {"mixup": mixed.losses(self.network(mixed.images)).mean()}
            if config.w_consistency:
                images = next(unlabelled).images
                weak, strong = epoch.view(images), rand_augmented(images, epoch, config.strong_operations)
                terms["consistency"] = config.w_consistency * self.consistency(weak, strong)
            yield terms

    def _relabel_and_select(self, epoch: Epoch) -> tuple[Tensor, Tensor]:
        """Returns this epoch's label of every sample, and the positions of the samples that train."""
        config, train, classes = self.config, self.setup.train, self.setup.classes
        features, logits = epoch.outputs(self.network, augmented=True)
        confidence, predicted = logits.softmax(1).max(1)
        labels = torch.where(confidence > config.relabel, predicted, train.labels)
        k = min(config.k, max(2, len(train) // (2 * classes)))  # more would mostly be of other classes
        is_selected = epoch.usable(support(features, labels, classes, k) >= config.select, least=1)
        self.kept.copy_(is_selected & (labels == train.labels))
        epoch.notes["method/relabelled"] = 100 * (labels != train.labels).sum().item() / len(train)
        return labels, is_selected.nonzero()[:, 0]

    def consistency(self, weak: Tensor, strong: Tensor) -> Tensor:
        """Returns −cos(predictor(projector(strong)), projector(weak)). The second gets no gradient."""
        with torch.no_grad():
            target = self.projector(self.network.encoder(weak))
        return -F.cosine_similarity(
            self.predictor(self.projector(self.network.encoder(strong))), target
        ).mean()
