"""The head: a linear classifier or a small MLP on standardised vectors, with the settings that suit one."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Literal, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Size, Tensor, get_num_threads, nn

from .columns import column_weights
from .config import Config, InputError, Settings
from .data.catalog import DatasetInfo
from .data.split import Split, VectorSplit
from .networks.builders import mlp
from .networks.network import Encoder, Network
from .optim import OptimConfig
from .runtime.kernels import product
from .runtime.seeding import seeded

LINEAR = "linear"
"""The name of the network for data that comes as vectors."""
VECTORS = "vectors"
"""The name under which a method's `dataset_defaults` holds its settings for a head."""
HEAD_DEFAULTS: Settings = {
    "epochs": 20,
    "batch_size": 256,
    "min_steps": 32,
    "optim": {"name": "adamw", "lr": None, "weight_decay": 1e-2},
}
"""These replace the papers' schedules, which are made for deep networks."""
_RATE, _LEAST_RATE = 0.6, 1e-3


class FeaturesConfig(Config):
    """Each image passes through the frozen encoder once, and only a head is trained."""

    views: int = Field(0, ge=0, le=64)
    """Also stores this many views of each training image, drawn by `augment`. At 0 nothing is augmented."""
    head: Literal["linear", "mlp"] = "linear"
    """The head: one linear layer, or that after hidden layers with ReLU."""
    hidden: tuple[Annotated[int, Field(ge=1, le=65_536)], ...] = Field((256,), min_length=1, max_length=32)
    """For `mlp`: the width of each hidden layer."""

    @model_validator(mode="after")
    def _only_an_mlp_has_hidden_layers(self) -> Self:
        if self.head == LINEAR and self.is_given("hidden"):
            raise InputError("a linear head has no hidden layers; add `head: mlp`")
        return self


class Standardiser(nn.Module):
    """Stands where a network has its encoder, and gives each column mean 0 and deviation 1."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, mean: Tensor, deviation: Tensor) -> None:
        """Takes the training rows' moments. A constant column is zeroed, as its weights never train."""
        self.mean.copy_(mean)
        self.scale.copy_(deviation.reciprocal().nan_to_num(posinf=0))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean).mul_(self.scale)


class HiddenLayers(Standardiser):
    """Standardises the vectors and passes them through an MLP's hidden layers."""

    def __init__(self, dimension: int, hidden: tuple[int, ...]) -> None:
        super().__init__(dimension)
        self.layers, self.features = mlp(dimension, 1, hidden), hidden[-1]

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(super().forward(vectors))


class Heads:
    """Linear heads that standardise alike. No head's logits or gradient depend on the others, by one bit.

    Logits have the shape (heads, classes, rows). Nothing here may run with gradients switched on.
    """

    def __init__(self, heads: list[Network]) -> None:
        for head in heads:
            assert (type(head.encoder), type(head.classifier)) == (Standardiser, nn.Linear)
        self.standardised, self._count = heads[0].encoder.forward, len(heads)
        self._weights: list[Tensor] = [head.classifier.weight for head in heads]
        self._biases: list[Tensor] = [head.classifier.bias for head in heads]

    def logits(self, standardised: Tensor) -> Tensor:
        products = _products(joined(self._weights), standardised, self._count)
        return products.add_(joined(self._biases)[:, None]).view(self._count, -1, standardised.shape[0])

    def hold_gradients(self) -> None:
        """Gives each parameter a `grad` that `take_gradient` overwrites."""
        self._gradients = [torch.cat(each).detach() for each in (self._weights, self._biases)]
        for parameters, gradients in zip((self._weights, self._biases), self._gradients, strict=True):
            for parameter, gradient in zip(parameters, gradients.chunk(self._count), strict=True):
                parameter.grad = gradient

    def take_gradient(self, standardised: Tensor, of_logits: Tensor) -> None:
        by_class = of_logits.flatten(0, 1)
        self._gradients[0].copy_(_products(by_class, standardised.T, self._count))
        torch.sum(by_class, 1, out=self._gradients[1])


def joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _products(lefts: Tensor, right: Tensor, count: int) -> Tensor:
    """Returns `lefts @ right.T`. If one product would round otherwise, its `count` parts are taken apart."""
    if count == 1 or _is_exact_when_wide(count, lefts.shape, right.shape, right.stride(), get_num_threads()):
        return product(lefts, right)
    return torch.cat([product(each, right) for each in lefts.chunk(count)])


@cache
def _is_exact_when_wide(count: int, shape: Size, other: Size, strides: tuple[int, ...], threads: int) -> bool:
    """Tries it, since a library picks its kernel by the processor, the sizes and the threads."""
    random = torch.Generator().manual_seed(0)
    lefts = torch.randn(shape, generator=random)
    right = torch.empty_strided(other, strides).normal_(generator=random)
    return torch.equal(
        product(lefts, right), torch.cat([product(each, right) for each in lefts.chunk(count)])
    )


def inputs_of(head: Network, train: Split) -> Hashable:
    """Returns a value that is equal for heads that have the same training rows, and standardise alike."""
    return train.identity, *(each.numpy().tobytes() for each in head.encoder.buffers())


@dataclass(frozen=True)
class HeadFactory:
    """Builds a run's heads, as `NetworkFactory` builds its networks."""

    info: DatasetInfo
    moments: tuple[Tensor, Tensor]  # each column's mean and deviation over the training rows
    seed: int
    device: torch.device
    hidden: tuple[int, ...] = ()  # the widths of an MLP's hidden layers
    scale: float = 1  # of a linear head's first weights
    damping: Tensor | None = None  # multiplies each standardised column

    def weighing_columns(self, train: VectorSplit) -> Self:
        """Returns a factory whose heads damp the small columns that the given labels show to be noise."""
        standardiser = Standardiser(train.dimension).to(self.device)
        standardiser.fit(*self.moments)
        damping = train.remembered(
            ("damping", train.labels.cpu().numpy().tobytes()),
            lambda: column_weights(map(standardiser, train.in_order()), self.moments[1], train.labels),
        )
        return replace(self, damping=damping)

    def __call__(self, index: int = 0) -> Network:
        """Builds the run's head number `index`. Its weights depend only on that and on the seed."""
        dimension = len(self.moments[0])
        with seeded(torch.device("cpu"), self.seed, "network", index):
            encoder = HiddenLayers(dimension, self.hidden) if self.hidden else Standardiser(dimension)
            head = Network(cast(Encoder, encoder), self.info.classes)
        encoder.fit(*self.moments)
        if self.damping is not None:
            encoder.scale.mul_(self.damping)
        if not self.hidden:
            for parameter in head.classifier.parameters():
                parameter.detach().mul_(self.scale)
        return head.to(self.device)

    def with_rate(self, optim: OptimConfig, steps: int) -> OptimConfig:
        """Returns `optim` with a rate for these heads and an epoch of so many steps, unless it has one.

        Adam moves each weight by about the rate in a step. So a logit moves further the more columns feed it,
        and the more steps there are. The exponents were fitted to data of 2 to 2,000 columns.
        A higher rate gains little on clean labels, and memorises wrong ones within the first epoch.
        """
        inputs = len(self.moments[0]) if self.damping is None else float(self.damping.sum())
        columns = max([inputs, *self.hidden])
        rate = max(_RATE / (steps**0.5 * columns**0.75), _LEAST_RATE)
        return optim if optim.lr else optim.model_copy(update={"lr": rate})
