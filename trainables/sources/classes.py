"""Works out a data set's classes from its labels as they were typed, in a listing of files or in arrays."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from ..config import InputError
from ..data.examples import UNKNOWN, grouped, some
from ..data.table import whole_number
from .files.images import shown
from .listing import Listing
from .npz import PARTS, as_text

MAX_CLASSES = 10_000

# Three kinds of label that may mean "no label", from sure to doubtful.
_NO_LABEL = re.compile(
    r"(?i)#(n/a|nv|n/d|ref!|value!|div/0!|name\?|null!|num!|error!)|<na>|n/a|nan|null|\\N"
    r"|_*(un|not?[ _-]?)label(l?ed)?_*"
)
_NO_NUMBER = {"NA", "None", "?", "."}  # among names, each could be a class
_DOUBTFUL = re.compile(
    r"(?i)_*(na|none|nil|\?+|-+|-[0-9]+|unknown|unsorted|unclassified|uncategori[sz]ed|unassigned|undefined"
    r"|missing|tbd|todo|ignored?|skip(ped)?)_*"
)
_UNSEEN = re.compile(r"[\s_\u200b-\u200d\ufeff]|(?<=\w)-(?=\w)|\.$")  # what a reader of two names overlooks
_SENTINELS = {-1, -9, -99, -100, -999, -9999}
_REMEDY = " (data.no_label says which labels mean none)"


def find_classes(listing: Listing, source: Path, no_label: Collection[str] | None, are_folders: bool) -> None:
    """Leaves out the images that have no label, and gives the others their classes' names as labels."""
    markers = _unlabelled({each.label for each in listing.entries}, no_label)
    remedy = _REMEDY if no_label is None else ""
    listing.skip_labelled(markers, f"image(s) labelled {some(map(repr, sorted(markers)))}{remedy}")
    typed = {(each.split, each.label) for each in listing.entries}
    labels = {label for _, label in typed}
    # A true label such as `NaN` or `#N/A`, which is no image's given label, is unknown.
    strange = {each.truth for each in listing.entries if each.truth} - labels
    typed |= {("truth", each) for each in strange - {*(no_label or ()), *_markers(labels | strange)}}
    listing.classes, spelt = _classes(typed, source, no_label, listing.notes, are_folders)
    listing.entries = [
        each._replace(label=spelt[each.label], truth=each.truth and spelt.get(each.truth))
        for each in listing.entries
    ]


def _classes(
    typed: set[tuple[str, str]], source: Path, no_label: object, notes: list[str], are_folders: bool = False
) -> tuple[list[str], dict[str, str]]:
    """Returns the classes, numbers by value and names by letter, and the class that each label means.

    `typed` has each split with each of its labels. Two spellings of a number are one class, unless the
    labels `are_folders` that stand side by side.
    """
    numbers = {label: whole_number(label) for _, label in typed}
    folders = [(split, numbers[label]) for split, label in typed if are_folders and split != "truth"]
    if None not in numbers.values() and len(set(folders)) == len(folders):
        spelt = {label: str(number) for label, number in numbers.items()}
        classes = sorted(set(spelt.values()), key=int)
        # A spreadsheet adds ".0" by itself. A leading zero was typed by someone, and may mean something.
        if not are_folders and (twins := _twins({re.split("[.,]", label)[0] for label in spelt}, int)):
            notes.append(
                f"the labels {twins} are one number, and are read as one class. "
                "If they are two classes, give them names with letters"
            )
    else:
        spelt = {label: unicodedata.normalize("NFC", shown(label)) for label in numbers}
        classes = sorted(set(spelt.values()), key=str.casefold)
    _check(classes, {spelt[label] for split, label in typed if split == "train"}, source)
    notes += _notes_on_odd_names(classes)
    if no_label is None and (doubtful := _doubtful(classes)):
        notes.append(
            f"the label {some(map(repr, doubtful))} is read as a class. If it means that an image has no "
            "label, list it in data.no_label; if not, `no_label: []` ends this warning"
        )
    return classes, spelt


def _unlabelled(labels: set[str], no_label: Collection[str] | None) -> set[str]:
    """Returns the labels that mean none, by the setting `no_label` or else by their spelling."""
    if no_label is None:
        return _markers(labels)
    numbers = set(map(whole_number, no_label)) - {None}
    return {name for name in labels if name in no_label or whole_number(name) in numbers}


def _markers(labels: set[str]) -> set[str]:
    """Returns the labels that clearly mean "no label"."""
    markers = {name for name in labels if _NO_LABEL.fullmatch(name)}
    others = {whole_number(name) for name in labels - markers - _NO_NUMBER}
    if None not in others:
        markers |= labels & _NO_NUMBER
    # Negative numbers are classes on a scale, such as -2 to 2, -1 to 1, or -1 and 1.
    negatives = {number for number in others if number is not None and number < 0}
    if negatives <= _SENTINELS:
        sentinels = negatives - {-1} if others - negatives <= {0, 1} else negatives
        markers |= {name for name in labels if whole_number(name) in sentinels}
    # If no two classes would be left, as with "null" and "effect", then these are classes too.
    return markers if len(labels - markers) >= 2 else set()


