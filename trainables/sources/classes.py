"""Works out a data set's classes from its labels as they were typed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from ..config import InputError
from ..data.examples import some
from .files.images import shown
from .listing import Entry, Listing, Remarks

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
_SENTINELS = {-1, -9, -99, -100, -999, -9999}


def listing_of(
    root: Path,
    entries: list[Entry],
    source: Path,
    remarks: Remarks,
    no_label: Collection[str] | None,
    are_folders: bool = False,
) -> Listing:
    """Leaves out the images that have no label, and orders the classes: numbers by value, names by letter.

    `no_label` is the setting of that name. Two spellings of a number are one class, unless the labels
    `are_folders` that stand side by side.
    """
    entries = _with_blank_truths(_labelled(entries, remarks, no_label), no_label)
    typed = {name for entry in entries for name in (entry.label, entry.truth) if name is not None}
    numbers = {name: number for name in typed if (number := whole_number(name)) is not None}
    if len(numbers) == len(typed) and not (are_folders and _has_twin_folders(entries, numbers)):
        spelt = {name: str(number) for name, number in numbers.items()}
        classes = sorted(set(spelt.values()), key=int)
        if not are_folders:
            _note_merged_numbers(typed, remarks)
    else:
        spelt = {name: unicodedata.normalize("NFC", shown(name)) for name in typed}
        classes = sorted(set(spelt.values()), key=str.casefold)
    entries = [
        each._replace(label=spelt[each.label], truth=each.truth and spelt[each.truth]) for each in entries
    ]
    _check(classes, entries, source)
    _note_odd_names(classes, remarks)
    if no_label is None and (doubtful := _doubtful(classes)):
        remarks.notes.append(
            f"the label {some(map(repr, doubtful))} is read as a class. If it means that an image has no "
            "label, list it in data.no_label; if not, `no_label: []` ends this warning"
        )
    return Listing(root, entries, classes, remarks)


def whole_number(name: str) -> int | None:
    """Returns the whole number that a label spells, also as a spreadsheet writes it: `2.0` or `2,00`."""
    match = re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0{1,2})?", name)
    return int(match[1]) if match else None


def _labelled(entries: list[Entry], remarks: Remarks, no_label: Collection[str] | None) -> list[Entry]:
    labels = {entry.label for entry in entries}
    if no_label is None:
        markers, remedy = _markers(labels), " (data.no_label says which labels mean none)"
    else:
        numbers = set(map(whole_number, no_label)) - {None}
        markers, remedy = {name for name in labels if name in no_label or whole_number(name) in numbers}, ""
    why = f"image(s) labelled {some(map(repr, sorted(markers)))}{remedy}"
    for entry in entries:
        if entry.label in markers:
            remarks.skip(entry.path, why)
    return [entry for entry in entries if entry.label not in markers]


def _with_blank_truths(entries: list[Entry], no_label: Collection[str] | None) -> list[Entry]:
    """Reads a true label such as `NaN` or `#N/A`, which is no image's given label, as unknown."""
    labels = {entry.label for entry in entries}
    strange = {entry.truth for entry in entries if entry.truth} - labels
    blank = strange & {*(no_label or ()), *_markers(labels | strange)}
    return [entry._replace(truth=None) if entry.truth in blank else entry for entry in entries]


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


def _has_twin_folders(entries: list[Entry], numbers: dict[str, int]) -> bool:
    folders = {(entry.split, entry.label) for entry in entries}
    return len({(split, numbers[label]) for split, label in folders}) < len(folders)


def _check(classes: list[str], entries: list[Entry], source: Path) -> None:
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source}: {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    spellings = Counter(map(str.casefold, classes))
    if twins := sorted(name for name in classes if spellings[name.casefold()] > 1):
        raise InputError(
            f"{source}: the labels {some(map(repr, twins))} differ only in case; spell them one way"
        )
    trained = {entry.label for entry in entries if entry.split == "train"}
    if len(trained) < 2:
        hint = f", {next(iter(trained))!r}" if trained else ""
        if trained and (source / next(iter(trained))).is_dir():
            hint += "; if the class folders are inside that one, point data.root at it"
        raise InputError(f"{source}: training needs at least 2 classes, and has {len(trained)}{hint}")
    if unseen := [repr(name) for name in classes if name not in trained]:
        raise InputError(
            f"{source}: no training example has the label {some(unseen)}; is it spelt or numbered alike?"
        )


def _twins(names: Collection[str], plain: Callable[[str], object]) -> list[str]:
    """Returns the groups of names that `plain` makes equal, as text."""
    groups = defaultdict(list)
    for name in sorted(names):
        groups[plain(name)].append(repr(name))
    return [" and ".join(group) for group in groups.values() if len(group) > 1]


def _note_merged_numbers(typed: set[str], remarks: Remarks) -> None:
    # A spreadsheet adds ".0" by itself. A leading zero was typed by someone, and may mean something.
    if twins := _twins({re.split("[.,]", name)[0] for name in typed}, int):
        remarks.notes.append(
            f"the labels {some(twins, 3)} are one number, and are read as one class. "
            "If they are two classes, give them names with letters"
        )


def _note_odd_names(classes: list[str], remarks: Remarks) -> None:
    def plain(name: str) -> object:
        letters = re.sub(
            r"[\s_\u200b-\u200d\ufeff]|(?<=\w)-(?=\w)|\.$", "", unicodedata.normalize("NFKC", name)
        )
        number = whole_number(letters)
        return letters.casefold() if number is None else number

    if twins := _twins(classes, plain):
        remarks.notes.append(
            f"the labels {some(twins, 3)} look alike, but are read as different classes. "
            "If they are one class, spell them one way"
        )
    known = set(classes)
    lists = {name: set(re.split(r"\s*[;|,]\s*", name)) for name in classes}
    if joined := [repr(name) for name, parts in lists.items() if len(parts) > 1 and parts <= known]:
        remarks.notes.append(
            f"the label {some(joined, 3)} joins several classes, and is read as a class of its own. "
            "Multi-label data is not supported; give each image one label"
        )
