"""Makes an ensemble of a method that has one network, by training it twice."""

import copy
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from torch import Tensor, nn

from ..measures.scoring import as_probabilities
from ..methods.base import Epoch, Losses, Method, Phase, Setup, Steps
from ..methods.kit import summed
from ..networks.network import Network
from ..optim import ParameterGroup
from ..run_config import RunConfig


def built(method_class: type[Method], run: RunConfig, setup: Setup) -> Method:
    """Returns the run's method, or two of it if the run asks for an ensemble that the method lacks."""
    method = method_class(run.method, setup)
    if not run.trains_twice:
        return method

    def other_network(index: int = 0) -> Network:
        return setup.network(2 * index + 1)

    return Ensemble(method, method_class(run.method, replace(setup, network=other_network)))


class Ensemble(Method):
    """Two of one method, which see the same batches and learn nothing from each other."""

    ensembles_probabilities = True

    def __init__(self, first: Method, second: Method) -> None:
        nn.Module.__init__(self)  # the members have built their networks
        self.config, self.setup = first.config, first.setup
        self.first, self.second = first, second
        self.network, self.peer = first.network, second.network  # the names by which stored weights are read

    def phases(self, config: Any, epochs: int) -> list[Phase]:  # type: ignore[override]
        return self.first.phases(config, epochs)

    def enter(self, phase: Phase) -> None:
        self.first.enter(phase)
        self.second.enter(phase)
        self.network, self.peer = self.first.network, self.second.network

    def parameter_groups(self, phase: Phase) -> list[ParameterGroup]:
        second = [group | {"apart": True} for group in self.second.parameter_groups(phase)]
        return self.first.parameter_groups(phase) + second

    def epoch(self, epoch: Epoch) -> Steps:
        other = replace(epoch, setup=self.second.setup, random=copy.deepcopy(epoch.random))
        nothing: Losses = {}  # from a member that has fewer steps
        for pair in zip_longest(self.first.epoch(epoch), self.second.epoch(other), fillvalue=nothing):
            yield summed(*(each if isinstance(each, dict) else {"total": each} for each in pair))

    def predict(self, images: Tensor) -> dict[str, Tensor]:
        found = [member.predict(images) for member in (self.first, self.second)]
        one, two = (as_probabilities(type(self.first), *next(iter(each.items()))) for each in found)
        return found[0] | {"ensemble": one + two}

    def trusted(self) -> Tensor | None:
        return self.first.trusted()
