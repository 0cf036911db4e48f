"""JoCoR (Wei et al., 2020): two networks learn together, from the samples that both fit and agree on."""

from pydantic import Field
from torch import Tensor

from .co_teaching import CoTeaching
from .kit import sample_losses


class JoCoR(CoTeaching):
    """ℓ = (1 − λ)(CE₁ + CE₂) + λ(KL(p₁‖p₂) + KL(p₂‖p₁)). It drops as much of a batch as Co-teaching does."""

    class Config(CoTeaching.Config):
        lam: float = Field(0.9, ge=0, le=1)
        """λ, the weight of the two networks' agreement."""

    space = CoTeaching.space | {"method.lam": {"uniform": [0.05, 0.95]}}
    dataset_defaults = CoTeaching.dataset_defaults | {
        "cifar100": {"method": {"lam": 0.85}, "optim": {"hold": 0.5}},
        "mnist": {"method": {"lam": 0.95}},
    }

    def _small_losses(
        self, first: Tensor, second: Tensor, labels: Tensor, keep: int
    ) -> tuple[dict[str, Tensor], Tensor]:
        lam, log_p, log_q = self.config.lam, first.log_softmax(1), second.log_softmax(1)
        supervised = (1 - lam) * (sample_losses(first, labels) + sample_losses(second, labels))
        agreement = lam * ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(1)  # both divergences at once
        chosen = (supervised + agreement).argsort(stable=True)[:keep]
        return {"ce": supervised[chosen].mean(), "agreement": agreement[chosen].mean()}, chosen
