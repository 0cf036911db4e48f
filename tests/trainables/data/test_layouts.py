"""Whole pictures, masks, and the layouts and files that other tools write."""

import json
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import torch
from image_files import save, stripes, write_lines, write_stripes
from numpy.lib import format as npy
from PIL import Image
from support import data_config, run, tiny_study

from study import StudyError, embed_study, export_model, plan_study, predict_images
from trainables.config import InputError
from trainables.data.config import Vouched
from trainables.data.examples import Side
from trainables.data.noise.label_files import read_labels
from trainables.sources import registry
from trainables.sources.arrays import examples_of

pytestmark = pytest.mark.usefixtures("no_report")

NAMES = ["cat", "dog", "elk", "fox"]
Y = np.arange(120) % 4
X = np.array([stripes(label, number) for number, label in enumerate(Y)])


def folder(root):
    return data_config(dataset="folder", root=str(root)).find_examples()


def study_of(data, **base):
    return tiny_study() | {"base": {"data": data, **base}}


def labels_of(data):
    return {name: data.class_names[label] for name, label in zip(data.name, data.given, strict=True)}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Pictures of 72 x 24 pixels whose classes differ only at their ends, as each source takes them."""
    root, y = tmp_path_factory.mktemp("wide"), np.arange(300) % 2
    x = np.random.default_rng(0).integers(100, 156, size=(300, 24, 72), dtype=np.uint8)
    rows, columns = np.indices((24, 72))
    x += (80 * (np.array([rows, columns]) // 6 % 2) * (abs(columns - 35.5) > 24)).astype(np.uint8)[y]
    for number, pixels in enumerate(x):
        save(root / f"images/{y[number]}/{number:03}.png", pixels)
    np.savez(root / "x.npz", x=x, y=y)
    (root / "my.py").write_text(
        f"import numpy as np\ndef load(split):\n    saved = np.load({str(root / 'x.npz')!r})\n"
        "    return list(zip(saved['x'], saved['y'])) if split == 'train' else None\n"
    )
    return root, {
        "folder": {"dataset": "folder", "root": str(root / "images")},
        "arrays": {"dataset": "arrays", "path": str(root / "x.npz")},
        "plug-in": {"dataset": f"{root}/my.py:load"},
    }


@pytest.mark.parametrize("source", ["folder", "arrays", "plug-in"])
def test_the_ends_of_a_picture_are_learnt_and_predicted_from(wide, tmp_path, source):
    root, sources = wide
    study = study_of(sources[source], network={"name": "mlp", "hidden": [8]}, epochs=2, batch_size=32)
    assert run(study, tmp_path).runs["test_acc"][0] >= 85
    model = export_model(tmp_path / "studies/tiny", tmp_path / "m.pt2")[0]
    predicted = predict_images(model, root / "images")
    assert (predicted["label"] == predicted["path"].str[-9]).mean() >= 0.85
    if source != "folder":
        assert (predict_images(model, root / "x.npz")["label"] == ["0", "1"] * 150).mean() >= 0.85


def test_a_published_encoder_embeds_and_predicts_from_the_squashed_picture(wide, tmp_path):
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    model = ViTModel(ViTConfig(image_size=32, patch_size=8, initializer_range=0.1, **sizes)).eval()
    processor = ViTImageProcessor(size={"height": 32, "width": 32})
    for each in (model, processor):
        each.save_pretrained(tmp_path / "vit")
    root, sources = wide
    study = study_of(sources["folder"], network={"name": str(tmp_path / "vit")}, features={}, method="probe")
    with np.load(embed_study(study, tmp_path / "x.npz", tmp_path, quiet=True)) as saved:
        ours, files = (
            torch.tensor(saved["x"][::10]),
            [root / "images" / each for each in saved["paths"][::10]],
        )
    pictures = processor([Image.open(file).convert("RGB") for file in files], return_tensors="pt")
    theirs = model(**pictures).last_hidden_state[:, 0].detach()
    assert torch.cosine_similarity(ours - theirs.mean(0), theirs - theirs.mean(0)).mean() >= 0.99
    run(study, tmp_path)
    predicted = predict_images(export_model(tmp_path / "studies/tiny", tmp_path / "m.pt2")[0], files)
    assert predicted["label"].tolist() == [file.parent.name for file in files]


@pytest.mark.parametrize("pattern", ["{}/{}.png", "{}/{}_mask.png", "{}/masks/{}.png"])
def test_masks_are_counted_and_not_read(tmp_path, pattern):
    rows = write_stripes(tmp_path, extension="jpg")
    for number, (path, label) in enumerate(rows):
        save(tmp_path / pattern.format(label, path[2:-4]), 255 * np.tri(8, k=number % 5, dtype=np.uint8))
    data = folder(tmp_path)
    assert labels_of(data) == dict(rows) and data.skipped[0].startswith("24 mask(s)")


def test_photographs_that_share_a_name_are_no_masks(tmp_path):
    write_stripes(tmp_path, extension="jpg")
    write_stripes(tmp_path)
    assert len(folder(tmp_path)) == 48


def write_listed(root, place, file="metadata.jsonl"):
    """Returns each image's label by its path."""
    labels = {f"{place(number)}{number:03}.png": NAMES[label] for number, label in enumerate(Y[:24])}
    for path, pixels in zip(labels, X, strict=False):
        save(root / path, pixels)
    table = pd.DataFrame({"file_name": list(labels), "label": list(labels.values())})
    text = table.to_json(orient="records", lines=True) if file.endswith("l") else table.to_csv(index=False)
    (root / file).write_text(text)
    return labels


