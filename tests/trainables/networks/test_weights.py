"""Starting from a file of the user's own, and from timm."""

import argparse
import collections
import hashlib
import pathlib

import numpy as np
import pytest
import timm
import torch
import torchvision
from hub_support import checked_config
from safetensors.torch import save_file
from support import run, same_tensors, stored_weights, tiny_config, tiny_loop, tiny_study

from search_spaces.paths import SpaceError
from study import StudyError
from study.jobs.run import run_key
from trainables.data.catalog import DATASETS
from trainables.networks.config import NetworkConfig
from trainables.networks.factory import NetworkFactory
from trainables.networks.weights import normalisation_warning, weights_identity

pytestmark = pytest.mark.usefixtures("no_report")


def layers(name="resnet8", seed=7):
    return tiny_loop(seed, network={"name": name}).method.network.encoder.layers.state_dict()


def starting_from(file, **network):
    checked_config(network=(network := {"name": "resnet8", "weights": str(file), **network}))
    return tiny_loop(network=network).method.network.encoder.layers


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


def test_a_copy_inside_the_network_s_own_entries_needs_a_prefix_too(tmp_path):
    torch.save(layers(seed=1) | prefixed("ema.module.", layers(seed=2)), file := tmp_path / "w.pt")
    with pytest.raises(SpaceError, match="several networks"):
        starting_from(file)
    for prefix, seed in {"": 1, "ema": 2}.items():
        assert same_tensors(starting_from(file, weights_prefix=prefix).state_dict(), layers(seed=seed))


def test_a_shortcut_may_have_the_name_that_cifar_code_gives_it(tmp_path):
    own = layers("resnet18")
    saved = {"net." + name.replace("downsample", "shortcut"): value for name, value in own.items()}
    torch.save(saved, tmp_path / "w.pt")
    assert same_tensors(starting_from(tmp_path / "w.pt", name="resnet18").state_dict(), own)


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


@pytest.mark.parametrize("zipped", [True, False])
def test_what_training_scripts_save_beside_the_weights_is_passed_over(tmp_path, zipped):
    checkpoint = {
        "state_dict": prefixed("model._orig_mod.", layers()),
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("runs")),
        "best": np.float64(0.9),
        "history": collections.defaultdict(list, loss=[np.arange(3)]),
    }
    torch.save([checkpoint, 9], tmp_path / "w.ckpt", _use_new_zipfile_serialization=zipped)
    assert same_tensors(starting_from(tmp_path / "w.ckpt").state_dict(), layers())


class Touches:
    def __init__(self, file):
        self.file = str(file)

    def __reduce__(self):
        return open, (self.file, "w")


def test_pickled_code_is_named_and_never_run(tmp_path):
    torch.save({"state_dict": layers(), "more": Touches(tmp_path / "ran")}, tmp_path / "w.pt")
    with pytest.raises(SpaceError, match=r"holds a pickled _?io\.open"):
        starting_from(tmp_path / "w.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:3000], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (lambda content: b"<!DOCTYPE html><title>Sign in</title>", "web page"),
    ],
)
def test_a_file_that_is_not_the_weights_is_explained(tmp_path, spoil, message):
    torch.save(layers(), file := tmp_path / "w.pt")
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(SpaceError, match=message):
        starting_from(file)


@pytest.mark.parametrize("entry", ["bn1.bias", "bn1.running_var"])
@pytest.mark.parametrize("value", ["NaN", "inf", "-inf"])
def test_weights_that_had_diverged_are_refused(tmp_path, entry, value):
    torch.save(layers() | {entry: torch.tensor([1, 1, float(value), 1])}, tmp_path / "w.pt")
    with pytest.raises(SpaceError, match=f"{value.lstrip('-')} in {entry}"):
        starting_from(tmp_path / "w.pt")


def test_a_mask_may_be_infinite(tmp_path):
    (tmp_path / "masked.py").write_text(
        "import torch\n"
        "def build(channels, size, width=1.0):\n"
        "    layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(channels * size * size, 2))\n"
        "    layers.register_buffer('mask', torch.zeros(2))\n"
        "    return layers\n"
    )
    name, mask = f"{tmp_path}/masked.py:build", torch.tensor([0, -torch.inf])
    torch.save(layers(name) | {"mask": mask}, tmp_path / "w.pt")
    assert starting_from(tmp_path / "w.pt", name=name).mask.equal(mask)


