"""SimCLR (Chen et al., 2020): two views of an image attract each other and repel all the rest."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from .augment.views import ViewConfig, random_view
from .config import Config
from .distributed import gather_with_gradient
from .methods.base import Epoch, Losses, Method, Setup
from .optim import OptimConfig

XUE_OPTIM = {"name": "adam", "lr": 3e-4, "weight_decay": 1e-6, "schedule": "constant"}


class PretrainConfig(Config):
    epochs: int = Field(1000, ge=1, le=100_000)
    batch_size: int = Field(128, ge=2)
    temperature: float = Field(0.5, gt=0)
    projection: int = Field(64, ge=1, le=65_536)
    optim: OptimConfig
    views: ViewConfig
    seed: int = Field(0, ge=0)


def nt_xent(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """The mean over all 2B views of −ln [exp(cos(z, z⁺)/τ) / Σ exp(cos(z, z′)/τ)], over every z′ but z."""
    z = F.normalize(torch.cat([first, second]))
    logits = (z @ z.T / temperature).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(z), device=z.device).roll(len(first))
    return F.cross_entropy(logits, partners)


class SimCLR(Method):
    data_parallel = True

    def __init__(self, config: PretrainConfig, setup: Setup) -> None:
        super().__init__(config, setup)
        width = self.network.encoder.features
        self.head = nn.Sequential(
            nn.Linear(width, width, bias=False), nn.ReLU(), nn.Linear(width, config.projection, bias=False)
        )

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        for batch in epoch.batches(augmented=False):
            views = random_view(torch.cat([batch.images, batch.images]), self.setup.augment)
            first, second = map(gather_with_gradient, self.head(self.network.encoder(views)).chunk(2))
            yield {"nt_xent": nt_xent(first, second, self.config.temperature)}
