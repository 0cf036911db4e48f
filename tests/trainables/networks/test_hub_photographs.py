"""Large photographs reach a Hub model as they do through its own library's pipeline."""

import hashlib

import numpy as np
import pytest
import timm
import torch
from hub_support import encoder_of, photograph, save_transformers
from PIL import ExifTags, Image, ImageOps
from support import data_config, tiny_config
from torchvision import transforms

from trainables.config import InputError
from trainables.networks import hub_files
from trainables.networks.config import NetworkConfig, hub_model
from trainables.sources.files.images import Shaping, read_image


def library_square(file, size):
    with Image.open(file) as opened:
        resized = transforms.Resize(size, Image.Resampling.BICUBIC)(ImageOps.exif_transpose(opened))
    left, top = (resized.width - size) // 2, (resized.height - size) // 2
    return np.asarray(resized.crop((left, top, left + size, top + size))).astype(int)


@pytest.mark.parametrize("size", [(333, 201), (90, 131), (20, 31)])
def test_a_lossless_file_gets_the_library_s_pixels(size, tmp_path):
    photograph(*size).save(tmp_path / "a.png")
    ours = read_image(tmp_path / "a.png", Shaping(48, "crop", "bicubic"))
    assert np.abs(ours - library_square(tmp_path / "a.png", 48)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_decoded_at_a_reduced_size_stays_in_place_however_it_is_turned(orientation, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photograph(641, 425).save(tmp_path / "a.jpg", exif=exif, quality=90)  # one pixel past a multiple of 8
    ours = read_image(tmp_path / "a.jpg", Shaping(26, "crop", "bicubic"))
    assert np.abs(ours - library_square(tmp_path / "a.jpg", 26)).mean() < 1


def test_a_folder_is_stored_at_the_model_s_size_and_splits_as_for_any_network(tmp_path):
    save_transformers(tmp_path / "model", resample=3, size=72)
    for number in range(4):
        (tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        photograph(400 + number, 300).save(tmp_path / "images" / "ab"[number % 2] / f"{number}.jpg")
    source = {"dataset": "folder", "root": str(tmp_path / "images"), "split_by": "content"}
    config = tiny_config(data=source, network={"name": str(tmp_path / "model"), "width": 1})
    data, plain = config.data.find_examples(), data_config(**source).find_examples()
    expected = read_image(tmp_path / "images/a/0.jpg", Shaping(72, "whole", "bicubic"))
    np.testing.assert_array_equal(data.inputs[data.row[0]], expected)
    np.testing.assert_array_equal(data.content, plain.content)
    assert data.survey.largest == (403, 300)


@pytest.mark.parametrize("name, size", [("facebook/dinov2-small", 98), ("timm/resnet18.a1_in1k", 128)])
def test_a_published_model_s_features_agree_with_its_library_s(name, size, tmp_path):
    try:
        hub_files.fetch_weights(name)
    except InputError as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    folder, files = hub_files.model_folder(name), [tmp_path / "wide.jpg", tmp_path / "tall.jpg"]
    photograph(1600, 1200).save(files[0], quality=90)
    photograph(1200, 1600, 1).save(files[1], quality=90)
    pictures = [Image.open(file).convert("RGB") for file in files]
    with torch.no_grad():
        if name.startswith("timm/"):
            model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
            own = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size), "crop_pct": 1}
            expected = model(torch.stack([timm.data.create_transform(**own)(each) for each in pictures]))
        else:
            import transformers

            sizes = {"size": {"shortest_edge": size}, "crop_size": {"height": size, "width": size}}
            pixels = transformers.AutoImageProcessor.from_pretrained(folder, **sizes)(
                pictures, return_tensors="pt"
            )
            expected = transformers.AutoModel.from_pretrained(folder)(**pixels).pooler_output
        resample = hub_model(NetworkConfig(name=name)).preprocessing.resample
        stored = torch.tensor(np.stack([read_image(file, Shaping(size, "crop", resample)) for file in files]))
        ours = encoder_of(name, size=size)(stored.permute(0, 3, 1, 2) / 255)
    assert torch.cosine_similarity(ours, expected).min() > 0.99


@pytest.mark.parametrize("size", [(511, 700), (512, 700), (1100, 1023), (2100, 2048)])
def test_a_large_jpeg_has_one_identity_at_every_stored_size(size, tmp_path):
    for name, picture in {"a": photograph(*size), "b": photograph(16, 16)}.items():
        (tmp_path / name).mkdir()
        picture.save(tmp_path / name / "0.jpg")

    def content(**settings):
        return data_config(dataset="folder", root=str(tmp_path), **settings).find_examples().content[0]

    def of_pixels(least_side):
        with Image.open(tmp_path / "a/0.jpg") as image:
            image.draft(None, (least_side, least_side))
            return int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:8], "little")

    readings = [{}, *({"size": side, "resample": "bicubic"} for side in (32, 98, 224))]
    assert {content(**each) for each in readings} == {of_pixels(256)}
    assert {content(**each, identity="full") for each in readings} == {of_pixels(min(size))}
