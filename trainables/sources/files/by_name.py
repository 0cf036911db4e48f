"""Finds the files of a CSV whose paths are another machine's, URLs, or ids without an extension."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from ...config import InputError
from ...data.examples import MAX_EXAMPLES, some
from ..listing import Entry, Remarks
from .pixels import located
from .walk import images_below


def found_by_name(root: Path, entries: list[Entry], remarks: Remarks) -> list[Entry]:
    """Returns the entries with the paths of the files below `root` that have their names.

    If any path is right as typed, nothing changes: the others are then really missing, and a file of the
    same name elsewhere would be another image.
    """
    paths = (os.path.join(root, entry.path) for entry in entries)  # noqa: PTH118
    if not root.is_dir() or any(os.path.isfile(located(path).file) for path in paths):  # noqa: PTH113
        return entries
    index, typed_as = _Index(root), dict[str, str]()
    for typed in dict.fromkeys(entry.path for entry in entries):
        files = index.matches(typed)
        if len(files) > 1:
            raise InputError(
                f"{typed} is not in {root}, and several files there have its name: {some(files)}. "
                "Point data.root at the folder with the right ones, or write the paths out"
            )
        if files and typed_as.setdefault(files[0], typed) != typed:
            raise InputError(
                f"{typed_as[files[0]]} and {typed} are not in {root}, and only {files[0]} has their name. "
                "Write the paths as they are below data.root"
            )
    found = {typed: file for file, typed in typed_as.items()}
    if found:
        typed, file = next(iter(found.items()))
        remarks.notes.append(
            f"no path leads to a file as it is written, so {len(found):,} image(s) were found by name "
            f"below data.root, such as {file} for {typed}"
        )
    return [entry._replace(path=found.get(entry.path, entry.path)) for entry in entries]


class _Index:
    """The images below a folder, by every tail of their path: `a/b.png`, `a/b`, `b.png` and `b`."""

    def __init__(self, root: Path) -> None:
        self._files: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for file in itertools.islice(images_below(root), MAX_EXAMPLES):
            *folders, name = _parts(file)
            self._folders.update(folders)
            for ending in {name, Path(name).stem}:
                for first in range(len(folders) + 1):
                    self._files["/".join([*folders[first:], ending])].append(file)

    def matches(self, typed: str) -> list[str]:
        """Returns the files that share the longest tail with a typed path."""
        decoded = unquote(typed)
        spellings = [
            typed,
            re.sub(r"\?[^/]*$", "", decoded).replace("?d=", ""),  # a URL
            unquote(typed.partition("?")[0]),  # a signed URL, whose query may hold slashes
            re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", decoded),  # Label Studio's prefix for an upload
        ]
        for parts in map(_parts, spellings):
            for first in range(len(parts)):
                if files := self._files.get("/".join(parts[first:])):
                    # If there is a folder cat, then a missing cat/1.png is not dog/1.png.
                    if first and parts[first - 1] in self._folders:
                        tail = len(parts) - first
                        return [file for file in files if file.count("/") < tail]
                    return files
        return []


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().split("/")
