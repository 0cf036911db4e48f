"""Rebuilds a finished run's networks, or its whole method, from its stored weights."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..config import InputError
from ..data.catalog import USER_DATA
from ..data.split import Split
from ..made_up import MadeUpRun
from ..measures.examiner import restored
from ..measures.scoring import as_probabilities
from ..methods.base import Method
from ..methods.registry import METHODS
from ..networks.stored_names import load_stored
from ..networks.weight_files import State, below
from ..plugins import loader
from ..plugins.tracebacks import blaming
from ..run_config import RunConfig
from ..runtime.seeding import seeded

# Accuracy may differ by this much between devices, in points, and always by one image.
_TOLERANCE = 1.0


def trained_networks(
    run: RunConfig, weights: Mapping[str, Tensor], shape: Sequence[int], classes: int
) -> list[nn.Module]:
    """Returns the run's network, and for an ensemble its peer too. Each maps images to logits.

    A plug-in may have wrapped or altered its networks, so its own `__init__` has to build them.
    """
    attributes = ["network", "peer"] if run.ensemble else ["network"]
    states = {name: below(weights, f"{name}.") for name in attributes}
    if run.method.name in METHODS:
        return [_plain_network(run, state, shape) for state in states.values()]

    def plugin_networks(seed: int) -> list[nn.Module]:
        # A network may read the method's other state. State with a row for each image has another shape here.
        method = restored(_made_up(run, shape, classes, seed).method(), weights)
        networks = [load_stored(method.get_submodule(name), state) for name, state in states.items()]
        return [getattr(each, "_orig_mod", each) for each in networks]  # from inside torch.compile's wrapper

    try:
        own, twins = plugin_networks(seed=0), plugin_networks(seed=1)
    except Exception as error:
        # Its __init__ may need the real images, which is no obstacle if its networks are the usual ones.
        with suppress(KeyError, RuntimeError, InputError):
            return [_plain_network(run, state, shape) for state in states.values()]
        raise InputError(
            f"cannot rebuild the network of {run.method.name} ({type(error).__name__}: {error!s:.200}). "
            "If it was edited, run the study again. If not, let its __init__ work on any training images"
        ) from error
    # The twins were built on other images. They differ if the stored weights leave something undecided.
    images = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    images = images.flatten(1) if run.on_vectors else images
    for first, second in zip(own, twins, strict=True):
        if not torch.allclose(first(images), second(images)):
            raise InputError(
                f"the network of {run.method.name} depends on values that are not in its state_dict(), so it "
                "cannot be rebuilt; keep them in buffers or parameters"
            )
    return own


def _made_up(run: RunConfig, shape: Sequence[int], classes: int, seed: int = 0) -> MadeUpRun:
    # The last class gets more images for each seed, so that the class shares differ too.
    labels = torch.arange(2 * classes + 8 * (seed + 1)).clamp(max=2 * classes - 1) // 2
    info = replace(USER_DATA, classes=classes, shape=(shape[0], shape[1], shape[2]))
    return MadeUpRun(run, info, run.batch_size, labels, seed)


def _plain_network(run: RunConfig, state: State, shape: Sequence[int]) -> nn.Module:
    """The stored weights bring the normalisation that the run was trained with."""
    return load_stored(_made_up(run, shape, len(state["classifier.bias"])).networks(), state).eval()


class OwnPredictor(nn.Module):
    """Maps images in [0, 1], or vectors, to the probabilities that the run was scored on."""

    def __init__(self, method: Method, run: RunConfig, weights: Mapping[str, Tensor]) -> None:
        """`method` is built as the run's was, on the same training data."""
        super().__init__()
        self._name, self._is_ensemble = loader.shown(run.method.name), run.ensemble
        with blaming(f"the stored state does not fit {self._name}"):
            load_stored(method, weights)
        self.method = method
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        predictions = self.method.predict(images)
        name = "ensemble" if self._is_ensemble else next(iter(predictions))
        return as_probabilities(type(self.method), name, predictions[name])

    def require_accuracy(self, split: Split, stored: float) -> None:
        """Raises InputError unless it has the accuracy on `split` that the run recorded, in per cent."""
        with seeded(torch.device("cpu"), "score"), blaming(f"the predict() of {self._name} failed"):
            chosen = torch.cat([self(images).argmax(1) for images in split.in_order()])
        found = 100 * int((chosen == split.labels).sum()) / len(split)
        if abs(found - stored) > max(_TOLERANCE, 100 / len(split)) + 1e-6:
            raise InputError(
                f"rebuilt from its stored state, {self._name} scores {found:.1f}% where its run had "
                f"{stored:.1f}%. Its predict() depends on values that are not in its state_dict(); keep them "
                "in buffers or parameters"
            )
