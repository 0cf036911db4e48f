"""Encoders from timm, which is imported only for a study that names one."""

import difflib
import sys
from functools import cache
from typing import Any

import torch
from torch import nn

from ..config import InputError
from .stored_names import converting
from .weight_files import State


def checked_name(name: str) -> str:
    """Returns the name as timm spells it. Raises InputError if timm has no such model."""
    import timm

    name = name.lower()
    if ":" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=1)
        raise InputError(
            f"timm has no model '{name}'" + (f"; did you mean 'timm:{close[0]}'?" if close else "")
        )
    try:
        timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(str(error)) from None
    return name


def _published(name: str) -> Any:
    import timm

    return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def published_size(name: str) -> int:
    return int(_published(name).input_size[1])


def check_has_weights(name: str) -> None:
    if not _published(name).has_weights:
        raise InputError(f"timm has no pretrained weights for {name}")


def weights_name(name: str) -> str:
    """Returns the model's name with the tag of its weights, as a later timm may default to another tag."""
    return f"{name.partition('.')[0]}.{_published(name).tag}"


def build(name: str, channels: int, size: int | None = None) -> nn.Module:
    """Returns the model without its classifier and with random weights, for images of `size` pixels."""
    return with_conversion(_create(name, channels, False, **size_options(name, channels, size)))


def with_conversion(layers: nn.Module) -> nn.Module:
    """Lets the layers load weights that an earlier timm named otherwise."""
    return converting(layers, "timm", _converted)


def _converted(layers: nn.Module, state: State) -> State:
    """Uses the function with which timm reads the older files of the layers' family."""
    convert = getattr(sys.modules[type(layers).__module__], "checkpoint_filter_fn", None)
    return convert(state, layers) if convert else state


def _create(name: str, channels: int, pretrained: bool, **options: Any) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=pretrained, num_classes=0, in_chans=channels, **options)


def size_options(name: str, channels: int, size: int | None) -> dict[str, int]:
    """Returns what timm must be told to build the model for this size. Most models take any size untold."""
    if size is None or isinstance(_try_size(name, channels, size), int):
        return {}
    return {"img_size": size}


@cache
def _try_size(name: str, channels: int, size: int, **options: int) -> int | str:
    """Returns the number of features that the model gives for an image of this size, or why it gives none."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        try:
            model = _create(name, channels, False, **options).eval()
            patch = getattr(getattr(model, "patch_embed", None), "patch_size", None)
            if options and isinstance(patch, tuple) and size % patch[0]:  # timm would drop the margin
                return f"its patches have {patch[0]} pixels, so take a multiple of that"
            return int(model(torch.zeros(1, channels, size, size)).shape[1])
        except (RuntimeError, AssertionError, ValueError, TypeError, ZeroDivisionError) as error:
            return str(error)


def sizes(name: str, channels: int, image_size: int, may_resize: bool) -> tuple[int, int]:
    """Returns the side of the model's input and the number of its features.

    Images keep their size if the published model takes it. If not, they are resized to the model's own size
    where `may_resize`. Otherwise the model is built for their size, as a vision transformer can be.
    """
    size, features = image_size, _try_size(name, channels, image_size)
    if isinstance(features, str) and may_resize:
        size = _published(name).input_size[1]
        features = _try_size(name, channels, size)
    elif isinstance(features, str):
        when_told = _try_size(name, channels, size, img_size=size)
        if "unexpected keyword" not in str(when_told):
            features = when_told
    if isinstance(features, str):
        raise InputError(f"{name} cannot take images of {size}x{size} ({features}); change network.size")
    return size, features


def pretrained_layers(name: str, channels: int, size: int | None) -> State:
    """Returns the published weights. timm adapts them to the channels and the size."""
    try:
        with torch.random.fork_rng(devices=[]):
            return _create(name, channels, True, **size_options(name, channels, size)).state_dict()
    except Exception as error:
        raise InputError(
            f"could not fetch the pretrained {name} from the Hugging Face Hub ({error!s:.200}). "
            "Without a connection, give a downloaded file as network.weights"
        ) from error


def resized_layers(name: str, channels: int, size: int | None, layers: State) -> State:
    """Returns weights for the published size adapted to `size`, as timm adapts those that it fetches."""
    source = {"state_dict": dict(layers), "input_size": (channels, *_published(name).input_size[1:])}
    try:
        with torch.random.fork_rng(devices=[]):
            return _create(name, channels, True, img_size=size, pretrained_cfg_overlay=source).state_dict()
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"timm cannot adapt {name}'s weights to {size}x{size} ({error!s:.200}); leave network.size out"
        ) from error


def published_statistics(name: str) -> dict[str, list[float]]:
    """Returns the `mean` and `std` that the published model's images were normalised with."""
    return {statistic: list(getattr(_published(name), statistic)) for statistic in ("mean", "std")}


def normalisation(name: str, channels: int) -> State:
    """Returns the published statistics as an `Encoder` holds them. Grey images get the channels' average."""
    state = {}
    for statistic, published in published_statistics(name).items():
        values = torch.tensor(published, dtype=torch.float32)
        state[statistic] = (values if len(values) == channels else values.mean()).view(-1, 1, 1)
    return state
