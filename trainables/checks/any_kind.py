"""The conformance check for a plug-in of any kind."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from ..config import InputError, match_name, user_path
from ..data.noise.config import NoiseConfig
from ..measures.plugins import MeasureConfig
from ..methods.base import Method
from ..methods.registry import find_method
from ..networks.config import NetworkConfig
from ..objectives.base import Objective
from ..objectives.registry import find_objective
from ..plugins import loader
from ..plugins.tracebacks import described
from ..sources.registry import AnySource
from . import functions
from .conformance import ConformanceError, check_method
from .objectives import check_objective, objective_config

KINDS = ("network", "data", "noise", "objective", "method", "measure")
_RATE = 0.4  # of a noise, unless the settings give one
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
    config = _config(kind, name, typed)
    try:
        if kind == "method":
            check_method(find_method(name), typed)
            return Checked(kind, ["resumes exactly, ignores the true labels, and stays finite"], [])
        if kind == "objective":
            return Checked(kind, *check_objective(config))
        if kind == "network":
            return Checked(kind, *functions.check_network(config, channels, size))
        if kind == "data":
            return Checked(kind, *functions.check_data(config))
        check = functions.check_noise if kind == "noise" else functions.check_measure
        return Checked(kind, *check(config, classes))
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


def _config(kind: str, name: str, settings: dict[str, Any]) -> Any:
    for key in ("root", "path", "weights") if kind in ("data", "noise", "network") else ():
        if isinstance(settings.get(key), str):
            settings[key] = str(user_path(settings[key], Path.cwd()))
    if kind == "method":
        return find_method(name).Config.model_validate({**settings, "name": name})
    if kind == "objective":
        return objective_config(find_objective(name), name, settings)
    if kind == "noise":
        return NoiseConfig.read({"rate": _RATE, **settings, "kind": name})
    if kind == "data":
        return AnySource.read({**settings, "dataset": name})
    return (NetworkConfig if kind == "network" else MeasureConfig).read({**settings, "name": name})
