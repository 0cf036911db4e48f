"""Decoupling (Malach and Shalev-Shwartz, 2017): two networks learn only where they disagree."""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .base import Epoch, MethodConfig, Steps, TwoNetworks, WarmsUp
from .kit import sample_losses


def disagreement_losses(first: Tensor, second: Tensor, labels: Tensor) -> dict[str, Tensor]:
    differ = first.argmax(1) != second.argmax(1)
    divisor = differ.sum().clamp(min=0.1 * len(labels))
    return {
        name: (sample_losses(logits, labels) * differ).sum() / divisor
        for name, logits in {"first": first, "second": second}.items()
    }


class Decoupling(WarmsUp, TwoNetworks):
    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        warmup: float = Field(0.1, ge=0, le=1)
        """The share of the epochs in which both networks train on all samples."""

    space = {"method.warmup": {"uniform": [0.05, 0.5]}}
    # Two linear heads soon agree on nearly every sample, and learn little after that.
    dataset_defaults = {"vectors": {"method": {"warmup": 0.5}}}
    extremes = [{"warmup": 0}]

    def epoch(self, epoch: Epoch) -> Steps:
        for images, labels, _ in epoch.batches():
            first, second = self.network(images), self.peer(images)
            if self.since_warmup(epoch) < 0:
                yield {"first": F.cross_entropy(first, labels), "second": F.cross_entropy(second, labels)}
            else:
                yield disagreement_losses(first, second, labels)