def numbered(name, *more):
    children = tiny_loop(7, network={"name": name}).method.network.encoder.layers.children()
    return torch.nn.Sequential(*children, *more).state_dict()


@pytest.mark.parametrize("name", ["resnet8", "convnet4"])
def test_a_sequential_s_numbered_layers_are_matched_in_order(tmp_path, name):
    saved = prefixed("backbone.", numbered(name, torch.nn.Linear(2, 2)))
    save_file({key: value.contiguous() for key, value in saved.items()}, tmp_path / "w.bin")
    assert same_tensors(starting_from(tmp_path / "w.bin", name=name).state_dict(), layers(name))


def test_the_numbered_layers_of_a_deeper_network_are_refused(tmp_path):
    for saved in (numbered("resnet14"), numbered("resnet8", torch.nn.Conv2d(16, 16, 3))):
        torch.save(saved, tmp_path / "w.pt")
        with pytest.raises(SpaceError, match=r"does not fit.*rename its entries"):
            starting_from(tmp_path / "w.pt")


@pytest.mark.parametrize("typed", [{"mean": [123.675]}, {"mean": [0.5], "std": [58.4]}])
def test_a_normalisation_on_the_scale_of_bytes_is_refused(typed):
    with pytest.raises(SpaceError, match=r"Divide both mean and std by 255.*0\.(485|229)"):
        tiny_config(network=typed)


def colour_encoder(**network):
    config = NetworkConfig(**network)
    return NetworkFactory(
        config, DATASETS["cifar10"], ([0.1] * 3, [0.9] * 3), 0, torch.device("cpu")
    )().encoder


def test_a_timm_model_s_file_gets_the_published_normalisation_and_a_new_key(tmp_path):
    def is_keyed_as_released(**typed):
        identity = weights_identity(NetworkConfig(**network, **typed))
        return identity == hashlib.sha256(file.read_bytes()).hexdigest()[:32]

    peer = timm.create_model("test_resnet").eval()
    torch.save(peer.state_dict(), file := tmp_path / "w.pt")
    network = {"name": "timm:test_resnet", "weights": str(file)}
    images, published = torch.rand(2, 3, 32, 32), timm.data.resolve_model_data_config(peer)
    normalised = torchvision.transforms.Normalize(published["mean"], published["std"])(images)
    expected = peer.forward_head(peer.forward_features(normalised), pre_logits=True)
    torch.testing.assert_close(colour_encoder(**network).eval()(images), expected)
    assert not is_keyed_as_released()

    typed = {"mean": [0.25] * 3, "std": [0.75] * 3}
    assert is_keyed_as_released(**typed)
    torch.save(prefixed("network.encoder.", colour_encoder(**network, **typed).state_dict()), file)
    assert colour_encoder(**network).std.flatten().tolist() == typed["std"]
    assert is_keyed_as_released()


def test_a_timm_model_s_file_may_keep_a_classifier_inside_its_head(tmp_path):
    peer = timm.create_model("test_convnext")
    torch.save(peer.state_dict(), tmp_path / "w.pt")
    encoder = colour_encoder(name="timm:test_convnext", weights=str(tmp_path / "w.pt"))
    peer.reset_classifier(0)
    torch.testing.assert_close(encoder.layers.state_dict(), peer.state_dict())


def test_a_file_without_a_known_normalisation_draws_a_warning(tmp_path):
    torch.save(layers(), tmp_path / "w.pt")
    network = {"name": "resnet8", "weights": str(tmp_path / "w.pt")}
    assert "set network.mean" in normalisation_warning(NetworkConfig(**network))
    assert normalisation_warning(NetworkConfig(**network, mean=[0.5], std=[0.5])) is None


def test_a_vision_transformer_is_built_for_the_size_asked_for(tmp_path):
    assert colour_encoder(name="timm:test_vit3").layers.patch_embed.img_size == (160, 160)
    assert colour_encoder(name="timm:test_vit3", size=32).layers.patch_embed.img_size == (32, 32)
    with pytest.raises(SpaceError, match="patches have 16 pixels"):
        checked_config(network={"name": "timm:test_vit3", "width": 1, "size": 40})

    published = timm.create_model("test_vit3")
    torch.save(published.state_dict(), tmp_path / "w.pt")
    encoder = colour_encoder(name="timm:test_vit3", size=32, weights=str(tmp_path / "w.pt"))
    published.set_input_size(img_size=(32, 32))
    published.reset_classifier(0)
    torch.testing.assert_close(encoder.layers.state_dict(), published.state_dict())
