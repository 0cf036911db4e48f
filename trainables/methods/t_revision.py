"""T-Revision (Xia et al., 2019): reweight by an estimated noise matrix T, then learn a correction ΔT."""

import torch
from pydantic import Field
from torch import Tensor, nn

from ..optim import OptimConfig
from .base import Epoch, Method, MethodConfig, Phase, Setup, Steps, share_of
from .f_correction import estimate_transitions, noisy_posterior
from .kit import at_labels, plain_steps, sample_losses


def importance(logits: Tensor, labels: Tensor, transitions: Tensor) -> Tensor:
    """Returns each sample's weight β = p_y / (pT)_y."""
    return at_labels(logits.softmax(1), labels) / noisy_posterior(logits, labels, transitions)


class TRevision(Method):
    class Config(MethodConfig):
        epoch_shares = ("warmup", "revision")

        warmup: float = Field(0.1, gt=0, le=10)
        """The length of the cross-entropy phase that estimates T, as a share of the epochs."""
        warmup_lr: float = Field(0.01, gt=0)
        """The learning rate of the phase that estimates T."""
        percentile: float = Field(97.0, gt=0, le=100)
        """Each row of T is the prediction for the sample at this percentile of that class's probability."""
        revision: float = Field(1.0, ge=0, le=10)
        """The length of the phase that learns ΔT, as a share of the epochs."""
        revision_lr: float = Field(5e-7, gt=0)
        """The learning rate of the phase that learns ΔT."""

    space = {
        "method.percentile": {"uniform": [90, 100]},
        "method.revision_lr": {"log": [1e-7, 1e-4]},
    }
    defaults = {
        "epochs": 200,
        "optim": {"lr": 0.01, "weight_decay": 1e-4, "schedule": "step", "milestones": [0.2, 0.4]},
    }
    dataset_defaults = {
        "cifar100": {"method": {"warmup": 0.075, "percentile": 100}},
        # The paper's estimate follows 7,000 steps. On digits a tenth of the epochs is 54.
        "small": {"method": {"warmup": 0.5, "warmup_lr": 0.1}},
    }
    data_parallel = True

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.transitions = nn.Buffer(torch.eye(setup.classes))
        self.correction = nn.Parameter(torch.zeros(setup.classes, setup.classes))

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        plain = OptimConfig(lr=config.warmup_lr, momentum=0, weight_decay=1e-4, schedule="constant")
        gentle = OptimConfig(name="adam", lr=config.revision_lr, weight_decay=1e-4, schedule="constant")
        return [
            Phase("estimate", share_of(epochs, config.warmup), plain, preparatory=True),
            Phase("reweight", epochs, from_best=True),
            Phase("revise", share_of(epochs, config.revision), gentle, from_best=True),
        ]

    def enter(self, phase: Phase) -> None:
        if phase.name == "reweight":
            p = self.logits_on_train(self.network).softmax(1)
            self.transitions.copy_(estimate_transitions(p, self.config.percentile))

    def epoch(self, epoch: Epoch) -> Steps:
        if epoch.phase.name == "estimate":
            yield from plain_steps(self.network, epoch.batches())
            return
        for images, labels, _ in epoch.batches():
            logits = self.network(images)
            if epoch.phase.name == "reweight":
                beta = importance(logits.detach(), labels, self.transitions)
            else:
                beta = importance(logits, labels, self.transitions + self.correction)
            yield {"reweighted": (beta * sample_losses(logits, labels)).mean()}
