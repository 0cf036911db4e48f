"""`dataset: folder`: a folder for each class, and perhaps for each split.

Masks may lie beside the photographs, and a list of labels may say that the folders are not the classes.
"""

import csv
import itertools
import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..config import InputError, refusing
from ..data.config import Vouched
from ..data.examples import MAX_EXAMPLES, grouped, some
from .classes import find_classes
from .files.images import open_picture
from .files.source import ImageFiles
from .files.walk import NO_IMAGES, images_below
from .listing import FILLER_WORDS, SPLITS, Entry, Listing, split_in, words_of

_COPIES = re.compile(r"(?i)_*(thumbs?|thumbnails?|previews?|masks?|backups?|trash|cache)")
_MASK_MARK = re.compile(r"(?i)[ ._-]*(masks?|gt|seg(mentations?)?|labels?|ann(otations?)?)$")
_SAMPLED_MASKS = 15
_FLAT, _COLOURS = 0.9, 4  # at least this share of a mask's pixels has one of so many colours
_LIST_NAME = re.compile(r"(?i)\.(jsonl|csv|tsv|txt)$")
_LABEL_KEYS = ("label", "labels", "class", "category", "target")
_MOST_FILES, _MOST_BYTES = 50, 2**24
_TELLING = 0.25  # how far from chance to certainty class folders must bring a guess at the listed label

Tree = dict[str, set[str]]
"""Each folder directly below the root, with the folders directly below it. All of them hold images."""


class Folder(Vouched, ImageFiles):
    needed_setting: ClassVar[str] = "root"

    def list_files(self) -> Listing:
        listing = Listing(root := self.files_root)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
        files = list(itertools.islice(images_below(root, listing), MAX_EXAMPLES + 1))
        if len(files) > MAX_EXAMPLES:
            raise InputError(f"{root} has more than the limit of {MAX_EXAMPLES:,} images")
        masks = _masks_among(root, [path for path in files if "/" in path])
        listing.skip(sorted(masks), "mask(s) of a photograph with the same name")
        depth = _list_by_folders([path for path in files if path not in masks], listing)
        found, listing.entries = listing.entries, _with_listed_labels(listing)
        are_folders = listing.entries == found
        trained = {each.label for each in listing.entries if each.split == "train"}
        why = "image(s) outside the class folders" if are_folders else "unlabelled image(s)"
        listing.skip_labelled({""} if "images" in trained else {"", "images"}, why)  # as in test/images/
        if not listing.entries:
            raise InputError(
                f"{root} has no images in class folders, such as cat/1.jpg or train/cat/1.jpg"
                + "".join(f"\n  skipped {each}" for each in listing.skipped())
            )
        if are_folders and depth is not None:
            _check_classes(_tree([each.path.split("/")[depth:] for each in listing.entries]), listing)
        if self.labels_are_true:
            listing.entries = [each._replace(truth=each.label) for each in listing.entries]
        find_classes(listing, root, self.no_label, are_folders)
        return listing


def _list_by_folders(files: list[str], listing: Listing) -> int | None:
    """Lists each file's split and class. Returns how deep the classes lie; None if they hold the splits."""
    paths = [path.split("/") for path in files]
    splits = _split_folders(_tree(paths))
    inner = {SPLITS.get(parts[1].lower()) for parts in paths if len(parts) > 1}
    are_inside = not splits and "train" in inner and None not in inner  # as in cat/train/1.jpg
    depth = 1 if splits else 0
    for path, parts in zip(files, paths, strict=True):
        if len(parts) == 1:
            listing.entries.append(Entry(path, "train", ""))
        elif splits and parts[0] not in splits:
            listing.skip([path], "image(s) outside the splits (name a folder train, val or test to use it)")
        else:
            split = SPLITS[parts[1].lower()] if are_inside else splits.get(parts[0], "train")
            listing.entries.append(Entry(path, split, parts[depth] if len(parts) > depth + 1 else ""))
    return None if are_inside else depth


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


def _check_classes(tree: Tree, listing: Listing) -> None:
    """Speaks up if the folders that were taken for classes seem to be something else."""
    like_splits = {name: split for name in tree if (split := split_in(name))}
    if len(set(like_splits.values())) > 1:
        message = (
            f"the folders {some(map(repr, like_splits))} look like splits, not classes. Name the splits "
            "train, val and test, with a folder for each class inside, or list the labels in a CSV file"
        )
        if len(like_splits) == len(tree):
            raise InputError(f"{listing.root}: {message}")
        listing.notes.append(message)
    shared = sorted(set.intersection(*tree.values()))
    odd = [
        f"{name}/{each}"
        for name, below in tree.items()
        for each in sorted(below)
        if _COPIES.fullmatch(each) or SPLITS.get(each.lower()) in ("val", "test")
    ]
    if len(tree) > 1 and len(shared) > 1:
        listing.notes.append(
            f"the classes are read as {some(map(repr, tree))}, but all of them hold the subfolders "
            f"{some(map(repr, shared))}. If those are the real classes, point data.root at one of the outer "
            "folders, or name the outer folders as splits: train, val and test"
        )
    elif odd:
        listing.notes.append(
            f"the images in {some(odd, 3)} count as ordinary images of their class. "
            "If they are copies or another split, move those folders out"
        )


