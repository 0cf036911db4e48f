"""Fits starting weights, from a user's file or a published model, to an encoder. A partial fit is refused."""

import hashlib
import re
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ..config import InputError
from ..plugins import loader
from ..plugins.watching import watching
from ..runtime.seeding import seeded
from . import builders, hub_files, hub_models, timm_models
from .config import NetworkConfig
from .naming import encoder_size
from .network import Encoder
from .weight_files import State, below, read_tensors

_CPU = torch.device("cpu")
_STATISTICS = ("mean", "std")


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
        with watching() as code:
            loader.find_function(config.plugin)
        with seeded(_CPU, "first build"):
            first = builders.build(config, channels, size)[0].state_dict()
        with seeded(_CPU, "second build"), watching() as files:
            layers, _ = builders.build(config, channels, size)
    except InputError:  # the plug-in's trial reports it
        return None
    parts = sorted(_digest(file).encode() for file in files - code)
    tensors = {name: value for name, value in layers.state_dict().items() if isinstance(value, Tensor)}
    fixed = {name: value for name, value in tensors.items() if value.equal(first.get(name, torch.empty(0)))}
    fixed_weights = [fixed[name] for name, _ in layers.named_parameters() if name in fixed]
    # Constants and identity matrices, with which layers start, hold at most two values.
    if any(len(weight.unique()) > 2 for weight in fixed_weights):
        parts += [hashlib.sha256(value.double().numpy().tobytes()).digest() for value in fixed.values()]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32] if parts else None


def is_trained_elsewhere(config: NetworkConfig) -> bool:
    """Whether the network starts from published weights, or from a file that is not one of a store's."""
    if config.hub_name or (config.timm_name and config.pretrained):
        return True
    with suppress(InputError):  # a bad file is reported where it is fitted
        return bool(config.weights and not _holds_normalisation(config.weights, _digest(config.weights)))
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
    digests = [_digest(str(file)) for file in [*hub_models.settings_files(folder), *weights]]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:32]


def download_notice(config: NetworkConfig) -> str | None:
    """Returns a sentence on the weights that `run` would download, if this machine lacks them."""
    if not config.hub_name or config.weights:
        return None
    if hub_files.present_weights(hub_files.model_folder(config.hub_name)):
        return None
    layers, _ = hub_models.build(config.hub_name, config.pooling, encoder_size(config))
    megabytes = sum(value.nbytes for value in layers.state_dict().values()) / 1e6
    return (
        f"`run` would download the weights of {config.name} from the Hugging Face Hub "
        f"(its encoder has about {megabytes:,.0f} MB)"
    )


def normalisation_warning(config: NetworkConfig) -> str | None:
    """Returns a warning if no one has said how the images were normalised when the weights were trained."""
    if config.hub_name:
        if not hub_models.preprocessing(config.hub_name).is_assumed or (config.mean and config.std):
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
        "deviation are used. If it was trained with others, set network.mean and network.std "
        "(for ImageNet: [0.485, 0.456, 0.406] and [0.229, 0.224, 0.225])"
    )


def starting_weights(config: NetworkConfig, shape: tuple[int, int, int]) -> State:
    """Returns entries for an `Encoder`'s state: all its layers, and any normalisation that goes with them."""
    if config.hub_name and not config.weights:
        hub_files.fetch_weights(config.hub_name)
    identity = weights_identity(config)
    return _load(config, shape, identity) if identity else {}


