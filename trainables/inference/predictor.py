"""Rebuilds a finished run's networks to predict with, and saves them as a model that needs only PyTorch."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import InputError
from ..data.catalog import USER_DATA
from ..data.split import Split
from ..head import Standardiser
from ..made_up import MadeUpRun
from ..measures.examiner import restored
from ..measures.scoring import as_probabilities
from ..methods.base import Method
from ..methods.registry import METHODS
from ..networks.network import Encoder
from ..networks.stored_names import load_stored
from ..networks.weight_files import State, below
from ..plugins import loader
from ..plugins.tracebacks import blaming, described
from ..run_config import RunConfig
from ..runtime.seeding import seeded
from ..sources.files.images import Fit, Shaping, preprocessing_in_words

# Accuracy may differ by this much between devices, in points, and always by one image.
_TOLERANCE = 1.0
_ABOUT = "model.json"
_VECTORS = "Give float32 vectors as they were in the training file. The model standardises by itself."

_MOVING = (
    "The graph is fixed to the CPU, and .to(device) does not move all of it. For another device, use "
    "torch.export.passes.move_to_device_pass(torch.export.load(file), device).module()."
)


class ModelNotes(TypedDict):
    """What an exported file says about its model. `export` adds `format`, `preprocessing` and `device`."""

    classes: list[str]
    shape: list[int]  # of one image: channels, height, width; or of one vector: its length
    pixel_range: NotRequired[tuple[float, float] | None]  # the file values that stand for black and white
    resample: NotRequired[str | None]  # `data.resample`, by which image files were resized
    fit: NotRequired[Fit]  # `data.fit`. A model without it was trained on central squares
    cell: str
    seed: int
    key: str | None  # of the run


def has_own_predict(run: RunConfig) -> bool:
    """Whether the run was scored by more than its networks, so that only an `OwnPredictor` repeats it."""
    return run.method_class.predict not in {method.predict for method in METHODS.values()}


class Predictor(nn.Module):
    """Maps images (N, C, H, W) in [0, 1] to the class probabilities of a run's networks.

    The run was scored on these, unless it `has_own_predict`.
    If the run trained a head, it maps vectors (N, d), and `shape` is (d, 1, 1).
    """

    def __init__(self, run: RunConfig, weights: Mapping[str, Tensor], shape: list[int], classes: int) -> None:
        super().__init__()
        self.networks = nn.ModuleList(_trained_networks(run, weights, shape, classes))
        self._averages_probabilities = run.trains_twice or run.method_class.ensembles_probabilities
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        logits = torch.stack([network(images) for network in self.networks])
        return logits.softmax(2).mean(0) if self._averages_probabilities else logits.sum(0).softmax(1)

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the probabilities, and the first encoder's features scaled to unit length.

        For a plug-in's network that has no encoder of ours, the logits serve as features.
        """
        first, kinds = self.networks[0], (Encoder, Standardiser)
        source = next((module for module in first.modules() if isinstance(module, kinds)), first)
        features: list[Tensor] = []
        with source.register_forward_hook(lambda module, inputs, output: features.append(output)):
            probabilities = self(images)
        return probabilities, F.normalize(features[0] if features else first(images))


def _trained_networks(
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


def traced(model: nn.Module, example: Tensor) -> "torch.export.ExportedProgram":
    """Returns the model as a graph for any batch size."""
    trace = partial(torch.export.export, model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    try:
        return trace()
    except Exception:
        # A plug-in's `len(x)` fixes the batch size, unless the slower tracer reads its bytecode.
        with suppress(Exception):
            return trace(strict=True)
        raise


def shaping_of(about: ModelNotes) -> Shaping:
    """Returns how a model's pictures become its squares."""
    return Shaping(about["shape"][-1], about.get("fit", "crop"), about.get("resample"))


def export(predictor: nn.Module, about: ModelNotes, file: Path) -> None:
    """Writes a program that `torch.export.load` runs without this package."""
    predictor.to(memory_format=torch.contiguous_format)
    example = torch.zeros(2, *about["shape"])
    try:
        program = traced(predictor, example)
    except Exception as error:
        raise InputError(
            f"torch.export cannot trace this model, as happens when it branches on a tensor's values: "
            f"{described(error, most=200)}"
        ) from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    preprocessing = _VECTORS if len(about["shape"]) == 1 else preprocessing_in_words(shaping_of(about))
    notes = json.dumps({"format": 1, **about, "preprocessing": preprocessing, "device": _MOVING})
    with file.open("wb") as stream:
        torch.export.save(program, stream, extra_files={_ABOUT: notes})


def is_exported(file: Path) -> bool:
    """Whether `export` wrote this file. It reads only the notes, not the model."""
    try:
        with zipfile.ZipFile(file) as archive:
            name = next(
                name for name in archive.namelist() if name.endswith(f"/{_ABOUT}") and "extra" in name
            )
            return {"format", "preprocessing", "cell", "key"} <= set(json.loads(archive.read(name)))
    except (zipfile.BadZipFile, StopIteration, ValueError, TypeError):
        return False


@dataclass(frozen=True)
class Exported:
    """A model read back from an exported file."""

    module: nn.Module
    about: ModelNotes

    @classmethod
    def load(cls, file: Path) -> "Exported":
        if not is_exported(file):
            raise InputError(f"{file} is not a model from `noisestudy export`, or is cut short")
        notes = {_ABOUT: ""}
        with file.open("rb") as stream:
            try:
                module = torch.export.load(stream, extra_files=notes).module()
                return cls(module, json.loads(notes[_ABOUT]))
            except Exception as error:
                raise InputError(
                    f"{file} is damaged, or was made with another PyTorch ({error!s:.100}); export it again"
                ) from None
