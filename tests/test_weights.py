"""Starting from a file of the user's own, and from timm."""

import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from support import run, same_tensors, stored_weights, tiny_config, tiny_loop, tiny_study

from search_spaces.paths import SpaceError
from study import StudyError
from study.keys import run_key
from trainables.data.catalog import DATASETS
from trainables.networks.config import NetworkConfig
from trainables.networks.factory import NetworkFactory

pytestmark = pytest.mark.usefixtures("no_plots")


def layers(name="resnet8", seed=7):
    return tiny_loop(seed, network={"name": name}).method.network.encoder.layers.state_dict()


def starting_from(file, **network):
    return tiny_loop(
        network={"name": "resnet8", "weights": str(file), **network}
    ).method.network.encoder.layers


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed("module.", state) | {"module.fc.weight": torch.ones(3, 16)},
        lambda state: {
            "epoch": 9,
            "state_dict": prefixed("backbone.", state) | {"head.0.bias": torch.ones(3)},
        },
        lambda state: {name: value.half() if "conv" in name else value for name, value in state.items()},
    ],
    ids=["plain", "data-parallel", "checkpoint", "half"],
)
def test_a_file_is_mapped_whatever_surrounds_its_layers(tmp_path, wrap):
    torch.save(wrap(layers()), tmp_path / "w.pt")
    torch.testing.assert_close(starting_from(tmp_path / "w.pt").state_dict(), layers(), atol=1e-3, rtol=0)


def test_safetensors_are_read(tmp_path):
    save_file({name: value.contiguous() for name, value in layers().items()}, tmp_path / "w.safetensors")
    assert same_tensors(starting_from(tmp_path / "w.safetensors").state_dict(), layers())


@pytest.mark.parametrize(
    ("saved", "network", "message"),
    [
        ("resnet14", {}, r"does not fit resnet8: it also has layer1\.1"),
        ("resnet8", {"name": "resnet14"}, r"does not fit resnet14: it lacks layer1\.1"),
        ("resnet8", {"width": 1}, r"conv1\.weight is \(4, 1, 3, 3\), not \(16, 1, 3, 3\)"),
        ("convnet4", {}, "does not fit"),
    ],
)
def test_another_network_s_weights_are_refused(tmp_path, saved, network, message):
    torch.save(layers(saved), tmp_path / "w.pt")
    with pytest.raises(SpaceError, match=message):
        starting_from(tmp_path / "w.pt", **network)


def test_a_file_with_two_networks_needs_a_prefix(tmp_path):
    torch.save({"student": layers(seed=1), "teacher": layers(seed=2)}, tmp_path / "w.pt")
    with pytest.raises(SpaceError, match=r"several networks.*teacher"):
        starting_from(tmp_path / "w.pt")
    assert same_tensors(
        starting_from(tmp_path / "w.pt", weights_prefix="teacher").state_dict(), layers(seed=2)
    )


def test_a_pickled_model_or_a_missing_file_is_refused(tmp_path):
    with pytest.raises(SpaceError, match="cannot read"):
        starting_from(tmp_path / "w.pt")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "w.pt")
    with pytest.raises(SpaceError, match="state_dict"):
        starting_from(tmp_path / "w.pt")


def test_the_key_follows_the_file_s_content_and_not_its_path(tmp_path):
    def key(name):
        return run_key(tiny_config(network={"name": "resnet8", "weights": str(tmp_path / name)}), None, 0)

    torch.save(layers(seed=1), tmp_path / "a.pt")
    first = key("a.pt")
    (tmp_path / "a.pt").rename(tmp_path / "b.pt")
    torch.save(layers(seed=2), tmp_path / "a.pt")
    assert key("b.pt") == first != key("a.pt")


def test_an_encoder_from_a_store_serves_as_a_weights_file(tmp_path):
    [first] = run(tiny_study({"pretrain": {"epochs": 1}}), tmp_path).runs.itertuples()
    weights = {"network": {"weights": tmp_path / "encoders" / first.encoder / "weights.pt"}}
    [second] = run(tiny_study(weights), tmp_path).runs.itertuples()
    assert same_tensors(stored_weights(tmp_path, first.key), stored_weights(tmp_path, second.key))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_torchvision_s_resnets_load_and_give_its_features(tmp_path, name):
    peer = getattr(torchvision.models, name)().eval()
    torch.save(peer.state_dict(), tmp_path / "w.pt")
    peer.fc = torch.nn.Identity()
    config = NetworkConfig(name=name, weights=str(tmp_path / "w.pt"), size=96)
    network = NetworkFactory(config, DATASETS["cifar10"], ([0] * 3, [1] * 3), 0, torch.device("cpu"))().eval()
    images = torch.rand(1, 3, 96, 96)
    torch.testing.assert_close(network.encoder(images), peer(images), rtol=1e-3, atol=1e-3)


def test_a_pretrained_timm_model_starts_from_its_published_weights(tmp_path, monkeypatch):
    create, published = timm.create_model, timm.create_model("test_resnet", num_classes=0, in_chans=1)
    monkeypatch.setattr(
        timm,
        "create_model",
        lambda name, pretrained, **rest: published if pretrained else create(name, **rest),
    )
    network = {"name": "timm:test_resnet", "pretrained": True, "width": 1}
    [row] = run(
        tiny_study({"network": network, "freeze_encoder": True, "epochs": 1}), tmp_path
    ).runs.itertuples()
    stored = stored_weights(tmp_path, row.key)
    assert all(
        torch.equal(stored[f"network.encoder.layers.{n}"], w) for n, w in published.state_dict().items()
    )
    assert row.parameters == sum(
        each.numel() for each in create("test_resnet", in_chans=1, num_classes=10).parameters()
    )


def test_a_model_that_cannot_be_fetched_is_refused_before_training(tmp_path, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained, **rest):
        if pretrained:
            raise OSError("no route")
        return create(name, **rest)

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(StudyError, match=r"could not fetch.*network\.weights"):
        run(
            tiny_study({"network": {"name": "timm:test_efficientnet", "pretrained": True, "width": 1}}),
            tmp_path,
        )
    assert not (tmp_path / "runs").exists()
