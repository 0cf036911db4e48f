"""Encoders that are named by a Hub id or a folder, in either transformers' format or timm's."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from torch import nn

from ..config import InputError
from . import hub_files
from .hub_format import ModelFormat, Preprocessing
from .weight_files import State, below

# torch.compile, FSDP and activation checkpointing put these in the names, wherever they wrapped a part.
_WRAPPERS = re.compile(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")


def _format(name: str, pooling: str = "classifier") -> ModelFormat:
    folder = hub_files.model_folder(name)
    return _opened(name, folder, pooling, tuple(file.read_bytes() for file in settings_files(folder)))


@cache
def _opened(name: str, folder: Path, pooling: str, settings: tuple[bytes, ...]) -> ModelFormat:
    # Each library takes seconds to import, so only the one that is needed is.
    if hub_files.is_timm(folder):
        from .hub_timm import TimmFormat

        try:
            return TimmFormat(name, folder)
        except InputError:
            raise
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"the {hub_files.CONFIG} of {name} is not as timm writes it ({error})") from None
    from .hub_transformers import TransformersFormat

    return TransformersFormat(name, folder, follows_classifier=pooling == "classifier")


def settings_files(folder: Path) -> list[Path]:
    """Returns the files that, with the weights, decide a model's features."""
    return [folder / file for file in (hub_files.CONFIG, *hub_files.PROCESSORS) if (folder / file).is_file()]


def settings_texts(name: str) -> dict[str, str]:
    """Returns the text of those files, by their names."""
    return {file.name: file.read_text("utf-8") for file in settings_files(hub_files.model_folder(name))}


def preprocessing(name: str) -> Preprocessing:
    return _format(name).preprocessing


def pools_in_classifier(name: str) -> bool:
    """Whether `network.pooling` makes a difference. A model without a classifier is not even opened."""
    with suppress(InputError):  # the settings of an earlier run may name a folder that is gone
        if hub_files.classifier_class(hub_files.model_folder(name)):
            return _format(name).pools_in_classifier
    return False


def build(name: str, pooling: str, size: int) -> tuple[nn.Module, int]:
    """Returns layers from normalised images to features, and the number of features.

    Every weight is zero until weights are loaded, so this is quick and needs no download of them.
    """
    model = _format(name, pooling)
    features = _features(model, size)
    return _blank(model, size), features


def check_size(name: str, pooling: str, size: int) -> None:
    """Raises InputError unless the model can encode images of this size."""
    _features(_format(name, pooling), size)


def _blank(model: ModelFormat, size: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        layers = model.build(size)
        for parameter in layers.parameters():
            parameter.zero_()
    return layers


@cache
def _features(model: ModelFormat, size: int) -> int:
    """Returns the number of features, from one trial of the model on an image of this size."""
    images = torch.zeros(1, len(model.preprocessing.mean), size, size)
    try:
        layers = _blank(model, size).eval().to(memory_format=torch.channels_last)
        if (patch := model.patch_size(layers)) and size % patch:  # the model would drop the margin
            below = size - size % patch
            raise ValueError(f"its patches have {patch} pixels, so take a multiple such as {below or patch}")
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            _, features = layers(images.contiguous(memory_format=torch.channels_last)).shape
    except InputError:
        raise
    except Exception as error:  # each architecture fails in its own way
        own = model.preprocessing.size
        remedy = f"change network.size, or leave it out for {own}" if size != own else "take another model"
        raise InputError(
            f"{model.name} cannot encode images of {size}x{size} ({error!s:.200}); {remedy}"
        ) from None
    return int(features)


def networks_in(saved: State, name: str, pooling: str, size: int, is_own_file: bool) -> dict[str, State]:
    """Returns each whole set of weights for what `build` gives, by the prefix under which it was saved.

    Raises InputError, with a clause that says why, if there is none.
    """
    model = _format(name, pooling)
    blank = _blank(model, size)
    networks: dict[str, State] = {}
    faults = []
    for prefix in _prefixes(saved, blank):
        if not prefix.startswith(tuple(networks)):
            entries = {_WRAPPERS.sub("", entry): value for entry, value in below(saved, prefix).items()}
            try:
                networks[prefix] = _whole(entries, model, size, blank.state_dict(), is_own_file)
            except InputError as error:
                faults.append(f"under {prefix!r}, {error}" if prefix else str(error))
    if not networks:
        raise InputError("; ".join(faults[:3]))
    return networks


def _prefixes(saved: State, blank: nn.Module) -> list[str]:
    """Returns where the layers may lie, outermost first: above each entry shaped like their first filters."""
    stem = next((layer.weight.shape for layer in blank.modules() if isinstance(layer, nn.Conv2d)), None)
    stems = [entry for entry, value in saved.items() if value.shape == stem]
    prefixes = {entry[: dot.end()] for entry in stems for dot in re.finditer(r"\.", entry)}
    fewest = len(blank.state_dict()) / 2
    return ["", *sorted(prefix for prefix in prefixes if len(below(saved, prefix)) >= fewest)]


def _whole(entries: State, model: ModelFormat, size: int, wanted: State, is_own_file: bool) -> State:
    """Returns the wanted entries. A file of the model's own may have more layers than its config uses."""
    fits = all(entry in entries and entries[entry].shape == value.shape for entry, value in wanted.items())
    with torch.random.fork_rng(devices=[]):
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
