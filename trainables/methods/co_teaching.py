"""Co-teaching (Han et al., 2018): each of two networks picks its small-loss samples for the other."""

import math

from pydantic import Field
from torch import Tensor

from .base import Epoch, MethodConfig, Selects, Steps, TwoNetworks, share_of
from .kit import sample_losses


def exchange(first: Tensor, second: Tensor, labels: Tensor, keep: int) -> tuple[dict[str, Tensor], Tensor]:
    """Returns each network's mean loss on the other's `keep` easiest rows, and the first network's rows."""
    first, second = sample_losses(first, labels), sample_losses(second, labels)
    for_first, for_second = (losses.argsort(stable=True)[:keep] for losses in (second, first))
    return {"first": first[for_first].mean(), "second": second[for_second].mean()}, for_first


class CoTeaching(Selects, TwoNetworks):
    """In epoch t it drops the share ρ·min(t / T_k, 1) of each batch."""

    class Config(MethodConfig):
        epoch_shares = ("ramp",)

        forget_rate: float | None = Field(None, ge=0, le=1)
        """ρ, the share of a batch that is dropped; by default the true share of wrong labels."""
        ramp: float = Field(0.05, gt=0, le=1)
        """T_k, the share of the epochs over which the dropped share grows from 0 to ρ."""

    space = {"method.ramp": {"log": [0.025, 0.5]}}
    defaults = {
        "epochs": 200,
        "optim": {"name": "adam", "lr": 1e-3, "weight_decay": 0, "schedule": "linear", "late_beta1": 0.1},
    }
    dataset_defaults = {
        "cifar100": {"optim": {"hold": 0.5}},
        "small": {"method": {"ramp": 0.2}},  # on digits a twentieth of the epochs is 36 steps, not 3,900
    }
    extremes = [{"forget_rate": 0}, {"forget_rate": 1}]

    @classmethod
    def needs_noise_rate(cls, config: Config) -> bool:
        return config.forget_rate is None

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        return share_of(epochs, config.ramp)

    def epoch(self, epoch: Epoch) -> Steps:
        rho = self.config.forget_rate or self.setup.noise_rate or 0  # the rate is told only where none is set
        forget = rho * min(epoch.index / self.warmup_epochs(self.config, self.setup.epochs), 1)
        for images, labels, indices in epoch.batches():
            keep = math.floor((1 - forget) * len(labels) + 1e-9)
            if not keep:
                epoch.fall_back("nothing_selected")
            losses, chosen = self._small_losses(self.network(images), self.peer(images), labels, max(keep, 1))
            self.kept.index_fill_(0, indices, False).index_fill_(0, indices[chosen], True)
            yield losses

    def _small_losses(
        self, first: Tensor, second: Tensor, labels: Tensor, keep: int
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Returns the losses of the two networks' logits, and the `keep` rows that train the first."""
        return exchange(first, second, labels, keep)
