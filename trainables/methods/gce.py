"""Generalised cross-entropy (Zhang and Sabuncu, 2018): between cross-entropy and the mean absolute error."""

import torch
from pydantic import Field
from torch import Tensor

from ..data.split import Batch
from .base import Epoch, Losses, MethodConfig, Selects, Steps, share_of
from .kit import at_labels, generalised_losses


class GCE(Selects):
    """L = (1 − p_y^q) / q. The truncated form holds p_y at k for samples that were last seen below it."""

    class Config(MethodConfig):
        epoch_shares = ("warmup", "interval")

        q: float = Field(0.7, gt=0, le=1)
        """The exponent. Near 0 the loss is cross-entropy, and at 1 the mean absolute error."""
        k: float = Field(0.0, ge=0, le=1)
        """Samples whose label has at most this probability are ignored. The paper truncates at 0.5."""
        warmup: float = Field(1 / 3, ge=0, le=1)
        """The share of the epochs before the first truncation."""
        interval: float = Field(1 / 12, gt=0, le=1)
        """The share of the epochs between two truncations."""

        def unused_fields(self) -> set[str]:
            return set() if self.k else {"warmup", "interval"}

    space = {"method.q": {"uniform": [0.3, 1]}}
    defaults = {"optim": {"lr": 0.01, "weight_decay": 1e-4, "schedule": "step", "milestones": [1 / 3, 2 / 3]}}
    # The loss's gradient is small while p_y is. At the paper's rate, a short run never fits the right labels.
    dataset_defaults = {"small": {"optim": {"lr": 0.1}}}
    extremes = [{"k": 1}, {"k": 0.1}]
    data_parallel = True
    stackable = True

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        return share_of(epochs, config.warmup) if config.k else 0

    def epoch(self, epoch: Epoch) -> Steps:
        config, since = self.config, self.since_warmup(epoch)
        if config.k and since >= 0 and since % share_of(self.setup.epochs, config.interval) == 0:
            p = self.logits_on_train(self.network).softmax(1)
            self.kept.copy_(epoch.usable(at_labels(p, self.setup.train.labels) > config.k, least=1))
        yield from super().epoch(epoch)

    def loss(self, batch: Batch) -> Losses:
        q, k = self.config.q, self.config.k
        losses = generalised_losses(at_labels(self.network(batch.images).log_softmax(1), batch.labels), q)
        return {"gce": torch.where(self.kept[batch.indices], losses, (1 - k**q) / q).to(losses.dtype).mean()}

    def trusted(self) -> Tensor | None:
        return self.kept if self.config.k else None
