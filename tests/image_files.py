"""Stand-in image files, in a user's layouts and the official ones."""

import numpy as np
from PIL import Image
from support import stand_in

NAMES = ["NA", "café", "=cmd|x", "<b>dog"]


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
