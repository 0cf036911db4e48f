"""Encoders from a folder in transformers' or timm's format. The library's own model is the reference."""

import json
import re
import shutil

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from hub_support import (
    MEAN,
    STD,
    TOWER,
    VIT,
    checked_config,
    encoder_of,
    normalised,
    save_timm,
    save_transformers,
)
from safetensors.torch import load_file, save_file
from support import run, tiny_study

from search_spaces.paths import SpaceError
from study import load_study
from study.jobs.run import run_key
from trainables.config import InputError
from trainables.networks.config import NetworkConfig, image_file_defaults
from trainables.networks.provenance import outside_data_note
from trainables.networks.stored_names import with_published_names
from trainables.networks.weights import normalisation_warning

STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SWIN = {"image_size": 32, "patch_size": 4, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2]}
TOWERS = {"vision_config": VIT, "text_config": TOWER | {"vocab_size": 8}}
MAE = VIT | {"mask_ratio": 0.75, "decoder_hidden_size": 16, "decoder_num_hidden_layers": 1}
ANY_SIZE = {"interpolate_pos_encoding": True}


def images(size):
    return torch.rand(3, 3, size, size, generator=torch.Generator().manual_seed(0))


def before_classifier(**options):
    def features(model, pixels):
        seen = []
        model.classifier.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
        model(pixels, **options)
        return seen[0].flatten(1)

    return features


def of_tower(model, pixels):
    return model.vision_model(pixel_values=pixels, **ANY_SIZE).pooler_output


def unmasked(model, pixels):
    model.vit.embeddings.config.mask_ratio = 0.0
    return model.vit(pixels, **ANY_SIZE).last_hidden_state[:, 0]


FAMILIES = {
    "ViTForImageClassification": (VIT, before_classifier(**ANY_SIZE)),
    "DeiTForImageClassification": (VIT, before_classifier(**ANY_SIZE)),
    "BeitForImageClassification": (VIT | {"use_relative_position_bias": True}, before_classifier(**ANY_SIZE)),
    "SwinForImageClassification": (SWIN | {"window_size": 2}, before_classifier()),
    "ConvNextForImageClassification": (STAGES | {"num_stages": 2}, before_classifier()),
    "ResNetForImageClassification": (STAGES | {"embedding_size": 8}, before_classifier()),
    "Dinov2Model": (VIT, lambda model, pixels: model(pixels).pooler_output),
    "ViTMAEForPreTraining": (MAE, unmasked),
    "CLIPModel": (TOWERS, of_tower),
    "SiglipModel": (TOWERS, of_tower),
    "CLIPVisionModel": (VIT, lambda model, pixels: model(pixels, **ANY_SIZE).pooler_output),
}


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "my vit"
    save_transformers(folder)
    return folder


@pytest.fixture
def copy(vit, tmp_path):
    return shutil.copytree(vit, tmp_path / "copy")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_library_s_features_at_another_size_and_every_weight_trains(family, tmp_path):
    settings, reference = FAMILIES[family]
    model = save_transformers(tmp_path, family, settings)
    encoder = encoder_of(tmp_path, size=48)
    features = encoder(images(48))
    torch.testing.assert_close(features, reference(model, normalised(images(48))), atol=1e-4, rtol=1e-4)
    assert features.shape == (3, encoder.features)
    encoder.train()(images(48)).square().sum().backward()
    assert not [name for name, each in encoder.named_parameters() if each.requires_grad and each.grad is None]


@pytest.mark.parametrize("architecture, size", [("test_resnet", 32), ("test_vit", 48)])
def test_a_timm_folder_gives_timm_s_features(architecture, size, tmp_path):
    save_timm(tmp_path, architecture)
    options = {"img_size": size} if "vit" in architecture else {}
    peer = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=0, **options).eval()
    expected = peer(normalised(images(size)))
    torch.testing.assert_close(encoder_of(tmp_path, size=size)(images(size)), expected, atol=1e-3, rtol=1e-3)


