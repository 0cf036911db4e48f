"""ProMix (Xiao et al., 2023): grow a reliable set by loss and by confidence, and train on it debiased."""

import math
from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from ..augment.policies import fmix, whole_range_augment
from .base import Epoch, MethodConfig, Selects, Setup, Steps, TwoNetworks, WarmsUp, needs_views
from .kit import at_labels, masked_mean, members_mixup_loss, plain_terms, sample_losses, sharpen, summed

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
    """Returns the logits plus κ ln π. Losses use a positive κ, and pseudo-labels a negative one."""
    return logits + kappa * prior.log()


def agreed_guesses(first: Tensor, second: Tensor, reliable: Tensor, threshold: float) -> Tensor:
    """Returns the unreliable samples on whose class both networks agree and are sure.

    The surest come first, and only until 90% of the batch is reliable.
    """
    (own, guess), (other, other_guess) = first.max(1), second.max(1)
    eligible = (torch.minimum(own, other) > threshold) & (guess == other_guess) & ~reliable
    ranks = ((own + other) * eligible).argsort(descending=True).argsort()
    return eligible & (ranks < int(_MOST_RELIABLE * len(reliable)) - reliable.sum())


class ProMix(WarmsUp, Selects, TwoNetworks):
    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        rho: float = Field(0.5, ge=0, le=1)
        """The share of each class that is selected by small loss."""
        threshold: float = Field(0.99, ge=0, le=1)
        """A sample is also selected if its label's probability is above this."""
        kappa: float = Field(0.8, ge=0)
        """The strength of debiasing."""
        alpha: float = Field(4.0, ge=0)
        """Mixup's weights are drawn from Beta(α, α)."""
        w_strong: float = Field(1.0, ge=0)
        """The weight of the strong view's loss."""
        w_mixup: float = Field(1.0, ge=0)
        """The weight of the Mixup loss."""
        w_fmix: float = Field(1.0, ge=0)
        """The weight of the FMix loss."""
        w_unreliable: float = Field(0.1, ge=0)
        """The weight of the loss on the samples that were not selected."""
        warmup: float = Field(1 / 60, ge=0, le=1)
        """The share of the epochs that trains with plain cross-entropy."""
        confidence_penalty: bool = False
        """Penalises confident predictions in the warm-up, as the authors do under asymmetric noise."""

    version = 2
    space = {
        "method.rho": {"uniform": [0.1, 0.8]},
        "method.threshold": {"uniform": [0.9, 0.995]},
    }
    defaults = {
        "epochs": 600,
        "batch_size": 256,
        "ensemble": True,
        "optim": {"lr": 0.05, "weight_decay": 5e-4, "floor": 1e-3},
    }
    dataset_defaults = {
        "cifar100": {"method": {"warmup": 0.05, "threshold": 0.95, "kappa": 0.5}},
        "small": {"method": {"warmup": 0.1}},  # on digits a sixtieth of the epochs is 18 steps, not 2,000
    }
    asymmetric_defaults = {"any": {"method.confidence_penalty": True}}
    extremes = [{"rho": 0, "threshold": 1}, {"rho": 1, "threshold": 0}]
    passes = 6

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.auxiliary = nn.ModuleList(nn.Linear(self.peer.encoder.features, setup.classes) for _ in range(2))
        # For each network: the mean prediction on reliable samples, and on the rest.
        self.priors = nn.Buffer(torch.full([2, 2, setup.classes], 1 / setup.classes))

    @classmethod
    def vector_refusal(cls, config: Config, views: int) -> str | None:
        reasons = []
        if config.w_fmix:
            reasons.append("pastes regions of one image into another (FMix), so set method.w_fmix to 0")
        if config.w_strong and not views:
            reasons.append(needs_views("its loss on strong views", "method.w_strong"))
        return ". It also ".join(reasons) or None

    def _heads(self, which: int, images: Tensor) -> Tensor:
        """Returns the main and the auxiliary head's logits, in the shape (2, B, K)."""
        network = self.peer if which else self.network
        features = network.encoder(images)
        return torch.stack([network.classifier(features), self.auxiliary[which](features)])

    def epoch(self, epoch: Epoch) -> Steps:
        config, train, nets = self.config, self.setup.train, (self.network, self.peer)
        if self.since_warmup(epoch) < 0:
            for images, labels, _ in epoch.batches():  # only the main heads warm up
                yield summed(*(plain_terms(net(images), labels, config.confidence_penalty) for net in nets))
            return
        count = math.ceil(config.rho * len(train) / self.setup.classes)
        if not count:
            epoch.fall_back("nothing_selected")
        losses = (sample_losses(self.logits_on_train(net), train.labels) for net in nets)
        small_loss = [smallest_per_class(each, train.labels, count or 1) for each in losses]
        relabels = epoch.index / self.setup.epochs >= _RELABEL_FROM
        for images, given, rows in epoch.batches(augmented=False):
            weak = epoch.view(images)
            strong = epoch.strong_view(images, whole_range_augment) if config.w_strong else weak
            logits = [self._heads(which, weak) for which in (0, 1)]
            # Confidence is read from the raw probabilities. Only a guessed label is debiased.
            p = [heads[0].detach().softmax(1) for heads in logits]
            terms = []
            for which in (0, 1):
                reliable = small_loss[which][rows] | (at_labels(p[which], given) > config.threshold)
                labels = given
                if which == 0:
                    self.kept[rows] = reliable
                if relabels:
                    added = agreed_guesses(p[0], p[1], reliable, config.threshold)
                    guesses = adjusted(logits[which][0].detach(), self.priors[which, 0], -config.kappa)
                    labels, reliable = torch.where(added, guesses.argmax(1), given), reliable | added
                terms.append(self._terms(which, logits[which], weak, strong, labels, reliable, epoch))
            yield summed(*terms)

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
        """Returns one network's loss terms, and updates its priors. `logits` are both heads' on `weak`."""
        config, progress = self.config, epoch.index / self.setup.epochs
        gamma, (prior, other_prior) = min(progress / _RAMP, 1), self.priors[which].clone()

        def on_reliable(heads: Tensor) -> Tensor:
            main, auxiliary = (sample_losses(head, y) for head in adjusted(heads, prior, config.kappa))
            return masked_mean(main + auxiliary, reliable)

        def classify(head: int, images: Tensor) -> Tensor:
            return adjusted(self._heads(which, images)[head], prior, config.kappa)

        def on_mixed(head: int, uses_fmix: bool) -> Tensor:
            """Returns one head's loss on a fresh mixture of the reliable samples with each other."""
            lam, blend = (epoch.beta(1), fmix) if uses_fmix else (epoch.beta(config.alpha), torch.lerp)
            return members_mixup_loss(partial(classify, head), weak, y, reliable, lam, blend)

        terms = {"ce": on_reliable(logits)}
        strong_logits = self._heads(which, strong) if config.w_strong else None
        if strong_logits is not None:
            terms["strong"] = gamma * config.w_strong * on_reliable(strong_logits)
        if config.w_mixup:
            terms["mixup"] = gamma * config.w_mixup * (on_mixed(0, False) + on_mixed(1, False))
        if config.w_fmix:
            terms["fmix"] = gamma * config.w_fmix * (on_mixed(0, True) + on_mixed(1, True))
        main = logits[0].detach()
        if config.w_unreliable and progress < _UNRELIABLE_UNTIL:
            guesses = sharpen(adjusted(main, other_prior, -config.kappa).softmax(1), 0.5)
            losses = sample_losses(adjusted(logits[1], other_prior, config.kappa), guesses)
            if strong_logits is not None:
                on_strong = sample_losses(adjusted(strong_logits[1], other_prior, config.kappa), guesses)
                losses = losses + gamma * on_strong
            terms["unreliable"] = (
                config.w_unreliable * progress / _UNRELIABLE_UNTIL * masked_mean(losses, ~reliable)
            )
        groups = torch.stack([reliable, ~reliable]).to(main.dtype)
        sizes = groups.sum(1, keepdim=True)
        self.priors[which].lerp_(
            groups @ main.softmax(1) / sizes.clamp(min=1), (1 - _PRIOR_DECAY) * sizes.sign()
        )
        return terms
