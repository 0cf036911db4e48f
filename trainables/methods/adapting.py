"""For the methods that adapt a pretrained encoder: low-rank adapters, and BatchNorm's first statistics."""

import math
import re
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..config import InputError
from ..data.split import Split
from ..networks.config import NetworkConfig
from ..networks.network import Network, blank_encoder

_SETTLING_IMAGES = 128
# Self-attention has heads, queries, or a scale for their products.
_SELF_ATTENTION = re.compile(r"head|quer|qk|^(to_|w_?)?q(_proj)?$|^scale$")


def adapted_weights(network: Network) -> dict[str, Tensor]:
    """Returns the weights that get an adapter, by name. A frozen encoder has none.

    They are the self-attention projections. Without any, they are all convolutions and linear layers.
    """
    layers = {
        name: layer.weight
        for name, layer in network.encoder.named_modules(prefix="encoder")
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight.requires_grad
    }
    others = tuple(f"encoder.{name}." for name in _gates(network.encoder))
    attention = [name for name in layers if _says_attention(name) and not name.startswith(others)]
    return {f"{name}.weight": layers[name] for name in attention or layers}


@cache
def has_gates(config: NetworkConfig, shape: tuple[int, int, int]) -> bool:
    if not (config.timm_name or config.hub_name or config.plugin):
        return False
    with suppress(InputError):  # a plug-in's rehearsal reports its fault
        return bool(_gates(blank_encoder(config, shape)))
    return False


def _gates(encoder: nn.Module) -> list[str]:
    """Returns the blocks that are called attention but compare no positions, as squeeze-and-excite gates."""
    return [
        name
        for name, block in encoder.named_modules()
        if _says_attention(name) and not _says_attention(name.rpartition(".")[0])
        if any(isinstance(layer, nn.Linear | nn.Conv2d) and layer is not block for layer in block.modules())
        if not any(_SELF_ATTENTION.search(part) for each in block.modules() for part in dir(each))
    ]


def _says_attention(name: str) -> bool:
    return "attn" in name or "attention" in name


class LowRank(nn.Module):
    """LoRA (Hu et al., 2022): a change (α / r)·BA to one weight. B starts at 0, and so does the change."""

    def __init__(self, weight: Tensor, rank: int, alpha: float) -> None:
        super().__init__()
        inputs = weight[0].numel()
        self.down = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) / math.sqrt(inputs))
        self.up = nn.Parameter(torch.zeros(len(weight), rank))
        self._scale = alpha / rank

    def forward(self, weight: Tensor) -> Tensor:
        return weight.add((self.up @ self.down).view(weight.shape), alpha=self._scale)


class Adapter(nn.Module):
    """Low-rank changes to a network's encoder, with a classifier of its own."""

    def __init__(self, network: Network, rank: int, alpha: float) -> None:
        super().__init__()
        weights = adapted_weights(network)
        self._names = list(weights)
        self.changes = nn.ModuleList(LowRank(weight, rank, alpha) for weight in weights.values())
        self.classifier = nn.Linear(network.classifier.in_features, network.classifier.out_features)

    def merged(self, base: Network) -> dict[str, Tensor]:
        """Returns the entries of `base`'s state that this adapter replaces."""
        changes = zip(self._names, self.changes, strict=True)
        changed = {name: change(base.get_parameter(name)) for name, change in changes}
        return changed | dict(self.classifier.named_parameters(prefix="classifier"))

    def forward(self, base: Network, images: Tensor) -> Tensor:
        return functional_call(base, self.merged(base), images)


@torch.no_grad()
def settle_batch_norm(network: Network, train: Split) -> None:
    """Gives BatchNorm layers that have never seen data the statistics of some training images.

    Without that, an untrained encoder's features all but vanish in evaluation mode.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    variances = [layer.running_var for layer in layers if layer.running_var is not None]
    if len(train) < 2 or not variances or not torch.cat(variances).eq(1).all():
        return
    rows = torch.randperm(len(train), device=train.labels.device)[:_SETTLING_IMAGES]
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.train().momentum = 1.0
    network.encoder(train.images(rows))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval().momentum = momentum
