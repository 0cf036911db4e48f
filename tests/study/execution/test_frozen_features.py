"""Studies on frozen features: what is embedded when, and that every command sees the same vectors."""

import json
import shutil

import numpy as np
import pytest
import torch
from fake_gpu import NAME, fake_gpu
from PIL import Image
from support import (
    CPU,
    cli,
    digits_test,
    run,
    stand_in,
    tiny_config,
    tiny_study,
    write_mnist,
)

from study import (
    StudyError,
    embed_study,
    export_model,
    find_suspects,
    load_study,
    plan_study,
    predict_images,
)
from study.jobs import features as stored
from study.jobs.embedding import features_key
from study.planning.plan import Plan
from study.store.folders import Store
from study.store.manifest import open_study
from study.store.vector_files import VectorFiles
from trainables.data.examples import Side
from trainables.data.splitting import split
from trainables.features.embedding import frozen_encoder
from trainables.networks.network import Encoder
from trainables.sources.registry import examples_for

pytestmark = pytest.mark.usefixtures("no_plots")

DIGITS_USED = 160 + 450  # the kept training images, and the test images


def on_digits(base=None, **sections):
    return tiny_study({"features": {}, "epochs": 2, "optim.lr": 0.05, **(base or {})}, **sections)


def on_folder(root, **base):
    study = on_digits({"noise.rate": 0.0, **base})
    study["base"]["data"] = {"dataset": "folder", "root": str(root), "size": 8}
    return study


def write_photos(root, count, seed=1):
    images, labels = stand_in(count, 8, 3, 2, seed)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / "ab"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / "ab"[label] / f"{seed}-{number}.png")
    return root


def features_of(out, config):
    data = examples_for(config.data, config.noise)
    encoder = stored.FrozenEncoder(Store(out), features_key(config, data), config, data.info.shape, None)
    return stored.StoredFeatures(encoder, data, CPU), data


def plain_vectors(config, pixels):
    """The encoder on all images at once, without the store."""
    images = torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2) / 255
    return frozen_encoder(config.network, images.shape[1:])(images).numpy()


@pytest.fixture
def embedded(monkeypatch):
    """The sizes of the batches that have passed through an encoder to be stored."""
    sizes, original = [], stored.embedded

    def counting(*arguments):
        for batch in original(*arguments):
            sizes.append(len(batch[0]))
            yield batch

    monkeypatch.setattr(stored, "embedded", counting)
    return sizes


@pytest.fixture
def new_node(tmp_path, monkeypatch):
    """Gives the test a cache without any copy of features, and a way to empty it."""
    monkeypatch.setattr(stored, "cache_folder", lambda: tmp_path / "node")
    return lambda: shutil.rmtree(tmp_path / "node")


def test_one_pass_serves_every_method_noise_seed_and_split(tmp_path, embedded, monkeypatch):
    study = on_digits(axes={"method.name": ["ce", "probe"]}, seeds=[0, 1])
    planned = plan_study(study, tmp_path).total
    assert (planned.new_vectors, planned.new["features"], planned.new_runs) == (DIGITS_USED, 3, 4)
    result = run(study, tmp_path)
    assert result.complete and sum(embedded) == DIGITS_USED
    assert f"{DIGITS_USED} images embedded" in cli("status", result.directory).output
    (key,) = {each.features for cell in open_study(result.directory)[1].cells for each in cell.runs}
    assert [folder.name for folder in (tmp_path / "features").iterdir()] == [key]

    monkeypatch.setattr(Encoder, "__init__", lambda *_: pytest.fail("built an encoder"))
    other = on_digits({"noise.rate": 0.2, "data.validation": 0.5, "method.name": "gce"}, seeds=[5])
    planned = plan_study(other, tmp_path).total
    assert (planned.cached_vectors, planned.new_vectors) == (DIGITS_USED, 0)
    assert run(other, tmp_path).complete


def test_mended_labels_embed_nothing_and_new_images_only_themselves(tmp_path, embedded):
    root, out = write_photos(tmp_path / "photos", 30), tmp_path / "out"
    assert run(on_folder(root), out).complete and sum(embedded) == 30
    moved = next((root / "a").iterdir())
    moved.rename(root / "b" / "0.png")
    assert plan_study(on_folder(root), out).total.new_runs > 0
    assert run(on_folder(root), out).complete and sum(embedded) == 30
    write_photos(root, 2, seed=2)
    assert run(on_folder(root), out).complete and sum(embedded) == 32

    config = load_study(on_folder(root)).cells[0].config
    with np.load(embed_study(on_folder(root), tmp_path / "x.npz", out, quiet=True)) as saved:
        pixels = np.stack([Image.open(root / path) for path in saved["paths"]])
        np.testing.assert_allclose(saved["x"], plain_vectors(config, pixels), atol=1e-6)
        assert saved["classes"][saved["y"]].tolist() == [path[0] for path in saved["paths"]]
    assert sum(embedded) == 32


