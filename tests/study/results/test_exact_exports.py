"""`export` gives the model that was scored, with exact notes, and no cell wins by having easier data."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hub_support import photograph, save_transformers, untraced_export
from image_files import write_stripes
from PIL import Image, ImageOps
from support import cli, run, tiny_study

from study import StudyError, bundle_study, export_model
from study.models.best_cell import choose
from trainables.inference.predictor import Exported
from trainables.sources.files.images import Shaping, preprocessing_in_words, read_image

pytestmark = pytest.mark.usefixtures("no_report")

SHARPENED = """
from trainables.methods.gce import GCE


class Mine(GCE):
    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.network.register_forward_hook(lambda module, images, logits: 5 * logits)
"""


def images(side):
    return torch.rand(4, 3 if side > 8 else 1, side, side, generator=torch.Generator().manual_seed(0))


def outputs(study_dir, side):
    return untraced_export(study_dir)(images(side))


def change(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.mark.parametrize("features", [{}, None])
def test_a_model_s_folder_may_change_or_go(tmp_path, features):
    save_transformers(model := tmp_path / "vit")
    write_stripes(tmp_path / "photos", numbers=range(10))
    base = {"data": {"dataset": "folder", "root": str(tmp_path / "photos"), "validation": 0.3}, "epochs": 1}
    study = {"name": "vit", "base": base | {"network": str(model), "features": features}}
    directory = run(study, tmp_path / "out").directory
    scored = outputs(directory, 32)
    change(model / "config.json", num_attention_heads=1)
    change(model / "preprocessor_config.json", size=16, resample=3)
    assert torch.equal(outputs(directory, 32), scored)

    kept = (directory / "models.json").rename(tmp_path / "models.json")
    with pytest.raises(StudyError, match="network's files have changed"):
        export_model(directory)
    kept.rename(directory / "models.json")
    shutil.rmtree(model)
    assert torch.equal(outputs(bundle_study(directory, tmp_path / "bundle").directory, 32), scored)


def test_an_edit_that_makes_a_method_plain_does_not_reach_its_export(tmp_path):
    (file := tmp_path / "mine.py").write_text(SHARPENED)
    directory = run(tiny_study({"epochs": 1, "method": f"{file}:Mine"}), tmp_path / "out").directory
    scored = outputs(directory, 8)
    torch.testing.assert_close(Exported.load(Path(export_model(directory)[0])).module(images(8)), scored)
    file.write_text(SHARPENED.partition("    def __init__")[0] + "    pass\n")
    assert torch.equal(outputs(directory, 8), scored)


def by_the_notes(notes, file, size):
    """Prepares a file with Pillow alone. The formulas are read from the notes."""
    image = Image.open(file)
    whole = ImageOps.exif_transpose(Image.open(file)).size
    scale = 1
    if "draft" in notes:
        width = image.width
        image.draft(None, (2 * size, 2 * size))
        scale = round(width / image.width)
    is_turned = image.getexif().get(0x0112) == 3  # by half a turn, so the last column and row come first
    image = ImageOps.exif_transpose(image).convert("RGB")
    names = {"w": whole[0], "h": whole[1], "size": size}
    definitions, box = re.search(
        r"(?:With (.*), the box is|the whole picture,) (\(.*?\))\. (?:Do|Cut|Dec)", notes
    ).groups()
    for definition in re.split(r"(?:,| and) (?=\w = )", definitions or ""):
        exec(definition, names)
    excess = [is_turned * (now - side / scale) for now, side in zip(image.size, whole, strict=True)] * 2
    box = [edge / scale + shift for edge, shift in zip(eval(box, names), excess, strict=True)]
    call = re.search(r"Pillow's (image\.resize\(.*?box\))", notes)[1]
    return np.asarray(eval(call, {"image": image, "Image": Image, "size": size, "box": tuple(box)}))


@pytest.mark.parametrize("fit", ["whole", "crop"])
@pytest.mark.parametrize("resample", [None, "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(65, 48), (48, 65), (31, 20), (333, 100), (901, 419)])
@pytest.mark.parametrize(("suffix", "orientation"), [("png", 1), ("jpg", 1), ("jpg", 3)])
def test_following_the_notes_gives_training_s_pixels(tmp_path, fit, resample, shape, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photograph(*shape, 1).save(file := tmp_path / f"photo.{suffix}", exif=exif)
    followed = by_the_notes(preprocessing_in_words(Shaping(48, fit, resample)), file, 48)
    assert np.array_equal(followed, read_image(file, Shaping(48, fit, resample)))


@pytest.mark.parametrize("axis", ["data.path", "noise.rate"])
def test_no_cell_is_chosen_across_data_or_noise(tmp_path, monkeypatch, axis):
    monkeypatch.chdir(tmp_path)
    labels, scatter = np.arange(90) % 3, np.random.default_rng(0).normal(size=(90, 3))
    for name, gap in {"hard.npz": 0.5, "easy.npz": 9}.items():
        np.savez(name, x=(scatter + gap * np.eye(3)[labels]).astype("f4"), y=labels)
    arms = {"data.path": ["hard.npz", "easy.npz"], "noise.rate": [0.4, 0.1]}[axis]
    base = {"data": {"dataset": "arrays", "path": "easy.npz", "validation": 0.3}, "epochs": 1}
    base["noise"] = {"kind": "symmetric", "rate": 0.1}
    study = {"name": "two", "base": base, "axes": {axis: arms, "method": ["ce", "gce"]}}
    directory = run(study, tmp_path / "out").directory
    for command in (["labels", "--to", "labels.csv"], ["export"], ["suspects"], ["export", "--cell", "gce"]):
        result = cli(command[0], directory, *command[1:])
        assert (result.exit_code, "--cell" in result.output) == (2, True)
    with pytest.raises(StudyError) as refusal:
        choose(directory, None)
    offered = [shlex.split(line)[1] for line in str(refusal.value).splitlines()[1:]]
    assert [choose(directory, each).cell.labels[axis] for each in offered] == list(map(str, arms))


@pytest.mark.parametrize(("split_seed", "expected"), [(0, [2, 1, 0]), ("run", [0, 1, 2])])
def test_seeds_are_ranked_only_if_they_share_their_validation_images(tmp_path, split_seed, expected):
    result = run(tiny_study({"epochs": 1, "data.split_seed": split_seed}, seeds=[0, 1, 2]), tmp_path)
    for seed, key in enumerate(result.runs["key"]):
        change(tmp_path / "runs" / key / "result.json", val_acc=50 + seed)
    assert [each.seed for each in choose(result.directory, None).runs] == expected
