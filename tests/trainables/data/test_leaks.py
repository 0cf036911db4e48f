"""Pictures of one thing stay on one side with no setting changed, and keys follow the examples."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import save, sides_of, stripes, write_stripes, write_table
from PIL import Image
from support import run, tiny_study

from study import StudyError, embed_study, load_study, plan_study
from study.jobs.run import run_key
from trainables.data.examples import Side
from trainables.data.splitting import split

pytestmark = pytest.mark.usefixtures("no_report")

ALL = {Side.TRAIN, Side.VALIDATION, Side.TEST}


def study_of(dataset, place, base=None, **data):
    data = {"dataset": dataset, "root" if dataset == "folder" else "path": str(place), **data}
    return tiny_study() | {"base": {"data": data, **(base or {})}}


def config_of(*source, **data):
    return load_study(study_of(*source, **data)).cells[0].config


def sides(*source, **data):
    return sides_of(config_of(*source, **data).data)


def thing(number):
    colours = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
    return Image.fromarray(colours).resize((32, 32), Image.Resampling.BICUBIC)


SHOTS = {
    "copies": lambda image: [(image, "png", {})] * 3,
    "saved again": lambda image: [(image, "jpg", {"quality": each}) for each in (95, 85, 75)],
    "brighter and shifted": lambda image: [
        (each, "png", {})
        for each in (image, image.point(lambda value: value + 8), Image.fromarray(np.roll(image, 1, 1)))
    ],
}


def write_shots(root, kind, things):
    """Returns the thing that each file shows, by the file's name."""
    random, shown = np.random.default_rng(0), {}
    for number in range(things):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        for image, extension, options in SHOTS[kind](thing(number)):
            shown[name := f"{'ab'[number % 2]}/{random.integers(2**40):x}.{extension}"] = number
            image.save(root / name, **options)
    return shown


def parted(found, shown):
    """The number of things that stand on several sides."""
    return len({(shown[name], side) for name, side in found.items()}) - len(set(shown.values()))


@pytest.mark.parametrize("kind", SHOTS)
def test_shots_of_one_thing_share_a_side_and_the_sides_keep_their_shares(tmp_path, kind):
    shown = write_shots(tmp_path, kind, 400)
    found = sides("folder", tmp_path)
    assert parted(found, shown) == 0 < parted(sides("folder", tmp_path, split_by="position"), shown)
    assert np.bincount(list(found.values())) / 1200 == pytest.approx([0.8, 0.1, 0.1], abs=0.05)


