"""The cache of decoded images, through races, damage, passing errors and edits."""

import errno
import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from fake_gpu import fake_gpu
from image_files import inputs_of, save, stripes, write_stripes
from support import data_config

from study import plan_study
from trainables.config import InputError
from trainables.data import cache as commands
from trainables.data.noise.config import NoiseConfig
from trainables.data.split import Split, StreamedSplit
from trainables.sources.files import images, pixels
from trainables.sources.folder import Folder
from trainables.sources.registry import examples_for

RIGHT = np.array([np.dstack([stripes(label, number)] * 3) for label in range(4) for number in range(6)])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NOISESTUDY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pixels, "_CHUNK", 8)
    return tmp_path / "cache"


@pytest.fixture
def config(tmp_path, cache):
    write_stripes(tmp_path / "data")
    return data_config(dataset="folder", root=str(tmp_path / "data"), split_by="content")


@pytest.fixture
def reads(monkeypatch):
    """The files that are decoded. Whatever `errors` holds for a file's name is raised once in its place."""

    class Reads(list):
        errors = {}

    def read(file, *options):
        seen.append(os.path.basename(file))  # noqa: PTH119
        if error := seen.errors.pop(os.path.basename(file), None):  # noqa: PTH119
            raise error
        return images.open_picture(file, *options)

    seen = Reads()
    monkeypatch.setattr(pixels, "open_picture", read)
    return seen


def stored(config):
    return inputs_of(config.find_examples())


def test_of_two_commands_at_once_one_reads_and_both_get_whole_images(config, reads):
    together = threading.Barrier(2)

    def command(_):
        together.wait()
        return stored(config)

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(command, range(2))), [RIGHT, RIGHT])
    assert len(reads) == 24