def test_cells_that_overlap_share_their_shards(tmp_path):
    study = on_digits({"augment.pad": 1}, axes={"features.views": [0, 1, 2]})
    assert plan_study(study, tmp_path).total.new_vectors == DIGITS_USED + 2 * 160


def test_vectors_and_views_do_not_depend_on_the_shards(tmp_path, new_node):
    config = tiny_config(features={"views": 2}, augment={"crop_area": 0.5})
    whole, data = features_of(tmp_path / "whole", config)
    expected = np.array(whole.arrays()[0])
    new_node()
    pieces, _ = features_of(tmp_path / "pieces", config)
    needed = stored.needed_addresses(stored.address_tables(config, data))
    for first in range(3):
        pieces.embed(needed[first::3], 30, lambda done: None)
    np.testing.assert_allclose(pieces.arrays()[0], expected, atol=1e-6)
    kept = split(data, config.data).on(Side.TRAIN, Side.VALIDATION).row
    plain, first, second = expected[kept].transpose(1, 0, 2)
    np.testing.assert_allclose(plain, plain_vectors(config, data.inputs[kept]), atol=1e-6)
    assert (plain != first).any(1).mean() > 0.9 and (first != second).any(1).mean() > 0.9


def test_outliers_corruption_and_a_second_test_set_are_embedded_as_runs_see_them(tmp_path):
    write_mnist(tmp_path / "mnist")
    mnist = {"dataset": "mnist", "root": str(tmp_path / "mnist")}
    noise = {"outliers": mnist | {"count": 7}, "corruption": 0.5}
    study = on_digits({"noise": noise, "data.second_test": mnist})
    assert run(study, tmp_path).complete
    config = load_study(study).cells[0].config
    features, data = features_of(tmp_path, config)
    (own, second), rows = features.arrays(), split(data, config.data).on(Side.TRAIN, Side.ADDED).row
    assert len(rows) == 120 + 7
    np.testing.assert_allclose(own[rows, 0], plain_vectors(config, data.inputs[rows]), atol=1e-6)
    assert len(second) == 40 and second.any(2).all()


def test_an_interrupted_shard_keeps_what_it_saved(tmp_path, embedded, monkeypatch):
    study = on_digits(resources={"checkpoint_seconds": 0})
    monkeypatch.setattr(stored, "embedding_batch", lambda *_: 50)
    add = VectorFiles.add

    def interrupting(self, *chunk):
        add(self, *chunk)
        if len(embedded) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(VectorFiles, "add", interrupting)
    with pytest.raises(KeyboardInterrupt):
        run(study, tmp_path)
    assert 0 < plan_study(study, tmp_path).total.cached_vectors == sum(embedded) <= 100
    assert run(study, tmp_path).complete and sum(embedded) == DIGITS_USED


