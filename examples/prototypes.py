"""A whole method in the style of RRL. A study names it as `prototypes.py:Prototypes`."""

import torch
import torch.nn.functional as F
from pydantic import Field

from trainables import Method, MethodConfig, info_nce, mix, neighbours, split_by_loss


class Prototypes(Method):
    """Pulls an image's views together and towards its class, and lets neighbours replace doubtful labels."""

    class Config(MethodConfig):
        epoch_shares = ("warmup",)
        warmup: float = Field(0.2, ge=0, le=1)  # the share of the epochs in which every label is kept
        temperature: float = Field(0.3, gt=0)
        k: int = Field(20, ge=1)  # the neighbours that vote

    passes = 3 + 1 / 3  # three views, and a forward pass for the labels

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.projection = setup.projection(32)
        self.register_buffer("kept", torch.ones(len(setup.train), dtype=torch.bool))

    @classmethod
    def warmup_epochs(cls, config, epochs):
        return round(config.warmup * epochs)

    def epoch(self, epoch):
        labels, prototypes = self.review(epoch)
        for images, _, rows in epoch.batches(augmented=False):
            weak, strong = epoch.view(images), epoch.strong_view(images)
            mixed = mix(weak, labels[rows], epoch.beta(8))
            features = self.network.encoder(torch.cat([weak, strong, mixed.images]))
            a, b, z = F.normalize(self.projection(features)).chunk(3)
            yield {
                "ce": F.cross_entropy(self.network.classifier(features[: len(rows)]), labels[rows]),
                "consistency": info_nce(a, b, self.config.temperature),
                "prototypes": mixed.losses(z @ prototypes.T / self.config.temperature).mean(),
            }

    @torch.no_grad()
    def review(self, epoch):
        """Returns this epoch's label of every example, and each class's mean embedding."""
        features, logits = epoch.outputs(self.network)
        z, labels = F.normalize(self.projection(features)), self.setup.train.labels
        if epoch.index >= self.warmup_epochs(self.config, self.setup.epochs):
            self.kept.copy_(split_by_loss(F.cross_entropy(logits, labels, reduction="none")) > 0.5)
            votes = F.one_hot(labels)[neighbours(z, self.config.k)].sum(1)
            labels = torch.where(self.kept, labels, votes.argmax(1))
        return labels, F.normalize(F.one_hot(labels, self.setup.classes).to(z).T @ z)

    def trusted(self):
        return self.kept
