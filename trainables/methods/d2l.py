"""D2L (Ma et al., 2018): once the features' intrinsic dimension turns upwards, trust the labels less."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from .base import Epoch, Method, MethodConfig, Setup, Steps, share_of
from .kit import one_hot

_LID_BATCH, _LID_BATCHES = 128, 10


def local_dimension(distances: Tensor) -> Tensor:
    """Returns the local intrinsic dimension −k / Σ ln(r_i / r_k), from the k least distances, ascending."""
    return -distances.shape[-1] / (distances / distances[..., -1:]).log().sum(-1)


def label_weight(progress: float, lid: float, lowest: float) -> float:
    return math.exp(-progress * lid / lowest)


def adaptive_loss(logits: Tensor, labels: Tensor, alpha: float) -> Tensor:
    """Returns the cross-entropy against α·e_y + (1 − α)·e_argmax p."""
    targets = alpha * one_hot(labels, logits) + (1 - alpha) * one_hot(logits.argmax(1), logits)
    return F.cross_entropy(logits, targets)


class D2L(Method):
    class Config(MethodConfig):
        epoch_shares = ("warmup",)

        warmup: float = Field(1 / 3, ge=0, le=1)
        """The share of the epochs before it looks for the turning point."""
        window: int = Field(5, ge=2)
        """The dimension has turned when it rises well above that of this many earlier epochs."""
        k: int = Field(20, ge=2, lt=_LID_BATCH)
        """The number of neighbours from which the dimension is estimated."""

    space = {"method.warmup": {"uniform": [0, 0.5]}}
    defaults = {"optim": {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step", "milestones": [1 / 3, 2 / 3]}}
    dataset_defaults = {
        "cifar100": {"epochs": 200, "method": {"warmup": 0.3}, "optim": {"milestones": [0.4, 0.6, 0.8]}},
        "digits": {"method": {"warmup": 0}},  # its LID turns within five epochs, which a warm-up would miss
    }
    extremes = [{"warmup": 0, "window": 2}]

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.previous = setup.network(0).requires_grad_(False)  # the network an epoch ago, to roll back to
        self.lids = nn.Buffer(torch.zeros(setup.epochs))
        self.turned = nn.Buffer(torch.tensor(False))

    @classmethod
    def warmup_epochs(cls, config: Config, epochs: int) -> int:
        return share_of(epochs, config.warmup) + config.window

    def epoch(self, epoch: Epoch) -> Steps:
        t, window, alpha = epoch.index, self.config.window, 1.0
        if self.turned:
            alpha = label_weight(t / self.setup.epochs, float(self.lids[t - 1]), float(self.lids[:t].min()))
        self.previous.load_state_dict(self.network.state_dict())
        for images, labels, _ in epoch.batches():
            yield {"ce": adaptive_loss(self.network(images), labels, alpha)}

        self.lids[t] = self._measure(epoch)
        if not self.turned and self.since_warmup(epoch) >= 0:
            deviation, mean = torch.std_mean(self.lids[t - window : t], correction=0)
            if self.lids[t] > mean + 2 * deviation:
                self.turned.fill_(True)
                self.network.load_state_dict(self.previous.state_dict())
        epoch.notes.update({"method/lid": float(self.lids[t]), "method/alpha": alpha})

    def _measure(self, epoch: Epoch) -> float:
        rows = epoch.order(size=_LID_BATCH)[:_LID_BATCHES]
        features = epoch.outputs(self.network, rows.flatten()).features.unflatten(0, rows.shape)
        distances = torch.cdist(features, features, compute_mode="donot_use_mm_for_euclid_dist")
        lids = local_dimension(distances.sort().values[..., 1 : self.config.k + 1])
        lids = lids[lids.isfinite() & (lids > 0)]  # duplicate images have none
        if not len(lids):
            epoch.fall_back("no_dimension")
            return 1.0
        return float(lids.mean())
