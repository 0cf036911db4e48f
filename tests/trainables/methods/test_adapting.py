"""TURN, CUFIT and their adapters: values worked by hand, and the plain network that a run leaves."""

import math

import numpy as np
import pytest
import torch
from support import MemoryJournal, tiny_config, tiny_loop, tiny_study, worked
from torch import nn

from study import StudyError, load_study
from study.store.upgrade import key_marks
from trainables.inference.predictor import Predictor
from trainables.methods.adapting import LowRank, adapted_weights
from trainables.methods.cufit import cascade
from trainables.methods.kit import generalised_losses, sample_losses
from trainables.methods.turn import clean_by_class, even_draw
from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder, Network

SMALL = {"epochs": 2, "data.limit": 96, "batch_size": 16}


def logits(*first_class):
    return torch.tensor([[p, 1 - p] for p in first_class], dtype=torch.float64).log()


def test_each_of_cufit_s_adapters_learns_where_the_model_before_it_agrees():
    # The head agrees on samples 0 and 1, and the first adapter on 1 and 2.
    terms = cascade(
        logits(0.8, 0.4, 0.3), logits(0.25, 0.1, 0.6), logits(0.9, 0.5, 0.2), torch.tensor([0, 1, 0])
    )
    assert terms["head"].item() == worked(-math.log(0.8 * 0.6 * 0.3) / 3)
    assert terms["first_adapter"].item() == worked(-math.log(0.25 * 0.9) / 3)
    assert terms["last_adapter"].item() == worked(-math.log(0.5 * 0.2) / 3)


def test_a_low_rank_change_starts_at_nothing_and_is_scaled_by_alpha_over_the_rank():
    weight = torch.ones(2, 1, 1, 3)
    change = LowRank(weight, rank=2, alpha=1)
    assert torch.equal(change(weight), weight)
    change.load_state_dict(
        {"up": torch.tensor([[2, 0], [2, -2]]), "down": torch.tensor([[1, 2, 3], [0, 1, 0]])}
    )
    assert change(weight).flatten(1).tolist() == [[2, 3, 4], [2, 2, 4]]


def test_an_encoder_with_attention_is_adapted_there_alone():
    network = nn.Module()
    network.encoder = nn.ModuleDict({"patches": nn.Conv2d(1, 2, 1), "mlp": nn.Linear(2, 2)})
    assert list(adapted_weights(network)) == ["encoder.patches.weight", "encoder.mlp.weight"]
    network.encoder["attn"] = nn.ModuleDict({"qkv": nn.Linear(2, 6)})
    assert list(adapted_weights(network)) == ["encoder.attn.qkv.weight"]


def test_a_gate_that_is_called_attention_is_none_and_only_such_networks_get_a_new_key():
    encoder = Encoder(NetworkConfig(name="timm:test_nfnet"), 32, [0.0] * 3, [1.0] * 3)
    layers = [name for name, each in encoder.named_modules() if isinstance(each, nn.Conv2d | nn.Linear)]
    assert any("attn_last" in name for name in layers)
    assert list(adapted_weights(Network(encoder, 2))) == [f"encoder.{name}.weight" for name in layers]
    marks = {
        name: key_marks(tiny_config(method="cufit", network={"name": name, "width": 1}), "cufit@1", (1, 8, 8))
        for name in ("timm:test_nfnet", "timm:test_vit", "timm:test_resnet")
    }
    assert [name for name in marks if marks[name]] == ["timm:test_nfnet"]


def test_turn_s_head_loss():
    loss = generalised_losses(-sample_losses(logits(0.25, 0.36), torch.tensor([0, 1])), q=0.5).mean()
    assert loss.item() == worked((2 * (1 - 0.5) + 2 * (1 - 0.8)) / 2)


def test_turn_judges_a_loss_within_its_own_class():
    # The clean losses of the hard class 1 are as high as the wrong ones of class 0. Class 2 has one sample.
    losses = torch.tensor([0.1, 0.2, 0.1, 2.0, 2.1, 2.0, 2.1, 2.2, 6.0, 6.1, 9.0])
    clean = clean_by_class(losses, torch.tensor([0] * 5 + [1] * 5 + [2]), 0.6)
    assert clean.tolist() == [True, True, True, False, False] * 2 + [True]


@pytest.mark.parametrize(
    ("counts", "least", "drawn"),
    [([30, 20, 0, 25], 0.5, [20, 20, 0, 20]), ([100, 78, 2], 0.5, [30, 30, 2]), ([100, 78, 2], 0, [2, 2, 2])],
)
def test_turn_draws_classes_evenly_unless_one_is_rare(counts, least, drawn):
    labels = np.repeat(np.arange(len(counts)), counts)
    positions = even_draw(labels, least, np.random.default_rng(0))
    assert np.bincount(labels[np.unique(positions)]).tolist() == drawn


def test_turn_s_head_sees_each_image_encoded_once():
    loop, seen = tiny_loop(method="turn", freeze_encoder=True, **SMALL), []
    loop.score = lambda done: {}
    loop.method.network.encoder.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    loop.run(MemoryJournal(), until=1)
    assert sum(seen) == len(loop.method.setup.train)


def test_cufit_leaves_a_plain_network_that_is_its_last_adapter():
    settings = SMALL | {"method": {"name": "cufit", "rank": 2}, "optim.lr": 0.01}
    loop = tiny_loop(**settings)
    start = {name: value.clone() for name, value in loop.method.base.encoder.named_parameters()}
    loop.run(MemoryJournal())
    method, images = loop.method, next(loop.method.setup.train.in_order())
    predictor = Predictor(tiny_config(**settings), method.state_dict(), [1, 8, 8], 10)
    torch.testing.assert_close(predictor(images), method.last(method.base, images).softmax(1))
    assert all(torch.equal(value, start[name]) for name, value in method.base.encoder.named_parameters())
    changes = [value - start[name] for name, value in predictor.networks[0].encoder.named_parameters()]
    ranks = {int(torch.linalg.matrix_rank(each.flatten(1), atol=1e-5)) for each in changes if each.ndim == 4}
    assert ranks == {2}


@pytest.mark.parametrize("name", ["turn", "cufit"])
def test_on_frozen_features_each_is_refused_with_the_reason(name):
    with pytest.raises(StudyError, match="adapts the encoder itself"):
        load_study(tiny_study({"method": name, "features": {}}))
