"""An encoder's starting weights, from a file, a published model or a plug-in, and their part in a key."""

import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..config import InputError, refusing
from ..data.cache import stamp_of
from ..plugins import loader
from ..runtime.seeding import seeded
from . import hub_files, hub_models, timm_models
from .config import NetworkConfig, encoder_size, hub_model
from .network import blank_encoder, plugin_layers
from .timm_models import NamedModel
from .weight_files import EXPORTED, State, as_prefix, below, networks_in, read_tensors, with_layer_names

_CPU = torch.device("cpu")
_STATISTICS = ("mean", "std")
# The system's files, code, and hidden folders, in which libraries keep their caches and tokens.
_NOT_THE_USERS = re.compile(r"^/(dev|proc|sys|etc|usr/share)/|/\.\w|\.(py|pyc|lock)$")
# torch.compile, FSDP and activation checkpointing put these in the names, wherever they wrapped a part.
_WRAPPERS = re.compile(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")


def weights_identity(config: NetworkConfig) -> str | None:
    """Returns what stands for the starting weights in a key. For a file that is its content, not its path.

    A normalisation that comes from timm is part of it, because neither the file nor the settings hold it.
    """
    if config.hub_name:
        return _hub_identity(config)
    if config.timm_name and config.pretrained:
        return timm_models.weights_name(config.timm_name)
    if config.weights is None:
        return None
    digest = _digest(config.weights)
    if config.timm_name and _lacks_normalisation(config):
        return f"{digest}+{timm_models.published_statistics(config.timm_name)}"
    return digest


@cache
def loaded_by_plugin(config: NetworkConfig, shape: tuple[int, int, int]) -> str | None:
    """Returns a digest of what a plug-in loads as it builds its network, or None if it loads nothing.

    Python does not see every file that is opened, so it also looks for weights that no seed changes.
    Each plan forgets the answers, since a file may have changed.
    """
    if not config.plugin:
        return None
    channels, size = shape[0], config.size or shape[1]
    try:
        with seeded(_CPU, "first build"):
            first = plugin_layers(config, channels, size)[0].state_dict()
        with seeded(_CPU, "second build"), _opened_files() as opened:
            layers, _ = plugin_layers(config, channels, size)
    except InputError:  # the plug-in's trial reports it
        return None
    code = (*loader.sources([config.plugin]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    read = {path for path, _ in opened} - {path for path, flags in opened if flags & os.O_CREAT}
    own = (path for path in read if not path.startswith(code) and not _NOT_THE_USERS.search(path))
    parts = sorted(_digest(path).encode() for path in own if Path(path).is_file())
    tensors = {name: value for name, value in layers.state_dict().items() if isinstance(value, Tensor)}
    fixed = {name: value for name, value in tensors.items() if value.equal(first.get(name, torch.empty(0)))}
    fixed_weights = [fixed[name] for name, _ in layers.named_parameters() if name in fixed]
    # Constants and identity matrices, with which layers start, hold at most two values.
    if any(len(weight.unique()) > 2 for weight in fixed_weights):
        parts += [hashlib.sha256(value.double().numpy().tobytes()).digest() for value in fixed.values()]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32] if parts else None


@contextmanager
def _opened_files() -> Iterator[list[tuple[str, int]]]:
    """Gives a list of the paths that the block opens, with their flags."""
    _watchers().append([])
    try:
        yield _watchers()[-1]
    finally:
        _watchers().pop()


@cache
def _watchers() -> list[list[tuple[str, int]]]:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if watchers and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            watchers[-1].append((os.fsdecode(arguments[0]), arguments[2]))

    watchers: list[list[tuple[str, int]]] = []
    sys.addaudithook(note)  # a hook cannot be removed, so it is added once and is idle in between
    return watchers


def has_starting_weights(config: NetworkConfig, shape: tuple[int, int, int]) -> bool:
    return bool(weights_identity(config) or loaded_by_plugin(config, shape))


def is_trained_elsewhere(config: NetworkConfig) -> bool:
    """Whether the network starts from published weights, or from a file that is not one of a store's."""
    if config.hub_name or (config.timm_name and config.pretrained):
        return True
    with suppress(InputError):  # a bad file is reported where it is fitted
        return bool(config.weights and _whole_encoders(config.weights, _digest(config.weights)) <= {EXPORTED})
    return False


def name_in_keys(config: NetworkConfig) -> str:
    """Returns what stands for `network.name` in a key. A published model is known by its files alone."""
    return "published" if config.hub_name else config.plugin_identity().get("name", config.name)


def _hub_identity(config: NetworkConfig) -> str:
    """Returns a digest of the model's settings and weights. Before their download it is a placeholder."""
    folder = hub_files.model_folder(config.hub_name)
    weights = [Path(config.weights)] if config.weights else hub_files.present_weights(folder)
    if not weights:
        return f"not downloaded: {config.name}"
    digests = [_digest(str(file)) for file in [*hub_files.settings_files(folder), *weights]]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:32]


def download_notice(config: NetworkConfig) -> str | None:
    """Returns a sentence on the weights that `run` would download, if this machine lacks them."""
    if not config.hub_name or config.weights:
        return None
    if hub_files.present_weights(hub_files.model_folder(config.hub_name)):
        return None
    layers = hub_models.blank_layers(hub_model(config), encoder_size(config))
    megabytes = sum(value.nbytes for value in layers.state_dict().values()) / 1e6
    return (
        f"`run` would download the weights of {config.name} from the Hugging Face Hub "
        f"(its encoder has about {megabytes:,.0f} MB)"
    )


def normalisation_warning(config: NetworkConfig) -> str | None:
    """Returns a warning if no one has said how the images were normalised when the weights were trained."""
    if config.hub_name:
        if not hub_model(config).preprocessing.is_assumed or (config.mean and config.std):
            return None
        return (
            f"{config.name} does not say how its images were normalised, so ImageNet's mean and deviation "
            "are used. If it was trained with others, save its image processor beside it, or set "
            "network.mean and network.std"
        )
    if config.timm_name or not _lacks_normalisation(config):
        return None
    return (
        f"{config.weights} does not say how its images were normalised, so this data's own mean and "
        "deviation are used, or ImageNet's if it only makes frozen features. If it was trained with others, "
        "set network.mean and network.std (for ImageNet: [0.485, 0.456, 0.406] and [0.229, 0.224, 0.225])"
    )


def starting_weights(config: NetworkConfig, shape: tuple[int, int, int]) -> State:
    """Returns entries for an `Encoder`'s state: all its layers, and any normalisation that goes with them."""
    if config.hub_name and not config.weights:
        hub_files.fetch_weights(config.hub_name)
    identity = weights_identity(config)
    return _load(config, shape, identity) if identity else {}


def _digest(path: str) -> str:
    with refusing(f"cannot read {path}"):
        return _digest_of_version(path, stamp_of(path))


@cache
def _digest_of_version(path: str, stamp: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _lacks_normalisation(config: NetworkConfig) -> bool:
    """Whether there is a weights file, and neither it nor the settings give both statistics."""
    if config.weights is None or (config.mean and config.std):
        return False
    return not _whole_encoders(config.weights, _digest(config.weights))


@cache
def _whole_encoders(path: str, digest: str) -> set[str]:
    """Returns the prefix of each `Encoder` with its normalisation, as a store's files and exports hold."""
    names = read_tensors(path).keys()
    encoders = {name.partition("layers.")[0] for name in names if "layers." in name}
    return {prefix for prefix in encoders if {f"{prefix}mean", f"{prefix}std"} <= names}


@lru_cache(maxsize=2)
def _load(config: NetworkConfig, shape: tuple[int, int, int], identity: str) -> State:
    """timm's normalisation serves for its named models, unless the file has one."""
    with torch.random.fork_rng(devices=[]):
        named = NamedModel(config.timm_name, *shape[:2], config.size) if config.timm_name else None
        state = named.normalisation() if named else {}
        state |= named.pretrained_layers() if named and config.pretrained else _of_files(config, shape, named)
    _check_finite(state, config, shape)
    return {
        name: value for name, value in state.items() if name not in _STATISTICS or not getattr(config, name)
    }


def _check_finite(state: State, config: NetworkConfig, shape: tuple[int, int, int]) -> None:
    """Only a buffer that is no statistic may be infinite, as a mask of attention is."""
    odd = {name: value for name, value in state.items() if not value.float().isfinite().all()}
    buffers = dict(blank_encoder(config, shape).layers.named_buffers("layers")) if odd else {}
    for name, value in odd.items():
        if value.isnan().any() or name not in buffers or name.endswith(("running_mean", "running_var")):
            raise InputError(
                f"{config.weights or config.name} has {'NaN' if value.isnan().any() else 'inf'} in "
                f"{name.removeprefix('layers.')}; take weights from before it diverged"
            )


def _of_files(config: NetworkConfig, shape: tuple[int, int, int], named: NamedModel | None) -> State:
    """Takes the one network in `weights`, or else in the model's own files, with any normalisation."""
    source, files = config.weights or config.name, [config.weights] if config.weights else []
    blank, within = blank_encoder(config, shape).layers, as_prefix(config.weights_prefix or "")
    if not (wanted := blank.state_dict()):
        raise InputError(f"{config.shown_name} has no weights that {source} could set")
    saved: State = {}
    for file in files or hub_files.fetch_weights(config.hub_name):
        saved |= read_tensors(str(file))
    if config.hub_name and any(".lora_" in name for name in saved):
        raise hub_files.adapter_refusal(source)
    try:
        convert = partial(_converted, config, blank, named)
        networks = networks_in(saved, blank, within, convert, partial(_part, config))
    except InputError as error:
        raise InputError(
            f"{source} does not fit {config.name}: {error}. Name the network that it was saved from, or "
            f"rename its entries: it has names like {next(iter(saved), None)}, and the network like "
            f"{next(iter(wanted))}"
        ) from None
    prefix, *others = networks
    if others and (config.weights_prefix is None or prefix != within):
        raise InputError(
            f"{source} holds several networks; give the file as network.weights, and set "
            f"network.weights_prefix to one of {list(networks)[:5]}"
        )
    encoder = re.fullmatch(r"(.*)layers\.(model\.)?", prefix)  # as in a store's files
    beside = below(saved, encoder[1]) if encoder else {}
    statistics = {name: beside[name] for name in _STATISTICS if name in beside}
    return {f"layers.{name}": value for name, value in networks[prefix].items()} | statistics


def _converted(config: NetworkConfig, blank: nn.Module, named: NamedModel | None, entries: State) -> State:
    """Returns entries that were saved under other names, or for another size, as the layers take them."""
    if config.hub_name:
        entries = {_WRAPPERS.sub("", name): value for name, value in entries.items()}
        return hub_model(config).load(entries, encoder_size(config))
    if not (named or config.plugin):
        entries = {name.replace(".shortcut.", ".downsample."): value for name, value in entries.items()}
    entries = with_layer_names(entries, blank)
    return named.load(entries) if named else entries


def _part(config: NetworkConfig, name: str) -> str:
    """Returns the part of the network in which a file may hold nothing that the layers lack."""
    if not config.weights:  # a model's own file may have more layers than its config uses
        return name
    return re.sub(r"\d", "", name if config.hub_name else name.partition(".")[0])
