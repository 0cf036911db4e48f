import random

import pytest
import torch
import torch.nn.functional as F
from support import MemoryJournal, tiny_loop
from torch.overrides import TorchFunctionMode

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
        self._true = inspect.currentframe().f_back.f_locals["truth"].train_labels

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


class CountsWaits(TorchFunctionMode):
    """Counts the calls that on a GPU would wait for it."""

    WAITS = {
        "item",
        "tolist",
        "numpy",
        "cpu",
        "nonzero",
        "unique",
        "bincount",
        "tensor",
        "to",
        "masked_select",
    }
    WAITS |= {"__bool__", "__int__", "__float__", "__index__"}
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        by_mask = name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", None) == torch.bool
        is_cast = name == "to" and not isinstance(args[-1], torch.device)
        self.count += by_mask or (name in self.WAITS and not is_cast)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", [name for name in METHODS if name != "probe"])
def test_no_training_step_waits_for_the_device(name):
    settings = {"sop": {"w_consistency": 1}, "rrl": {"start_steps": 2}}.get(name, {})
    loop = tiny_loop(
        method={"name": name, **settings}, epochs=3, batch_size=8, optim="sgd", data={"limit": 80}
    )
    epoch_of, waiting_steps = loop.method.epoch, []

    def counted(epoch):
        steps, waits = epoch_of(epoch), []
        while True:
            with CountsWaits() as counter:
                losses = next(steps, None)
            if losses is None:
                # Work between passes may wait, so the first step of each network's pass is excused.
                waiting_steps.append(sum(map(bool, waits)))
                return
            waits.append(counter.count)
            yield losses

    loop.method.epoch, loop.score = counted, lambda epochs_done: {}
    loop.run(MemoryJournal())
    assert 1 <= max(waiting_steps) <= 2


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_ranges_for_settings_of_its_own(name):
    own = {path.removeprefix("method.") for path in read_space(METHODS[name].space)}
    assert own <= METHODS[name].Config.model_fields.keys()
    assert own or name == "ce"


def test_the_recipe_of_all_methods_has_them_all():
    assert {cell.config.method.name for cell in load_study("all-methods").cells} == set(METHODS)
