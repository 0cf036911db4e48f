"""Encoders that are named by a Hub id or a folder, in either transformers' format or timm's."""

from functools import cache
from pathlib import Path

import torch
from torch import nn

from ..config import InputError
from . import hub_files
from .hub_format import ModelFormat, Preprocessing
from .weight_files import State


def _format(name: str) -> ModelFormat:
    folder = hub_files.model_folder(name)
    return _opened(name, folder, tuple(file.read_bytes() for file in settings_files(folder)))


@cache
def _opened(name: str, folder: Path, settings: tuple[bytes, ...]) -> ModelFormat:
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

    return TransformersFormat(name, folder)


def settings_files(folder: Path) -> list[Path]:
    """Returns the files that, with the weights, decide a model's features."""
    return [folder / file for file in (hub_files.CONFIG, *hub_files.PROCESSORS) if (folder / file).is_file()]


def settings_texts(name: str) -> dict[str, str]:
    """Returns the text of those files, by their names."""
    return {file.name: file.read_text("utf-8") for file in settings_files(hub_files.model_folder(name))}


def preprocessing(name: str) -> Preprocessing:
    return _format(name).preprocessing


def build(name: str, size: int) -> tuple[nn.Module, int]:
    """Returns layers from normalised images to features, and the number of features.

    Every weight is zero until `published_layers` is loaded, so this is quick and needs no download of them.
    """
    model = _format(name)
    features = _features(model, size)
    return _blank(model, size), features


def check_size(name: str, size: int) -> None:
    """Raises InputError unless the model can encode images of this size."""
    _features(_format(name), size)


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


def published_layers(name: str, size: int) -> State:
    """Returns the weights for what `build` gives, after downloading them if need be. None may be missing."""
    model, files = _format(name), hub_files.fetch_weights(name)
    with torch.random.fork_rng(devices=[]):
        found = model.load(files, size)
    wanted = _blank(model, size).state_dict()
    if missing := [entry for entry in wanted if entry not in found]:
        raise InputError(
            f"the weights of {name} lack {missing[0]} ({len(missing)} entries in all), "
            f"which would stay untrained. They do not fit its {hub_files.CONFIG}"
        )
    if broken := [entry for entry in wanted if found[entry].isnan().any()]:
        raise InputError(f"{name} has NaN in {broken[0]}; take weights from before it diverged")
    return {entry: found[entry] for entry in wanted}
