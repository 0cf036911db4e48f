"""What is shared by the encoders of transformers and timm."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from ..config import refusing
from .weight_files import State


@dataclass(frozen=True)
class Preprocessing:
    """How a model expects its images. The statistics are for pixels from 0 to 1, in RGB order."""

    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resample: str = "bicubic"  # one of Pillow's filters
    is_bgr: bool = False
    is_assumed: bool = False  # the model's files do not say, so these are ImageNet's
    is_square: bool = True  # if not, `size` is only one of the sides


class HubModel(ABC):
    """One model's settings, as read from its folder."""

    name: str
    preprocessing: Preprocessing
    pools_in_classifier = False  # whether the features are a saved classifier's input, and not the tower's

    @abstractmethod
    def build(self, size: int) -> nn.Module:
        """Returns layers from normalised images of this size to pooled features, with any weights."""

    @abstractmethod
    def load(self, saved: State, size: int) -> State:
        """Returns the saved entries under the names of those layers, and none that the library made up."""

    @abstractmethod
    def patch_size(self, layers: nn.Module) -> int | None:
        """Returns the side of a vision transformer's patches."""


def blank_layers(model: HubModel, size: int) -> nn.Module:
    """Returns layers whose every weight is zero, so this is quick and needs no download of the weights."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        layers = model.build(size)
        for parameter in layers.parameters():
            parameter.zero_()
    return layers


@cache
def feature_count(model: HubModel, size: int) -> int:
    """Returns the number of features, from one image of this size. Raises InputError if that fails."""
    images = torch.zeros(1, len(model.preprocessing.mean), size, size)
    own = model.preprocessing.size
    remedy = f"Change network.size, or leave it out for {own}" if size != own else "Take another model"
    with refusing(f"{model.name} cannot encode images of {size}x{size}", remedy):
        layers = blank_layers(model, size).eval().to(memory_format=torch.channels_last)
        if (patch := model.patch_size(layers)) and size % patch:  # the model would drop the margin
            fitting = size - size % patch or patch
            raise ValueError(f"its patches have {patch} pixels, so take a multiple such as {fitting}")
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            _, features = layers(images.contiguous(memory_format=torch.channels_last)).shape
    return int(features)
