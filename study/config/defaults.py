"""The defaults that depend on another section of a run. Every other default stands on its field.

They are layers, of which later ones win: the method's, the source's, the method's for that source, the
objective's, and those that follow from the rest of the run. What the user typed lies over them all.
"""

import inspect
from functools import lru_cache
from itertools import takewhile

from search_spaces.paths import Tree, expand, merged
from search_spaces.ranges import Range, Space
from trainables.data.catalog import DATASETS, USER_DATA
from trainables.data.config import DataConfig
from trainables.head import HEAD_DEFAULTS, VECTORS
from trainables.methods.base import Method
from trainables.methods.registry import METHODS
from trainables.networks.config import image_file_defaults
from trainables.networks.weights import is_trained_elsewhere
from trainables.objectives.base import Objective
from trainables.objectives.config import PretrainConfig
from trainables.optim import OptimConfig
from trainables.run_config import RunConfig
from trainables.sources.files.source import ImageFiles

_FINE_TUNING_RATES = {"sgd": (3e-4, 0.02), "adam": (3e-5, 1e-3), "adamw": (3e-5, 1e-3), "lars": (0.01, 1.0)}
"""For an encoder that was trained elsewhere, and for the new layers on it."""
_FINE_TUNING_CLIP = 5
# What `space: default` searches of each optimizer. Each method holds its own ranges, in its `space`.
_RATES = {"sgd": (0.003, 0.3), "adam": (1e-4, 1e-2), "adamw": (1e-4, 1e-2), "lars": (0.1, 10.0)}
# For a head on vectors, the highest rates suit a few columns, and the lowest thousands.
# AdamW shrinks the weights by lr × decay in each step. A head takes so few steps that a decay below 0.01
# does nothing. The other optimizers add the decay to the gradient, where far less is needed.
_OF_HEADS = {
    "adamw": {"lr": (1e-4, 0.3), "weight_decay": (1e-2, 3.0)},
    "adam": {"lr": (1e-4, 0.3), "weight_decay": (1e-4, 0.3)},
    "sgd": {"lr": (3e-4, 0.1), "weight_decay": (1e-4, 0.3)},
    "lars": {"lr": (0.1, 10.0), "weight_decay": (1e-4, 0.3)},
}


@lru_cache(maxsize=256)  # a large search resolves every trial
def layered_defaults(method: type, dataset: str, on_vectors: bool, objective: type | None = None) -> Tree:
    """Returns the defaults that a run's source and classes decide. Runs share them, so change none."""
    general, specific = _inherited(method, "method", _sources(dataset, on_vectors))
    of_heads = HEAD_DEFAULTS if on_vectors else {}
    layers = [general, DATASETS.get(dataset, USER_DATA).defaults, of_heads, specific]
    if objective:
        layers += [_redeclared(objective), *_inherited(objective, "pretrain", _sources(dataset, False))]
    return _merged(layers)


def dependent_defaults(run: RunConfig) -> Tree:
    """Returns the defaults that follow from the rest of a run, which has been resolved without them."""
    layers = []
    if isinstance(run.data, ImageFiles) and (run.network.hub_name or run.features):
        layers.append({"data": image_file_defaults(run.network)})
    # What a plug-in names is its own choice, which a rule that it only inherits leaves alone.
    heirs = takewhile(_only_inherits_rules, run.method_class.__mro__)
    sources = _sources(run.data.dataset, run.on_vectors)
    named = merged(*(layer for heir in heirs for layer in _own_layers(heir, sources)))
    layers.append(_without(expand("", run.method_class.defaults_for(run)), named))
    if is_trained_elsewhere(run.network):
        layers.append(_fine_tuning(run))
    return _merged(layers)


