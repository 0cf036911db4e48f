"""Early-learning regularisation (Liu et al., 2020): pull predictions towards their own running average."""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn

from ..config import Settings
from ..data.split import Batch
from ..distributed import gather
from .base import Losses, Method, MethodConfig, Run, Setup

_ASYMMETRIC: Settings = {"method.lam": 1, "method.beta": 0.9}
_STEPS: Settings = {"optim.schedule": "step", "optim.milestones": [1 / 3, 2 / 3], "optim.gamma": 0.01}


class ELR(Method):
    """t ← βt + (1 − β)p, then L = CE + λ·mean ln(1 − t·p). The second term is negative."""

    class Config(MethodConfig):
        beta: float = Field(0.7, ge=0, lt=1)
        """The momentum of the running average."""
        lam: float = Field(3.0, ge=0)
        """λ, the weight of the regulariser."""

    space = {
        "method.beta": {"uniform": [0.5, 0.95]},
        "method.lam": {"log": [1, 10]},
    }
    defaults = {"epochs": 150, "optim": {"floor": 0.05}}
    dataset_defaults = {
        "cifar100": {
            "method": {"beta": 0.9, "lam": 7},
            "optim": {"schedule": "step", "milestones": [8 / 15, 0.8], "gamma": 0.01},
        }
    }
    asymmetric_defaults = {
        "cifar100": {},
        "vectors": _ASYMMETRIC,
        "cifar10": _ASYMMETRIC | _STEPS | {"epochs": 120},
        "any": _ASYMMETRIC,
    }
    data_parallel = True
    stackable = True

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.targets = nn.Buffer(torch.zeros(len(setup.train), setup.classes))

    @classmethod
    def defaults_for(cls, run: Run) -> Settings:
        """The authors restart the cosine every 10 epochs. A head keeps its one cycle."""
        cycles = {} if run.on_vectors else {"optim.cycles": max(1, run.epochs // 10)}
        return cycles | super().defaults_for(run)

    def loss(self, batch: Batch) -> Losses:
        beta, lam = self.config.beta, self.config.lam
        logits = self.network(batch.images)
        p = logits.softmax(1, dtype=self.targets.dtype).clamp(1e-4, 1 - 1e-4)  # keeps the logarithm finite
        seen, latest = gather(batch.indices), gather(p / p.sum(1, keepdim=True))
        self.targets[seen] = beta * self.targets[seen] + (1 - beta) * latest
        agreement = (self.targets[batch.indices] * p).sum(1)
        return {"ce": F.cross_entropy(logits, batch.labels), "elr": lam * torch.log1p(-agreement).mean()}
