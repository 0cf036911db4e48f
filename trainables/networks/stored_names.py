"""Lets stored weights outlive a version of transformers or timm, which may rename a model's layers.

Each library keeps reading the names under which its models were published. So a store holds those names, and
the library converts them as the layers load.
"""

from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import version
from typing import Any, TypeVar

from torch import Tensor, nn

from ..config import InputError
from .weight_files import State, as_prefix, below

_Owner = TypeVar("_Owner", bound=nn.Module)


def converting(layers: nn.Module, library: str, convert: Callable[[Any, State], State]) -> nn.Module:
    """Makes the layers' `load_state_dict` pass entries with other names through `convert`."""
    layers.__dict__.update(built_entries=frozenset(layers.state_dict()), conversion=(library, convert))
    layers.register_load_state_dict_pre_hook(_convert)
    return layers


def with_published_names(owner: nn.Module, state: Mapping[str, Tensor]) -> State:
    """Returns a state of `owner` for a store. A library's layers within it get their published names."""
    stored = dict(state)
    for prefix, layers in _library_layers(owner):
        if hasattr(layers, "published_entries") and below(stored, prefix).keys() == layers.built_entries:
            _replace(stored, prefix, layers.published_entries(below(stored, prefix)))
    return stored


def load_stored(owner: _Owner, stored: Mapping[str, Tensor], strict: bool = True) -> _Owner:
    """Loads a state from a store. Even if it is not `strict`, a library's layers must get every weight."""
    state = dict(stored)
    for prefix, layers in _library_layers(owner):
        _convert(layers, state, prefix, may_be_a_part=False)
    owner.load_state_dict(state, strict)
    return owner


def _library_layers(owner: nn.Module) -> Iterator[tuple[str, Any]]:
    for path, layers in owner.named_modules(remove_duplicate=False):
        if "built_entries" in vars(layers):
            yield as_prefix(path), layers


def _convert(layers: Any, state: State, prefix: str, *of_hook: object, may_be_a_part: bool = True) -> None:
    """Renames the layers' entries in `state`. Whether a part of them is enough is the caller's to decide."""
    stored, own, (library, convert) = below(state, prefix), layers.built_entries, layers.conversion
    is_altered = layers.state_dict().keys() != own  # by a plug-in, whose names no library knows
    if is_altered or not stored or stored.keys() == own:
        return
    # Whole numbers, such as an index of positions, are computed. Not every version stores them.
    computed = {name: value for name, value in layers.state_dict().items() if not value.is_floating_point()}
    converted = computed | stored
    if may_be_a_part and stored.keys() < own:
        _replace(state, prefix, converted)
        return
    if not own <= converted.keys():
        converted = computed | convert(layers, stored)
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
