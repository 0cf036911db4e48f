"""A user's folder or CSV, the official list files, and the check of every image."""

import json
import shutil
import unicodedata

import numpy as np
import pytest
import torch
from image_files import NAMES, save, write_clothing1m, write_own, write_webvision
from PIL import Image
from support import CPU, MemoryJournal, data_config, run, tiny_loop, tiny_study, untimed

from study import StudyError, load_study, plan_study
from trainables import Epoch, Phase
from trainables.config import InputError
from trainables.data.cache import one_command
from trainables.data.examples import Side
from trainables.data.load import load
from trainables.data.noise.config import NoiseConfig
from trainables.data.split import StreamedSplit
from trainables.methods.registry import METHODS
from trainables.sources.files import images
from trainables.sources.registry import examples_for

pytestmark = pytest.mark.usefixtures("no_report")


def own_study(data, **base):
    network = {"name": "convnet4", "width": 0.25}
    study = tiny_study()
    return study | {"base": {"data": data, "network": network, "epochs": 2, "batch_size": 16, **base}}


def as_csv(rows, separator=",", header=("path", "split", "label", "truth")):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def from_csv(root, text, **settings):
    (root / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return data_config(dataset="csv", path=str(root / "labels.csv"), **settings).find_examples()


SAVED = {
    "BOM and CRLF": lambda rows: "\ufeff" + as_csv(rows).replace("\n", "\r\n"),
    "semicolons": lambda rows: "sep=;\n" + as_csv(rows, ";"),
    "tabs": lambda rows: as_csv(rows, "\t"),
    "spaces": lambda rows: as_csv(rows, ", ", (" File Name ", "SPLIT", "Label ", "Truth")),
    "blank rows": lambda rows: as_csv(rows).replace("\n", "\n\n,,,\n"),
    "a title": lambda rows: "My labels, second try\n\n" + as_csv(rows),
    "Windows paths": lambda rows: as_csv(rows).replace("/", "\\"),
    "accents apart": lambda rows: unicodedata.normalize("NFD", as_csv(rows)),
    "quotes": lambda rows: as_csv([[f'"{cell}"' for cell in row] for row in rows]),
    "split names": lambda rows: as_csv(rows).replace(",train,", ",Training,"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_csv_as_people_save_it_is_the_clean_one(tmp_path, way):
    rows = write_own(tmp_path, 24)
    clean, saved = (
        from_csv(tmp_path, text, true_label_column="truth") for text in (as_csv(rows), SAVED[way](rows))
    )
    assert (saved.fingerprint, saved.count(Side.TRAIN)) == (clean.fingerprint, 20)
    assert set(saved.info.names) == set(NAMES)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.partition("\n")[2], "no header with a column called path"),
        (lambda text: text.replace("label", "lable"), "did you mean 'lable'"),
        (lambda text: text.replace("truth", "Label"), "the column 'label' twice"),
        (lambda text: text + "a,b.png,train,NA,NA\n", r"csv:26: more cells"),
        (lambda text: text + "a.png,train,,\n", "csv:26: the column 'label' is empty"),
        (lambda text: text + "a.png,holdout,NA,NA\n", "the split is 'holdout'"),
        (lambda text: text + "a.png,train,na,NA\n", "'NA', 'na' differ only in case"),
        (lambda text: text + "a.png,test,cow,cow\n", "no training example has the label 'cow'"),
        (lambda text: text + '"a.png,train,NA,NA\n', "not a valid CSV"),
        (lambda text: text + "C:\\photos\\a.png,train,NA,NA\n", r"C:/photos/a.png \(missing\)"),
        (lambda text: text.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_the_cause(tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        from_csv(tmp_path, edit(as_csv(write_own(tmp_path, 24))))


def test_numbers_are_classes_in_their_order_however_a_spreadsheet_wrote_them(tmp_path):
    spelt = ["10", "2.0", "2", "9"]
    rows = [(path, spelt[NAMES.index(label)]) for path, _, label, _ in write_own(tmp_path, 24)]
    assert from_csv(tmp_path, as_csv(rows, header=("path", "label"))).info.names == ("2", "9", "10")


def test_every_kind_of_image_becomes_the_right_rgb(tmp_path):
    grey = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4
    colour = np.dstack([grey, grey.T, 255 - grey])
    turned, exif = Image.fromarray(np.rot90(colour).copy()), Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    half_clear = np.dstack([colour, np.where(grey < 128, 255, 0).astype(np.uint8)])
    palette = Image.fromarray(grey // 4, "P")
    palette.putpalette(colour.reshape(-1).tolist())
    cases = {
        "grey.png": (Image.fromarray(grey), np.dstack([grey] * 3)),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        "palette.png": (palette, colour),
        "clear.png": (Image.fromarray(half_clear), np.where(grey[..., None] < 128, colour, 255)),
        "cmyk.tif": (Image.frombytes("CMYK", (8, 8), np.dstack([255 - colour, 0 * grey]).tobytes()), colour),
        "turned.png": (turned, colour),
        "wide.png": (Image.fromarray(np.pad(colour, [(0, 0), (3, 3), (0, 0)])), colour),
    }
    for name, (image, expected) in cases.items():
        image.save(tmp_path / name, **({"exif": exif} if image is turned else {}))
        np.testing.assert_array_equal(
            images.read_image(tmp_path / name, images.Shaping(8, "crop")), expected, name
        )


def test_a_dirty_folder_is_ignored_or_named_before_any_training(tmp_path, monkeypatch):
    rows, root = write_own(tmp_path / "data"), tmp_path / "data"
    clean = data_config(dataset="folder", root=str(root)).find_examples()
    for junk in (".ipynb_checkpoints/a.jpg", "NA/._a.jpg", "NA/Thumbs.db", "NA/notes.txt", "NA/empty.JPG"):
        (root / "train" / junk).parent.mkdir(exist_ok=True)
        (root / "train" / junk).touch()
    save(root / "train/NA/huge.png", np.zeros((11, 10), np.uint8))
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    study = own_study({"dataset": "folder", "root": str(root)})
    with pytest.raises(
        StudyError, match=r"(?s)2 of 122.*NA/empty.JPG \(not an image.*huge.png \(10x11 is above"
    ):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert (
        data_config(**study["base"]["data"], skip_unreadable=True).find_examples().fingerprint
        == clean.fingerprint
    )

    shutil.copy(root / rows[0][0], root / "test/NA/copy.png")
    study["base"]["data"]["skip_unreadable"] = True
    warnings = " ".join(plan_study(study, tmp_path / "out").warnings)
    assert "2 unreadable image(s) are left out" in warnings
    assert f"{rows[0][0]} = test/NA/copy.png" in warnings


def test_a_changed_image_or_label_changes_the_key_and_a_move_does_not(tmp_path):
    rows = write_own(tmp_path / "a")

    def study(folder):
        return own_study({"dataset": "csv", "path": str(tmp_path / folder / "l.csv")}, pretrain={"epochs": 1})

    def new_work():
        total = plan_study(study("b"), tmp_path / "out").total
        return total.new_runs, total.new_encoders

    (tmp_path / "a/l.csv").write_text(as_csv(rows), "utf-8")
    run(study("a"), tmp_path / "out")
    (tmp_path / "a").rename(tmp_path / "b")
    assert new_work() == (0, 0)
    other = next(name for name in NAMES if name != rows[0][2])
    (tmp_path / "b/l.csv").write_text(as_csv([(*rows[0][:2], other, other), *rows[1:]]), "utf-8")
    assert new_work() == (1, 0)
    save(tmp_path / "b" / rows[0][0], np.zeros((8, 8, 3), np.uint8))
    assert new_work() == (1, 1)


def test_without_truth_or_a_test_set_nothing_is_called_clean(tmp_path):
    write_own(tmp_path)
    study = own_study(
        {"dataset": "folder", "root": str(tmp_path / "train"), "split_by": "position"}, method="co_teaching"
    )
    result = run(study, tmp_path / "out")
    text = " ".join(result.text.split())
    assert "Held-out noisy accuracy (%)" in text
    assert "its rate is unknown" in text
    assert "assumes that 20% of labels are wrong" in text
    assert result.runs["noise_realised"].isna().all()
    assert not [name for name in result.curves if name.startswith(("fit/", "selection/"))]
    config = load_study(study).cells[0].config
    given, truth = load(config.data.find_examples(), config.data, config.noise, 0, CPU)
    splits = [torch.cat(list(each.in_order())).flatten(1) for each in (*given, truth.test)]
    assert ([len(each) for each in splits], len(torch.cat(splits).unique(dim=0))) == ([80, 10, 10], 100)


def test_a_validation_split_of_the_user_s_own_is_the_one_that_chooses(tmp_path):
    rows = [
        (path, "val" if n < 30 else split, *rest)
        for n, (path, split, *rest) in enumerate(write_own(tmp_path, wrong=0.1))
    ]
    decoded = from_csv(tmp_path, as_csv(rows), true_label_column="truth")
    given, truth = load(decoded, data_config(dataset="csv", path="x"), NoiseConfig(), 0, CPU)
    assert [len(each) for each in (*given, truth.test)] == [70, 30, 20]
    assert [decoded.info.names[n] for n in given.validation.labels] == [row[2] for row in rows[:30]]


@pytest.mark.parametrize("method", METHODS)
@one_command()
def test_every_method_gives_the_same_numbers_streamed(tmp_path_factory, method, monkeypatch):
    root = tmp_path_factory.getbasetemp() / "streamed"
    if not root.exists():
        write_own(root, 96, wrong=0.2)
    settings = {"name": method} | ({"start_steps": 1} if method == "rrl" else {})
    data = {"dataset": "folder", "root": str(root), "limit": None, "size": 8}
    network = {"name": "mlp", "hidden": [16], "width": 1.0}

    def trained():
        loop = tiny_loop(
            data=data, method=settings, network=network, epochs=2, batch_size=6, balanced_batches=9
        )
        return loop.method.setup.train, untimed(loop.run(MemoryJournal()).curves)

    _, resident = trained()
    monkeypatch.setattr("trainables.data.load.STREAMED_BYTES", 0)
    split, streamed = trained()
    assert isinstance(split, StreamedSplit)
    assert streamed == resident


def test_a_balanced_epoch_draws_each_class_alike_and_afresh():
    setup = tiny_loop(
        **{"data.limit": 1347, "noise.kind": "asymmetric"}, batch_size=10, balanced_batches=7
    ).method.setup
    first, second = (Epoch(Phase("x", 1), 0, setup, np.random.default_rng(seed)).order() for seed in (0, 1))
    assert (first.shape, len(first.unique())) == ((7, 10), 70)
    assert setup.train.labels[first].flatten().bincount().tolist() == [7] * 10
    assert set(first.flatten().tolist()) != set(second.flatten().tolist())


@pytest.mark.parametrize("layout", ["numbers", "synsets", "list"])
def test_webvision_keeps_its_first_50_classes_and_finds_imagenet(tmp_path, layout):
    write_webvision(tmp_path, layout)
    config = data_config(dataset="webvision", root=str(tmp_path), size=8, second_test={"dataset": "imagenet"})
    data = examples_for(config, NoiseConfig())
    parts = data.on(Side.TRAIN), data.on(Side.TEST), data.second_test
    assert [part.given.tolist() for part in parts] == [[*range(50)] * 2, [*range(50)], [*range(50)]]
    assert (data.knows_truth(Side.TRAIN), data.inputs.shape[1:]) == (False, (8, 8, 3))


def test_webvision_takes_its_truncated_jpegs_and_declares_the_central_square(tmp_path):
    write_webvision(tmp_path)
    file = tmp_path / "google/q0000/0.jpg"
    file.write_bytes(file.read_bytes()[:-20])
    data = data_config(dataset="webvision", root=str(tmp_path), size=8, fit="crop").find_examples()
    assert data.count(Side.TRAIN) == 100
    assert "central square" in data.notes[0]
    assert "1 JPEG file(s) are cut short" in data.notes[-1]


def test_clothing1m_is_read_with_or_without_its_images_level(tmp_path):
    write_clothing1m(tmp_path)
    config = data_config(dataset="clothing1m", root=str(tmp_path), size=8)
    decoded = config.find_examples()
    assert decoded.on(Side.TEST).true.tolist() == [*range(14)]
    for folder in list((tmp_path / "images").iterdir()):
        folder.rename(tmp_path / folder.name)
    (tmp_path / "images").rmdir()
    assert config.find_examples().fingerprint == decoded.fingerprint


class Runs:
    def __reduce__(self):
        return pytest.fail, ("pickled code ran",)


def test_label_files_give_their_labels_or_name_the_misfit(tmp_path):
    true = data_config(dataset="digits").find_examples().on(Side.TRAIN).true
    noisy = np.where(np.arange(len(true)) % 4, true, (true + 1) % 10)

    def study(name, content, key=None):
        file = tmp_path / name
        file.write_text(json.dumps(content)) if name.endswith("json") else torch.save(content, file)
        noise = {"kind": "file", "rate": 0, "path": str(file), "key": key}
        return tiny_study({"noise": noise, "epochs": 1, "data.limit": None, "data.validation": 0.3})

    result = run(study("n.pt", {"clean_label": true, "worse_label": noisy}, "worst"), tmp_path / "out")
    assert result.runs["noise_realised"][0] == pytest.approx(100 * 337 / 1347)
    assert plan_study(study("n.json", noisy.tolist()), tmp_path / "out").total.new_runs == 0
    misfits = {
        "in another order": ("a.pt", {"clean_label": true[::-1].copy(), "x": noisy}, "x"),
        "which is chance": ("b.json", np.random.default_rng(0).permutation(noisy).tolist()),
        "has 5 labels, but the data has 1,347": ("c.json", [1] * 5),
        "labels from 1 to 10": ("d.json", (noisy + 1).tolist()),
        "set noise.key to one of clean_label, x": ("e.pt", {"clean_label": true, "x": noisy}),
        "holds more than arrays": ("f.pt", {"x": Runs()}, "x"),
        "a flat list": ("g.json", [[1], [2, 3]]),
    }
    for message, arguments in misfits.items():
        with pytest.raises(StudyError, match=message):
            plan_study(study(*arguments), tmp_path / "out")
