"""The interface between a method and the loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .. import distributed
from ..augment.views import ViewConfig, random_view
from ..config import Config as Section
from ..data.split import Batch, Split
from ..networks.network import Network
from ..optim import OptimConfig

Losses = Tensor | dict[str, Tensor]
"""One step's loss, or its named terms. The loop logs each term and minimises their sum."""


class MethodConfig(Section):
    name: str


@dataclass(frozen=True)
class Setup:
    """All that a method is given. No true label can be reached from here."""

    train: Split
    classes: int
    epochs: int
    batch_size: int
    augment: ViewConfig
    network: Callable[[int], Network]  # builds the run's n-th network, from the encoder if there is one


@dataclass(frozen=True)
class Phase:
    """One optimizer's lifetime."""

    name: str
    epochs: int
    optim: OptimConfig | None = None  # None is the run's own
    preparatory: bool = False  # none of its epochs is reported as the result, and ASHA waits for its end


@dataclass(frozen=True)
class Epoch:
    phase: Phase
    index: int  # within the phase, from 0
    setup: Setup
    random: np.random.Generator  # on the host, so a draw never waits for the device; equal on every worker

    def batches(self, subset: Tensor | None = None, augmented: bool = True) -> Iterator[Batch]:
        """One shuffled pass over the training split, or over the positions in `subset`.

        The short last batch is dropped, unless it is the only one.
        """
        train = self.setup.train
        count = len(train if subset is None else subset)
        size = min(count, self.setup.batch_size)
        if size < distributed.world_size():
            return
        order = torch.from_numpy(self.random.permutation(count)).to(train.labels.device)
        for rows in (order if subset is None else subset[order])[: count - count % size].split(size):
            indices = distributed.own_share(rows)
            images = train.images(indices)
            if augmented:
                images = random_view(images, self.setup.augment)
            yield Batch(images, train.labels[indices], indices)


class Method(nn.Module):
    """A way to train on noisy labels. A simple one writes only `loss`.

    Whatever outlives an epoch must be a submodule, a parameter or a buffer of fixed shape, because a
    checkpoint holds only `state_dict()`. Draw random numbers from torch or from `epoch.random`: the loop
    seeds both.
    """

    Config: ClassVar[type[MethodConfig]] = MethodConfig
    version: ClassVar[int] = 1  # part of a run's key: raise it when a change alters results
    defaults: ClassVar[dict[str, Any]] = {}  # the paper's settings for the rest of the run
    ignores: ClassVar[tuple[str, ...]] = ()  # fields of the run that have no effect on this method
    data_parallel: ClassVar[bool] = False  # whether its state stays in step on several workers

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup
        self.network = setup.network(0)

    @classmethod
    def phases(cls, config: Any, epochs: int) -> list[Phase]:
        return [Phase("train", epochs)]

    @classmethod
    def warmup_epochs(cls, config: Any, epochs: int) -> int:
        """Epochs that say nothing about the method's merit, before which no trial is stopped."""
        return sum(phase.epochs for phase in cls.phases(config, epochs) if phase.preparatory)

    def enter(self, phase: Phase) -> None:
        """Runs before a phase's first epoch, and may reset weights."""

    def parameter_groups(self, phase: Phase) -> list[dict[str, Any]]:
        """What the phase's optimizer trains. A parameter that a step's loss does not reach stays as it is."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def epoch(self, epoch: Epoch) -> Iterator[Losses]:
        """Yields each step's loss. The optimizer has stepped when the generator resumes."""
        for batch in epoch.batches():
            yield self.loss(batch)

    def loss(self, batch: Batch) -> Losses:
        raise NotImplementedError(f"{type(self).__name__} must define loss() or epoch()")

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        """Class scores from each named head. Every head is scored, and the first is the one reported."""
        return {"single": self.network(images)}
