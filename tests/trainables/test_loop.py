import itertools

import numpy as np
import pytest
import torch
from support import MemoryJournal, same_tensors, tiny_loop, untimed

from trainables import Epoch, Phase
from trainables.optim import OptimConfig
from trainables.training.loop import selected_row

TWO_PHASES = """
import torch
from trainables import Method, Phase

class TwoPhases(Method):
    '''Shaped like INCV: selects in one phase, then trains a fresh network on the selection.'''

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.register_buffer("kept", torch.ones(len(setup.train), dtype=torch.bool))

    @classmethod
    def phases(cls, config, epochs):
        return [Phase("select", 2, preparatory=True), Phase("train", epochs)]

    def enter(self, phase):
        if phase.name == "train":
            self.kept.copy_(torch.rand(len(self.kept)) < 0.7)
            self.network.load_state_dict(self.setup.network(1).state_dict())

    def epoch(self, epoch):
        for batch in epoch.batches(self.kept.nonzero()[:, 0]):
            yield torch.nn.functional.cross_entropy(self.network(batch.images), batch.labels)
"""


def test_a_method_with_phases_resumes_exactly_at_every_epoch(tmp_path):
    (tmp_path / "two.py").write_text(TWO_PHASES)
    settings = {"method": f"{tmp_path}/two.py:TwoPhases", "epochs": 3, "augment": {"pad": 1}}
    whole, journal = tiny_loop(**settings).run(MemoryJournal()), MemoryJournal()
    resumed = [tiny_loop(**settings).run(journal, until) for until in range(1, 6)]
    assert [each.status for each in resumed] == ["paused"] * 4 + ["done"]
    assert untimed(resumed[-1].curves) == untimed(whole.curves)
    assert same_tensors(resumed[-1].weights, whole.weights)
    assert selected_row(whole.curves)["epoch"] > 2


def test_the_loop_takes_the_steps_of_a_plain_pytorch_loop():
    loop, plain = tiny_loop(), tiny_loop().method
    phase = Phase("train", 1)
    optimizer = torch.optim.SGD(plain.parameters(), 0.02, momentum=0.9, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120 // 32)
    for images, labels, _ in Epoch(phase, 0, plain.setup, np.random.default_rng(0)).batches():
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain.network(images), labels).backward()
        optimizer.step()
        schedule.step()
    loop.take_steps(Epoch(phase, 0, plain.setup, np.random.default_rng(0)), loop.optimizer_for(phase))
    torch.testing.assert_close(loop.method.state_dict(), plain.state_dict())


@pytest.mark.parametrize(
    ("settings", "peer"),
    [
        ({"cycles": 3, "floor": 0.05}, ("CosineAnnealingWarmRestarts", 8, 1, 0.05)),
        ({"schedule": "step", "milestones": (0.25, 0.5), "gamma": 0.01}, ("MultiStepLR", [6, 12], 0.01)),
    ],
)
def test_schedules_match_torch_s(settings, peer):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedule = getattr(torch.optim.lr_scheduler, peer[0])(optimizer, *peer[1:])
    for step in range(24):
        assert OptimConfig(**settings).lr_factor(step / 24) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_the_reported_weights_are_those_of_the_epoch_that_validation_chose():
    settings = {"epochs": 8, "optim": {"lr": 0.3, "schedule": "constant"}, "noise": {"rate": 0.9}}
    settings["select"] = {"by": "accuracy", "within": 0}  # the first best epoch
    outcome = tiny_loop(**settings).run(MemoryJournal())
    chosen = int(np.argmax([row["val_acc"] for row in outcome.curves])) + 1
    assert chosen < 8
    stopped = tiny_loop(**settings)
    stopped.run(MemoryJournal(), until=chosen)
    assert same_tensors(outcome.weights, stopped.method.state_dict())


def test_without_validation_the_last_epoch_is_reported():
    curves = tiny_loop(data={"validation": 0}).run(MemoryJournal()).curves
    assert "val_acc" not in curves[0]
    assert selected_row(curves)["epoch"] == 4


def test_an_epoch_visits_no_image_twice():
    setup = tiny_loop().method.setup
    batches = Epoch(Phase("train", 1), 0, setup, np.random.default_rng(0)).batches()
    seen = list(itertools.chain.from_iterable(batch.indices.tolist() for batch in batches))
    assert len(set(seen)) == len(seen) == 96


def test_training_leaves_the_caller_s_random_state_alone():
    before = torch.get_rng_state()
    tiny_loop(method="mixup").run(MemoryJournal())
    assert torch.equal(before, torch.get_rng_state())
