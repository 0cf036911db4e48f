"""What the encoders need from a library's format for published models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import nn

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


class ModelFormat(ABC):
    """One model's settings, as read from its folder."""

    name: str
    preprocessing: Preprocessing

    @property
    def pools_in_classifier(self) -> bool:
        """Whether the features are what a saved classifier reads, and differ from the tower's own vector."""
        return False

    @abstractmethod
    def build(self, size: int) -> nn.Module:
        """Returns layers from normalised images of this size to pooled features, with any weights."""

    @abstractmethod
    def load(self, saved: State, size: int) -> State:
        """Returns the saved entries under the names of those layers, and none that the library made up."""

    @abstractmethod
    def patch_size(self, layers: nn.Module) -> int | None:
        """Returns the side of a vision transformer's patches."""
