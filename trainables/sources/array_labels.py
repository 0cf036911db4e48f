"""Turns the labels of an .npz file, which are numbers or names, into class numbers."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..config import InputError
from ..data.examples import some
from .classes import MAX_CLASSES, listing_of
from .listing import Entry, Remarks
from .npz import PARTS

NO_LABEL = -1
_LABEL_ARRAYS = [*(labels for _, labels in PARTS.values()), "y_true"]
_BLANK = ("y_true", "-1")


class Labels(NamedTuple):
    classes: list[str]
    numbers: dict[str, np.ndarray]  # by the array's name; NO_LABEL marks a row that is left out
    notes: list[str]


def read_labels(
    arrays: Mapping[str, np.ndarray], no_label: Collection[str] | None, titles: Mapping[str, str]
) -> Labels:
    """Returns the classes and every row's class. `titles` has any other names of the arrays, for messages."""
    titles = {name: titles.get(name, name) for name in _LABEL_ARRAYS if name in arrays}
    distinct = {name: _distinct(title, arrays[name]) for name, title in titles.items()}
    if len(distinct["y"][0]) < 2:
        raise InputError(
            f"training needs at least 2 classes, and {titles['y']} has only {distinct['y'][0][0]!r}"
        )
    # The rules are those for a CSV file's labels. They depend only on which labels occur.
    # In y_true alone, -1 is a blank even where it could be a class.
    typed = sorted(
        {label for name, (labels, _) in distinct.items() for label in labels if (name, label) != _BLANK}
    )
    entries = [Entry(label, "train", label) for label in typed]
    listing = listing_of(Path(), entries, Path("its labels"), Remarks(), no_label)
    class_of, classes = {entry.path: entry.label for entry in listing.entries}, listing.classes
    if "classes" in arrays:
        classes, meanings = _named_classes(arrays["classes"], arrays["y"], classes)
        class_of = {label: meanings[name] for label, name in class_of.items()}
    number_of = {name: number for number, name in enumerate(classes)}
    numbers, notes = {}, list(listing.remarks.notes)
    for name, (labels, places) in distinct.items():
        own = [number_of[class_of[label]] if label in class_of else NO_LABEL for label in labels]
        numbers[name] = np.array(own, np.int64)[places]
        if name != "y_true" and (count := int((numbers[name] == NO_LABEL).sum())):
            markers = some(repr(label) for label in labels if label not in class_of)
            if count == len(places):
                raise InputError(
                    f"every label in {titles[name]} is {markers}, which means no label; leave it out"
                )
            notes.append(
                f"{count:,} row(s) of {titles[name]} labelled {markers} are left out "
                "(data.no_label says which labels mean none)"
            )
    return Labels(classes, numbers, notes + _check_coverage(classes, numbers, titles))


def as_text(name: str, values: np.ndarray) -> list[str]:
    """Returns names or whole numbers as text."""
    if values.dtype.kind == "S":
        try:
            return [value.decode() for value in values.tolist()]
        except UnicodeDecodeError:
            raise InputError(f"{name} holds bytes that are not UTF-8; save it as text") from None
    if values.dtype.kind not in "Ubiuf":
        raise InputError(f"{name} holds {values.dtype}, and needs whole numbers or names")
    if values.dtype.kind == "f" and (odd := values[~np.isfinite(values) | (values != values.round())]).size:
        raise InputError(f"{name} holds {odd[0]:g}, and needs whole numbers or names")
    return [value if isinstance(value, str) else str(int(value)) for value in values.tolist()]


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


def _check_coverage(
    classes: list[str], numbers: dict[str, np.ndarray], titles: Mapping[str, str]
) -> list[str]:
    """Refuses labels that training lacks. Returns a warning for classes that no row has."""
    trained = set(np.unique(numbers["y"]).tolist()) - {NO_LABEL}
    if len(trained) < 2:
        raise InputError(f"training needs at least 2 classes, and {titles['y']} has {len(trained)}")
    if "y_true" in numbers and (numbers["y_true"][numbers["y"] != NO_LABEL] == NO_LABEL).all():
        raise InputError("y_true has no label in any row; leave it out")
    for name, each in numbers.items():
        if unseen := sorted(set(np.unique(each).tolist()) - trained - {NO_LABEL}):
            raise InputError(
                f"{titles[name]} has the label {some(repr(classes[number]) for number in unseen)}, which no "
                f"training row in {titles['y']} has; are both numbered or spelt the same way?"
            )
    idle = [repr(name) for number, name in enumerate(classes) if number not in trained]
    return [f"no row has the class {some(idle)}, which `classes` names"] if idle else []
