"""Folders and CSV files as people really have them give the clean data's result, or name the cause."""

import io
import os
import shutil

import numpy as np
import pytest
from image_files import (
    inputs_of,
    save,
    stripes,
    write_deep_colour,
    write_released_cases,
    write_stripes,
    write_table,
)
from PIL import Image, TiffImagePlugin
from support import data_config

from study import StudyError, load_study, plan_study
from study.jobs.encoder import encoder_key
from study.jobs.run import run_key
from trainables.config import InputError
from trainables.data.examples import SPLIT_NAMES
from trainables.sources.files.images import Shaping, read_image


def folder(root, **settings):
    return data_config(dataset="folder", root=str(root), **settings).find_examples()


def table(root, rows, header=("path", "label"), **settings):
    write_table(root / "labels.csv", rows, header)
    return data_config(dataset="csv", path=str(root / "labels.csv"), **settings).find_examples()


def sizes(data):
    return {name: data.count(side) for side, name in SPLIT_NAMES.items() if data.count(side)}


def said(data):
    return "\n".join(data.notes)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    root = tmp_path_factory.mktemp("clean")
    write_stripes(root)
    data = folder(root)
    assert (data.notes, data.skipped) == ((), ())
    return data


# The run's key, the encoder's key and the mean, as the first release computed them.
READ_RIGHTLY = {
    "plain": ("1f44609386b8e48e", "66fd300d69aad63c", 0.5149),
    "splits": ("b16d58353aced9c9", "3a0ed91773f89f95", 0.5149),
    "16 bits": ("1f44609386b8e48e", "66fd300d69aad63c", 0.5149),
    "48 bits": ("1f44609386b8e48e", "66fd300d69aad63c", 0.5149),
    "signs": ("e6469d54c59c9ec0", "bcc6c76fa7e09e47", 0.5149),
    "folds": ("e61dc1f6d591b390", "bcc6c76fa7e09e47", 0.5149),
}
MISREAD = {
    "12 bits": ("b4499c6aaff28bec", "3cdd6bdc4e529551", 0.0321),
    "litter": ("84d68426a1dc6274", "1e45125c8ae8f4f5", 0.5149),
    "zeros": ("0f08befa5f6e6ec6", "66fd300d69aad63c", 0.5149),
    "minus": ("218344ebc59c712d", "bcc6c76fa7e09e47", 0.5149),
    "flagged": ("03eddae46e5dda06", "bcc6c76fa7e09e47", 0.5149),
}


def test_data_keeps_its_released_keys_unless_it_was_misread(tmp_path):
    def facts(config, data):
        return run_key(config, data, 0), encoder_key(config, data), data.mean[0]

    cases = write_released_cases(tmp_path)
    for name, released in (READ_RIGHTLY | MISREAD).items():
        base = {
            "data": cases[name] | {"split_by": "position", "fit": "crop"},
            "pretrain": {},
            "select": {"by": "accuracy", "within": 0},
        }
        config = load_study({"name": "x", "base": base}).cells[0].config
        today = facts(config, config.data.find_examples())
        assert today == released if name in READ_RIGHTLY else today[0] != released[0], name


@pytest.mark.parametrize(
    ("extension", "convert", "white"),
    [
        ("png", lambda pixels: pixels.astype(np.uint16), 255),
        ("png", lambda pixels: (pixels * (1023 / 255)).round().astype(np.uint16), 1023),
        ("png", lambda pixels: (pixels * (4095 / 255)).round().astype(np.uint16), 4095),
        ("tif", lambda pixels: (pixels * (16383 / 255)).round().astype(np.int32), 16383),
        ("tif", lambda pixels: (pixels / 255).astype(np.float32), 1),
        ("tif", lambda pixels: pixels.astype(np.float32), 255),
    ],
)
def test_deep_images_become_their_8_bit_twins(tmp_path, clean, extension, convert, white):
    rows = write_stripes(tmp_path, extension=extension, convert=convert)
    data = folder(tmp_path)
    assert (data.fingerprint, data.pixel_range, data.notes) == (clean.fingerprint, (0, white), ())
    np.testing.assert_array_equal(
        read_image(tmp_path / rows[0][0], Shaping(8), data.pixel_range), inputs_of(clean)[0]
    )


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_12_bits_in_a_colour_png_are_read_whole(tmp_path, channels):
    expected = []
    for label, name in enumerate("ab"):
        colour = np.dstack([stripes(label, number if channels > 2 else 0) for number in range(3)])
        values = np.dstack([(colour * (4095 / 255)).round(), np.full((8, 8), 65535)])
        write_deep_colour(
            tmp_path / name / "x.png", values[..., :3] if channels == 3 else values[..., -channels:]
        )
        expected.append(colour)
    np.testing.assert_array_equal(inputs_of(folder(tmp_path)), expected)