def _doubtful(classes: list[str]) -> list[str]:
    """Returns the classes whose names could also mean "no label"."""
    if len(classes) == 2:
        return []
    found = [name for name in classes if _DOUBTFUL.fullmatch(name)]
    numbers = [number for number in map(whole_number, classes) if number is not None]
    if len(numbers) == len(classes):
        if numbers[0] < -1 and numbers[0] == -numbers[-1]:  # a scale, such as -2 to 2
            return []
        if numbers[-1] in (99, 255, 999, 9999) and numbers[-1] > 2 * numbers[-2]:
            found.append(classes[-1])
    return found


def _check(classes: list[str], trained: set[str], source: Path) -> None:
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source}: {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    spellings = Counter(map(str.casefold, classes))
    if twins := some(repr(name) for name in sorted(classes) if spellings[name.casefold()] > 1):
        raise InputError(f"{source}: the labels {twins} differ only in case; spell them one way")
    if len(trained) < 2:
        hint = f", {next(iter(trained))!r}" if trained else ""
        if trained and (source / next(iter(trained))).is_dir():
            hint += "; if the class folders are inside that one, point data.root at it"
        raise InputError(f"{source}: training needs at least 2 classes, and has {len(trained)}{hint}")
    if unseen := [repr(name) for name in classes if name not in trained]:
        raise InputError(
            f"{source}: no training example has the label {some(unseen)}; is it spelt or numbered alike?"
        )


def _twins(names: Collection[str], plain: Callable[[str], object]) -> str:
    """Lists a few of the groups of names that `plain` makes equal, if there are any."""
    groups = grouped(map(plain, sorted(names)), map(repr, sorted(names)))
    return some((" and ".join(group) for group in groups.values() if len(group) > 1), 3)


def _notes_on_odd_names(classes: list[str]) -> Iterator[str]:
    def plain(name: str) -> object:
        letters = _UNSEEN.sub("", unicodedata.normalize("NFKC", name))
        number = whole_number(letters)
        return letters.casefold() if number is None else number

    if twins := _twins(classes, plain):
        yield (
            f"the labels {twins} look alike, but are read as different classes. "
            "If they are one class, spell them one way"
        )
    known = set(classes)
    lists = {name: set(re.split(r"\s*[;|,]\s*", name)) for name in classes}
    if joined := [repr(name) for name, parts in lists.items() if len(parts) > 1 and parts <= known]:
        yield (
            f"the label {some(joined, 3)} joins several classes, and is read as a class of its own. "
            "Multi-label data is not supported; give each image one label"
        )


def numbered_labels(
    arrays: Mapping[str, np.ndarray], no_label: Collection[str] | None, titles: Mapping[str, str]
) -> tuple[list[str], dict[str, np.ndarray], list[str]]:
    """Returns the classes, each array's class numbers or UNKNOWN, and notes. `titles` are for messages."""
    splits = {labels: split for split, (_, labels) in PARTS.items()} | {"y_true": "truth"}
    titles = {name: titles.get(name, name) for name in splits if name in arrays}
    distinct = {name: _distinct(title, arrays[name]) for name, title in titles.items()}
    typed = {(splits[name], label) for name, (labels, _) in distinct.items() for label in labels}
    typed.discard(("truth", "-1"))  # there it is a blank even where it could be a class
    markers, notes = _unlabelled({label for _, label in typed}, no_label), list[str]()
    typed = {each for each in typed if each[1] not in markers}
    classes, class_of = _classes(typed, Path(", ".join(titles.values())), no_label, notes)
    if "classes" in arrays:
        classes, meanings = _named_classes(arrays["classes"], arrays["y"], classes)
        class_of = {label: meanings[name] for label, name in class_of.items()}
    numbers, number_of = {}, {name: number for number, name in enumerate(classes)}
    for name, (labels, places) in distinct.items():
        own = [number_of[class_of[label]] if label in class_of else UNKNOWN for label in labels]
        numbers[name] = np.array(own, np.int64)[places]
        count = int((numbers[name] == UNKNOWN).sum())
        blanks = some(repr(label) for label in labels if label not in class_of)
        if count == len(places):
            raise InputError(f"{titles[name]} has no label in any row, but only {blanks}; leave it out")
        if count and name != "y_true":
            notes.append(f"{count:,} row(s) of {titles[name]} labelled {blanks} are left out{_REMEDY}")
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
