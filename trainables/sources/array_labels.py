"""Turns the labels of an .npz file, which are numbers or names, into class numbers."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from ..config import InputError
from ..data.examples import some
from .classes import MAX_CLASSES, listing_of
from .listing import Entry, Remarks
from .npz import PARTS, as_text

NO_LABEL = -1  # of a row that is left out
_SPLITS = {labels: split for split, (_, labels) in PARTS.items()} | {"y_true": "truth"}


def read_labels(
    arrays: Mapping[str, np.ndarray], no_label: Collection[str] | None, titles: Mapping[str, str]
) -> tuple[list[str], dict[str, np.ndarray], list[str]]:
    """Returns the classes, each array's class numbers, and notes. `titles` name the arrays in messages."""
    titles = {name: titles.get(name, name) for name in _SPLITS if name in arrays}
    distinct = {name: _distinct(title, arrays[name]) for name, title in titles.items()}
    # The rules are those for a CSV file's labels. They depend only on which labels occur.
    entries = [
        Entry(label, _SPLITS[name], label)
        for name, (labels, _) in distinct.items()
        for label in labels
        if (name, label) != ("y_true", "-1")  # there it is a blank even where it could be a class
    ]
    listing = listing_of(Path(), entries, Path(", ".join(titles.values())), Remarks(), no_label)
    class_of, classes = {entry.path: entry.label for entry in listing.entries}, listing.classes
    if "classes" in arrays:
        classes, meanings = _named_classes(arrays["classes"], arrays["y"], classes)
        class_of = {label: meanings[name] for label, name in class_of.items()}
    number_of = {name: number for number, name in enumerate(classes)}
    numbers, notes = {}, list(listing.remarks.notes)
    for name, (labels, places) in distinct.items():
        own = [number_of[class_of[label]] if label in class_of else NO_LABEL for label in labels]
        numbers[name] = np.array(own, np.int64)[places]
        count = int((numbers[name] == NO_LABEL).sum())
        markers = some(repr(label) for label in labels if label not in class_of)
        if count == len(places):
            raise InputError(f"{titles[name]} has no label in any row, but only {markers}; leave it out")
        if count and name != "y_true":
            notes.append(
                f"{count:,} row(s) of {titles[name]} labelled {markers} are left out "
                "(data.no_label says which labels mean none)"
            )
    if idle := sorted(set(classes) - set(class_of.values())):
        notes.append(f"no row has the class {some(map(repr, idle))}, which `classes` names")
    return classes, numbers, notes


def _distinct(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the different labels as text, and each row's place among them."""
    if values.dtype.kind == "f" and (missing := np.flatnonzero(np.isnan(values))).size:
        raise InputError(f"{name} holds NaN in {len(missing):,} row(s), first in row {missing[0]}; drop them")
    distinct, places = np.unique(values, return_inverse=True)
    labels = [label.strip() for label in as_text(name, distinct[: MAX_CLASSES + 1])]
    if len(distinct) > MAX_CLASSES:
        raise InputError(f"{name} has {len(distinct):,} different labels; the limit is {MAX_CLASSES:,}")
    if "" in labels:
        raise InputError(f"{name} has an empty label in row {np.argmax(places == labels.index(''))}")
    return labels, places


def _named_classes(values: np.ndarray, y: np.ndarray, used: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the names in `classes`, and the one that each label in use stands for.

    Numbers count places in a list of names. In a list of numbers, such as np.unique(y), they are looked up.
    """
    if (count := len(values)) > MAX_CLASSES:
        raise InputError(f"classes has {count:,} entries; the limit is {MAX_CLASSES:,}")
    names = [unicodedata.normalize("NFC", name.strip()) for name in as_text("classes", values)]
    if twins := [repr(name) for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"classes has {some(twins)} more than once")
    by_place, by_name = {str(place): name for place, name in enumerate(names)}, {name: name for name in names}
    counts_places = values.dtype.kind in "SU" and y.dtype.kind not in "SU"
    readings = [by_place, by_name] if counts_places else [by_name, by_place]
    for reading in readings:
        if reading.keys() >= set(used):
            return names, reading
    raise InputError(
        f"the label {some(repr(label) for label in used if label not in readings[0])} is not in classes. "
        f"A label is one of its {count:,} names, or a place in it from 0 to {count - 1}"
    )
