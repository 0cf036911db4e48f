import random

import pytest
import torch.nn.functional as F

from search_spaces.ranges import read_space
from study import load_study
from trainables import ConformanceError, Method, check_method
from trainables.methods.registry import METHODS
from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder, Network

SHORTER = {"rrl": {"start_steps": 4}, "incv": {"rounds": 2}}


@pytest.mark.parametrize("name", METHODS)
def test_every_method_conforms(name):
    # The check adds any epochs that a warm-up needs. DivideMix's window of losses must also wrap round.
    check_method(name, SHORTER.get(name), epochs=5 if name == "dividemix" else 3)


class Plain(Method):
    def loss(self, batch):
        return F.cross_entropy(self.network(batch.images), batch.labels)


class KeepsStateOutside(Plain):
    steps = 0

    def loss(self, batch):
        self.steps += 1
        return super().loss(batch) / self.steps


class DrawsFromPython(Plain):
    def loss(self, batch):
        return super().loss(batch) * random.random()


class GrowsABuffer(Plain):
    def loss(self, batch):
        self.register_buffer("seen", batch.labels)
        return super().loss(batch)


class AveragesOverNothing(Plain):
    def loss(self, batch):
        others = batch.labels != 0
        return F.cross_entropy(self.network(batch.images)[others], batch.labels[others])


class BuildsItsOwnNetwork(Plain):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.network = Network(
            Encoder(NetworkConfig(name="convnet4", width=0.125), 8, [0], [1]), setup.classes
        )


class Peeks(Plain):
    """Stands for any leak, by taking the truth from the frame that assembles it."""

    def __init__(self, config, setup):
        import inspect

        super().__init__(config, setup)
        frames = (each.frame.f_locals for each in inspect.stack(0))
        self._true = next(each["truth"] for each in frames if "truth" in each).train_labels

    def loss(self, batch):
        return super().loss(batch._replace(labels=self._true[batch.indices]))


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (KeepsStateOutside, "epoch 2 differs after a resume"),
        (DrawsFromPython, "epoch 1 differs"),
        (GrowsABuffer, r"keep its shape, but \['seen'\]"),
        (AveragesOverNothing, "not finite on one class"),
        (BuildsItsOwnNetwork, "does not hold the pretrained weights"),
        (Peeks, "scrambling the true labels"),
    ],
)
def test_the_check_catches(method, fault):
    with pytest.raises(ConformanceError, match=fault):
        check_method(method, epochs=3)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_ranges_for_settings_of_its_own(name):
    own = {path.removeprefix("method.") for path in read_space(METHODS[name].space)}
    assert own <= METHODS[name].Config.model_fields.keys()
    assert own or name == "ce"


def test_the_recipe_of_all_methods_has_them_all():
    assert {cell.config.method.name for cell in load_study("all-methods").cells} == set(METHODS)
