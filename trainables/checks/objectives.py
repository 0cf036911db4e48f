"""The conformance check of a self-supervised objective."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..data.catalog import DATASETS
from ..data.split import Split
from ..methods.base import Setup
from ..networks.config import NetworkConfig
from ..networks.factory import NetworkFactory
from ..objectives.base import Objective
from ..objectives.config import PretrainConfig
from ..objectives.registry import find_objective
from ..runtime.seeding import seeded
from ..training.loop import Loop
from .conformance import Memory, check_exact, require
from .functions import Remarks

_CPU = torch.device("cpu")
_IMAGES = 48
_SMALL_RUN = {"epochs": 3, "batch_size": 16, "optim": {"name": "adam", "lr": 1e-3}, "views": {"pad": 1}}


def objective_config(objective: type[Objective], name: str, settings: Mapping[str, Any]) -> PretrainConfig:
    return objective.Config.model_validate({**_SMALL_RUN, **settings, "objective": name})


@dataclass(frozen=True)
class _Case:
    """One small pretraining, on made-up images."""

    config: PretrainConfig
    blank: bool = False  # makes every image black

    def loop(self) -> Loop:
        config, rows = self.config, torch.arange(_IMAGES)
        pixels = torch.randint(256, (_IMAGES, 8, 8, 1), generator=torch.Generator().manual_seed(0)).byte()
        train = Split(pixels.zero_() if self.blank else pixels, rows, torch.zeros_like(rows))
        network, info = NetworkConfig(name="convnet4", width=0.125), DATASETS["digits"]
        networks = NetworkFactory(network, info, ([0.5], [0.25]), 0, _CPU)
        setup = Setup(train, info.classes, config.epochs, config.batch_size, config.views, networks)
        with seeded(_CPU, "method"):
            objective = find_objective(config.objective)(config, setup)
        return Loop(objective, config.optim, 0, _CPU, lambda epochs_done: {})


def check_objective(config: PretrainConfig) -> Remarks:
    """Checks that pretraining resumes exactly, and that the loss reaches the encoder."""
    case = _Case(config)
    check_exact(case)
    loop = case.loop()
    reached: list[bool] = []
    first_layer = next(loop.method.network.encoder.parameters())
    first_layer.register_hook(lambda gradient: reached.append(bool(gradient.any())))
    loop.run(Memory(), until=1)
    require(any(reached), "its loss gives the encoder no gradient; is a projection detached?")
    is_finite = replace(case, blank=True).loop().run(Memory()).status == "done"
    warnings = (
        [] if is_finite else ["a loss or weight is not finite on identical images, as after a collapse"]
    )
    return ["resumes exactly, and trains the encoder"], warnings
