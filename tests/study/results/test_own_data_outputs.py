"""Awkward image files, from a study through to its suspects and its model."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from image_files import write_stripes
from PIL import Image
from support import cli, run, tiny_study

from study import export_model, find_suspects, predict_images
from trainables.inference.predictor import Exported

pytestmark = pytest.mark.usefixtures("no_plots")


def study_of(root, epochs):
    data, network = {"dataset": "folder", "root": str(root)}, {"name": "convnet4", "width": 0.5}
    base = {"data": data, "network": network, "epochs": epochs, "batch_size": 16, "augment": {"pad": 0}}
    return tiny_study() | {"base": base}


def twelve_bits(pixels):
    return pixels.astype(np.uint16) * 16


def test_12_bit_images_are_learnt_and_predicted_at_the_scale_that_the_model_records(tmp_path, no_report):
    root = tmp_path / "data"
    write_stripes(root / "train", numbers=range(30), convert=twelve_bits)
    rows = write_stripes(root / "test", numbers=range(30, 35), convert=twelve_bits)
    result = run(study_of(root, 8), tmp_path / "out")
    assert result.runs["test_acc_last"].tolist() == [100]
    export_model(result.directory, tmp_path / "model.pt2")
    assert Exported.load(tmp_path / "model.pt2").about["pixel_range"] == [0, 4095]
    write_stripes(tmp_path / "twins", numbers=range(30, 35))
    deep, twins = (
        predict_images(tmp_path / "model.pt2", each) for each in (root / "test", tmp_path / "twins")
    )
    np.testing.assert_allclose(deep["confidence"], twins["confidence"], atol=0.02)
    assert (deep["label"] == [label for _, label in rows]).mean() > 0.9


def test_a_name_in_latin_1_reaches_the_suspects_and_the_predictions(tmp_path):
    write_stripes(root := tmp_path / "data")
    try:
        (root / "a/0_0.png").rename(root / os.fsdecode(b"a/caf\xe9.png"))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    result = run(study_of(root, 1), tmp_path / "out")
    find_suspects(result.directory)
    assert r"a/caf\xe9.png" in (result.directory / "report/suspects.csv").read_text("utf-8")
    predicted = predict_images(export_model(result.directory)[0], root / "a")
    assert predicted["error"].isna().all()
    assert rb"caf\xe9.png" in predicted.to_csv().encode()


def test_a_run_on_data_that_now_reads_otherwise_still_exports_and_suspects_asks_for_a_new_run(
    tmp_path, no_report
):
    write_stripes(root := tmp_path / "data", ["a", "b", "c"])
    result = run(study_of(root, 1), tmp_path / "out")
    shutil.rmtree(root / "c")
    assert cli("export", result.directory).exit_code == 0
    refused = cli("suspects", result.directory)
    assert refused.exit_code == 2 and "run the study again" in " ".join(refused.output.split())


def test_a_study_may_live_among_its_images(tmp_path):
    write_stripes(tmp_path)
    first = run(study_of(tmp_path, 1), tmp_path / "results")
    shutil.copy(tmp_path / "a/0_0.png", first.directory / "report/curves.png")
    assert run(study_of(tmp_path, 1), tmp_path / "results").runs["key"].tolist() == first.runs["key"].tolist()


def test_the_notes_of_a_grey_model_say_how_to_make_its_one_channel(tmp_path, no_report):
    file = export_model(run(tiny_study({"epochs": 1}), tmp_path).directory)[0]
    exported = Exported.load(Path(file))
    Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)).save(
        tmp_path / "a.png"
    )
    formula = re.search(r"one channel, take (.*? B)\.", exported.about["preprocessing"])[1]
    colours = torch.tensor(np.array(Image.open(tmp_path / "a.png"))).permute(2, 0, 1) / 255
    grey = eval(re.sub(r" ([RGB])", r" * \1", formula), dict(zip("RGB", colours, strict=True)))
    [confidence] = predict_images(file, tmp_path / "a.png")["confidence"]
    assert exported.module(grey[None, None]).max().item() == pytest.approx(confidence, abs=1e-4)