@pytest.mark.parametrize("file", ["metadata.jsonl", "metadata.csv"])
@pytest.mark.parametrize("place", [lambda n: f"batch{n % 3}/", lambda n: f"batch{n % 8}/", lambda n: ""])
def test_a_metadata_file_gives_the_labels(tmp_path, place, file):
    labels = write_listed(tmp_path, place, file)
    save(tmp_path / f"{place(0)}unlisted.png", X[99])
    data = folder(tmp_path)
    assert labels_of(data) == labels and "1 unlabelled image(s)" in " ".join(data.notes)


def test_each_split_may_have_a_metadata_file(tmp_path):
    for split in ("train", "test"):
        write_listed(tmp_path / split, lambda number: "")
    data = folder(tmp_path)
    assert (data.class_names, data.count(Side.TRAIN), data.count(Side.TEST)) == (NAMES, 24, 24)


def test_a_list_that_agrees_or_has_no_labels_changes_nothing_and_another_is_refused(tmp_path):
    write_listed(tmp_path / "a", lambda number: f"{number % 4}/")
    listed = folder(tmp_path / "a")
    write_lines(tmp_path / "a/metadata.csv", ["file_name,text", *(f"{each},a pet" for each in listed.name)])
    (tmp_path / "a/metadata.jsonl").unlink()
    assert (listed.fingerprint, listed.notes) == (folder(tmp_path / "a").fingerprint, ())
    write_listed(tmp_path / "b", lambda number: f"batch{number % 3}/", "labels.csv")
    with pytest.raises(InputError, match=r"labels\.csv gives the images other labels"):
        folder(tmp_path / "b")


def test_tiny_imagenet_is_read_as_it_is(tmp_path):
    for number, (pixels, label) in enumerate(zip(X[:40], Y, strict=False)):
        place = [f"train/{NAMES[label]}", "val", "test"][(number >= 24) + (number >= 32)]
        save(tmp_path / f"{place}/images/{number}.JPEG", pixels)
    write_lines(tmp_path / "train/cat/cat_boxes.txt", (f"{n}.JPEG\t{n}\t0\t7\t7" for n in range(0, 24, 4)))
    write_lines(
        tmp_path / "val/val_annotations.txt", (f"{n}.JPEG\t{NAMES[n % 4]}\t0\t0\t7\t7" for n in range(24, 32))
    )
    data = folder(tmp_path)
    assert (data.class_names, data.on(Side.VALIDATION).given.tolist()) == (NAMES, [0, 1, 2, 3] * 2)
    assert len(data) == 32 and "8 unlabelled image(s)" in " ".join(data.skipped)


def plug_in(root, body):
    np.savez(root / "x.npz", x=X, y=Y)
    lines = ["import os, sqlite3, types", "import numpy as np", "def load(split):"]
    lines += ["    if split != 'train': return None", f"    root = {str(root)!r}"]
    lines += ["    x, y = np.load(root + '/x.npz').values()", *(f"    {line}" for line in body)]
    write_lines(root / "my.py", lines)
    return {"dataset": f"{root}/my.py:load"}


@pytest.mark.parametrize(
    ("column", "labels", "count"), [("labels", "y", 120), ("label", "[-1] * 24 + [*y[24:]]", 96)]
)
def test_a_hugging_face_dataset_names_its_classes(tmp_path, column, labels, count):
    body = [
        f"class Rows(list): features = {{{column!r}: types.SimpleNamespace(names={NAMES[::-1]})}}",
        f"return Rows({{'image': image, {column!r}: label}} for image, label in zip(x, {labels}))",
    ]
    data = data_config(**plug_in(tmp_path, body)).find_examples()
    assert (data.class_names, data.given.tolist()) == (NAMES[::-1], Y[-count:].tolist())


@pytest.mark.parametrize(
    "labels",
    [
        "np.memmap(root + '/y.bin', 'uint8')",
        "[each for each, in sqlite3.connect(root + '/y.db').execute('select * from y')]",
        "np.load(os.environ['MY_LABELS'])",
    ],
)
def test_a_run_follows_what_a_plug_in_gives_however_it_reads_it(tmp_path, monkeypatch, labels):
    def write(y):
        y.astype(np.uint8).tofile(tmp_path / "y.bin")
        with closing(sqlite3.connect(tmp_path / "y.db")) as database:
            pd.DataFrame({"y": y}).to_sql("y", database, index=False, if_exists="replace")
        np.save(file := tmp_path / f"y{y[0]}.npy", y)
        monkeypatch.setenv("MY_LABELS", str(file))

    study = study_of(plug_in(tmp_path, [f"return list(zip(x, {labels}))"]), network="mlp", epochs=1)
    write(Y)
    run(study, tmp_path / "out")
    for y, new_runs in [(Y[::-1], 1), (Y, 0)]:
        write(y)
        assert plan_study(study, tmp_path / "out").total.new_runs == new_runs


