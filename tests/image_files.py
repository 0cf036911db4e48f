"""Stand-in image files, in a user's layouts and the official ones."""

import struct
import zlib

import numpy as np
from PIL import Image
from support import stand_in

from trainables.data.examples import Side
from trainables.data.splitting import split

NAMES = ["NA", "café", "=cmd|x", "<b>dog"]


def inputs_of(examples, side=Side.TRAIN):
    """The stored inputs of the data's own split."""
    return np.array(examples.inputs[examples.row[examples.split == side]])


def sides_of(config):
    """Each example's side in a run, by its name."""
    run = split(config.find_examples(), config)
    return dict(zip(run.name, map(Side, run.side), strict=True))


def save(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)


def write_own(root, count=120, wrong=0.0):
    """Returns (path, split, given label, true label) rows. The last sixth is for testing."""
    images, labels = stand_in(count, 8, 3, len(NAMES), 1)
    rows = []
    for number, (pixels, true) in enumerate(zip(images, labels, strict=True)):
        split = "train" if number < count * 5 // 6 else "test"
        given = (true + 1 + number % 3) % 4 if number < wrong * count else true
        rows.append((f"{split}/{NAMES[given]}/é {number:03}.png", split, NAMES[given], NAMES[true]))
        save(root / rows[-1][0], pixels)
    return rows


def _listed(root, paths, classes, seed):
    images, _ = stand_in(len(paths), 12, 3, classes, seed)
    for path, pixels in zip(paths, images, strict=True):
        save(root / path, pixels[:, :10])
    return np.arange(len(paths)) % classes


def write_lines(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))


def write_webvision(root, imagenet="numbers"):
    """52 classes, of which the last two lie outside mini-WebVision."""
    train, tests = [f"google/q{n % 52:04}/{n}.jpg" for n in range(104)], [f"val{n:06}.jpg" for n in range(52)]
    write_lines(
        root / "info/train_filelist_google.txt", map("{} {}".format, train, _listed(root, train, 52, 1))
    )
    write_lines(
        root / "info/val_filelist.txt",
        map("{} {}".format, tests, _listed(root / "val_images_256", tests, 52, 2)),
    )
    write_lines(root / "info/synsets.txt", (f"n{99 - n:08} a name, another" for n in range(52)))
    pattern = {"numbers": "val/{0}/x.JPEG", "synsets": "n{1:08}/x.JPEG", "list": "val/{1}.JPEG"}[imagenet]
    _listed(root / "imagenet", [pattern.format(n, 99 - n) for n in range(52)], 52, 3)
    if imagenet == "list":
        write_lines(root / "imagenet/imagenet_val.txt", (f"{99 - n}.JPEG {n}" for n in range(52)))


def write_clothing1m(root):
    paths = [f"images/{n % 10}/{n % 7:02}/{n},{n + 1}.jpg" for n in range(70)]
    lines = list(map("{} {}".format, paths, _listed(root, paths, 14, 1)))
    files = {"noisy_label_kv": lines[:60], "clean_label_kv": lines[50:]}
    files |= {"noisy_train_key_list": paths[:56], "clean_test_key_list": paths[56:]}
    for name, content in files.items():
        write_lines(root / f"{name}.txt", content)


def stripes(label, number, side=8):
    """A grey image with values from 100 to 163, whose stripes give its class. No two are equal."""
    rows, columns = np.indices((side, side))
    pattern = [rows, columns, rows + columns, rows // 2][label] % 2
    speckle = np.random.RandomState(1000 * label + number).randint(24, size=(side, side))
    return (100 + 40 * pattern + speckle).astype(np.uint8)


def write_stripes(root, names="abcd", numbers=range(6), extension="png", convert=lambda pixels: pixels):
    """Writes a folder for each class, and returns (path, label) rows."""
    rows = []
    for label, name in enumerate(names):
        for number in numbers:
            rows.append((f"{name}/{label}_{number}.{extension}", name))
            save(root / rows[-1][0], convert(stripes(label, number)))
    return rows


def write_table(file, rows, header=("path", "label")):
    write_lines(file, (",".join(map(str, row)) for row in [header, *rows]))


def write_deep_colour(file, values):
    """Writes uint16 (H, W, C) as a PNG, which Pillow cannot do."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_released_cases(root):
    """Writes data that the first release read rightly, and data that it misread. Returns their settings."""
    rows = write_stripes(root / "plain")
    write_stripes(root / "splits/train", ["01", "2", "10", "9"])
    write_stripes(root / "splits/Valid", ["1", "2"], [6, 7])
    write_stripes(root / "splits/test", ["1", "2"], [8, 9])
    write_stripes(root / "splits/test_old", ["01", "2"], [10])
    write_stripes(root / "16 bits", convert=lambda pixels: pixels.astype(np.uint16) * 256 + 200)
    for path, label in rows:
        values = np.dstack([stripes("abcd".index(label), int(path[4])).astype(np.uint16) * 256 + 200] * 3)
        write_deep_colour(root / "48 bits" / path, values)
    write_table(root / "plain/signs.csv", [(path, -1 if label in "ab" else 1) for path, label in rows])
    folds = [(path, label, label, n % 5) for n, (path, label) in enumerate(rows)]
    write_table(root / "plain/folds.csv", folds, ("file", "label", "truth", "fold"))

    write_stripes(root / "12 bits", convert=lambda pixels: pixels.astype(np.uint16) * 16)
    write_stripes(root / "litter")
    write_stripes(root / "litter/a/@eaDir", "xy", [7])
    write_stripes(root / "litter", numbers=[8], extension="jp2")
    write_stripes(root / "zeros", ["0", "00", "1", "2"])
    write_table(root / "plain/minus.csv", [(path, "abc".find(label)) for path, label in rows])
    flagged = [(*row, n % 6 == 0) for n, row in enumerate(rows)]
    write_table(root / "plain/flagged.csv", flagged, ("path", "label", "is_valid"))

    folders = ["plain", "splits", "16 bits", "48 bits", "12 bits", "litter", "zeros"]
    cases = {name: {"dataset": "folder", "root": str(root / name)} for name in folders}
    for name in ["signs", "folds", "minus", "flagged"]:
        cases[name] = {"dataset": "csv", "path": str(root / f"plain/{name}.csv")}
    cases["folds"]["true_label_column"] = "truth"
    return cases
