"""The conformance check for a plug-in of any kind."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..config import InputError, match_name, user_path
from ..data.catalog import USER_DATA
from ..data.config import DataConfig
from ..data.examples import SPLIT_NAMES
from ..data.noise.config import NoiseConfig
from ..data.noise.labels import flipped, noise_generator
from ..inference.predictor import traced
from ..measures.plugins import MeasureConfig, made_up_predictions, measured
from ..methods.base import Method
from ..methods.registry import find_method
from ..networks.config import NetworkConfig
from ..networks.network import Encoder, blank_encoder
from ..objectives.base import Objective
from ..objectives.registry import find_objective
from ..plugins import loader
from ..plugins.tracebacks import described
from ..runtime.seeding import seeded
from ..sources.registry import AnySource
from .conformance import ConformanceError, Remarks, check_method, check_objective, require, same_state

KINDS = ("network", "data", "noise", "objective", "method", "measure")
_RATE = 0.4  # of a noise, unless the settings give one
_IMAGES, _LABELS = 4, 2000
_PRETRAINING = {"epochs": 3, "batch_size": 16, "optim": {"name": "adam", "lr": 1e-3}, "views": {"pad": 1}}
# The starts of the names that people give to the first of two parameters.
_OF_NETWORKS, _OF_MEASURES = ("chan", "in_chan", "num_chan"), ("prob", "pred", "score", "logit", "out")


class Checked(NamedTuple):
    """What a plug-in that has passed was found to be, and to do."""

    kind: str
    findings: list[str]
    warnings: list[str]


def check_plugin(
    name: str,
    settings: Mapping[str, Any] | None = None,
    *,
    kind: str | None = None,
    channels: int = 3,
    size: int = 32,
    classes: int = 10,
) -> Checked:
    """Runs the conformance check on `file.py:name` or `package.module:name`, with these settings.

    Raises ConformanceError if the plug-in fails or breaks a rule, and a ValueError if it does not load or a
    setting is wrong. `kind` is found from its class or its parameters, unless it is given. A network gets
    images of `channels` and `size`, and a noise or a measure gets labels of `classes`.
    """
    if not loader.is_plugin(name):
        raise InputError(f"name the function or class too, as in {name}:Mine")
    name, typed = loader.absolute_name(name, Path.cwd()), dict(settings or {})
    kind = match_name(kind, KINDS) if kind else _kind_of(name)
    check = _check_for(kind, name, typed, (channels, size, size), classes)
    try:
        return Checked(kind, *check())
    except (Exception, SystemExit) as error:
        is_plain = isinstance(error, InputError | ConformanceError)
        raise ConformanceError(str(error) if is_plain else described(error)) from error


def _kind_of(name: str) -> str:
    target = loader.find_function(name)
    if isinstance(target, type) and issubclass(target, Method):
        return "objective" if issubclass(target, Objective) else "method"
    parameters = list(inspect.signature(target).parameters)
    first = parameters[0].lower() if parameters else ""
    if first == "split" or len(parameters) == 1:
        return "data"
    if first.startswith("label") or {"rate", "generator"} <= set(parameters):
        return "noise"
    is_module = isinstance(target, type) and issubclass(target, nn.Module)
    if first.startswith(_OF_NETWORKS) or parameters[1:2] == ["size"] or is_module:
        return "network"
    if first.startswith(_OF_MEASURES) or parameters[1:2] == ["labels"]:
        return "measure"
    raise InputError(
        f"the parameters of {loader.shown(name)} do not show what it is; "
        f"give --kind as one of {', '.join(KINDS)}"
    )


def _check_for(
    kind: str, name: str, settings: dict[str, Any], shape: tuple[int, int, int], classes: int
) -> Callable[[], Remarks]:
    """Validates the settings first, as a fault in them is none of the plug-in's."""
    if kind == "method":
        find_method(name).Config.model_validate({**settings, "name": name})
        return partial(_check_method, name, settings)
    if kind == "objective":
        settings = {**_PRETRAINING, **settings, "objective": name}
        return partial(check_objective, find_objective(name).Config.model_validate(settings))
    if kind == "measure":
        return partial(_check_measure, MeasureConfig.read({**settings, "name": name}), classes)
    for key in ("root", "path", "weights"):
        if isinstance(settings.get(key), str):
            settings[key] = str(user_path(settings[key], Path.cwd()))
    if kind == "noise":
        return partial(_check_noise, NoiseConfig.read({"rate": _RATE, **settings, "kind": name}), classes)
    if kind == "data":
        return partial(_check_data, AnySource.read({**settings, "dataset": name}))
    return partial(_check_network, NetworkConfig.read({**settings, "name": name}), shape)


