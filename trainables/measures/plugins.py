"""A user's own measure: a function of the test set's probabilities and labels, named as `file.py:name`."""

import hashlib
import json
import math
import numbers
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ..config import InputError, Settings
from ..plugins import loader
from ..plugins.settings import Interface, Pluggable
from ..plugins.tracebacks import blaming
from ..runtime.seeding import seeded

_EXAMPLE = 'as in `measures: ["my.py:top2"]`'
_MADE_UP_IMAGES = 200


class MeasureConfig(Pluggable):
    interface: ClassVar[Interface] = Interface("name", "top2", ("probabilities", "labels"))

    name: str
    """The function, as `file.py:name`. Further keys beside it are its settings."""
    label: str | None = Field(None, pattern=r"^[A-Za-z0-9_]{1,64}$")
    """Its name in `table.measure` and, after `test_`, in runs.csv; by default the function's."""

    @property
    def called(self) -> str:
        return self.label or self.name.rpartition(":")[2]

    @property
    def version(self) -> str:
        """A digest of its code and settings. Stored values carry it, so that no stale one is reported."""
        parts = json.dumps([loader.version(self.name), self.plugin_settings], sort_keys=True, default=repr)
        return hashlib.sha256(parts.encode()).hexdigest()[:12]

    @property
    def lower_is_better(self) -> bool:
        return bool(getattr(loader.find_function(self.name), "lower_is_better", False))


def located_measures(typed: object, folder: Path) -> list[Settings]:
    """Returns a run's `measures` as a list of sections, with each file's path resolved against `folder`."""
    sections = []
    for entry in typed if isinstance(typed, list | tuple) else [] if typed is None else [typed]:
        section: Settings = dict(entry) if isinstance(entry, dict) else {"name": entry}
        if not MeasureConfig.names_a_plugin(section.get("name")):
            raise InputError(
                f"{entry!r} names no function of yours, {_EXAMPLE}. The built-in measures are always "
                "recorded, and table.measure shows one"
            )
        section["name"] = name = loader.absolute_name(str(section["name"]), folder)
        known = MeasureConfig.class_for(section).model_fields
        if strays := [key for key in section if key not in known]:
            raise InputError(
                f"{loader.shown(name)} has no setting {strays[0]!r}; it takes {', '.join(known)}"
            )
        sections.append(section)
    return sections


def measured(measure: MeasureConfig, probabilities: Tensor, labels: Tensor) -> float:
    """Calls the function on copies on the CPU, so that it can change nothing and may use NumPy."""
    given = probabilities.detach().to("cpu", copy=True), labels.to("cpu", copy=True)
    with blaming(f"the measure {measure.shown_name} failed"), seeded(torch.device("cpu"), "measure"):
        value = measure.call_plugin(*given)
    is_array = isinstance(value, Tensor | np.ndarray | np.generic)
    number = value.item() if is_array and math.prod(value.shape) == 1 else value
    if not isinstance(number, numbers.Real):
        found = f"values of shape {tuple(value.shape)}" if is_array else f"{value!r:.60}"
        raise InputError(f"the measure {measure.shown_name} must return one number, but returned {found}")
    return float(number)


def plugin_measures(
    measures: Sequence[MeasureConfig], probabilities: Tensor, labels: Tensor, *, forgiving: bool = False
) -> dict[str, float]:
    """Returns each finite value by its stored name. If `forgiving`, a measure that fails is left out too."""
    values = {}
    for measure in measures:
        with suppress(InputError) if forgiving else nullcontext():
            values[f"{measure.called}@{measure.version}"] = measured(measure, probabilities, labels)
    return {name: value for name, value in values.items() if math.isfinite(value)}


def made_up_predictions(classes: int, lead: float = 3) -> tuple[Tensor, Tensor]:
    """Returns probabilities and labels of every class. Each label's logit is raised by `lead`."""
    labels = torch.arange(max(_MADE_UP_IMAGES, 2 * classes)) % classes
    logits = torch.randn(len(labels), classes, generator=torch.Generator().manual_seed(0))
    logits[torch.arange(len(labels)), labels] += lead
    return logits.softmax(1), labels
