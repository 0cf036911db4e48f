"""`check` passes sound plug-ins and the built-in examples, and finds each kind's faults."""

import numpy as np
import pytest
import torch
from plugin_files import FILES, write_files
from support import CPU, cli, tiny_config

from study.store.keys import identity
from trainables import ConformanceError, check_plugin
from trainables.data.catalog import DATASETS
from trainables.data.noise.labels import expected_wrong, flipped, noise_generator
from trainables.networks.factory import NetworkFactory

UNSEEDED = "__import__('numpy').random.default_rng().random()"
NAMES = {
    "network": "net.py:build",
    "data": "data.py:load",
    "noise": "noise.py:flip",
    "objective": "objective.py:Mine",
    "method": "method.py:Mine",
    "measure": "measure.py:top2",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", NAMES)
def test_the_command_finds_the_kind_and_passes_a_sound_plug_in(kind):
    result = cli("check", NAMES[kind])
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.startswith(f"The {kind} plug-in")


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["noise.py:flip", "--set", "rate=0.25"], 0, "changes 25.0% of the labels"),
        (["noise.py:flip"], 0, "changes 40.0% of the labels"),
        (["trainables.networks.builders:convnet4"], 0, "The network plug-in"),
        (["noise.py:flip", "--set", "std=4", "--classes", "4"], 0, "two seeds gave the same labels"),
        (["net.py:build", "--set", "widht=3"], 2, "--set widht: unknown key"),
        (["net.py:build", "--set", "width=-1"], 1, "net.py, line 6"),
        (["net.py"], 2, "name the function or class too"),
        (["measure.py:top2", "--kind", "noise"], 2, "must start as top2(labels"),
    ],
)
def test_the_command_s_answers(arguments, code, text):
    result = cli("check", *arguments)
    assert (result.exit_code, text in result.output) == (code, True), result.output


@pytest.mark.parametrize(
    ("kind", "file", "old", "new", "message"),
    [
        ("network", "parts/layers.py", "return x", "return (x - x.mean(0))", "rest of its batch"),
        ("network", "parts/layers.py", "return x", "return nn.functional.dropout(x)", "evaluation mode too"),
        ("network", "parts/layers.py", "return x", f"return (x * {UNSEEDED})", "two results in training"),
        (
            "network",
            "net.py",
            "    return",
            "    k = first.bias[0].item()\n    first.register_forward_hook(lambda *a: a[2] + k)\n    return",
            "outside state_dict",
        ),
        ("noise", "noise.py", "< rate", f"< {UNSEEDED}", "two sets of labels"),
        ("objective", "objective.py", "return F", "a, b = 0 * a + 1, 0 * b\n        return F", "no gradient"),
        (
            "objective",
            "objective.py",
            "return F",
            "self.n = getattr(self, 'n', 0) + 1\n        return self.n * F",
            "differs after a resume",
        ),
        ("method", "method.py", "batch.images", "batch.image", "method.py, line 6, in loss"),
        ("measure", "measure.py", "100 *", f"{UNSEEDED} *", "two values"),
    ],
)
def test_a_broken_rule_is_found(folder, kind, file, old, new, message):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    with pytest.raises(ConformanceError, match=message):
        check_plugin(NAMES[kind])


def test_a_network_that_takes_len_of_its_batch_can_be_exported(folder):
    write_files(folder, {"parts/layers.py": FILES["parts/layers.py"].replace("x.size(0)", "len(x)")})
    assert check_plugin("net.py:build").warnings == []


def test_a_built_in_network_named_as_a_plug_in_is_the_same_network():
    def features(name):
        config = tiny_config(**{"network.name": name}).network
        network = NetworkFactory(config, DATASETS["digits"], ([0.5], [0.25]), 0, CPU)(0)
        return network(torch.linspace(0, 1, 4 * 64).view(4, 1, 8, 8))

    torch.testing.assert_close(
        features("trainables.networks.builders:convnet4"), features("convnet4"), atol=1e-4, rtol=0
    )


def test_layers_that_a_plug_in_freezes_stay_frozen(folder):
    write_files(folder, {"net.py": FILES["net.py"].replace("4, 3)", "4, 3).requires_grad_(False)")})
    config = tiny_config(**{"network.name": "net.py:build", "network.width": 5}).network
    network = NetworkFactory(config, DATASETS["digits"], ([0.5], [0.25]), 0, CPU)(0)
    assert [each.requires_grad for each in network.parameters()] == [False] * 2 + [True] * 6


def test_training_and_validation_share_a_noise_s_first_draws_and_its_true_rate_is_told(folder):
    source = """
        import torch

        def swap(labels, classes, rate, generator):
            a, b = torch.randperm(classes, generator=generator)[:2]
            return torch.where(labels == a, b, labels)
    """
    write_files(folder, {"swap.py": source})
    noise, info = tiny_config(**{"noise.kind": "swap.py:swap"}).noise, DATASETS["digits"]
    train, validation, other_seed = (
        flipped(np.arange(count) % 10, noise, info, noise_generator(noise, side, seed))[:10].tolist()
        for count, side, seed in [(100, "train", 0), (20, "validation", 0), (100, "train", 1)]
    )
    assert train == validation != other_seed
    assert expected_wrong(noise, info, 100) == pytest.approx(0.1)


@pytest.mark.parametrize("name", ["key", "map", "matrix", "sigma", "includes_true_class", "other"])
def test_every_setting_of_a_noise_is_in_the_key_whatever_its_name(folder, name):
    write_files(folder, {"any.py": "def flip(labels, classes, rate, generator, **more): return labels"})
    first, second = (tiny_config(**{"noise.kind": "any.py:flip", f"noise.{name}": value}) for value in (0, 1))
    assert identity(first) != identity(second)