@pytest.mark.parametrize("planar", [False, True])
def test_a_16_bit_colour_tiff_is_read_whole_or_named(tmp_path, planar):
    colour = np.dstack([stripes(0, number) for number in range(3)])
    values = (colour.transpose(2, 0, 1) if planar else colour).astype("<u2")
    strips, tags = (3 if planar else 1), TiffImagePlugin.ImageFileDirectory_v2()
    # Width, height, bits, RGB, where the strips start, channels, the strips' lengths, and the layout.
    tags.update({256: 8, 257: 8, 258: (16,) * 3, 262: 2, 273: (0, 128, 256)[:strips], 277: 3})
    tags.update({279: (384 // strips,) * strips, 284: 2 if planar else 1})
    with (tmp_path / "x.tif").open("wb") as file:
        tags.save(file)
        file.write(values.tobytes())
    if planar:
        with pytest.raises(ValueError, match="save it interleaved"):
            read_image(tmp_path / "x.tif", Shaping(8), (0, 255))
    else:
        np.testing.assert_array_equal(read_image(tmp_path / "x.tif", Shaping(8), (0, 255)), colour)


def test_one_scale_serves_the_whole_set_and_signed_values_are_not_clipped(tmp_path):
    for name, value in {"a/1": -1000, "a/2": -200, "b/1": 3000}.items():
        save(tmp_path / f"{name}.tif", np.full((8, 8), value, np.int32))
    data = folder(tmp_path)
    assert (data.pixel_range, inputs_of(data)[:, 0, 0, 0].tolist()) == ((-1000, 3000), [0, 51, 255])


def test_a_scale_that_flattens_the_images_is_named_and_can_be_set(tmp_path, clean):
    write_stripes(tmp_path, convert=lambda pixels: pixels.astype(np.uint16) + 32768)
    assert "24 image(s) are nearly flat on the scale from 0 to 65535" in said(folder(tmp_path))
    mended = folder(tmp_path, pixel_range=(32768, 32768 + 255))
    assert (mended.fingerprint, mended.notes) == (clean.fingerprint, ())


def test_mixed_depths_several_pages_and_blank_images_are_named(tmp_path, clean):
    write_stripes(tmp_path / "mixed")
    write_stripes(tmp_path / "mixed", "a", convert=lambda pixels: pixels.astype(np.uint16) * 257)
    mixed = folder(tmp_path / "mixed")
    assert mixed.fingerprint == clean.fingerprint
    assert "6 of 24 images have more than 8 bits" in said(mixed)
    page = Image.fromarray(stripes(0, 9))
    page.save(tmp_path / "mixed/b/stack.tif", save_all=True, append_images=[page])
    assert "only the first is used: b/stack.tif" in said(folder(tmp_path / "mixed"))
    write_stripes(tmp_path / "ink", convert=lambda alpha: np.dstack([np.full_like(alpha, 255), alpha]))
    assert "24 of 24 images are nearly one flat grey" in said(folder(tmp_path / "ink"))


def test_skipping_unreadable_images_leaves_no_tested_class_untrained(tmp_path):
    write_stripes(tmp_path / "train")
    write_stripes(tmp_path / "test", numbers=[7])
    for file in (tmp_path / "train/b").iterdir():
        file.write_bytes(b"")
    with pytest.raises(InputError, match="no training image of the class 'b' below"):
        folder(tmp_path, skip_unreadable=True)
    (tmp_path / "test/b/1_7.png").unlink()
    assert sizes(folder(tmp_path, skip_unreadable=True)) == {"train": 18, "test": 3}


def test_a_truncated_jpeg_is_named_and_read_on_request(tmp_path):
    write_stripes(tmp_path)
    picture = Image.fromarray(np.random.RandomState(0).randint(256, size=(64, 64), dtype=np.uint8))
    picture.save(whole := io.BytesIO(), "jpeg")
    (tmp_path / "a/!cut.jpg").write_bytes(whole.getvalue()[: len(whole.getvalue()) * 2 // 3])
    with pytest.raises(InputError, match=r"a/!cut.jpg \(truncated; data.allow_truncated"):
        folder(tmp_path)
    assert len(folder(tmp_path, skip_unreadable=True)) == 24
    data = folder(tmp_path, allow_truncated=True, size=64)
    assert "1 JPEG file(s) are cut short" in said(data)
    np.testing.assert_array_equal(inputs_of(data)[0, :16, :, 0], np.asarray(Image.open(whole))[:16])


@pytest.mark.parametrize(
    "names",
    [
        ("train_set", "val_set", "test_set"),
        ("Training Data", "Validation Data", "Testing Data"),
        ("seg_train", "seg_dev", "seg_test"),
        ("train", "valid_set", "TestImages"),
        ("trainset", "Val", "test2017"),
    ],
)
def test_splits_are_found_under_other_names(tmp_path, names):
    for name, numbers in zip(names, [range(3), [3, 4], [5]], strict=True):
        write_stripes(tmp_path / name, numbers=numbers)
    data = folder(tmp_path)
    assert (data.info.names, sizes(data)) == (tuple("abcd"), {"train": 12, "val": 8, "test": 4})


def write_tree(root, paths):
    for number, path in enumerate(paths.split()):
        save(root / path / f"{number}.png", stripes(0, number))


def test_splits_may_stand_inside_the_classes(tmp_path):
    write_tree(tmp_path, "a/train a/train a/test b/train b/test")
    data = folder(tmp_path)
    assert (data.info.names, sizes(data), data.notes) == (("a", "b"), {"train": 3, "test": 2}, ())


@pytest.mark.parametrize(
    ("paths", "classes", "warning"),
    [
        ("site1/a site1/b site2/a site2/b", "site1 site2", "all of them hold the subfolders 'a', 'b'"),
        ("train/a train/b eval/a eval/b", "a b", "2 image(s) outside the splits (name a folder train, val"),
        ("train_set/a train_set/b holdout/a", "a b", "1 image(s) outside the splits"),
        ("train test extra", "extra test train", "'test', 'train' look like splits"),
        ("a a/thumbnails b", "a b", "a/thumbnails count as ordinary images"),
        ("a a/test b", "a b", "a/test count as ordinary images"),
        ("0 00 1", "0 00 1", "'0' and '00' look alike"),
        ("sea_lion sealion cat", "cat sea_lion sealion", "'sea_lion' and 'sealion' look alike"),
        ("a b unlabeled", "a b", "1 image(s) labelled 'unlabeled'"),
        ("a b unsorted", "a b unsorted", "'unsorted' is read as a class"),
        ("car train", "car train", None),
        ("valid invalid", "invalid valid", None),
        ("train_station/x airport/y", "airport train_station", None),
        ("a/images b/images", "a b", None),
        ("null effect", "effect null", None),
    ],
)
def test_an_unclear_layout_is_named_and_a_clear_one_is_not(tmp_path, paths, classes, warning):
    write_tree(tmp_path, paths)
    data = folder(tmp_path)
    assert data.info.names == tuple(classes.split())
    assert warning in said(data) if warning else not data.notes


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("train test", "look like splits, not classes"),
        ("val/a val/b test/a test/b", "look like splits, not classes"),
        ("photos/a photos/b", "has 1, 'photos'; if the class folders are inside"),
    ],
)
def test_splits_are_never_the_classes(tmp_path, paths, message):
    write_tree(tmp_path, paths)
    with pytest.raises(InputError, match=message):
        folder(tmp_path)


def test_other_programs_litter_changes_nothing_and_is_counted(tmp_path, clean):
    write_stripes(tmp_path)
    litter = [
        *("a/@eaDir/0_0.png/SYNOPHOTO_THUMB_M.jpg", "a/.@__thumb/x.jpg", "b/.thumbnails/x.png", "c/._x.png"),
        *("$RECYCLE.BIN/S-1/x.png", "#recycle/a/x.png", "@Recycle/x.png", "__MACOSX/a/x.png", "a/folder.ico"),
        *("System Volume Information/x.png", "d/.ipynb_checkpoints/x.png", "d/AlbumArtSmall.jpg"),
    ]
    for path in litter:
        save(tmp_path / path, np.zeros((16, 16), np.uint8))
    data = folder(tmp_path)
    assert (data.fingerprint, data.notes) == (clean.fingerprint, ())
    assert data.skipped[0].startswith("12 hidden or system")


@pytest.mark.parametrize("out", ["results", ".", "a/deep/out"])
def test_our_own_output_is_never_data(tmp_path, clean, out, monkeypatch):
    monkeypatch.setenv("NOISESTUDY_CACHE", str(tmp_path / "cache"))
    write_stripes(tmp_path)
    for path in (f"{out}/studies/x/report/curves.png", "paper/curves.png", "cache/datasets/x.png"):
        save(tmp_path / path, stripes(0, 9))
    for path in (f"{out}/studies/x/study.yaml", "paper/runs.csv", "paper/table.csv"):
        (tmp_path / path).touch()
    for _ in range(2):
        data = folder(tmp_path)
        assert (data.fingerprint, data.notes) == (clean.fingerprint, ())


def test_whatever_pillow_reads_is_read_and_the_rest_is_counted(tmp_path, clean):
    rows = write_stripes(tmp_path)
    for (path, _), extension in zip(rows, [".jp2", ".tga", ".pcx", ".sgi"], strict=False):
        Image.open(tmp_path / path).save((tmp_path / path).with_suffix(extension))
        (tmp_path / path).unlink()
    (tmp_path / rows[5][0]).rename((tmp_path / rows[5][0]).with_suffix(""))
    shutil.copy(tmp_path / rows[6][0], tmp_path / "b/copy.png.bak")
    for path in ("a/1.dcm", "b/2.DCM", "c/notes.txt", "c/README"):
        (tmp_path / path).write_text("not an image")
    data = folder(tmp_path)
    assert data.fingerprint == clean.fingerprint
    counted = {each.partition(" file")[0] for each in data.skipped}
    assert counted == {"2 .dcm", "1 .bak", "1 .txt", "1 extensionless"}
    assert "a/1.dcm, b/2.DCM" in said(data)
    assert "notes.txt" not in said(data)


def test_names_in_latin_1_become_valid_text(tmp_path):
    write_stripes(tmp_path, "ab", [0])
    try:
        save(tmp_path / os.fsdecode(b"th\xe9/caf\xe9.png"), stripes(2, 0))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    shutil.copy(tmp_path / "a/0_0.png", tmp_path / os.fsdecode(b"a/\xe9.png"))
    data = folder(tmp_path)
    assert (data.info.names[2], [data.name[3]]) == (r"th\xe9", [r"th\xe9/caf\xe9.png"])
    assert rb"a/\xe9.png" in said(data).encode()


@pytest.mark.parametrize(
    ("labels", "classes", "warning"),
    [
        *[
            (f"0 1 2 {marker}", "0 1 2", "6 image(s) labelled")
            for marker in ["-1", "-1.0", "-100", "NaN", "NA", "?", "None"]
        ],
        *[
            (f"x y z {marker}", "x y z", "6 image(s) labelled")
            for marker in ["-1", "#N/A", "#REF!", "NULL", "<NA>"]
        ],
        ("x y z None", "None x y z", "'None' is read as a class"),
        ("-1 0 1 1", "-1 0 1", "'-1' is read as a class"),
        ("0 00 1 2", "0 1 2", "'0' and '00' are one number"),
        ("1 1.0 x y", "1 1.0 x y", "'1' and '1.0' look alike"),
        ("x y x;y z", "x x;y y z", "'x;y' joins several classes"),
        ("-2 -1 0 1", "-2 -1 0 1", "'-2', '-1' is read as a class"),
        ("0 1 2 255", "0 1 2 255", "'255' is read as a class"),
        ("-2 -1 1 2", "-2 -1 1 2", None),
        ("-1 1 -1 1.0", "-1 1", None),
    ],
)
def test_no_label_is_no_class(tmp_path, labels, classes, warning):
    rows = [(path, labels.split()["abcd".index(name)]) for path, name in write_stripes(tmp_path)]
    data = table(tmp_path, rows)
    assert data.info.names == tuple(classes.split())
    assert len(data) == (18 if "labelled" in (warning or "") else 24)
    assert warning in said(data) if warning else not data.notes


def test_the_user_can_say_which_labels_mean_none(tmp_path):
    rows = [(path, ["-1", "5", "9.0", ""]["abcd".index(name)]) for path, name in write_stripes(tmp_path)]
    assert table(tmp_path, rows, no_label=[9, ""]).info.names == ("-1", "5")
    kept = table(tmp_path, rows[:18], no_label=[])
    assert (kept.info.names, kept.notes) == (("-1", "5", "9"), ())


@pytest.mark.parametrize(
    ("heading", "most", "few", "split"),
    [
        ("is_valid", "False", "True", "val"),
        ("isTest", "0", "1", "test"),
        ("is_training_image", "1", "0", "test"),
        ("subset", "Train", "dev", "val"),
        ("is_valid", "True", "False", None),
        ("fold", "0", "1", None),
        ("kfold", "0", "1", None),
        ("Usage", "Training", "PublicTest", None),
        ("group", "train", "holdout", None),
    ],
)
def test_a_column_like_a_split_is_honoured_or_named(tmp_path, heading, most, few, split):
    rows = [(*row, most if n % 6 else few) for n, row in enumerate(write_stripes(tmp_path))]
    header = ("path", "label", heading)
    data = table(tmp_path, rows, header)
    assert sizes(data) == ({"train": 20, split: 4} if split else {"train": 24})
    assert f"{heading!r} {'is read as the split' if split else 'looks like a split'}" in said(data)
    declined = table(tmp_path, rows, header, split_column="none")
    assert (sizes(declined), declined.notes) == ({"train": 24}, ())
    if split:
        confirmed = table(tmp_path, rows, header, split_column=heading)
        assert (confirmed.fingerprint, confirmed.notes) == (data.fingerprint, ())
        assert confirmed.given[20:].tolist() == [0, 1, 2, 3]


def test_splits_that_show_only_in_the_paths_are_named(tmp_path):
    rows = [
        (f"{split}/{path}", label)
        for split, number in [("train", 0), ("test", 1)]
        for path, label in write_stripes(tmp_path / split, numbers=[number])
    ]
    assert "all rows are read as training images" in said(table(tmp_path, rows))


@pytest.mark.parametrize(
    "pattern",
    [
        "/data/upload/3/ab12cd34-{name}.png",
        "{name}",
        "{label}/{name}",
        "C:\\Users\\me\\{label}\\{name}.PNG",
        "https://photos.invalid/my%20set/{name}.png?signature=a/b",
        "/data/local-files/?d={label}%2F{name}.png",
    ],
)
def test_files_are_found_by_name_if_no_path_fits(tmp_path, clean, pattern):
    rows = [(pattern.format(label=label, name=path[2:-4]), label) for path, label in write_stripes(tmp_path)]
    data = table(tmp_path, rows, ("image_id", "label"))
    assert (data.fingerprint, [data.name[0]]) == (clean.fingerprint, ["a/0_0.png"])
    assert "24 image(s) were found by name" in said(data)


def test_a_name_never_leads_to_another_image(tmp_path):
    for number, path in enumerate(["a/1.png", "b/1.png", "b/2.png"]):
        save(tmp_path / path, stripes(0, number))
    assert table(tmp_path, [("/x/a/1.png", "a"), ("/x/b/1.png", "b")]).name.tolist() == [
        "a/1.png",
        "b/1.png",
    ]
    refused = {
        "several files there have its name: a/1.png, b/1.png": ["1", "2"],
        "only b/2.png has their name": ["/x/2.png", "/y/2.png"],
        r"/x/a/2.png \(missing\)": ["/x/a/2.png", "/x/b/1.png"],
        r" 2.png \(missing\)": ["a/1.png", "2.png"],
    }
    for message, paths in refused.items():
        with pytest.raises(InputError, match=message):
            table(tmp_path, zip(paths, "ab", strict=True))


def test_a_column_for_each_class_is_read_unless_a_row_has_several(tmp_path, clean):
    rows = [(path, *(float(label == name) for name in "dcba"), 30) for path, label in write_stripes(tmp_path)]
    header = ("image", *"dcba", "age")
    assert table(tmp_path, rows, header).fingerprint == clean.fingerprint
    data = table(tmp_path, [*rows, ("x.png", 0, 0, 0, 0, 30)], header)
    assert "1 image(s) with a 1 in no class's column are left out" in said(data)
    with pytest.raises(InputError, match=r"csv:26: 'd', 'a' are all 1, but multi-label"):
        table(tmp_path, [*rows, ("x.png", 1, 0, 0, 1, 30)], header)


def test_a_label_file_with_other_class_numbers_is_named_with_the_permutation(tmp_path):
    write_stripes(tmp_path / "data", numbers=range(30))
    own, random = np.repeat(np.arange(4), 30), np.random.RandomState(0)
    noisy = np.where(random.rand(120) < 0.3, random.randint(4, size=120), own)

    def warnings(labels):
        (tmp_path / "l.json").write_text(str(labels.tolist()))
        data = {"dataset": "folder", "root": str(tmp_path / "data")}
        base = {"data": data, "noise": {"kind": "file", "path": str(tmp_path / "l.json")}}
        return " ".join(plan_study({"name": "x", "base": base}, tmp_path / "out").warnings)

    assert "numbering" not in warnings(noisy)
    assert "numbering" not in warnings(np.where(own == 0, 1, own))  # a whole class moved one way is noise
    assert "data → file: 1 (b) → 3, 3 (d) → 1)" in warnings(np.array([0, 3, 2, 1])[noisy])
    with pytest.raises(StudyError, match=r"numbering.*0 \(a\) → 1, 1 \(b\) → 2, 2 \(c\) → 3, 3 \(d\) → 0"):
        warnings((noisy + 1) % 4)
    with pytest.raises(StudyError, match="seems to count from 1"):
        warnings(noisy + 1)
