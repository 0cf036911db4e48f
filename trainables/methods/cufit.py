"""CUFIT (Yu et al., 2024): a linear head picks the samples for one adapter, and that one for a second."""

import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.split import Batch
from ..optim import ParameterGroup
from .adapting import Adapter, settle_batch_norm
from .base import Epoch, Losses, Method, MethodConfig, Phase, Setup, Steps
from .kit import sample_losses


def cascade(head: Tensor, first: Tensor, last: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Returns the three models' losses. Each adapter learns where the model before it predicts the label.

    The means are over the whole batch, so an adapter that is given few samples takes a small step.
    """
    return {
        "head": sample_losses(head, labels).mean(),
        "first_adapter": (sample_losses(first, labels) * (head.argmax(1) == labels)).mean(),
        "last_adapter": (sample_losses(last, labels) * (first.argmax(1) == labels)).mean(),
    }


class CUFIT(Method):
    """`base` is the frozen encoder with the linear head. `network` is never trained itself.

    After each epoch the last adapter is merged into `network`, so what is scored is what is exported.
    """

    class Config(MethodConfig):
        rank: int = Field(8, ge=1, le=1024)
        """The rank r of each adapter's change to a weight."""
        alpha: float = Field(8.0, gt=0)
        """That change is multiplied by α / r."""
        head_lr: float | None = Field(None, gt=0)
        """The rate of the three linear classifiers. Without it they take `optim.lr`, as in the paper."""

    space = {"method.rank": {"choice": [2, 4, 8, 16]}}
    defaults = {
        "epochs": 100,
        "batch_size": 32,
        "optim": {
            "name": "adam",
            "lr": 1e-3,
            "weight_decay": 1e-5,
            "schedule": "step",
            "milestones": [0.5, 0.75, 0.9],
        },
    }
    # On these sets' small network, the head would not learn every class in time to hand it on.
    dataset_defaults = {name: {"method": {"head_lr": 0.01}} for name in ("digits", "mnist", "fashion_mnist")}
    expects_pretrained = True
    adapts_encoder = True
    passes = 7 / 3  # two adapters, and the head's forward pass

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.first, self.last = (Adapter(self.network, config.rank, config.alpha) for _ in range(2))
        self.network.requires_grad_(False)
        self.base = setup.network(0)
        self.base.encoder.requires_grad_(False)
        self.agreed = nn.Buffer(torch.ones(len(setup.train), dtype=torch.bool))

    def enter(self, phase: Phase) -> None:
        if not self.base.frozen:
            settle_batch_norm(self.base.eval(), self.setup.train)

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        heads = [
            each for model in (self.base, self.first, self.last) for each in model.classifier.parameters()
        ]
        rate = {"lr": self.config.head_lr} if self.config.head_lr else {}
        changes = [*self.first.changes.parameters(), *self.last.changes.parameters()]
        return [{"params": changes}, {"params": heads, **rate}]

    def epoch(self, epoch: Epoch) -> Steps:
        self.base.eval()
        yield from map(self.loss, epoch.batches())
        self.network.load_state_dict(self.base.state_dict() | self.last.merged(self.base))

    def loss(self, batch: Batch) -> Losses:
        first, last = (adapter(self.base, batch.images) for adapter in (self.first, self.last))
        self.agreed[batch.indices] = first.argmax(1) == batch.labels
        return cascade(self.base(batch.images), first, last, batch.labels)

    def trusted(self) -> Tensor:
        return self.agreed
