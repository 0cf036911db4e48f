"""Plain cross-entropy: the baseline that memorises wrong labels."""

from collections.abc import Iterable

import torch.nn.functional as F
from torch import nn

from ..data.split import Batch
from .base import Losses, Method, Steps


def plain_steps(network: nn.Module, batches: Iterable[Batch]) -> Steps:
    """Trains on the given labels by cross-entropy, as most warm-ups do."""
    for images, labels, _ in batches:
        yield {"ce": F.cross_entropy(network(images), labels)}


class CrossEntropy(Method):
    data_parallel = True
    stackable = True

    def loss(self, batch: Batch) -> Losses:
        return {"ce": F.cross_entropy(self.network(batch.images), batch.labels)}
