"""`export --encoder`: its file gives the trained features, here and in the network's own library."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from hub_support import TOWER, VIT, save_timm, save_transformers
from image_files import save
from support import cli, run, stand_in

from study import StudyError, embed_study, export_model, load_study
from study.models.best_cell import choose
from trainables.networks.config import NetworkConfig
from trainables.networks.weights import is_trained_elsewhere, normalisation_warning

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, (pixels, label) in enumerate(zip(*stand_in(20, 32, 3, 2, 1), strict=True)):
        save(tmp_path / f"photos/{'train' if number < 16 else 'test'}/{label}/{number}.png", pixels)


def study_of(network, **base):
    data = {"dataset": "folder", "root": "photos", "size": 32, "validation": 0}
    return {"name": "s", "base": {"data": data, "network": network, "epochs": 1} | base, "seeds": [0]}


def check_export(network, in_library=None, **base):
    """`in_library` maps the saved file and normalised images to features, without this package."""
    folder = run(study_of(network, **base), "out").directory
    file, _ = export_model(folder, encoder=True)
    chosen = choose(folder, None)
    [first] = chosen.runs
    trained = chosen.frozen_encoder(first).module if first.features else None
    trained = trained or chosen.predictor(first).networks[0].encoder

    again = study_of({key: network[key] for key in network.keys() - {"pretrained"}} | {"weights": file})
    data = load_study(again).cells[0].config.data.find_examples()
    images = torch.from_numpy(data.inputs[data.row[:16]]).permute(0, 3, 1, 2) / 255
    with torch.no_grad(), np.load(embed_study(again, "x.npz", "out", quiet=True)) as embedded:
        expected = trained(images)
        torch.testing.assert_close(torch.from_numpy(embedded["x"]), expected, atol=1e-4, rtol=1e-4)
        if in_library:
            found = in_library(file, trained._prepared(images))
            torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    return folder


def test_embed_refuses_a_random_network_and_its_advice_gives_the_trained_one():
    network = {"name": "convnet4", "width": 0.25}
    folder = check_export(network, method="co_teaching", noise={"kind": "symmetric", "rate": 0.2})
    with pytest.raises(StudyError, match=r"trains from scratch.*export --encoder"):
        embed_study(study_of(network), "random.npz", "out")
    config = NetworkConfig(**network, weights=str(folder / "encoder.pt"))
    assert is_trained_elsewhere(config) and not normalisation_warning(config)


def test_torchvision_loads_a_resnet():
    def in_torchvision(file, images):
        model = torchvision.models.resnet18()
        model.fc = torch.nn.Identity()
        model.load_state_dict(torch.load(file))
        return model.eval()(images)

    check_export({"name": "resnet18", "size": 72}, in_torchvision)


@pytest.mark.parametrize("name", ["timm:test_resnet", "./model"])
def test_timm_loads_its_model(tmp_path, name):
    def in_timm(file, images):
        return timm.create_model("test_resnet", num_classes=0, checkpoint_path=file).eval()(images)

    save_timm(tmp_path / "model", "test_resnet")
    check_export({"name": name, "size": 32}, in_timm)


@pytest.mark.parametrize(
    ("kind", "settings", "base"),
    [
        ("ViTForImageClassification", VIT, {}),
        ("Dinov2Model", VIT, {"features": {}}),
        ("CLIPModel", {"vision_config": VIT, "text_config": TOWER | {"vocab_size": 9}}, {}),
    ],
)
def test_transformers_loads_its_model(tmp_path, kind, settings, base):
    def in_transformers(file, images):
        config = transformers.AutoConfig.from_pretrained("model")
        config = getattr(config, "vision_config", config)
        model = transformers.AutoModel.from_config(config)
        assert not model.load_state_dict(torch.load(file), strict=False).unexpected_keys
        output = model.eval()(images)
        return output.last_hidden_state[:, 0] if "ViT" in kind else output.pooler_output

    save_transformers(tmp_path / "model", kind, settings)
    check_export({"name": "./model"}, in_transformers, **base)


def test_it_replaces_only_its_own_file_and_needs_an_encoder(tmp_path):
    folder = run(study_of({"name": "convnet4", "width": 0.25}), "out").directory
    for _ in range(2):
        assert cli("export", folder, "--encoder", "--to", "e.pt").exit_code == 0
    torch.save(dict(torch.load("e.pt")), "mine.pt")
    for name, message in {"mine.pt": "left as it is", "e.safetensors": "PyTorch's own format"}.items():
        with pytest.raises(StudyError, match=message):
            export_model(folder, name, encoder=True)
    np.savez("x.npz", x=np.random.default_rng(0).random((60, 5)), y=np.arange(60) % 2)
    vectors = {"name": "v", "base": {"data": {"dataset": "arrays", "path": "x.npz"}, "epochs": 1}}
    with pytest.raises(StudyError, match="has no encoder"):
        export_model(run(vectors, "out").directory, encoder=True)
