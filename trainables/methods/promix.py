"""ProMix (Xiao et al., 2023): grow a reliable set by loss and by confidence, and train on it debiased."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..augment.policies import fmix_mask, rand_augment
from .base import Epoch, Losses, MethodConfig, Setup, TwoNetworks, share_of
from .mixup import mixup_loss
from .terms import at_labels, masked_mean, sample_losses, sharpen

# As shares of the paper's 600 epochs.
_RAMP, _UNRELIABLE_UNTIL, _RELABEL_FROM = 50 / 600, 100 / 600, 350 / 600
_MOST_RELIABLE = 0.9
_PRIOR_DECAY = 0.9999


def smallest_per_class(losses: Tensor, labels: Tensor, count: int) -> Tensor:
    by_loss = losses.argsort(stable=True)
    order = by_loss[labels[by_loss].argsort(stable=True)]
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(labels[order], labels[order])
    return (ranks < count)[order.argsort()]


def adjusted(logits: Tensor, prior: Tensor, kappa: float) -> Tensor:
    """Losses add κ ln π to the logits. Pseudo-labels take it away, with a negative κ."""
    return logits + kappa * prior.log()


class ProMix(TwoNetworks):
    class Config(MethodConfig):
        rho: float = Field(0.5, ge=0, le=1)
        """The share of each class that is selected by small loss."""
        threshold: float = Field(0.99, ge=0, le=1)
        """The confidence above which a sample is selected too."""
        kappa: float = Field(0.8, ge=0)
        """The strength of debiasing."""
        alpha: float = Field(4.0, ge=0)
        """For mixing."""
        w_strong: float = Field(1.0, ge=0)
        """The weight of the strong view's loss."""
        w_mixup: float = Field(1.0, ge=0)
        """Of Mixup's."""
        w_fmix: float = Field(1.0, ge=0)
        """Of FMix's."""
        w_unreliable: float = Field(0.1, ge=0)
        """Of the loss on unreliable samples."""
        warmup: float = Field(1 / 60, ge=0, le=1)
        """Of cross-entropy."""

    defaults: ClassVar[dict[str, Any]] = {
        "epochs": 600,
        "batch_size": 256,
        "ensemble": True,
        "optim": {"lr": 0.05, "weight_decay": 5e-4, "floor": 1e-3},
    }
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "cifar100": {"method": {"warmup": 0.05, "threshold": 0.95, "kappa": 0.5}},
        "small": {"method": {"warmup": 0.1}},  # on digits a sixtieth of the epochs is 18 steps, not 2,000
    }
    extremes: ClassVar[list[dict[str, Any]]] = [{"rho": 0, "threshold": 1}, {"rho": 1, "threshold": 0}]
    passes = 4
    priors: Tensor
    kept: Tensor

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.auxiliary = nn.ModuleList(nn.Linear(self.peer.encoder.features, setup.classes) for _ in range(2))
        # For each network: the mean prediction on reliable samples, and on the rest.
        self.register_buffer("priors", torch.full([2, 2, setup.classes], 1 / setup.classes))
        self.register_buffer("kept", torch.ones(len(setup.train), dtype=torch.bool))

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        return share_of(epochs, config.warmup)

    def _heads(self, which: int, images: Tensor) -> Tensor:
        """The main and the auxiliary head's logits, (2, B, K)."""
        network = self.peer if which else self.network
        features = network.encoder(images)
        return torch.stack([network.classifier(features), self.auxiliary[which](features)])

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        config, train = self.config, self.setup.train
        if epoch.index < self.warmup_epochs(config, self.setup.epochs):
            for images, labels, _ in epoch.batches():
                heads = torch.cat([self._heads(which, images) for which in (0, 1)])
                yield {"ce": torch.stack([F.cross_entropy(head, labels) for head in heads]).sum()}
            return
        count = math.ceil(config.rho * len(train) / self.setup.classes)
        if not count:
            epoch.fall_back("nothing_selected")
        small_loss = [
            smallest_per_class(
                sample_losses(self.logits_on_train(net), train.labels), train.labels, count or 1
            )
            for net in (self.network, self.peer)
        ]
        for images, labels, rows in epoch.batches(augmented=False):
            weak = epoch.view(images)
            strong = rand_augment(epoch.view(images), epoch.random, 3, 5) if config.w_strong else weak
            logits = [self._heads(which, weak) for which in (0, 1)]
            p = [adjusted(logits[n][0].detach(), self.priors[n, 0], -config.kappa).softmax(1) for n in (0, 1)]
            terms: dict[str, Tensor] = {}
            for which in (0, 1):
                reliable = small_loss[which][rows] | (at_labels(p[which], labels) > config.threshold)
                if which == 0:
                    self.kept[rows] = reliable
                chosen = self._relabel(p, labels, reliable, epoch)
                for name, term in self._terms(which, logits[which], weak, strong, *chosen, epoch).items():
                    terms[name] = terms.get(name, 0) + term
            yield terms

    def _relabel(
        self, p: list[Tensor], labels: Tensor, reliable: Tensor, epoch: Epoch
    ) -> tuple[Tensor, Tensor]:
        """Late in training, samples that both networks are sure of join the reliable set, surest first."""
        if epoch.index / self.setup.epochs < _RELABEL_FROM:
            return labels, reliable
        (first, guess), (second, other_guess) = p[0].max(1), p[1].max(1)
        confidence = torch.minimum(first, second) * ((guess == other_guess) & ~reliable)
        room = _MOST_RELIABLE * len(labels) - reliable.sum()
        added = (confidence > self.config.threshold) & (
            confidence.argsort(descending=True).argsort() + 1 <= room
        )
        return torch.where(added, guess, labels), reliable | added

    def _terms(
        self,
        which: int,
        logits: Tensor,
        weak: Tensor,
        strong: Tensor,
        y: Tensor,
        reliable: Tensor,
        epoch: Epoch,
    ) -> dict[str, Tensor]:
        config, progress = self.config, epoch.index / self.setup.epochs
        gamma, (prior, other_prior) = min(progress / _RAMP, 1), self.priors[which].clone()
        # Two shuffles that both put the reliable samples first pair each of them with another.
        first, second = (torch.rand(2, len(y), device=y.device) + ~reliable).argsort(1)
        partners = second[first.argsort()]

        def on_reliable(heads: Tensor, lam: float = 1) -> Tensor:
            main, auxiliary = (
                mixup_loss(h, y, y[partners], lam) for h in adjusted(heads, prior, config.kappa)
            )
            return masked_mean(main + auxiliary, reliable)

        terms = {"ce": on_reliable(logits)}
        if config.w_strong:
            terms["strong"] = gamma * config.w_strong * on_reliable(self._heads(which, strong))
        if config.w_mixup:
            lam = epoch.beta(config.alpha)
            mixed = self._heads(which, torch.lerp(weak[partners], weak, lam))
            terms["mixup"] = gamma * config.w_mixup * on_reliable(mixed, lam)
        if config.w_fmix:
            lam = epoch.beta(1)
            mixed = self._heads(which, torch.where(fmix_mask(weak, lam), weak, weak[partners]))
            terms["fmix"] = gamma * config.w_fmix * on_reliable(mixed, lam)
        main = logits[0].detach()
        if config.w_unreliable and progress < _UNRELIABLE_UNTIL:
            guesses = sharpen(adjusted(main, other_prior, -config.kappa).softmax(1), 0.5)
            losses = sample_losses(adjusted(logits[1], other_prior, config.kappa), guesses)
            terms["unreliable"] = (
                config.w_unreliable * progress / _UNRELIABLE_UNTIL * masked_mean(losses, ~reliable)
            )
        groups = torch.stack([reliable, ~reliable]).to(main.dtype)
        sizes = groups.sum(1, keepdim=True)
        self.priors[which].lerp_(
            groups @ main.softmax(1) / sizes.clamp(min=1), (1 - _PRIOR_DECAY) * sizes.sign()
        )
        return terms

    def trusted(self) -> Tensor:
        return self.kept
