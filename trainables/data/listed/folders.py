"""A folder for each class, with optional train/, val/ and test/ levels above."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...config import InputError
from .listing import MAX_IMAGES, SPLITS, Entry, Listing, listing_of, some

# HEIC cannot be read, but such a photograph must be named and not skipped.
_IMAGE_NAME = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[pg]m|heic)$")
_MAX_DEPTH = 20


def images_below(folder: Path | str, depth: int = 0) -> Iterator[str]:
    """Relative paths, in an order that is the same on every machine. Hidden and other files are skipped."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{folder}: folders nest more than {_MAX_DEPTH} deep; is a link circular?")
    with os.scandir(folder) as scan:
        found = sorted(
            (each for each in scan if not each.name.startswith((".", "__MACOSX"))), key=lambda e: e.name
        )
    for each in found:
        if each.is_dir():
            yield from (f"{each.name}/{path}" for path in images_below(each.path, depth + 1))
        elif _IMAGE_NAME.search(each.name):
            yield each.name


def list_folder(root: Path, labels_are_true: bool) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    paths = []
    for path in images_below(root):
        paths.append(path.split("/"))
        if len(paths) > MAX_IMAGES:
            raise InputError(f"{root} has more than the limit of {MAX_IMAGES:,} images")
    # A class may be called "train", too. A split has class folders below it.
    has_splits = any(len(parts) > 2 and SPLITS.get(parts[0].lower()) == "train" for parts in paths)
    entries, strays = [], []
    for parts in paths:
        split = SPLITS.get(parts[0].lower()) if has_splits else "train"
        if split and len(parts) > 1 + has_splits:
            label = parts[has_splits]
            entries.append(Entry("/".join(parts), split, label, label if labels_are_true else None))
        else:
            strays.append("/".join(parts))
    if not entries:
        raise InputError(f"{root} has no images in class folders, such as cat/1.jpg or train/cat/1.jpg")
    notes = [f"{len(strays):,} image(s) outside the class folders are left out: {some(strays)}"] * bool(
        strays
    )
    return listing_of(root, entries, root, notes)
