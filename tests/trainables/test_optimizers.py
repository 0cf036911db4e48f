"""Clipping, the warm-up, sparing norms from weight decay, and LARS."""

import copy
import math
import os

import pytest
import torch
from support import MemoryJournal, tiny_config, tiny_loop, worked
from torch import nn

from study.store.keys import identity
from trainables.optim import OptimConfig

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # older releases of lightly ask a server at import


def one_step(values, gradients, **settings):
    """Returns the parameters after one step of plain SGD at a rate of 1, with these further settings."""
    config = OptimConfig(**{"lr": 1, "momentum": 0, "weight_decay": 0} | settings)
    parameters = [nn.Parameter(torch.tensor(each)) for each in values]
    optimizer = config.build([{"params": iter(parameters)}])
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = torch.tensor(gradient)
    config.step(optimizer)
    return torch.cat([each.detach().flatten() for each in parameters]).tolist()


@pytest.mark.parametrize(("clip", "expected"), [(1, [-0.6, -0.8]), (6, [-3, -4]), (None, [-3, -4])])
def test_clipping_bounds_the_length_of_the_whole_gradient(clip, expected):
    assert one_step([[0.0], [[0.0]]], [[3.0], [[4.0]]], clip=clip) == worked(expected)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
@pytest.mark.parametrize(("decay_norms", "bias"), [(True, 0.9), (False, 1)])
def test_biases_and_norms_can_be_spared_the_decay(name, decay_norms, bias):
    after = one_step([[1.0], [[1.0]]], [[0.0], [[0.0]]], name=name, weight_decay=0.1, decay_norms=decay_norms)
    assert after == worked([bias, 0.9])


def test_the_rate_rises_to_its_peak_and_a_cosine_starts_there():
    cosine = OptimConfig(warmup=0.2)
    factors = [cosine.lr_factor(progress) for progress in (0, 0.05, 0.2, 0.4, 0.6)]
    assert factors == worked([0, 0.25, 1, (1 + math.sqrt(0.5)) / 2, 0.5])
    step = OptimConfig(warmup=0.2, schedule="step")
    assert [step.lr_factor(progress) for progress in (0.1, 0.49, 0.5)] == worked([0.5, 1, 0.1])


def test_a_warm_up_typed_in_epochs_is_explained():
    with pytest.raises(ValueError, match="share of the epochs"):
        OptimConfig(warmup=10)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"lr": 2, "trust": 0.1}, [3, 3]),  # a step of 2 × 0.1 × ‖w‖
        ({"lr": 2, "trust": 0.1, "cap_trust": True}, [3, 3.5]),  # 0.1 × ‖w‖
        ({"lr": 0.01, "trust": 0.1, "cap_trust": True}, [3, 3.9]),  # SGD's step is the shorter
    ],
)
def test_a_step_of_lars_by_hand(settings, expected):
    assert one_step([[[3.0, 4.0]]], [[[0.0, 10.0]]], name="lars", **settings) == worked(expected)


def test_lars_follows_lightly_s():
    from lightly.utils.lars import LARS

    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 5), nn.LayerNorm(5), nn.Linear(5, 2)).double()
    nn.init.zeros_(ours[2].weight)  # so the first step meets zero weights and zero gradients
    theirs = copy.deepcopy(ours)
    config = OptimConfig(name="lars", lr=0.5, weight_decay=0.01, trust=0.02, decay_norms=False)
    groups = [
        {"params": [each for each in theirs.parameters() if each.dim() > 1], "weight_decay": 0.01},
        {"params": [each for each in theirs.parameters() if each.dim() == 1], "weight_decay": 0},
    ]
    optimizers = (
        config.build([{"params": ours.parameters()}]),
        LARS(groups, 0.5, momentum=0.9, trust_coefficient=0.02),
    )
    with torch.no_grad():  # lightly leaves out the decay of a layer without a gradient
        ours[0].weight.zero_(), theirs[0].weight.zero_()
    for inputs in torch.randn(5, 8, 3, dtype=torch.float64):
        for network, optimizer in zip((ours, theirs), optimizers, strict=True):
            (network(inputs) - inputs[:, :2]).square().mean().backward()
            config.step(optimizer)
    assert ours[0].weight.any()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_settings_of_lars_count_only_under_lars():
    def key(**optim):
        return identity(tiny_config(optim=optim))

    assert key(trust=0.5, cap_trust=True) == key()
    assert key(name="lars", trust=0.5) != key(name="lars") == key(name="lars", late_beta1=0.1)


def test_a_run_clips_and_ends_its_epochs_after_max_steps():
    optim = {"lr": 1, "momentum": 0, "weight_decay": 0, "schedule": "constant", "clip": 0.01}
    loop = tiny_loop(epochs=1, max_steps=1, optim=optim)
    before = torch.cat([each.detach().flatten() for each in loop.method.parameters()])
    loop.run(MemoryJournal())
    after = torch.cat([each.detach().flatten() for each in loop.method.parameters()])
    assert (after - before).norm().item() == pytest.approx(0.01, rel=1e-3)
