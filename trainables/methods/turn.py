"""TURN (Ahn et al., 2024): a robust linear head first, then fine-tuning on the labels that look clean."""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..data.split import Batch
from ..optim import OptimConfig, ParameterGroup
from .adapting import settle_batch_norm
from .base import Epoch, Losses, Method, MethodConfig, Phase, Setup, Steps
from .kit import generalised_losses, plain_terms, sample_losses, split_by_loss


def clean_by_class(losses: Tensor, labels: Tensor, threshold: float) -> Tensor:
    """Fits two Gaussians to each class's losses, and returns which samples belong to the lower one.

    A class whose losses are all the same keeps them all.
    """
    clean = torch.ones_like(labels, dtype=torch.bool)
    for label in labels.unique():
        own = losses[labels == label]
        if 0 < own.max() - own.min() < math.inf:
            clean[labels == label] = split_by_loss(own) > threshold
    return clean


def even_draw(labels: np.ndarray, least: float, random: np.random.Generator) -> np.ndarray:
    """Returns positions in `labels`: as many from each class as the smallest has.

    That number is at least the share `least` of the mean class, and a smaller class then gives all it has.
    """
    classes, counts = np.unique(labels, return_counts=True)
    quota = max(counts.min(), math.ceil(least * counts.mean()))
    return np.concatenate([random.permutation(np.flatnonzero(labels == each))[:quota] for each in classes])


class TURN(Method):
    """`epochs` and `optim` are those of the fine-tuning. The head's training is one more epoch."""

    class Config(MethodConfig):
        q: float = Field(0.7, gt=0, le=1)
        """The exponent of the head's generalised cross-entropy."""
        head_passes: int = Field(20, ge=1, le=1000)
        """The head's passes over the features, which are computed once."""
        head_lr: float = Field(0.03, gt=0)
        """Adam's rate for the head, on centred features of mean square length 1."""
        threshold: float = Field(0.6, ge=0, le=1)
        """A label is kept if its probability of being clean is above this."""
        least_draw: float = Field(0.5, ge=0, le=1)
        """A rare class cannot cut the others' draw below this share of the mean class. The paper has 0."""

    space = {
        "method.q": {"uniform": [0.3, 1]},
        "method.threshold": {"uniform": [0.3, 0.9]},
    }
    # It fine-tunes every weight of a pretrained encoder, which the usual rates would undo.
    rate_ranges = {
        "sgd": (1e-4, 0.03),
        "adam": (1e-6, 3e-3),
        "adamw": (1e-6, 3e-3),
    }
    defaults = {
        "epochs": 4,
        "optim": {"name": "adamw", "lr": 3e-5, "weight_decay": 1e-4},
    }
    # A rate that spares a large pretrained encoder does not move the small network of these sets.
    dataset_defaults = {name: {"optim": {"lr": 1e-3}} for name in ("digits", "mnist", "fashion_mnist")}
    extremes = [{"threshold": 1}, {"threshold": 0, "least_draw": 0}]
    ignores = ("balance",)  # it draws equal classes itself
    expects_pretrained = True
    adapts_encoder = True
    passes = 4 / 3  # the selection takes a forward pass

    def __init__(self, config: Config, setup: Setup) -> None:
        super().__init__(config, setup)
        self.clean = nn.Buffer(torch.ones(len(setup.train), dtype=torch.bool))

    @classmethod
    def phases(cls, config: Config, epochs: int) -> list[Phase]:
        # One epoch for all of the head's passes, since scoring after each would encode the images again.
        optim = OptimConfig(name="adam", lr=config.head_lr, weight_decay=0, schedule="constant")
        return [Phase("head", 1, optim, preparatory=True), Phase("tune", epochs)]

    def enter(self, phase: Phase) -> None:
        if phase.name == "head" and not self.network.frozen:
            settle_batch_norm(self.network.eval(), self.setup.train)

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        if phase.name == "head":
            return [{"params": list(self.network.classifier.parameters())}]
        return super().parameter_groups(phase)

    def epoch(self, epoch: Epoch) -> Steps:
        if epoch.phase.name == "head":
            yield from self._train_head(epoch.outputs(self.network).features)
        else:
            yield from map(self.loss, epoch.batches(self._select(epoch)))

    def loss(self, batch: Batch) -> Losses:
        return plain_terms(self.network(batch.images), batch.labels)

    def _train_head(self, features: Tensor) -> Steps:
        """Trains on normalised features, so that one rate suits every encoder, and folds that in after."""
        classifier, labels = self.network.classifier, self.setup.train.labels
        mean = features.mean(0)
        length = features.sub_(mean).square().sum(1).mean().sqrt()
        length = torch.where(length > 1e-4 * mean.norm(), length, 1)  # below that, it is only rounding
        features /= length
        nn.init.zeros_(classifier.weight)
        nn.init.zeros_(classifier.bias)
        size = min(self.setup.batch_size, len(labels))
        for _ in range(self.config.head_passes):
            order = torch.randperm(len(labels), device=labels.device)
            for rows in order[: len(order) - len(order) % size].view(-1, size):
                log_p_y = -sample_losses(classifier(features[rows]), labels[rows])
                yield {"gce": generalised_losses(log_p_y, self.config.q).mean()}
        with torch.no_grad():
            classifier.weight.div_(length)
            classifier.bias.sub_(classifier.weight @ mean)

    def _select(self, epoch: Epoch) -> Tensor:
        labels = self.setup.train.labels
        losses = sample_losses(self.logits_on_train(self.network), labels)
        self.clean.copy_(clean_by_class(losses.cpu(), labels.cpu(), self.config.threshold))
        self.clean.copy_(epoch.usable(self.clean))
        kept = self.clean.nonzero()[:, 0]
        drawn = even_draw(labels[kept].cpu().numpy(), self.config.least_draw, epoch.random)
        epoch.notes["method/drawn"] = len(drawn)
        return kept[torch.from_numpy(drawn).to(kept.device)]

    def trusted(self) -> Tensor:
        return self.clean
