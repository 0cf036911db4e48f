"""What is shared by the encoders that are named by a Hub id or a folder, whichever library's they are."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from ..config import InputError, refusing
from .hub_files import CONFIG
from .weight_files import State, as_prefix, below

# torch.compile, FSDP and activation checkpointing put these in the names, wherever they wrapped a part.
_WRAPPERS = re.compile(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")


@dataclass(frozen=True)
class Preprocessing:
    """How a model expects its images. The statistics are for pixels from 0 to 1, in RGB order."""

    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    resample: str = "bicubic"  # one of Pillow's filters
    is_bgr: bool = False
    is_assumed: bool = False  # the model's files do not say, so these are ImageNet's
    is_square: bool = True  # if not, `size` is only one of the sides


class HubModel(ABC):
    """One model's settings, as read from its folder."""

    name: str
    preprocessing: Preprocessing
    pools_in_classifier = False  # whether the features are a saved classifier's input, and not the tower's

    @abstractmethod
    def build(self, size: int) -> nn.Module:
        """Returns layers from normalised images of this size to pooled features, with any weights."""

    @abstractmethod
    def load(self, saved: State, size: int) -> State:
        """Returns the saved entries under the names of those layers, and none that the library made up."""

    @abstractmethod
    def patch_size(self, layers: nn.Module) -> int | None:
        """Returns the side of a vision transformer's patches."""


def blank_layers(model: HubModel, size: int) -> nn.Module:
    """Returns layers whose every weight is zero, so this is quick and needs no download of the weights."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        layers = model.build(size)
        for parameter in layers.parameters():
            parameter.zero_()
    return layers


@cache
def feature_count(model: HubModel, size: int) -> int:
    """Returns the number of features, from one image of this size. Raises InputError if that fails."""
    images = torch.zeros(1, len(model.preprocessing.mean), size, size)
    own = model.preprocessing.size
    remedy = f"Change network.size, or leave it out for {own}" if size != own else "Take another model"
    with refusing(f"{model.name} cannot encode images of {size}x{size}", remedy):
        layers = blank_layers(model, size).eval().to(memory_format=torch.channels_last)
        if (patch := model.patch_size(layers)) and size % patch:  # the model would drop the margin
            fitting = size - size % patch or patch
            raise ValueError(f"its patches have {patch} pixels, so take a multiple such as {fitting}")
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            _, features = layers(images.contiguous(memory_format=torch.channels_last)).shape
    return int(features)


def network_in(
    saved: State, model: HubModel, size: int, file: str | None, chosen: str | None
) -> tuple[str, State]:
    """Returns the prefix of the one whole set of weights for the model's layers, and those weights.

    `saved` is from the user's `file`, or else from the model's own. Only prefixes within `chosen` are tried.
    """
    blank, networks, faults = blank_layers(model, size), dict[str, State](), []
    for prefix in _prefixes(saved, blank, as_prefix(chosen or "")):
        if not prefix.startswith(tuple(networks)):
            entries = {_WRAPPERS.sub("", entry): value for entry, value in below(saved, prefix).items()}
            try:
                networks[prefix] = _whole(entries, model, size, blank.state_dict(), is_own_file=not file)
            except InputError as error:
                faults.append(f"under {prefix!r}, {error}" if prefix else str(error))
    if not networks:
        raise InputError(
            f"the weights of {file or model.name} do not fit the {CONFIG} of {model.name}: "
            + "; ".join(faults[:3])
            + (". Name the model that they were saved from" if file else "")
        )
    if len(networks) > 1:
        raise InputError(
            f"{file or model.name} holds several networks; give its file as network.weights, and set "
            f"network.weights_prefix to one of {list(networks)[:5]}"
        )
    return networks.popitem()


def _prefixes(saved: State, blank: nn.Module, chosen: str) -> list[str]:
    """Returns where the layers may lie, outermost first: above each entry shaped like their first filters."""
    stem = next((layer.weight.shape for layer in blank.modules() if isinstance(layer, nn.Conv2d)), None)
    stems = [entry for entry, value in saved.items() if value.shape == stem and entry.startswith(chosen)]
    prefixes = {entry[: dot.end()] for entry in stems for dot in re.finditer(r"\.", entry)}
    fewest = len(blank.state_dict()) / 2
    return [chosen, *sorted(each for each in prefixes if each > chosen and len(below(saved, each)) >= fewest)]


def _whole(entries: State, model: HubModel, size: int, wanted: State, is_own_file: bool) -> State:
    """Returns the wanted entries. A file of the model's own may have more layers than its config uses."""
    fits = all(entry in entries and entries[entry].shape == value.shape for entry, value in wanted.items())
    found = entries if fits and not is_own_file else model.load(entries, size)
    if missing := [entry for entry in wanted if entry not in found]:
        raise InputError(
            f"they lack {missing[0]} ({len(missing)} entries in all), which would stay untrained"
        )
    kinds = {re.sub(r"\d", "", entry) for entry in wanted}
    surplus = [entry for entry in found if entry not in wanted and re.sub(r"\d", "", entry) in kinds]
    if surplus and not is_own_file:
        raise InputError(f"they also have {surplus[0]}")
    return {entry: found[entry] for entry in wanted}