def optimizer_space(run: RunConfig) -> Space:
    """Returns the ranges of the rate and the weight decay that suit the run."""
    name = run.optim.name
    if run.on_vectors:
        return {f"optim.{setting}": Range("log", ends) for setting, ends in _OF_HEADS[name].items()}
    rates = run.method_class.rate_ranges.get(name) or _RATES[name]
    if _fine_tunes(run) and run.optim.head_lr:
        usual = _FINE_TUNING_RATES[name][0]
        rates = usual / 10, usual * 30
    return {"optim.lr": Range("log", rates), "optim.weight_decay": Range("log", (1e-5, 1e-2))}


def _fine_tunes(run: RunConfig) -> bool:
    """Returns whether the run would train an encoder from elsewhere by a method made for new networks."""
    method = run.method_class
    holds_still = run.on_vectors or run.freeze_encoder or "optim" in method.ignores
    return not (holds_still or method.expects_pretrained) and is_trained_elsewhere(run.network)


def _fine_tuning(run: RunConfig) -> Tree:
    """Returns rates that spare pretrained weights, which one for training from scratch would erase."""

    def sparing(optim: OptimConfig) -> Tree:
        encoder, head = _FINE_TUNING_RATES[optim.name]
        rates = {"lr": min(optim.lr or encoder, encoder), "head_lr": head}
        # SGD's steps grow with the gradient, and a new classifier's first ones would wreck a transformer.
        return rates | ({"clip": _FINE_TUNING_CLIP} if optim.name == "sgd" else {})

    layer = {"optim": sparing(run.optim)} if _fine_tunes(run) else {}
    return layer | ({"pretrain": {"optim": sparing(run.pretrain.optim)}} if run.pretrain else {})


def _sources(dataset: str, on_vectors: bool) -> list[str]:
    """Returns the names in `dataset_defaults` that apply. A data plug-in has those of `arrays`."""
    name = "arrays" if DataConfig.names_a_plugin(dataset) else dataset
    return [VECTORS] if on_vectors else [DATASETS.get(dataset, USER_DATA).family, name]


def _inherited(kind: type[Method], section: str, sources: list[str]) -> tuple[Tree, Tree]:
    """Returns a class's settings in general and for these sources: its parents', but for those it names."""
    general: Tree = {}
    specific: Tree = {}
    for each in reversed(kind.__mro__):
        if each is kind:  # it may have dropped a setting of its parent
            known = kind.Config.model_fields
            dropped = {name: None for name in merged(general, specific).get(section, {}) if name not in known}
            general, specific = (_without(layer, {section: dropped}) for layer in (general, specific))
        own, own_specific = _own_layers(each, sources)
        general = merged(general, own)
        specific = merged(_without(specific, own), own_specific)
    return general, specific


def _own_layers(kind: type, sources: list[str]) -> tuple[Tree, Tree]:
    general, by_source = _merged([vars(kind).get("defaults", {})]), vars(kind).get("dataset_defaults", {})
    if VECTORS in sources:  # nothing of a deep network's optimizer suits a head
        general.pop("optim", None)
    return general, _merged([by_source.get(name, {}) for name in sources])


def _only_inherits_rules(kind: type) -> bool:
    return kind not in (Method, *METHODS.values()) and "defaults_for" not in vars(kind)


def _without(layer: Tree, other: Tree) -> Tree:
    """Returns the settings of `layer` that `other` does not name."""
    kept = {name: value for name, value in layer.items() if name not in other}
    sections = [name for name in layer if isinstance(layer[name], dict) and isinstance(other.get(name), dict)]
    return kept | {name: _without(layer[name], other[name]) for name in sections}


def _redeclared(objective: type[Objective]) -> Tree:
    """Returns the numbers that its `Config` declares anew, so that they win over the source's."""
    own_configs = objective.Config.__mro__[: objective.Config.__mro__.index(PretrainConfig)]
    declared = {name for config in own_configs for name in inspect.get_annotations(config)}
    fields = {
        name: objective.Config.model_fields[name] for name in declared & set(PretrainConfig.model_fields)
    }
    numbers = {name: each.default for name, each in fields.items() if isinstance(each.default, int | float)}
    return {"pretrain": numbers}


def _merged(layers: list[Tree]) -> Tree:
    return merged(*(expand("", layer) for layer in layers))
