"""`dataset: folder`: a folder for each class, and perhaps a folder for each split."""

import itertools
import re
from collections import defaultdict
from pathlib import Path
from typing import Self

from pydantic import model_validator

from ..config import InputError
from ..data.config import Vouched
from ..data.examples import MAX_EXAMPLES, some
from .classes import listing_of
from .files.label_lists import with_listed_labels
from .files.masks import masks_among
from .files.source import ImageFiles
from .files.walk import images_below
from .listing import FILLER_WORDS, SPLITS, Entry, Listing, Remarks, split_in, words_of

_COPIES = re.compile(r"(?i)_*(thumbs?|thumbnails?|previews?|masks?|backups?|trash|cache)")

Tree = dict[str, set[str]]
"""Each folder directly below the root, with the folders directly below it. All of them hold images."""


class Folder(Vouched, ImageFiles):
    @model_validator(mode="after")
    def _has_a_root(self) -> Self:
        if not self.root:
            raise InputError("folder needs a root")
        return self

    def list_files(self) -> Listing:
        return _list_folder(self, self.files_root)


def _list_folder(config: Folder, root: Path) -> Listing:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    remarks = Remarks()
    files = list(itertools.islice(images_below(root, remarks), MAX_EXAMPLES + 1))
    if len(files) > MAX_EXAMPLES:
        raise InputError(f"{root} has more than the limit of {MAX_EXAMPLES:,} images")
    masks = masks_among(root, [path for path in files if "/" in path])
    for path in sorted(masks):
        remarks.skip(path, "mask(s) of a photograph with the same name")
    paths = [path.split("/") for path in files if path not in masks]
    splits = _split_folders(_tree(paths))
    splits_are_inside = not splits and _splits_are_inside_classes(paths)
    found, below_classes = [], {}
    for parts in paths:
        path, from_class = "/".join(parts), parts[1:] if splits else parts
        if splits and len(parts) > 1 and parts[0] not in splits:
            remarks.skip(path, "image(s) outside the splits (name a folder train, val or test to use it)")
        else:
            is_inside = splits_are_inside and len(parts) > 1
            split = SPLITS[parts[1].lower()] if is_inside else splits.get(parts[0], "train")
            found.append(Entry(path, split, from_class[0] if len(from_class) > 1 else ""))
            below_classes[path] = from_class
    listed, entries = with_listed_labels(root, found, remarks), []
    are_folders = listed == found
    trained = {each.label for each in listed if each.split == "train"}
    for each in listed:
        if not each.label or (each.label == "images" and each.label not in trained):  # as in test/images/
            remarks.skip(
                each.path, "image(s) outside the class folders" if are_folders else "unlabelled image(s)"
            )
        else:
            entries.append(each._replace(truth=each.label) if config.labels_are_true else each)
    if not entries:
        raise InputError(
            f"{root} has no images in class folders, such as cat/1.jpg or train/cat/1.jpg"
            + "".join(f"\n  skipped {each}" for each in remarks.skipped())
        )
    if are_folders and not splits_are_inside:
        _check_classes(_tree([below_classes[each.path] for each in entries]), root, remarks)
    return listing_of(root, entries, root, remarks, config.no_label, are_folders)


def _tree(paths: list[list[str]]) -> Tree:
    tree: Tree = defaultdict(set)
    for parts in paths:
        if len(parts) > 1:
            tree[parts[0]].update(parts[1:-1][:1])
    return dict(tree)


def _split_folders(tree: Tree) -> dict[str, str]:
    """Returns the split of each top folder that is one, or nothing if the top folders are the classes."""
    # A class may be called "train" too, but only a split has class folders below it.
    nested = [name for name, below in tree.items() if below]
    splits = {name: SPLITS[name.lower()] for name in tree if name.lower() in SPLITS}
    training = [name for name in nested if splits.get(name) == "train"]
    is_plainly_named = bool(training)
    if not training:
        training = [name for name in nested if split_in(name) == "train"]
        if len(training) != 1 or not all(map(split_in, nested)):
            return {}
        splits[training[0]] = "train"
    classes = set().union(*(tree[name] for name in training))
    for split in {"val", "test"} - set(splits.values()):
        fitting = [name for name in nested if split_in(name) == split and tree[name] <= classes]
        if is_plainly_named:  # beside train/, test_set/ is the test split, but test_old/ may not be
            fitting = [name for name in fitting if set(words_of(name)) <= {*SPLITS, *FILLER_WORDS}]
        if len(fitting) == 1:
            splits[fitting[0]] = split
    return splits


def _splits_are_inside_classes(paths: list[list[str]]) -> bool:
    """Returns whether the layout is cat/train/1.jpg, cat/test/2.jpg."""
    found = {SPLITS.get(parts[1].lower()) for parts in paths if len(parts) > 1}
    return "train" in found and None not in found


def _check_classes(tree: Tree, root: Path, remarks: Remarks) -> None:
    """Speaks up if the folders that were taken for classes seem to be something else."""
    like_splits = {name: split for name in tree if (split := split_in(name))}
    if len(set(like_splits.values())) > 1:
        message = (
            f"the folders {some(map(repr, like_splits))} look like splits, not classes. Name the splits "
            "train, val and test, with a folder for each class inside, or list the labels in a CSV file"
        )
        if len(like_splits) == len(tree):
            raise InputError(f"{root}: {message}")
        remarks.notes.append(message)
    shared = sorted(set.intersection(*tree.values()))
    odd = [
        f"{name}/{each}"
        for name, below in tree.items()
        for each in sorted(below)
        if _COPIES.fullmatch(each) or SPLITS.get(each.lower()) in ("val", "test")
    ]
    if len(tree) > 1 and len(shared) > 1:
        remarks.notes.append(
            f"the classes are read as {some(map(repr, tree))}, but all of them hold the subfolders "
            f"{some(map(repr, shared))}. If those are the real classes, point data.root at one of the outer "
            "folders, or name the outer folders as splits: train, val and test"
        )
    elif odd:
        remarks.notes.append(
            f"the images in {some(odd, 3)} count as ordinary images of their class. "
            "If they are copies or another split, move those folders out"
        )
