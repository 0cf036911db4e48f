"""Which files a data set has, with their labels and splits. No image is opened for this."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...config import InputError

MAX_CLASSES = 10_000
MAX_IMAGES = 5_000_000
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class Entry(NamedTuple):
    path: str  # relative to the listing's root, unless it is absolute
    split: str  # train, val, test or second
    label: str
    truth: str | None = None


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: list[Entry]
    classes: list[str]
    notes: list[str] = field(default_factory=list)


def some(names: Iterable[str], most: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if listed[most:] else "")


def listing_of(root: Path, entries: list[Entry], source: Path, notes: list[str]) -> Listing:
    """Works the classes out from the labels: numbers in their order, names alphabetically."""
    typed = {name for entry in entries for name in (entry.label, entry.truth) if name is not None}
    are_numbers = all(re.fullmatch(r"[-+]?[0-9]{1,18}([.,]0{1,2})?", name) for name in typed)
    spelt = {
        name: str(int(re.split("[.,]", name)[0])) if are_numbers else unicodedata.normalize("NFC", name)
        for name in typed
    }
    classes = sorted(set(spelt.values()), key=int if are_numbers else str.casefold)
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source}: {len(classes):,} classes; the limit is {MAX_CLASSES:,}")
    spellings = Counter(map(str.casefold, classes))
    if twins := sorted(name for name in classes if spellings[name.casefold()] > 1):
        raise InputError(
            f"{source}: the labels {some(map(repr, twins))} differ only in case; spell them one way"
        )
    entries = [
        Entry(path, split, spelt[label], truth and spelt[truth]) for path, split, label, truth in entries
    ]
    trained = {entry.label for entry in entries if entry.split == "train"}
    if len(trained) < 2:
        raise InputError(f"{source}: training needs images of at least 2 classes, and has {len(trained)}")
    if unseen := [repr(name) for name in classes if name not in trained]:
        raise InputError(
            f"{source}: no training image has the label {some(unseen)}; is it spelt the same way?"
        )
    return Listing(root, entries, classes, notes)
