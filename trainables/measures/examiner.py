"""Scores a method on the test sets. These scores choose no setting, epoch or model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypedDict

import numpy as np
from torch import Tensor

from ..config import InputError
from ..data.split import Split
from ..methods.base import Method
from ..networks.stored_names import load_stored
from .plugins import MeasureConfig, plugin_measures
from .scoring import ALL_ROWS, Rows, Swings, class_scores, measurer, suffixes, swings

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
    true, taken_for = np.divmod(pairs, width)
    return {"true": true.tolist(), "predicted": taken_for.tolist(), "count": counts.tolist()}


class Examiner:
    """Holds the test sets, and nothing of the training labels, which a user's measure must not reach."""

    def __init__(self, test: Split, second_test: Split | None, plugins: Sequence[MeasureConfig]) -> None:
        self._splits = {name: split for name, split in {"test": test, "test2": second_test}.items() if split}
        self._plugins = plugins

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
        found: dict[str, float] = {}
        for name, split in self._splits.items():
            found |= self._measurer(method, class_scores(method, split), name, forgiving)(ALL_ROWS)
        return found

    def kept_measures(self, method: Method, recorded: Measured) -> Measured:
        """Returns the measures of a restored method. Its accuracy must be what its epoch `recorded`."""
        found = self.measures(method)
        if not self._agree("test_acc", found, recorded):
            raise InputError(
                f"the kept weights score {found['test_acc']:.1f}%, where their run recorded "
                f"{recorded['test_acc']:.1f}%, so they do not hold all that its predictions rested on"
            )
        accuracies = {name: "test_acc" + "".join(name.partition("/")[1:]) for name in found}
        return {name: found[name] for name in found if self._agree(accuracies[name], found, recorded)}

    def evidence(self, method: Method, recorded: Measured) -> tuple[Swings, dict[str, Confusion]]:
        """Returns the swings of a restored method's measures, and each prediction's confusion by its suffix.

        It leaves out a prediction that does not score what its epoch `recorded`.
        """
        found: Swings = {}
        confusions = {}
        for name, split in self._splits.items():
            predictions, labels = class_scores(method, split), split.labels.cpu().numpy()
            for prediction, suffix in suffixes(predictions).items():
                predicted, column = predictions[prediction].argmax(1).cpu().numpy(), f"{name}_acc{suffix}"
                if not self._agree(column, {column: 100 * (predicted == labels).mean()}, recorded):
                    continue
                if name == "test":
                    confusions[suffix.removeprefix("/")] = confusion(predicted, labels)
                if not suffix:
                    found |= swings(len(split), self._measurer(method, predictions, name, forgiving=True))
        return found, confusions

    def _measurer(
        self, method: Method, predictions: dict[str, Tensor], name: str, forgiving: bool
    ) -> Callable[[Rows], dict[str, float]]:
        more = partial(plugin_measures, self._plugins, forgiving=forgiving) if self._plugins else None
        return measurer(method, predictions, self._splits[name].labels, name, more)

    def _agree(self, name: str, found: Measured, recorded: Measured) -> bool:
        allowed = _DRIFT + 100 / len(self._splits["test"])
        return name in found and name in recorded and abs(found[name] - recorded[name]) <= allowed


def restored(method: Method, state: Mapping[str, Tensor]) -> Method:
    """Loads what fits. A later release of a method may keep other buffers beside the same networks."""
    shapes = {name: value.shape for name, value in method.state_dict().items()}
    # An unknown name stays, since a published encoder converts those that its library has changed.
    fitting = {name: value for name, value in state.items() if shapes.get(name, value.shape) == value.shape}
    return load_stored(method, fitting, strict=False).eval()
