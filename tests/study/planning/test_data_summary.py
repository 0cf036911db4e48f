"""What `plan` and `run` say of the data that they read."""

import numpy as np
from image_files import save, write_stripes

from study import plan_study


def summary(out, data, **more):
    blocks = plan_study({"name": "x", "base": {"data": data}, **more}, out).data
    return [[" ".join(line.split()) for line in block.splitlines()] for block in blocks]


def test_it_gives_the_counts_the_sizes_the_range_and_what_was_skipped(tmp_path):
    root = tmp_path / "data"
    for split, numbers in {"train": range(3), "val": [3, 4], "test": [5]}.items():
        write_stripes(
            root / split, ["cat", "dog\n"], numbers, convert=lambda each: each.astype(np.uint16) * 16
        )
    save(root / "train/cat/wide.png", np.zeros((10, 30), np.uint8))
    (root / "train/cat/notes.txt").touch()
    assert summary(tmp_path, {"dataset": "folder", "root": str(root)}, axes={"method": ["ce", "elr"]}) == [
        [
            f"Data: folder {root}, 13 images in 2 classes",
            "class train validation test",
            "cat 4 2 1",
            r"'dog\n' 3 2 1",
            "(all) 7 4 2",
            "Image sizes: found 8x8 to 30x10, stored as 8x8 RGB (the whole picture)",
            "Pixel range: 0 to 162 of 255; "
            "images of more than 8 bits are scaled from 0 (black) to 4095 (white)",
            "Kept on one side: 0 copies and 0 near copies",
            "Skipped: 1 .txt file(s) that cannot be read as images: train/cat/notes.txt",
        ]
    ]


def test_a_built_in_set_is_described_once_whatever_its_noise(tmp_path):
    (lines,) = summary(tmp_path, "digits", axes={"noise.corruption": [0, 0.5]})
    assert lines[:2] == ["Data: digits, 1,797 images in 10 classes", "class train validation (held out) test"]
    assert lines[-3:-1] == ["(all) 1,212 135 450", "Image sizes: found 8x8, stored as 8x8 grey"]


def test_a_thousand_classes_take_a_few_lines(tmp_path):
    labels = np.array([*range(1000), *[777] * 50])
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(len(labels), 16)), y=labels)
    (lines,) = summary(tmp_path, {"dataset": "arrays", "path": str(tmp_path / "x.npz")})
    assert len(lines) == 16
    assert (lines[2].split()[0], lines[7].split()[:2]) == ("777", ["(990", "more)"])
