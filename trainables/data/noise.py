"""Synthetic label noise."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from ..config import Config, InputError
from .catalog import DatasetInfo


class NoiseConfig(Config):
    kind: Literal["none", "symmetric", "asymmetric"] = "none"
    rate: float = Field(0.0, ge=0, le=1)
    includes_true_class: bool = True

    @field_validator("rate", mode="before")
    @classmethod
    def _is_a_share(cls, rate: Any) -> Any:
        if str(rate).endswith("%") or (isinstance(rate, int | float) and rate > 1):
            raise InputError(f"{rate} is not a share from 0 to 1; write 0.4 for 40%")
        return rate

    @model_validator(mode="after")
    def _kind_and_rate_come_together(self) -> Self:
        if self.kind != "none" and "rate" not in self.model_fields_set:
            raise InputError(f"{self.kind} noise needs a rate, such as `rate: 0.4`")
        if self.rate and "kind" not in self.model_fields_set:
            raise InputError("a noise rate needs a kind: symmetric or asymmetric")
        return self

    def unused_fields(self) -> set[str]:
        if self.kind == "none" or not self.rate:
            return {"kind", "rate", "includes_true_class"}
        return set() if self.kind == "symmetric" else {"includes_true_class"}

    def describe(self) -> str:
        """The convention in words, since one rate means different things under each."""
        if self.kind == "symmetric":
            return f"symmetric, redrawn from {'all' if self.includes_true_class else 'the other'} classes"
        return "asymmetric, moved to a similar class" if self.kind == "asymmetric" else "none"


def corrupt(
    labels: np.ndarray, config: NoiseConfig, info: DatasetInfo, random: np.random.RandomState
) -> np.ndarray:
    """Redraws exactly round(rate * N) labels. From one seed, a higher rate only adds errors."""
    if config.kind == "none":
        return labels.copy()
    chosen = random.permutation(len(labels)) < round(config.rate * len(labels))
    if config.kind == "asymmetric":
        redrawn = np.array([info.confusions.get(label, label) for label in range(info.classes)])[labels]
    elif config.includes_true_class:
        redrawn = random.randint(info.classes, size=len(labels))
    else:
        redrawn = (labels + random.randint(1, info.classes, size=len(labels))) % info.classes
    return np.where(chosen, redrawn, labels)
