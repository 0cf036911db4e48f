"""Fills a cell's settings in from the defaults of its method and its data set, and validates them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from search_spaces.paths import SpaceError, Tree, leaves, merged, patched
from trainables.config import match_name, user_path
from trainables.data.catalog import DATASETS, DatasetInfo
from trainables.data.config import DataConfig, Resized
from trainables.head import LINEAR
from trainables.measures.plugins import located_measures
from trainables.methods.registry import find_method, full_name
from trainables.networks.config import MLP
from trainables.objectives.registry import DEFAULT_OBJECTIVE, find_objective, full_objective_name
from trainables.run_config import FILE_PATHS, PLUGGABLE, RunConfig
from trainables.sources.registry import SOURCES

from .defaults import dependent_defaults, layered_defaults
from .validation_errors import at, did_you_mean, field_paths, first_problem

DEFAULT_METHOD = "ce"
_RUN_PATHS = field_paths(RunConfig)
_DATA_PATHS = sorted(
    {path for each in SOURCES.values() for path in field_paths(each, "data.")} - {*_RUN_PATHS}
)
_NEEDS_A_RATE = "needs a number; only a head on vectors finds its own rate"


def known_paths(method: str, objective: str = DEFAULT_OBJECTIVE) -> list[str]:
    """Returns the path of every section and setting that a run of this method and objective has."""
    pretrain = field_paths(find_objective(objective).Config, "pretrain.")
    own = [path for path in pretrain if path not in _RUN_PATHS]
    return _RUN_PATHS + _DATA_PATHS + own + field_paths(find_method(method).Config, "method.")[1:]


def paths_of(config: RunConfig, asked: Iterable[str] = ()) -> list[str]:
    """Returns the `known_paths` of a run, with the settings of its plug-in functions.

    A network that takes `**settings` has each of its paths in `asked` too.
    """
    network = config.network
    idle = network.interface.built_in_only if network.plugin else [] if network.name == MLP else ["hidden"]
    own = [f"{section}.{name}" for section in PLUGGABLE for name in getattr(config, section).plugin_settings]
    if network.takes_any_setting:
        own += [path for path in asked if path.rpartition(".")[0] == "network"]
    known = known_paths(
        config.method.name, config.pretrain.objective if config.pretrain else DEFAULT_OBJECTIVE
    )
    return [path for path in known if path not in {f"network.{name}" for name in idle}] + own


def resolve(settings: Tree, folder: Path, kept: Tree | None = None) -> RunConfig:
    """Returns the whole config of a run from its typed settings. Files are relative to `folder`.

    `kept` wins over defaults. Raises SpaceError with a place inside the run, such as ("optim", "lr").
    """
    for key in settings:
        if key not in RunConfig.model_fields:
            hint = "; list them under `seeds`, at the top" if key in ("seed", "seeds") else ""
            raise SpaceError((key,), "unknown key" + (hint or did_you_mean(key, _RUN_PATHS)))
    named = _naming_field(settings, "data", "dataset")
    with at("data", "dataset"):
        data = DataConfig.located(settings["data"], folder)
        dataset = data["dataset"] if DataConfig.names_a_plugin(named) else match_name(named, SOURCES)
        settings = settings | {"data": data | {"dataset": dataset}}
    with at("data", "path"):
        info = SOURCES.get(dataset, DataConfig).info_of(settings["data"], folder)
    is_vectors = info.vectors
    named = _naming_field(settings, "method", "name", DEFAULT_METHOD)
    with at("method", "name"):
        method = full_name(named, folder)
        named_parts = find_method(method), dataset, is_vectors or settings.get("features") is not None
        defaults = layered_defaults(*named_parts)  # type: ignore[arg-type]
    if isinstance(settings.get("pretrain"), dict):
        with at("pretrain", "objective"):
            named = merged(defaults, settings)["pretrain"].get("objective", DEFAULT_OBJECTIVE)
            objective = full_objective_name(named, folder)
            defaults = layered_defaults(*named_parts, find_objective(objective))  # type: ignore[arg-type]
        settings = merged(settings, {"pretrain": {"objective": objective}})
    if is_vectors:
        defaults = defaults | {"network": {"name": LINEAR}}
    settings = merged({"pretrain": None}, settings, {"method": {"name": method}})
    if "batch_size" in settings:  # a size that the user typed is the size that trains
        settings.setdefault("min_steps", None)
    settings = merged(kept or {}, settings)

    config = _validated(_located(merged(defaults, settings), dataset, folder), is_vectors)
    with at("network"):
        dependent = dependent_defaults(config)
    if dependent:
        config = _validated(_located(merged(defaults, dependent, settings), dataset, folder), is_vectors)
    check_parts_fit(config, config.data.info if isinstance(config.data, Resized) else info)
    return config


def _located(full: Tree, dataset: str, folder: Path) -> Tree:
    """Returns the settings with the paths of their files, models and plug-ins made absolute."""
    typed = dict(leaves(full))
    files = {path: typed[path] for path in FILE_PATHS if isinstance(typed.get(path), str | Path)}
    # The two CIFAR sets can share a folder. MNIST's and Fashion-MNIST's files have the same names.
    both = dataset, str(typed.get("noise.outliers.dataset")).lower()
    if "data.root" in files and all("cifar" in name for name in both):
        files.setdefault("noise.outliers.root", files["data.root"])
    for path, file in files.items():
        with at(*path.split(".")):
            full = patched(full, {path: str(user_path(file, folder))})
    for section in filter(full.get, ("network", "noise")):
        with at(section, PLUGGABLE[section].interface.field):
            full[section] = PLUGGABLE[section].located(full[section], folder)
    with at("measures"):
        full["measures"] = located_measures(full.get("measures"), folder)
    return full


def _as_head(config: RunConfig) -> RunConfig:
    """Returns a run on data that comes as vectors. They are features already, so `network` names its head."""
    network = config.network
    of_images = [name for name in type(network).model_fields if name not in ("name", "hidden", "vectors")]
    needs_images = {
        "pretrain": config.pretrain,
        "features.views": config.stored_views,
        "data.second_test": config.data.second_test,
        "network.name": network.name not in (LINEAR, MLP),
        **{f"network.{name}": network.is_given(name) for name in of_images},
    }
    for path in filter(needs_images.get, needs_images):
        raise SpaceError(
            tuple(path.split(".")),
            f"this needs images, and the data holds vectors. They train the network {LINEAR} or {MLP}",
        )
    if config.features and config.features.head == MLP and network.name != MLP:
        network = network.model_copy(update={"name": MLP, "hidden": config.features.hidden})
    network = network.model_copy(update={"vectors": network.name == MLP})
    return config.model_copy(update={"features": None, "network": network})


def _validated(settings: Tree, is_vectors: bool) -> RunConfig:
    of_plugins = []
    for section, kind in PLUGGABLE.items():
        if isinstance(settings.get(section), dict):
            with at(section, kind.interface.field):
                own = kind.class_for(settings[section]).own_settings
            of_plugins += [f"{section}.{name}" for name in own or ()]
    try:
        config = RunConfig.model_validate(settings)
    except ValidationError as error:
        pretrain = settings.get("pretrain")
        objective = pretrain["objective"] if isinstance(pretrain, dict) else DEFAULT_OBJECTIVE
        raise first_problem(error, of_plugins + known_paths(settings["method"]["name"], objective)) from None
    return _as_head(config) if is_vectors else config


def check_parts_fit(config: RunConfig, info: DatasetInfo) -> None:
    """Refuses sections that are valid alone but do not go together. Planning asks again with the data."""
    if info.classes:
        with at("noise"):
            config.noise.check_suits(info)
    for path, reason in _misfits(config, info):
        raise SpaceError(tuple(path.split(".")), reason)


def _misfits(config: RunConfig, info: DatasetInfo) -> Iterator[tuple[str, str]]:
    network, noise, method = config.network, config.noise, config.method_class
    second = config.data.second_test
    if network.name == LINEAR and not info.vectors:
        remedy = "For a linear head on images, name an encoder and add `features: {}`"
        yield "network.name", f"{LINEAR} is for vectors. {remedy}"
    if network.vectors and not info.vectors:
        yield "network.vectors", "the data is images; for a head, write `features: {head: mlp}`"
    if second and second.dataset in DATASETS and info.classes not in (0, DATASETS[second.dataset].classes):
        yield "data.second_test", f"a second test set needs the same {info.classes} classes"
    if config.data.may_be_mislabelled and (noise.added_images or noise.corruption):
        yield "noise", f"outliers and corruption cannot be added to {config.data.shown_name}"
    if noise.outliers and noise.outliers.dataset == config.data.dataset:
        yield "noise.outliers.dataset", "outliers must come from another data set"
    if noise.kind == "gaussian" and not method.takes_soft_labels:
        yield "noise.kind", f"gaussian noise is for the probe, not for {config.method.name}"
    if config.optim.lr is None and not config.on_vectors:
        yield "optim.lr", _NEEDS_A_RATE
    if config.pretrain and config.pretrain.optim.lr is None:
        yield "pretrain.optim.lr", _NEEDS_A_RATE
    if config.balance and config.balanced_batches and "balanced_batches" not in method.ignores:
        yield "balance", "balanced_batches makes the classes equal already; set one of the two to null"
    if config.on_vectors and (reason := method.vector_refusal(config.method, config.stored_views)):
        yield "method", f"{config.method.name} cannot train on vectors like this: it {reason}"
    channels, is_read = info.shape[0], info.classes or not config.data.plugin
    for name, values in {"mean": network.mean, "std": network.std}.items():
        if is_read and values is not None and len(values) != channels:
            yield f"network.{name}", f"the images have {channels} channel(s), so give {channels}"


def _naming_field(settings: Tree, section: str, field: str, default: str | None = None) -> Any:
    """Returns the field that decides a section's defaults. It is read before the rest can be checked."""
    values = settings.get(section, {})
    if not isinstance(values, dict):
        raise SpaceError((section,), f"should be a name or a mapping, not {values!r}")
    if field not in values:
        for key in values:
            if (hint := did_you_mean(key, [field])).startswith("; did"):
                raise SpaceError((section, key), "unknown key" + hint)
        if default is None:
            raise SpaceError((section, field), "this is required, as in `data: {dataset: digits}`")
    return values.get(field, default)