def _digest(path: str) -> str:
    try:
        stat = Path(path).stat()
        return _digest_of_version(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


@cache
def _digest_of_version(path: str, *stamp: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _lacks_normalisation(config: NetworkConfig) -> bool:
    """Whether there is a weights file, and neither it nor the settings give both statistics."""
    if config.weights is None or (config.mean and config.std):
        return False
    return not _holds_normalisation(config.weights, _digest(config.weights))


@cache
def _holds_normalisation(path: str, digest: str) -> bool:
    """Whether the file holds a whole `Encoder`, as the files in a store do."""
    names = read_tensors(path).keys()
    encoders = {name.partition("layers.")[0] for name in names if "layers." in name}
    return any({f"{prefix}mean", f"{prefix}std"} <= names for prefix in encoders)


@lru_cache(maxsize=2)
def _load(config: NetworkConfig, shape: tuple[int, int, int], identity: str) -> State:
    channels, size, _ = shape
    statistics: State = {}
    if config.hub_name:
        layers, statistics = _of_published(config)
    elif config.weights is not None:
        layers, statistics = _from_file(read_tensors(config.weights), config, channels, size)
    else:
        layers = timm_models.pretrained_layers(config.timm_name, channels, config.size)
    if config.timm_name:
        statistics = timm_models.normalisation(config.timm_name, channels) | statistics
    state = {f"layers.{name}": value for name, value in layers.items()}
    return state | {name: value for name, value in statistics.items() if not getattr(config, name)}


def _of_published(config: NetworkConfig) -> tuple[State, State]:
    """Does for a published model what `_from_file` does, with its own files or with `weights`."""
    name, source = config.hub_name, config.weights or config.name
    files = [config.weights] if config.weights else hub_files.fetch_weights(name)
    saved = {entry: value for file in files for entry, value in read_tensors(str(file)).items()}
    if any(".lora_" in entry for entry in saved):
        raise hub_files.adapter_refusal(source)
    chosen = f"{(config.weights_prefix or '').rstrip('.')}.".lstrip(".")
    try:
        networks = hub_models.networks_in(
            below(saved, chosen), name, config.pooling, encoder_size(config), is_own_file=not config.weights
        )
    except InputError as error:
        remedy = ". Name the model that they were saved from" if config.weights else ""
        raise InputError(
            f"the weights of {source} do not fit the {hub_files.CONFIG} of {name}: {error}{remedy}"
        ) from None
    prefixes = [chosen + prefix for prefix in networks]
    if len(networks) > 1:
        raise InputError(
            f"{source} holds several networks; give its file as network.weights, and set "
            f"network.weights_prefix to one of {prefixes[:5]}"
        )
    [layers] = networks.values()
    _refuse_nan(layers, source)
    return layers, _statistics_beside(saved, prefixes[0].removesuffix("model."))


def _from_file(saved: State, config: NetworkConfig, channels: int, size: int) -> tuple[State, State]:
    """Returns the encoder's layers, and the mean and deviation if the file has them."""

    def fitted_to(network: NetworkConfig) -> tuple[State, State]:
        with torch.random.fork_rng(devices=[]):
            wanted = Encoder(network, size, [0.0] * channels, [1.0] * channels).layers.state_dict()
        return _fit(saved, wanted, network)

    try:
        return fitted_to(config)
    except InputError:
        if not (config.timm_name and timm_models.size_options(config.timm_name, channels, config.size)):
            raise
    # The file may hold a transformer's position embeddings for the size that it was published at.
    layers, statistics = fitted_to(config.model_copy(update={"size": None}))
    return timm_models.resized_layers(config.timm_name, channels, config.size, layers), statistics


def _fit(saved: State, wanted: State, config: NetworkConfig) -> tuple[State, State]:
    if not wanted:
        raise InputError(f"{config.shown_name} has no weights that {config.weights} could set")
    if not (config.timm_name or config.plugin):
        saved = {name.replace(".shortcut.", ".downsample."): value for name, value in saved.items()}
    needed = {name: value for name, value in wanted.items() if not name.endswith("num_batches_tracked")}
    if not _whole_prefixes(saved, needed):
        saved = _with_layer_names(saved, needed)
    prefix = _prefix(saved, needed, config)
    found = below(saved, prefix)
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
        more = f" (and {len(faults) - 1} more differences)" if len(faults) > 1 else ""
        raise InputError(
            f"{config.weights} does not fit {config.name}: {faults[0]}{more}. Name the network that it was "
            f"saved from, or rename its entries: it has names like {next(iter(saved))}, and {config.name} "
            f"like {next(iter(needed))}"
        )
    layers = {name: found.get(name, value) for name, value in wanted.items()}
    _refuse_nan(layers, str(config.weights))
    return layers, _statistics_beside(saved, prefix)


def _refuse_nan(layers: State, source: str) -> None:
    if broken := [name for name, value in layers.items() if value.isnan().any()]:
        raise InputError(f"{source} has NaN in {broken[0]}; take weights from before it diverged")


def _statistics_beside(saved: State, prefix: str) -> State:
    """Returns the normalisation that a file from a store carries beside the layers under this prefix."""
    beside = below(saved, prefix.removesuffix("layers.")) if prefix.endswith("layers.") else {}
    return {name: beside[name] for name in _STATISTICS if name in beside}


def _stage(name: str) -> str:
    return re.sub(r"\d", "", name.partition(".")[0])


def _matches(saved: State, needed: State) -> dict[str, int]:
    """Counts the needed names that the file has under each prefix of the first one."""
    first = next(iter(needed))
    prefixes = [name.removesuffix(first) for name in saved if f".{name}".endswith(f".{first}")]
    return {prefix: sum(prefix + name in saved for name in needed) for prefix in prefixes}


def _whole_prefixes(saved: State, needed: State) -> list[str]:
    return [prefix for prefix, count in _matches(saved, needed).items() if count == len(needed)]


def _prefix(saved: State, needed: State, config: NetworkConfig) -> str:
    """Returns what the file puts before the layers' names, such as `state_dict.module.encoder.`."""
    whole = _whole_prefixes(saved, needed)
    if config.weights_prefix is not None:
        prefix = f"{config.weights_prefix.rstrip('.')}.".lstrip(".")
        if whole and prefix not in whole:
            raise InputError(f"{config.weights} has no network under {prefix!r}, only under {whole[:5]}")
        return prefix
    if len(whole) > 1:
        raise InputError(
            f"{config.weights} holds several networks; set network.weights_prefix to one of {whole[:5]}"
        )
    matches = _matches(saved, needed)
    return max(matches, key=matches.__getitem__, default="")


def _with_layer_names(saved: State, needed: State) -> State:
    """Gives the numbered layers of each `nn.Sequential(*model.children())` in the file their names back.

    The layers are matched in order. Only a head of linear layers may follow them.
    """
    children = list(dict.fromkeys(name.partition(".")[0] for name in needed))
    first_entry = re.escape(next(iter(needed)).partition(".")[2])
    starts = (re.fullmatch(rf"(.*\.|)\d+\.{first_entry}", name) for name in saved)
    for prefix in dict.fromkeys(start[1] for start in starts if start):
        entries = {name: value for name, value in below(saved, prefix).items() if re.match(r"\d+\.", name)}
        numbers = sorted({name.partition(".")[0] for name in entries}, key=int)
        child_at = dict(zip(numbers, children, strict=False))
        renamed, head = {}, []
        for name, value in entries.items():
            number, _, rest = name.partition(".")
            if number in child_at:
                renamed[f"{child_at[number]}.{rest}"] = value
            else:
                head.append(value)
        if needed.keys() <= renamed.keys() and all(value.dim() <= 2 for value in head):
            saved = saved | {prefix + name: value for name, value in renamed.items()}
    return saved
