"""ELR+ (Liu et al., 2020): ELR with Mixup, and two networks that take their targets from each other."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..data.split import Batch
from .base import Epoch, MethodConfig, Setup, Steps, TwoNetworks
from .elr import ELR
from .kit import average_of, follow, mix, one_hot


def ramp_up(progress: float, length: float) -> float:
    """Returns exp(−5(1 − progress / length)²), and 1 from `length` on."""
    return math.exp(-5 * (1 - progress / length) ** 2) if progress < length else 1.0


class ELRPlus(TwoNetworks):
    """t ← βt + (1 − β)·p of the other's average. On mixed images, L = CE + λ·mean ln(1 − t·p)."""

    class Config(MethodConfig):
        epoch_shares = ("average_ramp", "lam_ramp")

        beta: float = Field(0.7, ge=0, lt=1)
        """The momentum of the running targets."""
        lam: float = Field(3.0, ge=0)
        """λ, the weight of the regulariser."""
        lam_ramp: float = Field(0.0, ge=0, le=1)
        """The share of the epochs over which λ grows from almost 0."""
        alpha: float = Field(1.0, ge=0)
        """Mixing weights are drawn from Beta(α, α); 0 switches mixing off."""
        average: float = Field(0.997, ge=0, lt=1)
        """The momentum of each network's average of weights, for each step."""
        average_ramp: float = Field(0.512, ge=0, le=1)
        """The share of the epochs over which that momentum grows; by default 40,000 steps on CIFAR-10."""
        refine_labels: bool = False
        """Multiplies each mixed label by its target and renormalises it, as the authors do on CIFAR-100."""

    space = ELR.space
    defaults = {
        "epochs": 200,
        "ensemble": True,
        "optim": {"weight_decay": 5e-4, "schedule": "step", "milestones": [0.75]},
    }
    dataset_defaults = {
        "cifar100": {
            "method": {"beta": 0.9, "lam": 7, "lam_ramp": 0.41, "average_ramp": 0.41, "refine_labels": True},
            "epochs": 250,
            "optim": {"milestones": [0.8]},
        }
    }
    asymmetric_defaults = {"cifar100": {}, "any": {"method.lam": 1, "method.beta": 0.9}}
    extremes = [{"refine_labels": True, "beta": 0, "average": 0, "lam_ramp": 0.5}]
    passes = 1 + 1 / 3  # the other's average passes forward only

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.averages = nn.ModuleList([average_of(self.network), average_of(self.peer)])
        self.targets = nn.Buffer(torch.zeros(2, len(setup.train), setup.classes))

    def epoch(self, epoch: Epoch) -> Steps:
        config = self.config
        for which, network in enumerate([self.network, self.peer]):
            for step, batch in enumerate(epoch.batches(), 1):
                progress = (epoch.index + step / self.setup.steps) / epoch.phase.epochs
                targets = self._updated_targets(which, batch)
                share, labels = epoch.beta(config.alpha), one_hot(batch.labels, targets)
                mixed = mix(batch.images, torch.cat([labels, targets], 1), max(share, 1 - share))
                labels, targets = mixed.blended_targets().chunk(2, 1)
                yield self.terms(network(mixed.images), labels, targets, progress)
                follow(self.averages[which], network, config.average * ramp_up(progress, config.average_ramp))

    @torch.no_grad()
    def _updated_targets(self, which: int, batch: Batch) -> Tensor:
        """The average stays in training mode, as in the authors' code, so it needs no running statistics."""
        p = self.averages[1 - which](batch.images).softmax(1)
        targets = torch.lerp(p, self.targets[which][batch.indices], self.config.beta)
        self.targets[which].index_copy_(0, batch.indices, targets)
        return targets

    def terms(self, logits: Tensor, labels: Tensor, targets: Tensor, progress: float) -> dict[str, Tensor]:
        """Returns the two losses. `labels` and `targets` are mixed as the images were."""
        if self.config.refine_labels:
            labels = F.normalize(labels * targets, p=1, eps=1e-30)
        p = logits.softmax(1).clamp(1e-4, 1 - 1e-4)  # keeps the logarithm finite
        lam = self.config.lam * ramp_up(progress, self.config.lam_ramp)
        return {"ce": F.cross_entropy(logits, labels), "elr": lam * torch.log1p(-(targets * p).sum(1)).mean()}
