"""Predicts with a finished run's networks, and saves them as a model that needs only PyTorch."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import InputError
from ..head import Standardiser
from ..methods.registry import METHODS
from ..networks.network import Encoder
from ..plugins.tracebacks import described
from ..run_config import RunConfig
from ..sources.files.images import Fit, Shaping, preprocessing_in_words
from .trained_networks import trained_networks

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
        self.networks = nn.ModuleList(trained_networks(run, weights, shape, classes))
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