def test_a_timm_model_that_transformers_saved_gives_what_its_classifier_reads(tmp_path):
    save_timm(tmp_path / "timm", "test_resnet")
    edit(tmp_path / "timm/config.json", model_args={})
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "timm").eval()
    model.save_pretrained(tmp_path)
    inner = model.timm_model
    expected = inner.forward_head(inner.forward_features(normalised(images(160))), pre_logits=True)
    torch.testing.assert_close(encoder_of(tmp_path)(images(160)), expected, atol=1e-3, rtol=1e-3)


def test_small_grey_images_are_enlarged_to_the_model_s_size_and_export_keeps_that(vit):
    encoder, grey = encoder_of(vit, "digits"), images(8)[:, :1]
    enlarged = F.interpolate(grey, 32, mode="bilinear").repeat(1, 3, 1, 1)
    expected = encoder_of(vit)(enlarged)
    program = torch.export.export(encoder, (grey[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(grey), expected, atol=1e-4, rtol=1e-4)


def test_a_processor_that_swaps_channels_and_does_not_normalise_is_followed(tmp_path):
    swapping = {"image_processor_type": "MobileViTImageProcessor", "crop_size": 32, "do_normalize": False}
    model = save_transformers(tmp_path, **swapping)
    expected = before_classifier()(model, images(32).flip(1))
    torch.testing.assert_close(encoder_of(tmp_path)(images(32)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("fault", ["absent", "reshaped"])
@pytest.mark.parametrize("library", ["transformers", "timm"])
def test_no_layer_is_left_untrained(library, fault, tmp_path):
    save_timm(tmp_path, "test_vit") if library == "timm" else save_transformers(tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    entry = next(name for name in saved if name.endswith(("mlp.fc1.weight", "intermediate.dense.weight")))
    saved = {name: value.clone() for name, value in saved.items() if name != entry}
    save_file(
        saved | ({entry: torch.ones(3, 3)} if fault == "reshaped" else {}), tmp_path / "model.safetensors"
    )
    with pytest.raises(InputError, match="does not fit"):
        encoder_of(tmp_path)


def resave(folder, rename):
    saved = load_file(folder / "model.safetensors")
    save_file({rename(name): each.clone() for name, each in saved.items()}, folder / "model.safetensors")


@pytest.mark.parametrize(
    "library, old, new",
    [
        ("transformers", "^", "_orig_mod."),
        ("transformers", "^", "module.backbone."),
        ("transformers", r"layer\.0\.", "layer.0._checkpoint_wrapped_module."),
        ("timm", "^", "module._orig_mod."),
    ],
)
def test_weights_are_found_whatever_wrapper_saved_them(library, old, new, tmp_path):
    save_timm(tmp_path, "test_resnet") if library == "timm" else save_transformers(tmp_path)
    expected = encoder_of(tmp_path)(images(32))
    resave(tmp_path, lambda name: re.sub(old, new, name))
    assert new in " ".join(load_file(tmp_path / "model.safetensors"))
    assert torch.equal(encoder_of(tmp_path)(images(32)), expected)


def test_a_dual_encoder_gives_its_image_tower(tmp_path):
    towers = {"vision_config": VIT | {"model_type": "vit"}, "text_config": TOWER | {"model_type": "bert"}}
    model = save_transformers(tmp_path, "VisionTextDualEncoderModel", towers)
    expected = model.vision_model(normalised(images(32))).last_hidden_state[:, 0]
    torch.testing.assert_close(encoder_of(tmp_path)(images(32)), expected, atol=1e-4, rtol=1e-4)


def test_a_model_s_own_file_serves_as_weights_but_not_a_deeper_model_s(vit, copy, tmp_path):
    other = save_transformers(tmp_path / "other", settings=VIT | {"initializer_range": 0.1})
    found = encoder_of(vit, weights=str(tmp_path / "other/model.safetensors"))(images(32))
    torch.testing.assert_close(
        found, before_classifier()(other, normalised(images(32))), atol=1e-4, rtol=1e-4
    )
    save_transformers(copy, settings=VIT | {"num_hidden_layers": 2})
    with pytest.raises(InputError, match=r"it also has .*\.1\."):
        encoder_of(vit, weights=str(copy / "model.safetensors"))


def test_one_of_several_networks_in_a_file_is_chosen_by_its_prefix(vit, tmp_path):
    saved, file = load_file(vit / "model.safetensors"), str(tmp_path / "both.pt")
    torch.save({"student": {name: -each for name, each in saved.items()}, "teacher": saved}, file)
    with pytest.raises(InputError, match=r"weights_prefix to one of \['student.', 'teacher.'\]"):
        encoder_of(vit, weights=file)
    chosen = encoder_of(vit, weights=file, weights_prefix="teacher")
    assert torch.equal(chosen(images(32)), encoder_of(vit)(images(32)))


@pytest.mark.parametrize("form", ["beside the model", "alone", "among the weights"])
def test_an_adapter_is_refused_with_the_way_to_merge_it(form, copy):
    if form == "among the weights":
        resave(copy, lambda name: name.replace("classifier.", "classifier.lora_A."))
    else:
        (copy / "adapter_config.json").write_text("{}")
    if form == "alone":
        (copy / "config.json").unlink()
    with pytest.raises(InputError, match="merge_and_unload"):
        encoder_of(copy)


@pytest.mark.parametrize(
    "kind, settings, size, resample",
    [
        ("ViT", {"size": 48, "resample": 1}, 48, "lanczos"),
        ("CLIP", {"size": {"shortest_edge": 64}, "crop_size": 48}, 48, "bicubic"),
        ("Bit", {"size": {"shortest_edge": 40}, "do_center_crop": False, "resample": 2}, 40, "bilinear"),
        ("ConvNext", {"size": {"shortest_edge": 48}, "crop_pct": 0.75, "resample": 3}, 48, "bicubic"),
        ("EfficientNet", {"size": 56, "resample": 0}, 56, "nearest"),
    ],
)
def test_the_size_and_the_filter_are_the_processor_s(kind, settings, size, resample, copy):
    edit(copy / "preprocessor_config.json", image_processor_type=f"{kind}ImageProcessor", **settings)
    assert image_file_defaults(NetworkConfig(name=str(copy))) == {"size": size, "resample": resample}


def test_a_model_for_oblong_images_is_refused_unless_the_study_sets_a_size(copy):
    edit(copy / "preprocessor_config.json", size={"height": 64, "width": 32})
    with pytest.raises(SpaceError, match="not square"):
        checked_config(network={"name": str(copy), "width": 1})
    checked_config(network={"name": str(copy), "width": 1, "size": 32})


def test_shards_and_pickled_tensors_are_read_but_no_pickled_object(copy, vit):
    expected, saved = encoder_of(vit)(images(32)), load_file(vit / "model.safetensors")
    (copy / "model.safetensors").unlink()
    torch.save(saved | {"extra": shutil.Error()}, copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="could run code"):
        encoder_of(copy)
    torch.save(saved, copy / "pytorch_model.bin")
    torch.testing.assert_close(encoder_of(copy)(images(32)), expected)
    (copy / "pytorch_model.bin").unlink()
    transformers.ViTForImageClassification.from_pretrained(vit).save_pretrained(copy, max_shard_size="8KB")
    torch.testing.assert_close(encoder_of(copy)(images(32)), expected)
    next(copy.glob("model-*.safetensors")).unlink()
    with pytest.raises(InputError, match="all their shards"):
        encoder_of(copy)


@pytest.mark.parametrize(
    "config, network, message",
    [
        ({"model_type": "bert"}, {}, "not an image encoder: it is a bert model"),
        ({"model_type": "detr"}, {}, "not an image encoder"),
        ({"model_type": "own", "auto_map": {"AutoModel": "own.Model"}}, {}, "never run"),
        ({"model_type": None}, {}, "neither transformers' nor timm's"),
        ({"architecture": "resnet_of_tomorrow"}, {}, "upgrade timm"),
        ({"architecture": "resnet18", "pretrained_cfg": {"input_size": 224}}, {}, "not as timm writes it"),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, "is quantised"),
        ({}, {"size": 36}, "patches have 8 pixels, so take a multiple such as 32"),
        ({}, {"width": 2}, "no width"),
        ({}, {"pretrained": False}, "always brings its weights"),
        ({}, {"name": "./absent"}, "there is no folder"),
    ],
)
def test_what_cannot_encode_images_is_refused_when_the_study_is_planned(copy, config, network, message):
    edit(copy / "config.json", **config)
    with pytest.raises(SpaceError, match=message):
        checked_config(network={"name": str(copy), "width": 1} | network)


def test_the_key_follows_the_content_and_not_the_place(vit, copy):
    def key(folder):
        return run_key(checked_config(network={"name": str(folder), "width": 1}), None, 0)

    keys = [key(copy)]
    assert keys == [key(vit)]
    edit(copy / "preprocessor_config.json", image_mean=[0, 0, 0])
    keys.append(key(copy))
    save_file({name: 2 * each for name, each in load_file(vit / "model.safetensors").items()}, copy / "new")
    (copy / "new").replace(copy / "model.safetensors")
    assert len({*keys, key(copy)}) == 3


def test_a_folder_is_found_beside_the_study_file_even_if_it_looks_like_an_id(vit, tmp_path):
    shutil.copytree(vit, tmp_path / "models/vit")
    (tmp_path / "study.yaml").write_text("name: s\nbase: {data: {dataset: digits}, network: models/vit}")
    assert load_study(tmp_path / "study.yaml").cells[0].config.network.name == str(tmp_path / "models/vit")


def test_a_model_without_a_processor_warns_unless_the_study_gives_its_statistics(copy):
    assert normalisation_warning(NetworkConfig(name=str(copy))) is None
    (copy / "preprocessor_config.json").unlink()
    assert "ImageNet's mean" in normalisation_warning(NetworkConfig(name=str(copy)))
    assert normalisation_warning(NetworkConfig(name=str(copy), mean=MEAN, std=STD)) is None


def test_the_outside_data_is_named_where_it_is_known(copy):
    assert outside_data_note(NetworkConfig(name="timm:resnet18")) is None
    tagged = NetworkConfig(name="timm:vit_base_patch16_224.augreg_in21k_ft_in1k", pretrained=True)
    assert outside_data_note(tagged).endswith("saw outside data (ImageNet-21k, ImageNet-1k)")
    (copy / "README.md").write_text("---\n: not [ yaml\n---\n")
    assert outside_data_note(NetworkConfig(name=str(copy))).endswith("(its files do not say which)")


def test_a_study_trains_it_whole_frozen_and_after_simclr(copy, tmp_path, no_plots):
    (copy / "README.md").write_text("---\ndatasets:\n- imagenet-21k\n- me/birds\n---\n")
    arms = {
        "whole": {},
        "frozen": {"freeze_encoder": True},
        "simclr": {"pretrain": {"epochs": 1}, "freeze_encoder": True},
    }
    base = {"network": {"name": str(copy), "width": 1}, "epochs": 1, "data.limit": 60}
    run(tiny_study(base, seeds=[0], axes={"start": arms}), tmp_path / "out")
    encoder = encoder_of(copy)
    published = with_published_names(encoder, encoder.state_dict())
    moved = []
    for file in (tmp_path / "out").glob("runs/*/weights.pt"):
        weights = torch.load(file)
        moved.append(
            max((weights[f"network.encoder.{name}"] - w).abs().max() for name, w in published.items())
        )
    assert len(moved) == 3 and sorted(moved)[0] == 0 < sorted(moved)[1]
    table = (tmp_path / "out/studies/tiny/report/table.md").read_text()
    assert "uses the encoder copy, which saw outside data (ImageNet-21k, me/birds)" in table
