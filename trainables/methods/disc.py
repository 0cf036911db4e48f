"""DISC (Li et al., 2023): each sample has its own thresholds, which rise as the network grows sure of it."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from .base import Epoch, MethodConfig, Setup, Steps, WarmsUp
from .kit import at_labels, generalised_losses, members_mixup_loss
from .ssr import rand_augmented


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


class DISC(WarmsUp):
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

    space = {
        "method.momentum": {"uniform": [0.8, 0.99]},
        "method.w_hard": {"uniform": [0.2, 1]},
    }
    defaults = {
        "epochs": 200,
        "optim": {"lr": 0.1, "momentum": 0, "schedule": "step", "milestones": [0.4, 0.8]},
    }
    # The thresholds move once an epoch. At 0.9 they rise as far in 20 epochs as they do at 0.99 in 200.
    dataset_defaults = {
        "small": {"method": {"momentum": 0.9, "warmup": 0.2}},
        "vectors": {"method": {"momentum": 0.9, "warmup": 0.2}},
    }
    asymmetric_defaults = {"vectors": {}, "small": {}, "any": {"method.momentum": 0.95}}
    extremes = [{"momentum": 0, "margin": 1, "warmup": 0}]
    needs_views_for = {"strong_operations": "telling hard samples from clean ones"}
    passes = 4

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        count = len(setup.train)
        self.p = nn.Buffer(torch.zeros(2, count, setup.classes))  # as each sample was last seen
        self.thresholds = nn.Buffer(torch.full([2, count], 1 / count))
        self.chosen = nn.Buffer(torch.zeros(3, count, dtype=torch.bool))  # clean, hard and corrected
        self.labels = nn.Buffer(setup.train.labels.clone())

    def epoch(self, epoch: Epoch) -> Steps:
        config = self.config
        is_plain = epoch.index < max(1, self.warmup_epochs(config, self.setup.epochs))
        if not is_plain and not self.chosen.any():
            epoch.fall_back("nothing_selected")
            is_plain = True
        for images, labels, rows in epoch.batches(augmented=False):
            views = [epoch.view(images), rand_augmented(images, epoch, config.strong_operations)]
            log_p = self.network(torch.cat(views)).log_softmax(1).unflatten(0, (2, -1))
            self.p.index_copy_(1, rows, log_p.detach().exp())
            log_p_y = torch.stack([at_labels(each, labels) for each in log_p])
            if is_plain:
                yield {"ce": -log_p_y.sum(0).mean()}
                continue
            clean, hard, corrected = self.chosen[:, rows]
            members, shares = clean | hard | corrected, (epoch.beta(config.alpha) for _ in views)
            mixed = [
                members_mixup_loss(self.network, view, self.labels[rows], members, max(share, 1 - share))
                for view, share in zip(views, shares, strict=True)
            ]
            yield {
                "ce": -(log_p_y.sum(0) * clean).mean(),
                "gce": config.w_hard * (generalised_losses(log_p_y, config.q).sum(0) * hard).mean(),
                "mixup": mixed[0] + mixed[1],
            }
        self._update_sets()

    def _update_sets(self) -> None:
        """Divides the samples by the thresholds as they stand, and only then moves those."""
        sets = divide(self.p, self.thresholds, self.setup.train.labels, self.config.margin)
        self.chosen.copy_(torch.stack([sets.clean, sets.hard, sets.corrected]))
        self.labels.copy_(sets.labels)
        self.thresholds.lerp_(self.p.amax(2), 1 - self.config.momentum)

    def trusted(self) -> Tensor:
        return self.chosen[0] | self.chosen[1]
