"""A correction belongs to the picture that a person saw, whatever that is called later."""

import csv
import shutil

import numpy as np
import pytest
from image_files import save, stripes, write_lines, write_stripes
from support import data_config

from trainables.config import InputError
from trainables.data.corrections import content_cells
from trainables.data.noise.config import NoiseConfig
from trainables.sources.registry import examples_for

CLASSES = ["cat", "dog", "elk"]


def read(source, file=None):
    return examples_for(data_config(**source, corrections=file and str(file)), NoiseConfig())


def review(data, decisions, file):
    """Saves decisions, by position, as the review page does."""
    cells = content_cells(data, np.array(list(decisions)))
    with file.open("w", newline="") as stream:
        rows = zip(data.name[list(decisions)], decisions.values(), cells, strict=True)
        csv.writer(stream).writerows([("path", "label", "content"), *rows])
    return file


def decisions_in(data):
    found = data.where(data.checked)
    return {
        name: [*data.class_names, "-"][label] for name, label in zip(found.name, found.decided, strict=True)
    }


def written(kind, folder, rows, random):
    """Writes (picture, label) rows under names that say nothing. Returns the source and each name's row."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    numbers = random.permutation(len(rows))
    if kind in ("arrays", "vectors"):
        x = np.stack([stripes(0, picture) for picture, _ in rows])
        x = x.reshape(len(x), -1).astype(np.float32) if kind == "vectors" else x
        np.savez(folder / "x.npz", x=x, y=[label for _, label in rows])
        return {"dataset": "arrays", "path": str(folder / "x.npz")}, {
            f"train/{n}": r for n, r in enumerate(rows)
        }
    named = {f"{row[1]}/{number:03}.png": row for number, row in zip(numbers, rows, strict=True)}
    for name, (picture, _) in named.items():
        save(folder / name, stripes(0, picture))
    if kind == "folder":
        return {"dataset": "folder", "root": str(folder)}, named
    write_lines(folder / "t.csv", ["path,label", *(f"{name},{label}" for name, (_, label) in named.items())])
    return {"dataset": "csv", "path": str(folder / "t.csv")}, named


@pytest.mark.parametrize("kind", ["folder", "csv", "arrays", "vectors"])
@pytest.mark.parametrize("seed", range(5))
def test_reordering_renaming_or_copying_moves_no_correction_to_another_picture(tmp_path, kind, seed):
    random = np.random.default_rng(seed)
    rows = [(picture, CLASSES[picture % 3]) for picture in range(18)]
    rows += [
        (int(random.integers(3)), str(random.choice(CLASSES))) for _ in range(6)
    ]  # pictures 0 to 2 have copies
    source, named = written(kind, tmp_path / "data", rows, random)
    data = read(source)
    decisions = {int(each): str(random.choice([*CLASSES, "-"])) for each in random.permutation(24)[:14]}
    file = review(data, decisions, tmp_path / "c.csv")
    assert decisions_in(read(source, file)) == {data.name[each]: label for each, label in decisions.items()}

    expected = [(named[data.name[each]], label) for each, label in decisions.items()]
    copied = [rows[each] for each in random.permutation(np.arange(3, 18))[:5]]
    expected += [each for each in expected if each[0] in copied]
    rows += [*copied, (100, "cat"), (101, "dog")]
    source, named = written(kind, tmp_path / "data", [rows[n] for n in random.permutation(len(rows))], random)
    found = [(named[name], label) for name, label in decisions_in(read(source, file)).items()]
    assert sorted(found) == sorted(expected)


@pytest.fixture
def photos(tmp_path):
    write_stripes(tmp_path / "photos", CLASSES, range(4))
    return {"dataset": "folder", "root": str(tmp_path / "photos")}


def reviewed(source, decisions, file):
    data = read(source)
    return review(data, {data.name.tolist().index(name): label for name, label in decisions.items()}, file)


def test_deleting_a_dropped_copy_never_costs_its_twin_even_under_its_name(photos, tmp_path):
    folder = tmp_path / "photos/cat"
    shutil.copy(folder / "0_1.png", folder / "twin.png")
    file = reviewed(
        photos, {"cat/0_1.png": "-", "cat/0_2.png": "-", "cat/0_3.png": "dog"}, tmp_path / "c.csv"
    )
    (folder / "0_2.png").unlink()
    (folder / "twin.png").replace(folder / "0_1.png")
    data = read(photos, file)
    assert decisions_in(data) == {"cat/0_3.png": "dog"}
    assert data.skipped == ("2 correction(s) of images that are no longer there: cat/0_1.png, cat/0_2.png",)


@pytest.mark.parametrize("label", ["-", "dog"])
def test_a_row_whose_name_has_another_picture_now_is_refused(photos, tmp_path, label):
    file = reviewed(photos, {"cat/0_1.png": label}, tmp_path / "c.csv")
    save(tmp_path / "photos/cat/0_1.png", stripes(0, 99))
    with pytest.raises(InputError, match=r"c.csv:2: .*'cat/0_1.png' is no longer in the data. Remove this"):
        read(photos, file)


def test_a_row_that_was_copied_and_given_another_path_is_refused(photos, tmp_path):
    lines = reviewed(photos, {"cat/0_1.png": "-"}, tmp_path / "c.csv").read_text().splitlines()
    write_lines(tmp_path / "c.csv", [*lines, lines[1]])
    assert decisions_in(read(photos, tmp_path / "c.csv")) == {"cat/0_1.png": "-"}
    write_lines(tmp_path / "c.csv", [*lines, lines[1].replace("0_1.png", "0_2.png")])
    with pytest.raises(InputError, match=r"c.csv:3: .* has the content of the row for 'cat/0_1.png'"):
        read(photos, tmp_path / "c.csv")


def test_a_row_follows_its_picture_to_another_size_and_class_folder(photos, tmp_path):
    file = reviewed(photos, {"cat/0_1.png": "dog"}, tmp_path / "c.csv")
    (tmp_path / "photos/cat/0_1.png").rename(tmp_path / "photos/elk/moved.png")
    assert decisions_in(read(photos | {"size": 16, "fit": "crop"}, file)) == {"elk/moved.png": "dog"}


def by_path(tmp_path, names, *lines):
    x = np.random.default_rng(0).random((len(names), 3))
    np.savez(tmp_path / "x.npz", x=x, y=["cat", "dog", *["cat"] * (len(names) - 2)], paths=names)
    write_lines(tmp_path / "c.csv", ["path,label", *lines])
    return decisions_in(read({"dataset": "arrays", "path": str(tmp_path / "x.npz")}, tmp_path / "c.csv"))


@pytest.mark.parametrize(
    ("names", "lines", "expected"),
    [
        (["cat000", "cat000 "], ['"cat000 ",dog'], {"cat000 ": "dog"}),
        (["cat000", "cat000 "], ["cat000,dog"], {"cat000": "dog"}),
        (["cat000", "b"], ["cat000  , dog "], {"cat000": "dog"}),
        (["+a", "'+a"], ["'+a,dog", "''+a,-"], {"+a": "dog", "'+a": "-"}),
        (["007", "120"], ["7,-"], {"007": "-"}),
        (["Cat/IMG_1.png", "b"], ["cat/img_1.png,-"], {"Cat/IMG_1.png": "-"}),
        (["c/IMG_1", "c/IMG_2"], ["c/img_1,-", "c/img_2,cat"], {"c/IMG_1": "-", "c/IMG_2": "cat"}),
    ],
)
def test_a_row_without_content_goes_by_its_path(tmp_path, names, lines, expected):
    assert by_path(tmp_path, names, *lines) == expected


@pytest.mark.parametrize(
    ("names", "line", "message"),
    [
        (["cat/img_1.png", "b"], "cat/IMG_1.png,-", "may be another picture"),
        (["cat/IMG_1.png", "b"], "cat/img_1.png,dog", "may be another picture"),
        (["cat/1.jpg", "b"], "cat/1.JPG,-", "may be another picture"),
        (["07", "8"], "7,-", "may be another picture"),
        (["a", " a"], " a,-", "could be 'a', ' a'"),
        (["a", "a"], "a,-", "several pictures are called 'a'"),
    ],
)
def test_a_path_that_may_be_another_picture_s_is_refused(tmp_path, names, line, message):
    with pytest.raises(InputError, match=message):
        by_path(tmp_path, names, line)