@pytest.mark.parametrize("split_by", ["content", "position"])
@pytest.mark.parametrize("dataset", ["csv", "arrays"])
def test_no_named_group_is_on_two_sides(tmp_path, dataset, split_by):
    rows, patients = write_stripes(tmp_path, numbers=range(30)), np.arange(120) % 60
    if dataset == "csv":
        source, column = tmp_path / "t.csv", {"group_column": "patient"}
        write_table(
            source, [(*row, f"p{n % 60}") for n, row in enumerate(rows)], ("path", "label", "patient")
        )
    else:
        source, column = tmp_path / "x.npz", {}
        x = [stripes(n // 30, n % 30) for n in range(120)]
        np.savez(source, x=x, y=np.arange(120) // 30, groups=patients)
    found = sides(dataset, source, split_by=split_by, **column)
    assert parted(found, dict(zip(found, patients, strict=True))) == 0 and set(found.values()) == ALL


def test_groups_that_leave_a_side_or_a_class_empty_are_refused(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(400, 8)), np.arange(400) % 40
    for groups, message in [(0 * y, "1 group.* leaves the"), (y, "leaves the class '.* without a training")]:
        np.savez(tmp_path / "x.npz", x=x, y=y, groups=groups)
        with pytest.raises(StudyError, match=message):
            plan_study(study_of("arrays", tmp_path / "x.npz"), tmp_path / "out")


def test_the_test_set_cannot_be_the_validation_set(tmp_path):
    for name, numbers in {"train": range(6), "val": [7, 8], "test": [7, 8]}.items():
        write_stripes(tmp_path / "data" / name, numbers=numbers)
    with pytest.raises(StudyError, match="would be chosen on the test set"):
        plan_study(study_of("folder", tmp_path / "data"), tmp_path / "out")


def test_that_refusal_does_not_depend_on_what_was_cached(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(60, 8)), np.arange(60) % 2
    np.savez(
        file := tmp_path / "x.npz",
        x=x[20:],
        y=y[20:],
        x_val=x[:20],
        y_val=y[:20],
        x_test=x[:20],
        y_test=y[:20],
    )
    plan_study(study_of("arrays", file, validation=0), tmp_path / "out")
    with pytest.raises(StudyError, match="would be chosen on the test set"):
        plan_study(study_of("arrays", file), tmp_path / "out")


def test_embedded_rows_keep_their_pictures_sides(tmp_path):
    write_shots(tmp_path / "data", "saved again", 40)
    network = {"name": "convnet4", "width": 0.25}
    base = {"features": {}, "pretrain": {"epochs": 1}, "network": network, "method": "probe"}
    study = study_of("folder", tmp_path / "data", base)
    run(study, tmp_path / "out")
    file = embed_study(study, tmp_path / "x.npz", tmp_path / "out", quiet=True)
    assert sides("arrays", file) == sides("folder", tmp_path / "data", base)


def test_repeated_vectors_bring_advice_only_where_it_helps(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 8))
    np.savez(file := tmp_path / "x.npz", x=[*x, *x[:10]], y=np.arange(110) % 2)
    for split_by, is_advised in {"content": False, "position": True}.items():
        warnings = plan_study(study_of("arrays", file, split_by=split_by), tmp_path / "out").warnings
        assert ("split_by: content" in " ".join(warnings)) == is_advised


@pytest.mark.parametrize("split_by", ["content", "position"])
def test_a_class_of_one_image_is_trained_on(tmp_path, split_by):
    write_stripes(tmp_path, numbers=range(30))
    for number in range(15):
        save(tmp_path / f"rare{number}/x.png", stripes(0, 100 + number))
    for split_seed in range(3):
        found = sides("folder", tmp_path, split_by=split_by, split_seed=split_seed)
        assert {side for name, side in found.items() if name.startswith("rare")} == {Side.TRAIN}
        assert set(found.values()) == ALL


def test_the_plan_names_a_class_that_the_held_out_test_side_lacks(tmp_path):
    def warnings(**arrays):
        np.savez(tmp_path / "x.npz", **arrays)
        found = plan_study(study_of("arrays", tmp_path / "x.npz"), tmp_path / "out").warnings
        return [each for each in found if "test side has no example" in each]

    x, y = np.random.default_rng(0).normal(size=(200, 8)), np.array(["ant", "bee"] * 100)
    rare = ["cat", *y[1:]]  # its one example must be trained on
    assert not warnings(x=x, y=y) and not warnings(x=x[:150], y=rare[:150], x_test=x[150:], y_test=y[150:])
    [warning] = warnings(x=x, y=rare)
    assert "of the class 'cat', so" in warning


@pytest.mark.parametrize("settings", [{}, {"annotator_column": "annotator"}, {"split_by": "position"}])
def test_a_row_for_each_annotator_is_one_example_with_the_commonest_label(tmp_path, settings):
    random = np.random.default_rng(0)
    votes = random.integers(2, size=(60, 3))
    for number in range(60):
        save(tmp_path / f"{number}.png", random.integers(256, size=(8, 8, 3), dtype=np.uint8))
    rows = [(f"{'./' * (who == 1)}{n}.png", votes[n, who], who) for who in range(3) for n in range(60)]
    write_table(tmp_path / "t.csv", rows, ("image", "label", "annotator"))
    data = config_of("csv", tmp_path / "t.csv", **settings).data.find_examples()
    assert data.given.tolist() == (votes.sum(1) > 1).tolist()


@settings(max_examples=8)
@given(st.integers(0, 2**31), st.integers(0, 3))
def test_reordering_renaming_and_copying_files_moves_no_example(tmp_path_factory, seed, split_seed):
    old, new, random = (
        tmp_path_factory.mktemp("old"),
        tmp_path_factory.mktemp("new"),
        np.random.default_rng(seed),
    )
    names = [*random.permutation(list(write_shots(old, "brighter and shifted", 30)))[:70]]
    write_table(old / "t.csv", [(name, name[0]) for name in names])
    before, origins = sides("csv", old / "t.csv", split_seed=split_seed), {}
    for name in random.permutation([*names, *random.choice(names, 20)]):
        (new / name[0]).mkdir(exist_ok=True)
        origins[renamed := f"{name[0]}/{random.integers(2**40):x}.png"] = name
        shutil.copy(old / name, new / renamed)
    write_table(new / "t.csv", [(name, name[0]) for name in origins])
    expected = {renamed: before[name] for renamed, name in origins.items()}
    assert sides("folder", new, split_seed=split_seed) == expected
    assert sides("csv", new / "t.csv", split_seed=split_seed) == expected


@pytest.fixture(scope="module")
def sixty(tmp_path_factory):
    """A folder of images, and their paths and labels."""
    return (root := tmp_path_factory.mktemp("sixty")), write_stripes(root, numbers=range(15))


@settings(max_examples=30)
@given(
    st.sampled_from(["name", "format", "label", "pixel", "group", "groups' names", "split"]),
    st.integers(0, 59),
    st.integers(0, 3),
)
def test_a_key_moves_if_and_only_if_a_side_a_label_or_a_pixel_does(sixty, edit, row, seed):
    def state():
        """The run's key, and all that the run sees."""
        write_table(root / "t.csv", [each.values() for each in rows], list(rows[0]))
        config = config_of("csv", root / "t.csv", group_column="patient", split_seed="run", size=8)
        run = split(data := config.data.find_examples(), config.data.for_seed(seed))
        seen = run.side.tolist(), run.given.tolist(), run.inputs[run.row].tobytes()
        return run_key(config, data, seed), seen

    root, written = sixty[0], enumerate(sixty[1])
    rows = [{"path": path, "label": label, "patient": n, "split": "train"} for n, (path, label) in written]
    (key_before, before), edited = state(), rows[row]
    pixels = np.array(Image.open(root / edited["path"]))
    if edit in ("name", "format", "pixel"):
        pixels[0, 0] += edit == "pixel"
        edited["path"] = "other.bmp" if edit == "format" else "other.png"
        save(root / edited["path"], pixels)
    elif edit == "groups' names":
        rows = [each | {"patient": f"{each['patient']}.0"} for each in rows]
    else:
        changes = {"label": "ab"[edited["label"] == "a"], "group": rows[row - 1]["patient"], "split": "test"}
        edited["patient" if edit == "group" else edit] = changes[edit]
    key_after, after = state()
    assert (key_after != key_before) == (after != before)
    assert edit == "group" or (after != before) == (edit in ("label", "pixel", "split"))
