"""The interface of a self-supervised objective."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..augment.views import random_view, views_ahead
from ..distributed import gather_with_gradient
from ..methods.base import Epoch, Losses, Method, Setup, Steps
from ..runtime.compute import has_spare_core
from .config import PretrainConfig


class Objective(Method):
    """A way to train an encoder without labels. A simple one writes only `loss`.

    Its own settings are fields of a `Config` that extends `Objective.Config`. `defaults`,
    `dataset_defaults` and `space` are as a method's, but hold only what lies under `pretrain`. As in a
    method, whatever outlives an epoch must be a submodule, a parameter or a buffer.
    """

    Config: ClassVar[type[PretrainConfig]] = PretrainConfig  # type: ignore[assignment]
    data_parallel = True
    passes: ClassVar[float] = 2  # one for each view

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__(config, setup)
        self.head = self.projection_head(self.network.encoder.features)

    def projection_head(self, features: int) -> nn.Module:
        """Builds `self.head`, which is dropped after pretraining. This one is SimCLR's."""
        return nn.Sequential(
            nn.Linear(features, features, bias=False),
            nn.ReLU(),
            nn.Linear(features, self.config.projection, bias=False),
        )

    def loss(self, a: Tensor, b: Tensor) -> Losses:  # type: ignore[override]
        """Returns the loss of two views' projections. Row i of each is image i of the whole batch."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(a, b) or step(views)")

    def step(self, views: Tensor) -> Losses:
        """Returns the loss of this worker's 2B views: each image's first, and then each one's second."""
        return self.loss(*self.head(self.encode(views)).chunk(2))

    def after_step(self, progress: float) -> None:
        """Runs after each step of the optimizer. `progress`, from 0 to below 1, is that of the step."""

    def encode(self, views: Tensor, encoder: nn.Module | None = None) -> Tensor:
        """Returns the features of all workers' views, first views before second ones.

        A head and a loss that come after this see the whole batch. So their statistics and negatives do not
        depend on the number of workers.
        """
        features = (self.network.encoder if encoder is None else encoder)(views)
        return torch.cat([gather_with_gradient(each) for each in features.chunk(2)])

    def epoch(self, epoch: Epoch) -> Steps:
        pairs = (torch.cat([batch.images, batch.images]) for batch in epoch.batches(augmented=False))
        if has_spare_core() and self.setup.train.labels.is_cpu:
            steps = map(self.step, views_ahead(pairs, self.setup.augment))
        else:
            steps = map(epoch.compiled(self._step), pairs)
        for number, losses in enumerate(steps):
            yield losses
            self.after_step((epoch.index + number / self.setup.steps) / epoch.phase.epochs)

    def _step(self, pairs: Tensor) -> Losses:
        return self.step(random_view(pairs, self.setup.augment))