@pytest.mark.parametrize(
    ("name", "dtype", "shape"), [("paths", "<U40000", (2000,)), ("x", "<f4", (2000, 40000))]
)
def test_an_array_that_swells_a_thousandfold_is_refused_from_its_header(tmp_path, name, dtype, shape):
    arrays = {"x": np.random.default_rng(0).random((2000, 200)), "y": np.arange(2000) % 2}
    np.savez(file := tmp_path / "x.npz", **{key: each for key, each in arrays.items() if key != name})
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{name}.npy", "w") as stream,
    ):
        npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
        stream.writelines([bytes(160_000)] * 2000)
    with pytest.raises(StudyError, match=rf"x\.npz: the .* MB of {name} unpack to 0\.3 GB"):
        plan_study(study_of({"dataset": "arrays", "path": str(file)}), tmp_path / "out")


def test_predict_reads_what_arrays_reads_and_says_which_array(tmp_path):
    x = np.eye(4)[Y] + np.random.default_rng(0).normal(0, 0.05, (120, 4))
    np.savez(keras := tmp_path / "k.npz", x_train=x[:99], y_train=Y[:99], x_test=x[99:], y_test=Y[99:])
    np.savez_compressed(tmp_path / "u.npz", X=np.asfortranarray(x), Y=Y, Paths=Y.astype(bytes), about=[{}])
    np.savez(tmp_path / "one.npz", x)
    np.savez(tmp_path / "two.npz", a=x, b=x)
    run(study_of({"dataset": "arrays", "path": str(keras)}, method="probe"), tmp_path)
    model = export_model(tmp_path / "studies/tiny", tmp_path / "m.pt2")[0]
    for name, labels, first, note in [
        ("k.npz", Y[:99], "k.npz[0]", "Labelled x_train of k.npz. For another, give k.npz:x_test"),
        ("k.npz:x_test", Y[99:], "k.npz:x_test[0]", "Labelled x_test of k.npz"),
        ("u.npz", Y, "0", "Labelled X of u.npz"),
        ("one.npz", Y, "one.npz[0]", "Labelled arr_0 of one.npz"),
    ]:
        table = predict_images(model, tmp_path / name)
        assert table["label"].astype(int).tolist() == labels.tolist()
        assert (table["path"][0].rpartition("/")[2], table.attrs["notes"]) == (first, [note])
    with pytest.raises(StudyError, match=r"no array called x, but a, b\. Name one, as two\.npz:NAME"):
        predict_images(model, tmp_path / "two.npz")


LABEL_FILES = {
    "a.npy": lambda file: np.save(file, Y.astype(np.uint8)),
    "column.npy": lambda file: np.save(file, Y[:, None].astype(float)),
    "a.npz": lambda file: np.savez(file, Y),
    "a.pt": lambda file: torch.save(torch.tensor(Y), file),
    "a.json": lambda file: file.write_text(json.dumps({"noisy": Y.tolist()})),
    "a.txt": lambda file: np.savetxt(file, Y),
    "line.csv": lambda file: file.write_text(",".join(map(str, Y))),
    "headed.csv": lambda file: pd.DataFrame({"label": Y}).to_csv(file, index=False),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_a_label_file_is_read_in_each_format(tmp_path, name):
    LABEL_FILES[name](tmp_path / name)
    assert read_labels(str(tmp_path / name), None)[0].tolist() == Y.tolist()


def test_a_key_picks_a_column_and_another_format_is_not_called_damaged(tmp_path):
    table = pd.DataFrame({"file": "a.png", "noisy": Y})
    table.to_csv(tmp_path / "a.tsv", sep="\t")
    assert read_labels(str(tmp_path / "a.tsv"), "noisy")[0].tolist() == Y.tolist()
    table.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"^(?!.*damaged).*formats that are read are \.npy"):
        read_labels(str(tmp_path / "a.parquet"), None)


def test_a_new_source_is_one_class_and_one_line_in_the_registry(tmp_path, monkeypatch):
    class Stripes(Vouched):
        count: int = 120

        def read_examples(self, folder):
            return examples_of({"x": X[: self.count], "y": Y[: self.count]}, self, "whole", folder, [])

    monkeypatch.setitem(registry.SOURCES, "stripes", Stripes)
    study = study_of({"dataset": "stripes"}, network="mlp", epochs=1) | {"axes": {"data.count": [80, 120]}}
    result = run(study, tmp_path)
    assert result.complete and result.runs["key"].nunique() == 2
    assert "80 images in 4 classes" in plan_study(study, tmp_path).data[0]
