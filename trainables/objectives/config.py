"""The settings that every objective of pretraining has."""

from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from ..augment.views import ViewConfig
from ..config import Config, is_stored
from ..optim import OptimConfig
from ..plugins.loader import is_plugin
from ..runtime.seeding import PartSeed


class PretrainConfig(Config):
    objective: str = "simclr"
    """`simclr`, `spectral` (Xue et al.'s eq. 1), `byol`, `barlow`, or `file.py:Class`."""
    epochs: int = Field(1000, ge=1, le=100_000)
    """The number of passes over the training images. Their labels are not used."""
    batch_size: int = Field(128, ge=2)
    """The number of images in a batch. Each gives two views."""
    temperature: float = Field(0.5, gt=0)
    """For `simclr`: the temperature of the loss."""
    mu: float = Field(1.0, gt=0)
    """For `spectral`: embeddings are shrunk to a length of √μ."""
    projection: int = Field(64, ge=1, le=65_536)
    """The number of outputs of the projection head."""
    optim: OptimConfig = OptimConfig(name="adam", lr=3e-4, weight_decay=1e-6, schedule="constant")
    """The optimizer; by default Adam at a constant 3e-4, with a weight decay of 1e-6."""
    views: ViewConfig
    """How the two random views of an image are made; by default as the data set says."""
    seed: PartSeed = 0
    """The random seed of pretraining. With `run`, each of the study's seeds pretrains its own encoder."""

    @field_validator("optim", mode="before")
    @classmethod
    def _edits_the_default(cls, typed: Any, info: ValidationInfo) -> Any:
        if not isinstance(typed, dict) or is_stored(info):
            return typed
        return cls.model_fields["optim"].default.model_dump(exclude_unset=True) | typed

    def unused_fields(self) -> set[str]:
        """Returns the settings that have no effect. A plug-in may read any, so all of them count for it."""
        readers = {"temperature": "simclr", "mu": "spectral"}
        if is_plugin(self.objective):
            return set()
        return {name for name, objective in readers.items() if objective != self.objective}
