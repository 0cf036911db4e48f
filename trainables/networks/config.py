"""Which network a run uses, and which weights it starts from."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from ..config import Config, InputError, match_name
from . import timm_models

_NAMES = ["convnet4", "resnet18", "resnet32", "resnet34", "resnet50", "preact_resnet18", "cifar_resnet50"]
_MAX_DEPTH = 1202


class NetworkConfig(Config):
    name: str
    """A built-in network, or `"timm:NAME"`."""
    width: float = Field(1.0, ge=1 / 16, le=16)
    """Scales a built-in network's channels."""
    pretrained: bool = False
    """Fetches a timm model's weights and normalisation from the Hugging Face Hub."""
    weights: str | None = None
    """Starts the encoder from a PyTorch or safetensors file, such as an encoder's `weights.pt`."""
    weights_prefix: str | None = None
    """Picks one network from a file that holds several."""
    size: int | None = Field(None, ge=8, le=1024)
    """Resizes the input. Images otherwise keep their size, unless a timm model cannot take it."""
    mean: tuple[float, ...] | None = None
    """For each channel, in place of the data set's."""
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    """The same for the deviation."""

    @field_validator("name", mode="before")
    @classmethod
    def _is_known(cls, name: Any) -> str:
        source, colon, model = str(name).partition(":")
        if colon and source.lower() == "timm":
            return f"timm:{timm_models.checked_name(model.strip())}"
        numbered = re.fullmatch(r"(cifar)?resnet(\d{1,6})", re.sub(r"[\s_-]", "", str(name)).lower())
        if numbered is None:
            return match_name(name, _NAMES)
        depth = int(numbered[2])
        if depth in (18, 34, 50) and not numbered[1]:
            return f"resnet{depth}"
        if depth % 6 != 2 or not 8 <= depth <= _MAX_DEPTH:
            raise InputError(
                f"there is no {name}: take 18, 34, 50, or a CIFAR depth of 6n + 2 from 8 to {_MAX_DEPTH}"
            )
        return "cifar_resnet50" if depth == 50 else f"resnet{depth}"

    @model_validator(mode="after")
    def _settings_suit_the_network(self) -> Self:
        if self.timm_name and self.width != 1:
            raise InputError("a timm model has no width to set")
        if self.pretrained and not self.timm_name:
            raise InputError(
                "only timm models come pretrained, as in {name: 'timm:resnet50', pretrained: true}"
            )
        if self.pretrained and self.weights:
            raise InputError("take either `pretrained` or `weights`")
        if self.weights_prefix is not None and not self.weights:
            raise InputError("weights_prefix needs `weights`")
        if self.pretrained:
            timm_models.check_has_weights(self.timm_name)
        return self

    @property
    def timm_name(self) -> str:
        return self.name.removeprefix("timm:") if self.name.startswith("timm:") else ""
