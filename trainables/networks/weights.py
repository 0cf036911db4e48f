"""Weights from outside the store: a user's file, or timm's. They fit whole or are refused."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config import InputError
from . import timm_models
from .config import NetworkConfig
from .network import Encoder

State = dict[str, Tensor]


def weights_identity(config: NetworkConfig) -> str | None:
    """What stands for the starting weights in a key. For a file that is its content, not its path."""
    if config.pretrained:
        return timm_models.weights_name(config.timm_name)
    if config.weights is None:
        return None
    try:
        stat = Path(config.weights).stat()
        return _digest(config.weights, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError as error:
        raise InputError(f"cannot read {config.weights}: {error.strerror}") from error


@cache
def _digest(path: str, *stamp: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def starting_weights(config: NetworkConfig, shape: tuple[int, int, int]) -> State:
    """Entries for an `Encoder`'s state: all of its layers, and a normalisation if one came with them."""
    identity = weights_identity(config)
    return _load(config, shape, identity) if identity else {}


@lru_cache(maxsize=2)
def _load(config: NetworkConfig, shape: tuple[int, int, int], identity: str) -> State:
    channels, size, _ = shape
    if config.weights is None:
        state = timm_models.pretrained_state(config.timm_name, channels)
    else:
        with torch.random.fork_rng(devices=[]):
            wanted = Encoder(config, size, [0.0] * channels, [1.0] * channels).layers.state_dict()
        state = _fit(_read(config.weights), wanted, config)
    typed = [name for name in ("mean", "std") if getattr(config, name)]
    return {name: value for name, value in state.items() if name not in typed}


def _read(path: str) -> State:
    try:
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            return load_file(path)
        return dict(_tensors(torch.load(path, "cpu", weights_only=True)))
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain values ({type(error).__name__}). "
            "Save it with torch.save(model.state_dict(), path)"
        ) from error


def _tensors(saved: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield path.removesuffix("."), saved
    elif isinstance(saved, Mapping):
        for key, value in saved.items():
            yield from _tensors(value, f"{path}{key}.")


def _fit(saved: State, wanted: State, config: NetworkConfig) -> State:
    if not config.timm_name:
        saved = {name.replace(".shortcut.", ".downsample."): value for name, value in saved.items()}
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    prefix = _prefix(saved, needed, config)
    found = {name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)}
    # Anything else in the file is a head or an optimizer's state, unless it lies in a stage of the network.
    stages = {_stage(name) for name in wanted if name.count(".") > 1}
    faults = [f"it lacks {name}" for name in needed if name not in found]
    faults += [f"it also has {name}" for name in found if name not in wanted and _stage(name) in stages]
    faults += [
        f"{name} is {tuple(found[name].shape)}, not {tuple(wanted[name].shape)}"
        for name in needed
        if name in found and found[name].shape != wanted[name].shape
    ]
    if faults:
        more = f" (and {len(faults) - 1} more differences)" if faults[1:] else ""
        raise InputError(f"{config.weights} does not fit {config.name}: {faults[0]}{more}")
    state = {f"layers.{name}": found.get(name, value) for name, value in wanted.items()}
    for statistic in ("mean", "std"):  # files from the store carry their normalisation
        if prefix.endswith("layers.") and (name := prefix.removesuffix("layers.") + statistic) in saved:
            state[statistic] = saved[name]
    return state


def _stage(name: str) -> str:
    return re.sub(r"\d", "", name.partition(".")[0])


def _prefix(saved: State, needed: list[str], config: NetworkConfig) -> str:
    """What the file puts before the layers' names, such as `state_dict.module.encoder.`."""
    if config.weights_prefix is not None:
        return f"{config.weights_prefix.rstrip('.')}.".lstrip(".")
    candidates = [name.removesuffix(needed[0]) for name in saved if f".{name}".endswith(f".{needed[0]}")]
    matches = {prefix: sum(prefix + name in saved for name in needed) for prefix in candidates}
    whole = [prefix for prefix, count in matches.items() if count == len(needed)]
    if len(whole) > 1:
        raise InputError(
            f"{config.weights} holds several networks; set network.weights_prefix to one of {whole[:5]}"
        )
    return max(matches, key=matches.__getitem__, default="")
