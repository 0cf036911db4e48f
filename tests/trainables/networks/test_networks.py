import pytest
import torch
from support import MemoryJournal, same_tensors, tiny_loop

from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder, Network


def network(name, classes=10, **settings):
    return Network(Encoder(NetworkConfig(name=name, **settings), 32, [0.5] * 3, [0.2] * 3), classes)


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        ("convnet4", 10, 9 * (3 * 16 + 16 * 32 + 32 * 64 + 64 * 128) + 2 * (16 + 32 + 64 + 128) + 1290),
        ("resnet32", 10, 464_154),
        ("resnet32", 100, 470_004),
        ("resnet34", 10, 21_282_122),
        ("resnet34", 100, 21_328_292),
        ("resnet18", 10, 11_173_962),
        ("resnet18", 100, 11_220_132),
        ("resnet20", 10, 269_722),
        ("resnet110", 10, 1_727_962),
        ("timm:inception_resnet_v2", 50, 54_383_314),
        ("preact_resnet18", 10, 11_171_274),
        ("preact_resnet18", 100, 11_217_444),
    ],
)
def test_parameter_counts(name, classes, count):
    with torch.device("meta"):  # draws no weights
        assert sum(parameter.numel() for parameter in network(name, classes).parameters()) == count


@pytest.mark.parametrize("name", ["convnet4", "resnet32", "resnet34", "resnet50", "preact_resnet18"])
@pytest.mark.parametrize("size", [8, 28])
def test_every_network_takes_small_images_at_any_width(name, size):
    assert network(name, width=0.3)(torch.rand(2, 3, size, size)).shape == (2, 10)


def test_a_frozen_encoder_keeps_its_weights_and_statistics():
    loop = tiny_loop(freeze_encoder=True)
    before = tiny_loop(freeze_encoder=True).method.network
    loop.run(MemoryJournal())
    after = loop.method.network
    assert same_tensors(before.encoder.state_dict(), after.encoder.state_dict())
    assert not torch.equal(before.classifier.weight, after.classifier.weight)


def test_a_seed_gives_every_method_the_same_start():
    starts = [
        tiny_loop(seed, method=name).method.network for seed, name in [(0, "ce"), (0, "elr"), (1, "ce")]
    ]
    assert same_tensors(starts[0].state_dict(), starts[1].state_dict())
    assert not same_tensors(starts[0].state_dict(), starts[2].state_dict())
