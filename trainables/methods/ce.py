"""Plain cross-entropy: the baseline that memorises wrong labels."""

import torch.nn.functional as F

from ..data.split import Batch
from .base import Losses, Method


class CrossEntropy(Method):
    data_parallel = True
    stackable = True

    def loss(self, batch: Batch) -> Losses:
        return {"ce": F.cross_entropy(self.network(batch.images), batch.labels)}