def _check_method(name: str, settings: Mapping[str, Any]) -> Remarks:
    check_method(name, settings)
    return ["resumes exactly, ignores the true labels, and stays finite"], []


def _check_network(config: NetworkConfig, shape: tuple[int, int, int]) -> Remarks:
    """Checks that seeds, checkpoints and batch sizes cannot change the network's results."""

    def trained_on(encoder: Encoder) -> Tensor:
        with seeded(torch.device("cpu"), "step"):
            return encoder.train()(images)

    images = torch.rand(_IMAGES, *shape, generator=torch.Generator().manual_seed(0))
    encoder, twin, other = (blank_encoder(config, shape, seed) for seed in (0, 0, 1))
    features = trained_on(encoder)
    require(bool(features.isfinite().all()), "its features are not finite")
    require(
        torch.equal(features, trained_on(twin)) and same_state(encoder.state_dict(), twin.state_dict()),
        "one seed gave two results in training; draw first weights and random numbers only from torch",
    )
    if features.requires_grad:
        features.square().mean().backward()
    gradients = [each.grad for each in encoder.parameters() if each.grad is not None]
    require(all(each.isfinite().all() for each in gradients), "its gradients are not finite")
    other.load_state_dict(encoder.state_dict())
    with torch.no_grad():
        expected = encoder.eval()(images)
        require(torch.equal(expected, encoder(images)), "it draws random numbers in evaluation mode too")
        require(
            torch.equal(expected, other.eval()(images)),
            "it depends on values outside state_dict(), so it cannot be restored; keep them in buffers",
        )
        alone = encoder(images[:1])
    require(
        alone.shape == expected[:1].shape
        and bool((alone - expected[:1]).norm() <= 1e-3 * expected[0].norm()),
        "in evaluation mode an image's features depend on the rest of its batch, or on the batch's size",
    )
    count = sum(each.numel() for each in encoder.parameters())
    found = (
        f"maps {'x'.join(map(str, shape))} images to {encoder.features:,} features, with {count:,} parameters"
    )
    warnings = [] if gradients else ["nothing in it is trained"]
    try:
        traced(encoder, images)
    except Exception as error:
        warnings.append(f"`export` will not work, as torch.export cannot trace it: {described(error, 200)}")
    return [found], warnings


def _check_data(config: DataConfig) -> Remarks:
    """Reads every item."""
    data = config.fetch_examples()
    sizes = ", ".join(
        f"{data.count(side):,} {name}" for side, name in SPLIT_NAMES.items() if data.count(side)
    )
    shape = "x".join(map(str, data.info.shape))
    return [f"gives {sizes} images of {shape} in {data.info.classes:,} classes"], list(data.notes)


def _check_noise(config: NoiseConfig, classes: int) -> Remarks:
    """Checks that the seed decides the noise."""
    info, labels = replace(USER_DATA, classes=classes), np.arange(_LABELS) % classes

    def drawn(seed: int, rate: float = config.rate) -> np.ndarray:
        at_rate = config.model_copy(update={"rate": rate})
        return flipped(labels, at_rate, info, noise_generator(config, "train", seed))

    noisy, warnings = drawn(0), []
    require(np.array_equal(noisy, drawn(0)), "one seed gave two sets of labels; draw only from `generator`")
    if np.array_equal(noisy, drawn(1)):
        warnings.append("two seeds gave the same labels, so a table's spread will not include the noise's")
    if at_zero := (drawn(0, rate=0) != labels).mean():
        warnings.append(f"it changes {at_zero:.1%} of the labels at a rate of 0")
    return [f"changes {(noisy != labels).mean():.1%} of the labels at a rate of {config.rate:g}"], warnings


def _check_measure(config: MeasureConfig, classes: int) -> Remarks:
    """Checks that the predictions decide the value, whatever the order of the images."""
    measure, (informed, labels) = partial(measured, config), made_up_predictions(classes)
    good, poor = measure(informed, labels), measure(*made_up_predictions(classes, lead=0))
    require(math.isfinite(good) and math.isfinite(poor), "its value is not finite")
    require(good == measure(informed, labels), "the same predictions gave two values")
    order, warnings = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)), []
    if not math.isclose(good, measure(informed[order], labels[order]), rel_tol=1e-4, abs_tol=1e-6):
        warnings.append("its value depends on the order of the images")
    if good != poor and (good < poor) != config.lower_is_better:
        warnings.append(f"if {'lower' if good < poor else 'higher'} is better, set its `lower_is_better` so")
    return [f"gives {good:.4g} for good predictions, and {poor:.4g} for guesses"], warnings