@pytest.mark.parametrize("pattern", ["vectors/*.vectors.npy", "vectors/*.addresses.npy", "encoder.pt"])
def test_a_damaged_file_is_redone(tmp_path, embedded, new_node, pattern):
    config = tiny_config(features={})
    expected = np.array(features_of(tmp_path, config)[0].arrays()[0])
    for file in tmp_path.glob(f"features/*/{pattern}"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2 :] = bytes(len(content) - len(content) // 2)
        file.write_bytes(content)
    if pattern == "encoder.pt":
        shutil.rmtree(next(tmp_path.glob("features/*/vectors")))
    new_node()
    np.testing.assert_allclose(features_of(tmp_path, config)[0].arrays()[0], expected, atol=1e-6)
    assert sum(embedded) == 2 * DIGITS_USED


def test_features_that_are_not_finite_fail_the_runs_with_the_reason(tmp_path):
    result = run(on_digits({"network.mean": [0.5], "network.std": [1e-42]}, seeds=[0]), tmp_path)
    (error,) = result.runs["error"]
    assert "its embedding failed" in error and "NaN or infinite features" in error
    assert not list(tmp_path.glob("features/*/vectors/*"))


def test_export_suspects_and_theory_work_on_a_pretrained_encoder_s_features(tmp_path, embedded):
    base = {"pretrain": {"epochs": 1}}
    theory = {"images": 60}
    result = run(on_digits(base, seeds=[0], theory=theory), tmp_path)
    run(tiny_study(base | {"method.name": "probe"}, name="pixels", seeds=[0], theory=theory), tmp_path)
    first, second = (json.loads(file.read_text()) for file in tmp_path.glob("theory/*/measures.json"))
    assert first["summary"] == pytest.approx(second["summary"], rel=1e-3)
    assert len(list((tmp_path / "encoders").iterdir())) == 1

    shutil.rmtree(tmp_path / "encoders")  # the features keep their own copy of the weights
    images, true = digits_test()
    np.save(tmp_path / "test.npy", images)
    labels = predict_images(export_model(result.directory)[0], tmp_path / "test.npy")["label"].astype(int)
    assert 100 * (labels == true).mean() == pytest.approx(result.runs["test_acc"][0], abs=0.01)
    find_suspects(result.directory)
    saved = json.loads((tmp_path / "studies/tiny/suspects.json").read_text())
    assert len(saved["columns"]["path"]) == 160 and saved["gallery"]
    assert sum(embedded) == DIGITS_USED


def test_searches_embed_once_for_each_encoder_that_they_try(tmp_path, embedded):
    space = {"pretrain.temperature": {"choice": [0.2, 0.5]}, "optim.lr": {"log": [1e-3, 1e-1]}}
    study = on_digits(
        {"pretrain": {"epochs": 1}, "epochs": 4}, seeds=[0], search={"trials": 3, "space": space}
    )
    assert plan_study(study, tmp_path).total.new_vectors == 2 * DIGITS_USED
    with pytest.raises(StudyError, match="run the study first"):
        embed_study(study, tmp_path / "x.npz", tmp_path)
    assert run(study, tmp_path).complete and sum(embedded) == 2 * DIGITS_USED
    assert Plan(load_study(study), Store(tmp_path)).cells[0].finals[0].features


def test_plan_times_the_embedding_and_the_heads(tmp_path):
    assert plan_study(on_digits(), tmp_path, timed=True).seconds > 0


def test_embed_replaces_only_its_own_file_and_asks_which_cell(tmp_path):
    study, file = on_digits(axes={"network.width": [0.25, 0.5]}), tmp_path / "x.npz"
    with pytest.raises(StudyError, match="name one with --cell"):
        embed_study(study, file, tmp_path)
    for width, dimension in [("0.25", 32), ("0.5", 64)]:
        with np.load(embed_study(study, file, tmp_path, cell=width, quiet=True)) as saved:
            assert saved["x"].shape == (160, dimension) and saved["x_test"].shape == (450, dimension)
    np.savez(file, x=[1])
    with pytest.raises(StudyError, match="left as it is"):
        embed_study(study, file, tmp_path, cell="0.5")
    assert not (tmp_path / "runs").exists()


def test_predict_reads_files_as_the_features_were_made(tmp_path):
    root = write_photos(tmp_path / "photos", 20)
    study = on_folder(root) | {"seeds": [0]}
    study["base"]["data"] |= {"size": 12, "resample": "bicubic"}
    model = export_model(run(study, tmp_path / "out").directory)[0]
    config = load_study(study).cells[0].config
    data = examples_for(config.data, config.noise)
    np.save(tmp_path / "stored.npy", data.inputs[data.row])
    from_files = predict_images(model, [root / name for name in data.name])
    assert from_files["confidence"].equals(predict_images(model, tmp_path / "stored.npy")["confidence"])


def test_embedding_heads_and_suspects_run_on_the_card(tmp_path):
    study = on_digits({"features.views": 1, "augment.pad": 1}, seeds=[0], resources={"finetune": {"gpus": 1}})
    with fake_gpu():
        result = run(study, tmp_path)
        assert result.complete, [path.read_text() for path in tmp_path.rglob("error.txt")]
        assert len(find_suspects(result.directory).suspects.ranked) == 160
    environment = json.loads(next(tmp_path.glob("features/*/shards/*/environment.json")).read_text())
    assert (environment["device"], environment["precision"]) == (NAME, "float32")


def test_written_features_open_as_arrays_with_every_command(tmp_path):
    study, file = on_digits(seeds=[0]), tmp_path / "x.npz"
    embed_study(study, file, tmp_path, quiet=True)
    base = {"data": {"dataset": "arrays", "path": str(file), "validation": 0.25}, "method": "probe"}
    result = run({"name": "arrays", "base": base, "seeds": [0], "theory": {"images": 60}}, tmp_path)
    assert result.complete
    assert len(find_suspects(result.directory).suspects.ranked) == 160
    model = export_model(result.directory)[0]
    with np.load(file) as saved:
        vectors, truth, paths = saved["x_test"], saved["y_test"], saved["paths"]
    np.save(tmp_path / "test.npy", np.vstack([vectors, np.full(32, np.nan)]))
    rows = predict_images(model, tmp_path / "test.npy")
    accuracy = 100 * (rows["label"][:-1].astype(int) == truth).mean()
    assert accuracy == pytest.approx(result.runs["test_acc"][0], abs=0.01) and "NaN" in rows["error"].iloc[-1]
    assert predict_images(model, file)["path"].tolist() == paths.tolist()
    np.save(tmp_path / "narrow.npy", vectors[:, :5])
    with pytest.raises(StudyError, match="450 x 5 of float32, but the model takes n x 32"):
        predict_images(model, tmp_path / "narrow.npy")


def test_features_live_in_a_bucket_too(bucket, embedded, new_node):
    assert run(on_digits(seeds=[0]), bucket).complete
    new_node()
    assert run(on_digits(seeds=[1]), bucket).complete and sum(embedded) == DIGITS_USED
