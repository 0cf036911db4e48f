"""DISC (Li et al., 2023): each sample has its own thresholds, which rise as the network grows sure of it."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from .auxiliary import strong_view
from .base import Epoch, Losses, Method, MethodConfig, Run, Setup, needs_views, share_of
from .mixup import mixup_loss
from .terms import at_labels, masked_mean


class Sets(NamedTuple):
    """Which samples are in each set, and each sample's label after correction."""

    clean: Tensor
    hard: Tensor
    corrected: Tensor
    labels: Tensor


def divide(p: Tensor, thresholds: Tensor, labels: Tensor, margin: float) -> Sets:
    """Sorts the samples by their probabilities p (2, N, K) and thresholds τ (2, N) in the two views.

    Clean samples have p_y > τ in both, and hard ones in one. Another is corrected if the mean prediction is
    surer than min(mean τ + margin, 0.99).
    """
    weak, strong = (
        at_labels(each, labels) > threshold for each, threshold in zip(p, thresholds, strict=True)
    )
    confidence, predicted = p.mean(0).max(1)
    corrected = ~(weak | strong) & (confidence > (thresholds.mean(0) + margin).clamp(max=0.99))
    return Sets(weak & strong, weak ^ strong, corrected, torch.where(corrected, predicted, labels))


def shuffled_members(is_member: Tensor) -> Tensor:
    """Returns the members' rows in random order, repeated to fill the batch so that its size is fixed."""
    places = torch.arange(len(is_member), device=is_member.device)
    members_first = (torch.rand(len(places), device=places.device) - 2 * is_member).argsort()
    return members_first[places % is_member.sum().clamp(min=1)]


class DISC(Method):
    """On a weak and a strong view: CE on the clean set, GCE on the hard one, and Mixup on all three sets."""

    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        momentum: float = Field(0.99, ge=0, lt=1)
        """m: after each epoch a threshold τ becomes mτ + (1 − m)·max p."""
        margin: float = Field(0.5, ge=0, le=1)
        """σ: how far a prediction must exceed the thresholds to replace a label."""
        w_hard: float = Field(1.0, ge=0)
        """The weight of the hard samples' loss."""
        q: float = Field(0.7, gt=0, le=1)
        """The exponent of that loss, which is GCE."""
        alpha: float = Field(5.0, ge=0)
        """Mixing weights are drawn from Beta(α, α)."""
        warmup: float = Field(0.1, ge=0, le=1)
        """The share of the epochs that trains with plain cross-entropy."""
        strong_operations: int = Field(2, ge=0, le=16)
        """The number of RandAugment's operations in the strong view. At 0 it is a second weak view."""

    space: ClassVar[dict[str, Any]] = {
        "method.momentum": {"uniform": [0.8, 0.99]},
        "method.w_hard": {"uniform": [0.2, 1]},
    }
    defaults: ClassVar[dict[str, Any]] = {
        "epochs": 200,
        "optim": {"lr": 0.1, "momentum": 0, "schedule": "step", "milestones": [0.4, 0.8]},
    }
    # The thresholds move once an epoch. At 0.9 they rise as far in 20 epochs as they do at 0.99 in 200.
    dataset_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "small": {"method": {"momentum": 0.9, "warmup": 0.2}},
        "vectors": {"method": {"momentum": 0.9, "warmup": 0.2}},
    }
    extremes: ClassVar[list[dict[str, Any]]] = [{"momentum": 0, "margin": 1, "warmup": 0}]
    passes = 4
    p: Tensor
    thresholds: Tensor
    chosen: Tensor
    labels: Tensor

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        count = len(setup.train)
        self.register_buffer("p", torch.zeros(2, count, setup.classes))  # as each sample was last seen
        self.register_buffer("thresholds", torch.full([2, count], 1 / count))
        self.register_buffer("chosen", torch.zeros(3, count, dtype=torch.bool))  # clean, hard and corrected
        self.register_buffer("labels", setup.train.labels.clone())

    @classmethod
    def for_asymmetric_noise(cls, run: Run) -> dict[str, Any]:
        is_short = run.on_vectors or run.data.info.family == "small"  # these take a lower one already
        return {} if is_short else {"method.momentum": 0.95}

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        return share_of(epochs, config.warmup)

    @classmethod
    def vector_refusal(cls, config: Config, views: int) -> str | None:
        if config.strong_operations and not views:
            return needs_views("telling hard samples from clean ones", "method.strong_operations")
        return None

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        config = self.config
        is_plain = epoch.index < max(1, self.warmup_epochs(config, self.setup.epochs))
        if not is_plain and not self.chosen.any():
            epoch.fall_back("nothing_selected")
            is_plain = True
        for images, labels, rows in epoch.batches(augmented=False):
            views = [epoch.view(images), strong_view(images, epoch, config.strong_operations)]
            log_p = self.network(torch.cat(views)).log_softmax(1).unflatten(0, (2, -1))
            self.p.index_copy_(1, rows, log_p.detach().exp())
            log_p_y = torch.stack([at_labels(each, labels) for each in log_p])
            if is_plain:
                yield {"ce": -log_p_y.sum(0).mean()}
                continue
            clean, hard, corrected = self.chosen[:, rows]
            mixed = [self._mixup(view, self.labels[rows], clean | hard | corrected, epoch) for view in views]
            yield {
                "ce": -(log_p_y.sum(0) * clean).mean(),
                "gce": config.w_hard * ((1 - (config.q * log_p_y).exp()).sum(0) * hard).mean() / config.q,
                "mixup": mixed[0] + mixed[1],
            }
        self._update_sets()

    def _mixup(self, images: Tensor, labels: Tensor, is_member: Tensor, epoch: Epoch) -> Tensor:
        """Returns the mean loss of the members, each mixed with another. Repeats carry no loss."""
        own, partners, share = (
            shuffled_members(is_member),
            shuffled_members(is_member),
            epoch.beta(self.config.alpha),
        )
        share = max(share, 1 - share)
        logits = self.network(torch.lerp(images[partners], images[own], share))
        is_first = torch.arange(len(own), device=own.device) < is_member.sum()
        return masked_mean(mixup_loss(logits, labels[own], labels[partners], share), is_first)

    def _update_sets(self) -> None:
        """Divides the samples by the thresholds as they stand, and only then moves those."""
        sets = divide(self.p, self.thresholds, self.setup.train.labels, self.config.margin)
        self.chosen.copy_(torch.stack([sets.clean, sets.hard, sets.corrected]))
        self.labels.copy_(sets.labels)
        self.thresholds.lerp_(self.p.amax(2), 1 - self.config.momentum)

    def trusted(self) -> Tensor:
        return self.chosen[0] | self.chosen[1]
