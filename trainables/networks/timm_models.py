"""Encoders from timm, which is imported only for a study that names one."""

import difflib
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ..config import InputError


def checked_name(name: str) -> str:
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


def check_has_weights(name: str) -> None:
    if not _published(name).has_weights:
        raise InputError(f"timm has no pretrained weights for {name}")


def weights_name(name: str) -> str:
    """With the tag that this timm picks, which a later one may not."""
    return f"{name.partition('.')[0]}.{_published(name).tag}"


def build(name: str, channels: int, pretrained: bool = False) -> nn.Module:
    import timm

    return timm.create_model(name, pretrained=pretrained, num_classes=0, in_chans=channels)


@cache
def sizes(name: str, channels: int, image_size: int, may_resize: bool) -> tuple[int, int]:
    """The side of the model's input and the number of its features.

    Images keep their size where the model can take it, and otherwise get the model's own.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        model = build(name, channels).eval()
        for size in [image_size, _published(name).input_size[1]][: 1 + may_resize]:
            try:
                return size, model(torch.zeros(1, channels, size, size)).shape[1]
            except (RuntimeError, AssertionError, ValueError) as error:
                failure = error
    raise InputError(f"{name} cannot take images of {size}x{size} ({failure}); change network.size")


def pretrained_state(name: str, channels: int) -> dict[str, Tensor]:
    """The published weights and normalisation, as an `Encoder` holds them."""
    try:
        with torch.random.fork_rng(devices=[]):
            layers = build(name, channels, pretrained=True).state_dict()
    except Exception as error:
        raise InputError(
            f"could not fetch the pretrained {name} from the Hugging Face Hub ({error!s:.200}). "
            "Without a connection, give a downloaded file as network.weights"
        ) from error
    state = {f"layers.{key}": value for key, value in layers.items()}
    for statistic in ("mean", "std"):
        values = torch.tensor(getattr(_published(name), statistic))
        state[statistic] = (values if len(values) == channels else values.mean()).view(-1, 1, 1)
    return state
