"""Forward correction (Patrini et al., 2017): estimate the noise matrix T, then retrain through it."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn

from .base import Epoch, Method, MethodConfig, Phase, Setup, Steps
from .kit import at_labels, one_hot, plain_steps


def estimate_transitions(p: Tensor, percentile: float) -> Tensor:
    """Returns an estimate of the noise matrix T from the predictions `p`.

    Row i is the prediction for the sample whose p_i is the largest below that percentile of p_i. At 100 it
    is the largest of all.
    """
    rank = len(p) - 1 if percentile == 100 else max(0, math.ceil(percentile / 100 * (len(p) - 1)) - 1)
    rows = p[p.argsort(dim=0, stable=True)[rank]]
    return rows / rows.sum(1, keepdim=True)


def counted_transitions(p: Tensor, labels: Tensor) -> Tensor:
    """Returns a T whose row i is the distribution of labels among the samples likeliest to be i.

    It takes as many samples as have the label i. A class without labels keeps its own.
    """
    given = one_hot(labels, p)
    ranks = p.argsort(dim=0, descending=True, stable=True).argsort(dim=0)
    counts = (ranks < given.sum(0)).to(p.dtype).T @ given
    counts += torch.diag(counts.sum(1) == 0)
    return counts / counts.sum(1, keepdim=True)


def noisy_posterior(logits: Tensor, labels: Tensor, transitions: Tensor) -> Tensor:
    """Returns (pT)_y, each sample's chance of getting its given label."""
    return at_labels(logits.softmax(1) @ transitions, labels).clamp(min=1e-7)


class FCorrection(Method):
    class Config(MethodConfig):
        percentile: float | None = Field(None, gt=0, le=100)
        """Reads each row of T from the one sample at this percentile of its class's probability, as the paper
        does. Without it, a row counts the labels of many samples."""

        def unsearched_fields(self) -> set[str]:
            return set() if self.percentile else {"percentile"}

    space = {"method.percentile": {"uniform": [90, 100]}}
    defaults = {"optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [1 / 3, 2 / 3]}}
    dataset_defaults = {
        "cifar10": {"method": {"percentile": 97}},
        "cifar100": {
            "epochs": 150,
            "method": {"percentile": 100},
            "optim": {"weight_decay": 1e-3, "milestones": [8 / 15, 0.8]},
        },
        # At the paper's rate, so few steps end far below cross-entropy. This is cross-entropy's schedule.
        "small": {"optim": {"lr": 0.02, "schedule": "cosine"}},
    }
    data_parallel = True

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.transitions = nn.Buffer(torch.eye(setup.classes))

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        return [Phase("estimate", epochs, preparatory=True), Phase("corrected", epochs, from_best=True)]

    def enter(self, phase: Phase) -> None:
        if phase.name == "corrected":
            p = self.logits_on_train(self.network).softmax(1)
            if percentile := self.config.percentile:
                self.transitions.copy_(estimate_transitions(p, percentile))
            else:
                self.transitions.copy_(counted_transitions(p, self.setup.train.labels))
            self.network.load_state_dict(self.setup.network(0).state_dict())

    def epoch(self, epoch: Epoch) -> Steps:
        if epoch.phase.name == "estimate":
            yield from plain_steps(self.network, epoch.batches())
            return
        for images, labels, _ in epoch.batches():
            yield {"forward": -noisy_posterior(self.network(images), labels, self.transitions).log().mean()}
