"""A store outlives a version of transformers or timm, and a change of the vector that a model gives."""

import json
import re
import sys
from importlib.metadata import version

import pytest
import torch
from hub_support import VIT, encoder_of, save_transformers, untraced_export
from safetensors.torch import load_file
from support import MemoryJournal, run, tiny_loop, tiny_study, untimed
from torch.export.passes import move_to_device_pass

from study import StudyError, export_model, load_study, plan_study
from trainables.config import InputError
from trainables.networks.config import NetworkConfig
from trainables.networks.network import Encoder

pytestmark = pytest.mark.usefixtures("no_report")

IMAGES = torch.rand(3, 1, 8, 8, generator=torch.Generator().manual_seed(0))


def study_of(model, **base):
    network = {"name": str(model), "width": 1} | base.pop("network", {})
    return tiny_study({"network": network, "epochs": 1, "data.limit": 40} | base, seeds=[0])


def exported(directory):
    return untraced_export(directory)(IMAGES)


@pytest.mark.parametrize("features", [None, {}])
def test_a_store_holds_the_published_names_and_reads_the_library_s_own_too(features, tmp_path):
    # The library now splits this model's published `weights_in` in two.
    save_transformers(model := tmp_path / "dino", "Dinov2Model", VIT | {"use_swiglu_ffn": True})
    base = {"features": {}} if features == {} else {"freeze_encoder": True}
    directory = run(study_of(model, **base), out := tmp_path / "out").directory
    [file] = out.glob("runs/*/weights.pt" if features is None else "features/*/encoder.pt")
    stored, prefix = torch.load(file), "network.encoder." if features is None else ""
    published = load_file(model / "model.safetensors")
    del published["embeddings.mask_token"]
    assert all(stored[f"{prefix}layers.model.{name}"].equal(value) for name, value in published.items())
    recorded = json.loads(next(out.glob("runs/*/environment.json")).read_text())
    assert (recorded["transformers"], recorded["timm"]) == (version("transformers"), version("timm"))

    scored, encoder = exported(directory), encoder_of(model, "digits")
    assert encoder_of(model, "digits", weights=str(file))(IMAGES).equal(encoder(IMAGES))
    others = {name: value for name, value in stored.items() if "layers.model." not in name}
    torch.save(others | encoder.state_dict(prefix=prefix), file)
    assert exported(directory).equal(scored)
    torch.save({name.replace("patch_embeddings", "patcher"): value for name, value in stored.items()}, file)
    with pytest.raises(StudyError, match=r"another version wrote. Install the transformers that"):
        export_model(directory)


def test_timm_s_own_conversion_reads_names_that_it_has_since_changed(monkeypatch):
    old, new = (Encoder(NetworkConfig(name="timm:test_vit"), 8, [0.0], [1.0]).eval() for _ in range(2))
    stored = {name.replace(".qkv.", ".in_proj."): value for name, value in old.state_dict().items()}
    with pytest.raises(InputError, match="Install the timm that"):
        new.load_state_dict(stored)

    def renamed(state, model):
        return {name.replace(".in_proj.", ".qkv."): value for name, value in state.items()}

    monkeypatch.setattr(sys.modules[type(new.layers).__module__], "checkpoint_filter_fn", renamed)
    new.load_state_dict(stored)
    assert new(IMAGES).equal(old(IMAGES))


@pytest.mark.parametrize("features", [None, {}])
def test_a_weight_that_a_later_timm_adds_names_the_version_that_reads_the_store(features, tmp_path):
    directory = run(study_of("timm:test_resnet", features=features), tmp_path).directory
    [file] = tmp_path.glob("runs/*/weights.pt" if features is None else "features/*/encoder.pt")
    torch.save(
        {name: value for name, value in torch.load(file).items() if "layers.bn1.bias" not in name}, file
    )
    with pytest.raises(StudyError, match=r"finds no bn1\.bias .* Install the timm that"):
        export_model(directory)


def test_a_plug_in_may_load_a_part_of_a_library_s_layers():
    encoder = Encoder(NetworkConfig(name="timm:test_resnet"), 8, [0.0], [1.0])
    encoder.load_state_dict({"layers.bn1.bias": torch.ones_like(encoder.layers.bn1.bias)}, strict=False)
    assert encoder.layers.bn1.bias.eq(1).all()


def test_a_checkpoint_with_other_names_is_not_resumed_since_its_optimizer_would_not_fit():
    settings, journal = {"epochs": 2, "data.limit": 40}, MemoryJournal()
    tiny_loop(**settings).run(journal, until=1)
    journal.saved["method"] = {f"old.{name}": value for name, value in journal.saved["method"].items()}
    again, unbroken = (tiny_loop(**settings).run(each) for each in (journal, MemoryJournal()))
    assert untimed(again.curves) == untimed(unbroken.curves)


def test_a_run_from_before_the_classifier_was_followed_keeps_its_vector_but_is_not_reused(tmp_path):
    save_transformers(model := tmp_path / "clip", "CLIPForImageClassification", {"vision_config": VIT})
    study = study_of(model, features={}, network={"pooling": "tower"})
    directory = run(study, tmp_path / "out").directory
    scored = exported(directory)
    for file in (tmp_path / "out").rglob("*.json"):
        file.write_text(re.sub(r',\s*"pooling": "tower"', "", file.read_text()))
    (directory / "models.json").unlink()
    assert "pooling" not in (directory / "resolved.json").read_text()
    assert exported(directory).equal(scored)
    now = plan_study(load_study(study_of(model, features={})), tmp_path / "out").total
    assert now.new_runs == 1 and now.new_vectors


def test_an_export_moves_to_another_device_as_its_notes_say(tmp_path):
    save_transformers(model := tmp_path / "dino", "Dinov2Model", VIT | {"image_size": 16})
    directory = run(study_of(model, features={}), tmp_path / "out").directory
    file = export_model(directory)[0]
    notes = {"model.json": ""}
    program = torch.export.load(file, extra_files=notes)
    torch.testing.assert_close(program.module()(IMAGES), exported(directory))
    assert "move_to_device_pass(" in json.loads(notes["model.json"])["device"]
    assert move_to_device_pass(program, "meta").module()(IMAGES.to("meta")).shape == (3, 10)
