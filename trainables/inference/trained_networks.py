"""Rebuilds the networks of a finished run from its stored weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..config import InputError
from ..data.split import Split
from ..data.vector_split import VectorSplit
from ..head import head_network
from ..measures.examiner import restored
from ..methods.base import Setup
from ..methods.registry import METHODS
from ..networks.network import Encoder, Network
from ..run_config import RunConfig
from ..runtime.seeding import seeded
from ..training.finetune import ASSUMED_RATE

_CPU = torch.device("cpu")


def trained_networks(
    run: RunConfig, weights: Mapping[str, Tensor], shape: Sequence[int], classes: int
) -> list[nn.Module]:
    """Returns the run's network, and for an ensemble its peer too. Each maps images to logits.

    A plug-in may have wrapped or altered its networks, so its own `__init__` has to build them.
    """
    stored = _StoredRun(run, weights, shape, classes)
    if run.method.name in METHODS:
        return stored.plain_networks()
    try:
        own, twins = stored.plugin_networks(seed=0), stored.plugin_networks(seed=1)
    except Exception as error:
        # Its __init__ may need the real images, which is no obstacle if its networks are the usual ones.
        if stored.fits_plain_networks():
            return stored.plain_networks()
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


class _StoredRun:
    def __init__(
        self, run: RunConfig, weights: Mapping[str, Tensor], shape: Sequence[int], classes: int
    ) -> None:
        self._run = run
        self._weights = weights
        self._channels, self._size, _ = shape
        self._classes = classes
        self._attributes = ["network", "peer"] if run.ensemble else ["network"]

    def _state_of(self, attribute: str) -> dict[str, Tensor]:
        prefix = f"{attribute}."
        return {name.removeprefix(prefix): w for name, w in self._weights.items() if name.startswith(prefix)}

    def _untrained(self, classes: int) -> Network:
        if self._run.on_vectors:
            return head_network(self._run, self._channels, classes)
        # The stored weights bring the normalisation that the run was trained with.
        encoder = Encoder(self._run.network, self._size, [0.0] * self._channels, [1.0] * self._channels)
        return Network(encoder, classes)

    def plain_networks(self) -> list[nn.Module]:
        networks: list[nn.Module] = []
        for state in map(self._state_of, self._attributes):
            networks.append(self._untrained(len(state["classifier.bias"])).eval())
            networks[-1].load_state_dict(state)
        return networks

    def fits_plain_networks(self) -> bool:
        try:
            self.plain_networks()
        except (KeyError, RuntimeError, InputError):
            return False
        return True

    def plugin_networks(self, seed: int) -> list[nn.Module]:
        """Builds the method on made-up training images, which depend on `seed`, and takes its networks."""
        run, classes = self._run, self._classes
        with seeded(_CPU, "made-up images", seed):
            # The last class gets more images for each seed, so that the class shares differ too.
            labels = torch.arange(2 * classes + 8 * (seed + 1)).clamp(max=2 * classes - 1) // 2
            pixels = torch.randint(256, (4, self._size, self._size, self._channels), dtype=torch.uint8)
            train = Split(pixels, torch.arange(len(labels)) % len(pixels), labels)
            if run.on_vectors:
                train = VectorSplit(torch.randn(4, 1, self._channels), torch.arange(len(labels)) % 4, labels)
            setup = Setup(
                train,
                classes,
                run.epochs,
                run.batch_size,
                run.augment,
                lambda index: self._untrained(classes),
            )
            if run.method_class.needs_noise_rate(run.method):
                setup = replace(setup, noise_rate=ASSUMED_RATE / (seed + 1))
            method = run.method_class(run.method, setup).eval()
        # A network may read the method's other state. State with a row for each image has another shape here.
        restored(method, self._weights)
        networks = []
        for attribute in self._attributes:
            network = method.get_submodule(attribute)
            network.load_state_dict(self._state_of(attribute))
            networks.append(getattr(network, "_orig_mod", network))  # from inside torch.compile's wrapper
        return networks
