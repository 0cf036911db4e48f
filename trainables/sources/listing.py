"""Which files a data set has, with their labels and splits. No image is decoded for this."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..data.examples import some

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNCLEAR_SPLIT = "val or test"
_SPLIT_WORDS = SPLITS | dict.fromkeys(["eval", "evaluation", "holdout", "heldout"], UNCLEAR_SPLIT)
FILLER_WORDS = ("set", "data", "dataset", "split", "images", "imgs", "files", "folder")


class Entry(NamedTuple):
    path: str  # relative to the listing's root, unless it is absolute
    split: str  # train, val, test or second
    label: str
    truth: str | None = None
    group: str = ""
    annotator: str = ""


@dataclass
class Listing:
    """A data set's files, and what the user should be told about them."""

    root: Path
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # warnings
    left_out: dict[str, list[str]] = field(default_factory=dict)  # paths, by reason
    serious: set[str] = field(default_factory=set)  # the reasons that deserve a warning

    def skip(self, paths: list[str], why: str, warns: bool = True) -> None:
        """Counts files as skipped. `why` reads on from a number, as in "image(s) outside the folders"."""
        if paths:
            self.left_out.setdefault(why, []).extend(paths)
        if warns:
            self.serious.add(why)

    def skip_labelled(self, labels: set[str], why: str) -> None:
        self.skip([each.path for each in self.entries if each.label in labels], why)
        self.entries = [each for each in self.entries if each.label not in labels]

    def skipped(self) -> list[str]:
        return [f"{len(paths):,} {why}: {some(paths, 3)}" for why, paths in self.left_out.items()]

    def warnings(self) -> list[str]:
        serious = [(why, paths) for why, paths in self.left_out.items() if why in self.serious]
        return [f"{len(paths):,} {why} are left out: {some(paths, 3)}" for why, paths in serious] + self.notes


def words_of(name: str) -> list[str]:
    """Returns the lower-case words of a name such as `TrainSet_2017` or `testdata`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(f"({'|'.join(_SPLIT_WORDS)})({'|'.join(FILLER_WORDS)})", r"\1 \2", spaced)
    return re.findall(r"[^\W\d_]+", spaced)


def split_in(name: str) -> str | None:
    """Returns the one split that a name such as `train_set` or `is_valid` mentions, if there is one."""
    mentioned = {_SPLIT_WORDS[word] for word in words_of(name) if word in _SPLIT_WORDS}
    return mentioned.pop() if len(mentioned) == 1 else None
