"""Builds a run on made-up inputs: to try a plug-in, to time a method, or to hold a run's stored weights."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .config import InputError
from .data.catalog import DatasetInfo
from .data.split import Split, VectorSplit
from .head import HeadFactory
from .methods.base import Epoch, Method, Setup
from .networks.factory import NetworkFactory
from .run_config import RunConfig
from .runtime.seeding import seeded
from .training.ensemble import built
from .training.finetune import ASSUMED_RATE

_CPU = torch.device("cpu")
_MOST_NUMBERS = 2**24  # in all inputs together; further rows repeat the first ones


class Sample(NamedTuple):
    """The size of a made-up epoch."""

    batch_size: int
    steps: int


@dataclass(frozen=True)
class MadeUpRun:
    """A run's settings on random inputs and with random weights, so that nothing is read or downloaded."""

    run: RunConfig
    info: DatasetInfo  # for a run on vectors, the shape starts with their length
    batch_size: int
    labels: Tensor  # on the run's device
    seed: int = 0  # decides the inputs, the weights and the noise rate that a method is told
    blank: bool = False  # makes every image black

    @classmethod
    def of(cls, run: RunConfig, info: DatasetInfo, sample: Sample, device: torch.device = _CPU) -> Self:
        """Returns a run whose classes take turns."""
        rows = torch.arange(sample.batch_size * sample.steps, device=device)
        return cls(run, info, sample.batch_size, rows % info.classes)

    @cached_property
    def split(self) -> Split:
        """Random vectors, or images that are each their class's pattern with noise on top."""
        (channels, height, width), device = self.info.shape, self.labels.device
        count = min(len(self.labels), max(2, _MOST_NUMBERS // math.prod(self.info.shape)))
        rows = torch.arange(len(self.labels), device=device) % count
        with seeded(device, "made-up inputs", self.seed):
            if self.run.on_vectors:
                vectors = torch.randn(count, 1 + self.run.stored_views, channels, device=device)
                return VectorSplit(vectors, rows, self.labels)
            shape = 2, count, height, width, channels
            patterns, noise = torch.randint(128, shape, dtype=torch.uint8, device=device)
        pixels = patterns[self.labels[:count] % count] + noise
        return Split(pixels.zero_() if self.blank else pixels, rows, self.labels)

    @cached_property
    def networks(self) -> NetworkFactory | HeadFactory:
        run, info, device = self.run, self.info, self.labels.device
        if isinstance(self.split, VectorSplit):
            return HeadFactory(info, self.split.moments(), self.seed, device, run.head_layers)
        normalisation = [0.5] * info.shape[0], [0.25] * info.shape[0]
        return NetworkFactory(
            run.network, info, normalisation, self.seed, device, frozen=run.freeze_encoder, is_blank=True
        )

    def method(self) -> Method:
        run = self.run
        rate = ASSUMED_RATE / (self.seed + 1) if run.method_class.needs_noise_rate(run.method) else None
        setup = Setup(
            self.split, self.info.classes, run.epochs, self.batch_size, run.augment, self.networks, rate
        )
        with seeded(self.labels.device, self.seed, "method"):
            return built(run.method_class, run, setup).to(self.labels.device)

    def objective(self) -> Method:
        """Returns the objective of the run's pretraining, which gets images and no labels."""
        config = self.run.pretrain
        assert config is not None
        made = replace(self, run=self.run.model_copy(update={"features": None, "freeze_encoder": False}))
        unlabelled = made.split.relabelled(torch.zeros_like(self.labels))
        setup = Setup(
            unlabelled, self.info.classes, config.epochs, self.batch_size, config.views, made.networks
        )
        with seeded(self.labels.device, self.seed, "method"):
            return self.run.objective_class(config, setup).to(self.labels.device)


def dry_steps(method: Method, epoch: Epoch, most: int) -> Iterator[None]:
    """Yields after each of the epoch's first steps.

    There is no optimizer, whose step is brief and which torch takes seconds to import.
    """
    method.train()
    for losses in itertools.islice(method.epoch(epoch), most):
        terms = list(losses.values()) if isinstance(losses, dict) else [losses]
        for term in terms:
            if not isinstance(term, Tensor) or term.numel() != 1:
                found = tuple(term.shape) if isinstance(term, Tensor) else type(term).__name__
                raise InputError(f"a loss must be a tensor of one number, not {found}")
        torch.autograd.backward([term for term in terms if term.requires_grad])
        method.zero_grad()
        yield
