"""A key is a hash of what decides a job's result. Equal work has one key, whichever study asks for it.

A key leaves out file paths, resources, and every setting that is at its baseline or cannot affect the run.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel

from search_spaces.paths import Values, leaves, within
from trainables.baseline import NO_BASELINE, baseline_of, departures, is_at_baseline
from trainables.data.examples import Examples
from trainables.data.noise.label_files import labels_identity
from trainables.data.splitting import keyed
from trainables.features import embedding
from trainables.methods.registry import method_version
from trainables.networks.weights import loaded_by_plugin, name_in_keys, weights_identity
from trainables.objectives.registry import objective_version
from trainables.run_config import DATA_PATHS, RunConfig

from .records import short_hash
from .upgrade import key_marks

# These count only where they change an example, which the data's fingerprints show.
_IN_FINGERPRINTS = (
    "data.skip_unreadable",
    "data.fit",
    "data.identity",
    "data.group_column",
    "data.annotator_column",
    "data.in_memory",
)
_PLAIN_VALUES = (int, float, str, type(None))


def digest(*parts: Any) -> str:
    return short_hash(json.dumps(parts, sort_keys=True).encode())


def identity(config: RunConfig, used_elsewhere: Collection[str] = (), data: Examples | None = None) -> Values:
    """Returns the settings that decide a run's result, by path.

    The paths in `used_elsewhere` count even if they have no effect on this run. Only with `data`, which
    gives the images' shape, can a network be built and asked what else decides the result.
    """
    ignored = {
        *DATA_PATHS,
        *_IN_FINGERPRINTS,
        "noise.key",
        *(() if config.trains_twice else ["ensemble"]),
        "measures",
        *config.unused_paths().difference(used_elsewhere),
    }
    settings = dict(leaves(departures(config)))
    settings["network.name"] = name_in_keys(config.network)
    settings["method.name"] = method_version(config.method.name)
    settings |= key_marks(config, settings["method.name"], data.info.shape if data else None)
    if config.pretrain:
        settings["pretrain.objective"] = objective_version(config.pretrain.objective)
    if config.features:
        settings["features.version"] = embedding.VERSION
    if config.noise.kind == "file" and config.noise.path:
        settings["noise.path"] = labels_identity(config.noise.path, config.noise.key)
    for section, own in {"data": config.data, "noise": config.noise}.items():
        settings |= {f"{section}.{name}": value for name, value in own.plugin_identity().items()}
    if weights := weights_identity(config.network):
        settings["network.weights"] = weights
    if data and (loaded := loaded_by_plugin(config.network, data.info.shape)):
        settings["network.name"] += f"+{loaded}"

    inside_ignored = tuple(f"{each}." for each in ignored)

    def counts(path: str) -> bool:
        return not f"{path}.".startswith(inside_ignored)

    settings = {path: value for path, value in settings.items() if counts(path)}
    for path in filter(counts, _chosen_sections(config)):
        if not any(within(other, path) for other in settings):
            settings[path] = {}
    return settings | {f"{path}.class": name for path, name in _chosen_classes(config) if counts(path)}


def _chosen_sections(section: BaseModel | Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yields, innermost first, each section that says something even if no value in it counts.

    `smooth: {}` is one if by default there is no such section, or one with values of its own.
    """
    for name, value in (vars(section) if isinstance(section, BaseModel) else section).items():
        if not isinstance(value, BaseModel | Mapping):
            continue
        if isinstance(section, BaseModel):
            if is_at_baseline(section, name):
                continue
            baseline = baseline_of(section, name)
            is_plain = not departures(baseline) if isinstance(baseline, BaseModel) else False
            has_own_rows = baseline == {} and isinstance(value, BaseModel)
            says_something = baseline is not NO_BASELINE and not is_plain and not has_own_rows
        else:
            says_something = True
        yield from _chosen_sections(value, f"{prefix}{name}.")
        if says_something:
            yield f"{prefix}{name}"


def _chosen_classes(value: Any, path: str = "", annotation: Any = None) -> Iterator[tuple[str, str]]:
    """Yields the class of each section that a plug-in lets be one of several, unless it is the first.

    The values alone do not tell them apart, since a `kind` field is usually at its class's default.
    """
    if isinstance(value, BaseModel):
        if type(value) in _models_in(annotation)[1:]:
            yield path, type(value).__name__
        for name, field in type(value).model_fields.items():
            if not isinstance(inner := getattr(value, name), _PLAIN_VALUES):
                yield from _chosen_classes(inner, f"{path}.{name}".lstrip("."), field.annotation)
    elif isinstance(value, Mapping | list | tuple) and _models_in(annotation):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _chosen_classes(inner, f"{path}.{key}", annotation)


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return list(dict.fromkeys(model for inner in get_args(annotation) for model in _models_in(inner)))


def data_identity(config: RunConfig, data: Examples | None, seed: int = 0) -> str | None:
    """Returns what stands in a key for the examples and their split. `seed` counts if it draws the split."""
    source = config.data.for_seed(seed) if config.data.split_seed == "run" else config.data
    return None if data is None else keyed(data, source, data.fingerprint)


def task_key(config: RunConfig, data: Examples | None) -> str:
    """Returns a key that cells share if they learn from the same images and noise, and so can be ranked."""
    task = {path: value for path, value in identity(config).items() if path.startswith(("data.", "noise."))}
    return digest("task", task, data_identity(config, data))
