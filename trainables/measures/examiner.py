"""Scores a method on the test sets. These scores choose no setting, epoch or model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from ..config import InputError
from ..data.split import Split
from ..methods.base import Method
from ..networks.stored_names import load_stored
from .plugins import MeasureConfig, PluginMeasure, plugin_measures
from .scoring import Swings, all_measures, class_scores, percent, suffixes, swings

_DRIFT = 0.5  # points of accuracy by which another device or precision may differ, beyond one image

Measured = Mapping[str, float]


class Confusion(TypedDict):
    """The entries of a confusion matrix that are not 0. There are never more of them than images."""

    true: list[int]
    predicted: list[int]
    count: list[int]


def confusion(predicted: np.ndarray, labels: np.ndarray) -> Confusion:
    width = int(predicted.max()) + 1
    pairs, counts = np.unique(labels * width + predicted, return_counts=True)
    return {
        "true": (pairs // width).tolist(),
        "predicted": (pairs % width).tolist(),
        "count": counts.tolist(),
    }


class Examiner:
    """Holds the test sets, and nothing of the training labels, which a user's measure must not reach."""

    def __init__(self, test: Split, second_test: Split | None, plugins: Sequence[MeasureConfig]) -> None:
        self._test = test
        self._splits = {name: split for name, split in {"test": test, "test2": second_test}.items() if split}
        self._plugins = [PluginMeasure(config) for config in plugins]

    def sizes(self) -> dict[str, int]:
        """Returns each test set's rows, its classes that have any, and the rows of the rarest of those."""
        sizes: dict[str, int] = {}
        for name, split in self._splits.items():
            counts = split.labels.unique(return_counts=True)[1]
            sizes |= {
                f"{name}/rows": len(split),
                f"{name}/classes": len(counts),
                f"{name}/rarest": int(counts.min()),
            }
        return sizes

    def measures(self, method: Method, *, forgiving: bool = False) -> dict[str, float]:
        """Takes each prediction's measures. If `forgiving`, a user's measure that fails leaves a gap."""
        more = partial(plugin_measures, self._plugins, forgiving=forgiving)
        found: dict[str, float] = {}
        for name, split in self._splits.items():
            found |= all_measures(method, class_scores(method, split), split.labels, name, more)
        return found

    def kept_measures(self, method: Method, state: Mapping[str, Tensor], recorded: Measured) -> Measured:
        """Returns the measures of a kept state. Its accuracies must be those that its epoch `recorded`."""
        found = self.measures(restored(method, state))
        if not self._agree(found["test_acc"], recorded["test_acc"]):
            raise InputError(
                f"the kept weights score {found['test_acc']:.1f}%, where their run recorded "
                f"{recorded['test_acc']:.1f}%, so they do not hold all that its predictions rested on"
            )

        def is_sound(name: str) -> bool:
            _, slash, prediction = name.partition("/")
            accuracy = f"test_acc{slash}{prediction}"
            return self._agree(found.get(accuracy), recorded.get(accuracy))

        return {name: value for name, value in found.items() if is_sound(name)}

    def kept_confusion(
        self, method: Method, state: Mapping[str, Tensor], recorded: Measured, prediction: str
    ) -> Confusion | None:
        """Returns the confusion of a kept state's `prediction`, of which "" is the first.

        It is None if that does not score what its epoch `recorded`.
        """
        predictions = class_scores(restored(method, state), self._test)
        labels = self._test.labels.cpu().numpy()
        for name, suffix in suffixes(predictions).items():
            if suffix.removeprefix("/") == prediction:
                predicted = predictions[name].argmax(1).cpu().numpy()
                if self._agree(100 * (predicted == labels).mean(), recorded.get(f"test_acc{suffix}")):
                    return confusion(predicted, labels)
        return None

    def kept_swings(self, method: Method, state: Mapping[str, Tensor], recorded: Measured) -> Swings:
        """Returns the swings of every measure of a kept state, if that scores as its epoch `recorded`."""
        found: Swings = {}
        for name, split in self._splits.items():
            predictions = class_scores(restored(method, state), split)
            accuracy = percent(next(iter(predictions.values())).argmax(1) == split.labels)
            if self._agree(accuracy, recorded.get(f"{name}_acc")):
                found |= swings(len(split), partial(self._on_rows, method, predictions, name))
        return found

    def _on_rows(
        self, method: Method, predictions: dict[str, Tensor], name: str, rows: np.ndarray
    ) -> Measured:
        labels = self._splits[name].labels
        kept = torch.from_numpy(rows).to(labels.device)
        on_rows = {prediction: scores[kept] for prediction, scores in predictions.items()}
        more = partial(plugin_measures, self._plugins, forgiving=True)
        return all_measures(method, on_rows, labels[kept], name, more)

    def _agree(self, found: float | None, recorded: float | None) -> bool:
        if found is None or recorded is None:
            return False
        return abs(found - recorded) <= _DRIFT + 100 / len(self._test)


def restored(method: Method, state: Mapping[str, Tensor]) -> Method:
    """Loads what fits. A later release of a method may keep other buffers beside the same networks."""
    shapes = {name: value.shape for name, value in method.state_dict().items()}
    # An unknown name stays, since a published encoder converts those that its library has changed.
    fitting = {name: value for name, value in state.items() if shapes.get(name, value.shape) == value.shape}
    return load_stored(method, fitting, strict=False).eval()
