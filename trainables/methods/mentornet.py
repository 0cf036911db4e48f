"""MentorNet (Jiang et al., 2018) with its predefined curriculum. The learnt one needs clean labels."""

import torch
from pydantic import Field
from torch import Tensor, nn

from .base import Epoch, MethodConfig, Selects, Setup, Steps, WarmsUp
from .kit import sample_losses

_HARD_UNTIL = 0.9
_EARLY_DROPOUT, _LATE_DROPOUT, _EARLY_UNTIL = 0.5, 0.05, 0.17


def curriculum(excess: Tensor, progress: float) -> Tensor:
    """Returns each sample's weight v, from how far its loss lies above the running threshold."""
    return (excess <= 0).to(excess.dtype) if progress < _HARD_UNTIL else (1 - excess).clamp(0, 1)


class MentorNet(WarmsUp, Selects):
    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        percentile: float = Field(70.0, ge=0, le=100)
        """The threshold follows this percentile of each batch's losses."""
        decay: float = Field(0.5, ge=0, lt=1)
        """The threshold's momentum."""
        warmup: float = Field(0.18, ge=0, le=1)
        """The share of the epochs before the curriculum starts."""

    space = {"method.percentile": {"uniform": [20, 95]}}
    defaults = {
        "epochs": 100,
        "optim": {"lr": 0.1, "weight_decay": 2e-4, "schedule": "step"},
    }
    extremes = [{"percentile": 0}, {"percentile": 100}]

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.threshold = nn.Buffer(torch.zeros(()))

    @classmethod
    def footnote(cls, config: Config) -> str:
        return "uses MentorNet's predefined curriculum, not the learnt one"

    def epoch(self, epoch: Epoch) -> Steps:
        config, progress = self.config, epoch.index / self.setup.epochs
        dropout = _EARLY_DROPOUT if progress < _EARLY_UNTIL else _LATE_DROPOUT
        for images, labels, indices in epoch.batches():
            losses = sample_losses(self.network(images), labels)
            self.threshold.lerp_(losses.detach().quantile(config.percentile / 100), 1 - config.decay)
            weights = torch.ones_like(losses)
            if self.since_warmup(epoch) >= 0:
                weights = curriculum(losses.detach() - self.threshold, progress)
            self.kept[indices] = weights > 0.5
            yield {"weighted_ce": (weights * (torch.rand_like(losses) >= dropout) * losses).mean()}