def _masks_among(root: Path, paths: list[str]) -> set[str]:
    """Returns the files named after a photograph, as `x.png` or `x_mask.png`, that hold flat areas."""
    namesakes, kind_of = defaultdict(list), {}
    for path in paths:
        top, *folders, name = path.split("/")
        stem, dot, extension = name.rpartition(".")
        marks = "".join(match[0] for each in [*folders, stem] if (match := _MASK_MARK.search(each)))
        plain = [_MASK_MARK.sub("", each) for each in folders if not _MASK_MARK.fullmatch(each)]
        namesakes[top, *plain, _MASK_MARK.sub("", stem)].append(path)
        kind_of[path] = (marks + dot + extension).lower()
    shared = [path for files in namesakes.values() if len(files) > 1 for path in files]
    # The files of one kind are all masks or none, so a sample decides.
    kinds = grouped(map(kind_of.get, shared), shared)
    flat = {kind for kind, files in kinds.items() if _are_flat(root, files)}
    with_photos = (files for files in namesakes.values() if any(kind_of[path] not in flat for path in files))
    return {path for files in with_photos for path in files if kind_of[path] in flat}


def _are_flat(root: Path, paths: list[str]) -> bool:
    shares = []
    for path in paths[:: max(1, len(paths) // _SAMPLED_MASKS)]:
        with suppress(Exception):  # the full check names the file
            image = open_picture(root / path).rgb().point(lambda value: value // 4)  # as JPEG blurs them
            counts = sorted(count for count, _ in image.getcolors(2**18) or [])
            shares.append(sum(counts[-_COLOURS:]) / sum(counts))
    return bool(shares) and bool(np.median(shares) >= _FLAT)


def _with_listed_labels(listing: Listing) -> list[Entry]:
    """Returns the entries with the labels of Hugging Face's `metadata` files or Tiny ImageNet's list.

    An image's label is "" if it has none. Any other list that its folders say next to nothing of is refused.
    """
    root, entries = listing.root, listing.entries
    skipped = (path for why, paths in listing.left_out.items() if why.endswith(NO_IMAGES) for path in paths)
    lists = sorted(filter(_LIST_NAME.search, skipped), key=lambda path: path.count("/"))
    known = {path: found for path in lists if (found := _in_known_format(root, path))}
    listed = {image: label for found in known.values() for image, label in found.items()}
    pairs = {(each.label, listed[each.path]) for each in entries if each.path in listed}
    folders, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    if "" in folders | labels or not len(folders) == len(labels) == len(pairs):
        listing.notes.append(f"the labels in {some(known, 3)} are taken, and not their images' folders")
        covered = tuple(path[: path.rfind("/") + 1] for path in known)
        entries = [_relabelled(each, listed) if each.path.startswith(covered) else each for each in entries]
    for path in [path for path in lists if path not in known][:_MOST_FILES]:
        _check_agrees(root, path, entries)
    return entries


def _relabelled(entry: Entry, listed: dict[str, str]) -> Entry:
    split = SPLITS.get(entry.path.partition("/")[0].lower(), entry.split)
    return entry._replace(label=listed.get(entry.path, ""), split=split)


def _in_known_format(root: Path, path: str) -> dict[str, str]:
    """Returns the labels by their images' paths, or nothing for a file of another kind."""
    folder, name = path[: path.rfind("/") + 1], Path(path).name
    if name not in ("metadata.jsonl", "metadata.csv", "val_annotations.txt"):
        return {}
    with refusing(f"cannot read the labels in {root / path}", "Mend it, or move it away"):
        records = _records(root / path)
    column, folder = ("path", f"{folder}images/") if name.endswith(".txt") else ("file_name", folder)
    return {
        folder + str(each[column]).replace("\\", "/").removeprefix("./"): "" if label is None else str(label)
        for each in records
        if column in each and not isinstance(label := each.get("label", each.get("labels", [])), list | dict)
    }


def _check_agrees(root: Path, path: str, entries: list[Entry]) -> None:
    folder = path[: path.rfind("/") + 1]
    beside = [each for each in entries if each.path.startswith(folder)]
    by_name = {each.path.rpartition("/")[2]: each.label for each in beside}
    by_name |= {each.path.removeprefix(folder): each.label for each in beside}
    pairs: Counter[tuple[str, str]] = Counter()
    with suppress(OSError, ValueError, csv.Error):  # then it is no list of labels
        for record in _records(root / path, _MOST_BYTES):
            if key := next((each for each in _LABEL_KEYS if each in record), None):
                names = [str(cell).removeprefix("./") for column, cell in record.items() if column != key]
                pairs.update((by_name[name], str(record[key])) for name in names if name in by_name)
    labels = Counter(label for _, label in pairs.elements())
    if len(labels) < 2 or 2 * len(labels) > pairs.total() or 2 * pairs.total() < len(beside):
        return
    explained = sum({name: count for (name, _), count in reversed(pairs.most_common())}.values())
    if explained - (chance := max(labels.values())) < _TELLING * (pairs.total() - chance):
        raise InputError(
            f"{root / path} gives the images other labels than their folders do. To train on its labels, "
            "list them in a CSV file with the columns path, label and perhaps split, and take "
            "`dataset: csv`. If the folders are the classes, move that file away"
        )


def _records(file: Path, most_bytes: int = -1) -> list[dict[str, object]]:
    """Returns the rows by their columns' names. Without a header, those are `path` and `label`."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        lines = [line for line in stream.readlines(most_bytes) if line.strip()]
    if file.suffix.lower() == ".jsonl":
        records = [each for each in map(json.loads, lines) if isinstance(each, dict)]
    else:
        separator = next((each for each in "\t,;" if each in "".join(lines[:1])), " ")
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        is_headed = any(cell.strip().lower() in _LABEL_KEYS for row in rows[:1] for cell in row)
        header = rows.pop(0) if is_headed else ["path", "label"]
        records = [dict(zip(header, row, strict=False)) for row in rows]
    return [{key.strip().lower(): value for key, value in record.items()} for record in records]
