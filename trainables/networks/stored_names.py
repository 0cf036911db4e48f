"""Lets stored weights outlive a version of transformers or timm, which may rename a model's layers.

Each library keeps reading the names under which its models were published. So a store holds those names, and
the library converts them as the layers load.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from typing import Any

from torch import Tensor, nn

from ..config import InputError
from .weight_files import State, below

Conversion = Callable[[Any, State], State]  # takes the layers and their entries


def converting(layers: nn.Module, library: str, convert: Conversion) -> nn.Module:
    """Makes the layers' `load_state_dict` pass entries with other names through `convert`."""
    layers.__dict__["built_entries"] = frozenset(layers.state_dict())
    layers.register_load_state_dict_pre_hook(partial(_convert_in_place, library, convert))
    return layers


def with_published_names(owner: nn.Module, state: Mapping[str, Tensor]) -> State:
    """Returns a state of `owner` for a store. A library's layers within it get their published names."""
    stored = dict(state)
    for path, layers in owner.named_modules(remove_duplicate=False):
        prefix = f"{path}.".lstrip(".")
        publish = getattr(layers, "published_entries", None)
        if publish and below(stored, prefix).keys() == layers.built_entries:
            _replace(stored, prefix, publish(below(stored, prefix)))
    return stored


def _convert_in_place(
    library: str, convert: Conversion, layers: Any, state: State, prefix: str, *others: object
) -> None:
    stored, own = below(state, prefix), layers.built_entries
    is_altered = layers.state_dict().keys() != own  # by a plug-in, whose names no library knows
    if is_altered or not stored or stored.keys() == own:
        return
    # Whole numbers, such as an index of positions, are computed. Not every version stores them.
    computed = {name: value for name, value in layers.state_dict().items() if not value.is_floating_point()}
    if stored.keys() < own:  # nothing was renamed, and the caller decides whether a part is enough
        _replace(state, prefix, computed | stored)
        return
    converted = stored if own < stored.keys() else computed | convert(layers, stored)
    if missing := sorted(own - converted.keys()):
        raise InputError(
            f"{library} {version(library)} finds no {missing[0]} in the stored weights, which another "
            f"version wrote. Install the {library} that the run's environment.json names, or else the "
            "newest; or run the study into another --out"
        )
    _replace(state, prefix, {name: converted[name] for name in own})


def _replace(state: State, prefix: str, entries: State) -> None:
    for name in below(state, prefix):
        del state[prefix + name]
    state.update({prefix + name: value for name, value in entries.items()})
