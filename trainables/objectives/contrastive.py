"""Contrastive pretraining: two views of an image attract each other and repel all the rest."""

from torch import Tensor

from ..methods.base import Losses
from ..methods.kit import info_nce
from .base import Objective


def spectral_loss(first: Tensor, second: Tensor, mu: float) -> Tensor:
    """Returns Xue et al.'s eq. 1 over μ: −2·E[f(x)·f(x⁺)] + E[(f(x)·f(x⁻))²], with f no longer than √μ."""
    a, b = (z / (z.norm(dim=1, keepdim=True) / mu**0.5).clamp(min=1) for z in (first, second))
    products, count = a @ b.T, len(a)
    negatives = (products.square().sum() - products.diagonal().square().sum()) / (count * (count - 1))
    return (-2 * products.diagonal().mean() + negatives) / mu


class SimCLR(Objective):
    """SimCLR (Chen et al., 2020), whose NT-Xent loss is `info_nce`."""

    space = {"pretrain.temperature": {"log": [0.1, 1]}}

    def loss(self, a: Tensor, b: Tensor) -> Losses:  # type: ignore[override]
        return {"nt_xent": info_nce(a, b, self.config.temperature)}


class Spectral(Objective):
    space = {"pretrain.mu": {"log": [1, 10]}}

    def loss(self, a: Tensor, b: Tensor) -> Losses:  # type: ignore[override]
        return {"spectral": spectral_loss(a, b, self.config.mu)}