def test_an_interrupted_reading_goes_on_where_it_stopped(config, reads):
    reads.errors["3_0.png"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        config.find_examples()
    reads.clear()
    np.testing.assert_array_equal(stored(config), RIGHT)
    assert len(reads) == 8


def test_a_passing_error_is_tried_again(config, reads):
    reads.errors["1_2.png"] = OSError(errno.EIO, "Input/output error")
    with pytest.raises(InputError, match=r"b/1_2.png \(Input/output error\)"):
        config.find_examples()
    np.testing.assert_array_equal(stored(config), RIGHT)
    assert reads[24:] == ["1_2.png"]


DAMAGE = {
    "cut": lambda file: os.truncate(file, file.stat().st_size * 2 // 3 + 1),
    "emptied": lambda file: os.truncate(file, 0),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "scrambled": lambda file: file.write_bytes(np.random.RandomState(0).bytes(file.stat().st_size)),
    "removed": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.pixels", "*.thumbnails", "*.index", "*.npy", "*.*"])
def test_a_damaged_cache_is_rebuilt(config, cache, damage, pattern):
    before = config.find_examples().fingerprint
    files = list(cache.rglob(pattern))
    assert files
    for file in files:
        DAMAGE[damage](file)
    np.testing.assert_array_equal(inputs_of(after := config.find_examples()), RIGHT)
    assert after.fingerprint == before


def test_damaged_thumbnails_hide_no_near_copy_of_a_new_file(tmp_path, cache):
    root, random = tmp_path / "data", np.random.default_rng(0)
    pictures = random.integers(256, size=(30, 8, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    for number, picture in enumerate(pictures):
        save(root / f"{number % 2}/{number}.png", picture)
    config = data_config(dataset="folder", root=str(root), split_by="content")
    config.find_examples()
    DAMAGE["zeroed"](next(cache.rglob("*.thumbnails")))
    save(root / "0/brighter.png", pictures[0].clip(max=250) + 5)
    groups = dict(zip((data := config.find_examples()).name, data.group, strict=True))
    assert groups["0/0.png"] == groups["0/brighter.png"] and len(set(groups.values())) == 30


def test_pixels_that_were_written_without_their_thumbnail_shift_no_later_row(tmp_path, cache, reads):
    def decoded():
        return pixels.decode(tmp_path, paths, images.Shaping(8), None, "reduced")

    paths = ["20.png"]
    save(tmp_path / "20.png", np.full((8, 8), 20, np.uint8))
    with decoded().file.path.open("ab") as file:
        file.write(bytes(8 * 8 * 3))
    paths.append("70.png")
    save(tmp_path / "70.png", np.full((8, 8), 70, np.uint8))
    found = decoded()
    for file in (found.file, found.thumbnails):
        assert file.mapped()[found.records["row"]].mean((1, 2, 3)).tolist() == [20, 70]
    assert reads == paths


@pytest.mark.parametrize("pattern", ["*.npz", "*.inputs"])
def test_a_built_in_set_s_cache_is_rebuilt_too(cache, pattern):
    def arrays():
        data = examples_for(data_config(dataset="digits"), NoiseConfig(corruption=0.01))
        return [inputs_of(data), data.given]

    before = arrays()
    for file in [next(files := cache.rglob(pattern)), *files]:
        DAMAGE["cut"](file)
    np.testing.assert_equal(arrays(), before)


def test_an_edit_reads_and_stores_only_what_changed(tmp_path, config, cache, reads):
    config.find_examples()
    edits = [
        lambda root: save(root / "a/new.png", stripes(0, 7)),
        lambda root: (root / "a/0_0.png").rename(root / "b/moved.png"),
        lambda root: save(root / "d/3_5.png", stripes(3, 8)),
    ]
    for edit in edits:
        edit(tmp_path / "data")
        last = stored(config)[-1, ..., 0]
    np.testing.assert_array_equal(last, stripes(3, 8))
    assert reads[24:] == ["new.png", "moved.png", "3_5.png"]
    assert sum(file.stat().st_size for file in cache.rglob("*.pixels")) == 26 * RIGHT[0].nbytes


def test_a_small_set_does_not_load_the_images_of_a_large_one_below_the_same_root(tmp_path, config):
    config.find_examples()
    (tmp_path / "data/few.csv").write_text("path,label\nd/3_5.png,x\nb/1_0.png,y\n")
    few = data_config(dataset="csv", path=str(tmp_path / "data/few.csv"))
    np.testing.assert_array_equal(stored(few), RIGHT[[23, 6]])
    assert len(few.find_examples().inputs) == 2


@pytest.fixture
def listings(monkeypatch):
    calls, list_files = [], Folder.list_files
    monkeypatch.setattr(Folder, "list_files", lambda self: calls.append(1) or list_files(self))
    return calls


def test_a_command_s_processes_share_one_listing(tmp_path, config, cache, listings):
    def in_another_process(token):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(commands, "_command", None)
            commands.join_command(token)
            return config.find_examples(), stored(config)

    with commands.one_command():
        first = config.find_examples()
        commands.join_command("one")
        save(tmp_path / "data/d/new.png", stripes(3, 9))
        second, images = in_another_process("one")
        assert len(listings) == 1
        np.testing.assert_array_equal(images, RIGHT)
        for name in ("fingerprint", "info", "mean", "notes", "survey", "has_test"):
            assert getattr(second, name) == getattr(first, name)
        assert second.name.tolist() == first.name.tolist()
        for file in cache.rglob("*.npz"):
            DAMAGE["cut"](file)
        assert len(in_another_process("one")[0]) == 25
    for token in "abcdefg":
        in_another_process(token)
    assert (len(listings), len(list(cache.rglob("*.npz")))) == (9, 4)


def test_each_call_of_a_program_lists_once_and_sees_edits(tmp_path, config, listings):
    study = {"name": "x", "base": {"data": config.model_dump()}, "axes": {"data.validation": [0.1, 0.2]}}
    assert "24 images" in plan_study(study, tmp_path / "out").data[0]
    save(tmp_path / "data/d/new.png", stripes(3, 9))
    assert "25 images" in plan_study(study, tmp_path / "out").data[0]
    assert len(listings) == 2


def test_a_gpu_evaluates_larger_batches():
    def batch_sizes(device):
        rows = torch.zeros(100, dtype=torch.long, device=device)
        split = Split(torch.zeros(1, 299, 299, 1, dtype=torch.uint8, device=device), rows, rows)
        return [len(batch) for batch in split.in_order()]

    assert batch_sizes("cpu") == [5] * 20
    with fake_gpu():
        assert batch_sizes("cuda") == [93, 7]


@pytest.mark.parametrize("takes_advice", [True, False])
def test_streamed_evaluation_reads_ahead(config, monkeypatch, takes_advice):
    part, asked = config.find_examples(), []
    split = StreamedSplit(part.inputs, torch.from_numpy(part.row), torch.from_numpy(part.labels))
    monkeypatch.setattr("trainables.data.split._CPU_PIXELS", 2 * 8 * 8)
    if takes_advice:
        fetch = split._fetch
        monkeypatch.setattr(split, "_fetch", lambda rows: asked.extend(rows) or fetch(rows))
    else:
        monkeypatch.delattr(mmap, "MADV_WILLNEED", raising=False)
    batches = split.in_order()
    first = next(batches)
    assert asked == (list(range(18)) if takes_advice else [])
    np.testing.assert_array_equal((255 * torch.cat([first, *batches])).round().permute(0, 2, 3, 1), RIGHT)
