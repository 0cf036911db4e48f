"""Copies a new report into its folder without overwriting or deleting anyone's own work.

`.contents.json` in that folder records a hash of each file that we wrote. A file without a matching hash
is the user's: it stays as it is, and our version is written beside it under another name.
"""

import hashlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ..errors import StudyError
from ..store.folders import Folder, Store
from .output_file import inputs_of

_CONTENTS = ".contents.json"
_BACKUP = "earlier-report"


class Contents(BaseModel):
    """What we wrote into a report's folder."""

    stamp: str | None  # identifies what the report was made from; None while it is being written
    files: list[str] | None  # None if the record is lost, so that any file of a report may be ours
    # What each file may hold and still be ours. While it is being replaced, that is the old and the new.
    hashes: dict[str, list[str]] | None = None  # None if that is not known
    beside: dict[str, str] = {}  # for each name that a user's file has taken, the name of our version


class ReportFolder:
    """The place of a report. `is_own` means the study's own report/, as against a folder of the user's."""

    def __init__(self, folder: Folder, is_own: bool, stores: Sequence[Store] = ()) -> None:
        """A file that a study in one of `stores` reads is the user's too, whoever wrote it."""
        self.folder, self._stores = folder, stores
        self._names = {name for name in folder.names() if not name.endswith("/")}
        self._contents = Contents(stamp=None, files=None, hashes=None if is_own else {})
        self._backup: Folder | None = None  # where an earlier report has just been saved
        try:
            if (record := folder.read(_CONTENTS)) is not None:
                self._contents = Contents.model_validate_json(record)
        except ValidationError:
            if not is_own:
                path = (folder / _CONTENTS).path
                raise StudyError(
                    f"{path} is not a record of a report; move it away, or choose another folder"
                ) from None

    def is_current(self, stamp: str) -> bool:
        """Returns whether the report was made from what `stamp` identifies, and still has all its files."""
        hashes = self._contents.hashes
        return hashes is not None and self._contents.stamp == stamp and hashes.keys() <= self._names

    def warnings(self) -> list[str]:
        """Returns a sentence for each file that is not where the report would have put it."""
        warnings = [
            f"{name} in {self.folder.path} was edited or is not ours, so it is kept. The report's version "
            f"is {other}. To have it under its usual name, move or delete {name} and report again."
            for name, other in self._contents.beside.items()
        ]
        if self._backup:
            warnings.append(
                f"The earlier report does not record whether its files were edited, so those that were "
                f"replaced are saved in {self._backup.path}. Delete that folder if you edited none."
            )
        return warnings

    @contextmanager
    def writing(self, stamp: str) -> Iterator[Path]:
        """Yields an empty folder on this machine. The files that are written there then become the report."""
        with tempfile.TemporaryDirectory() as staging:
            yield Path(staging)
            self._publish(Path(staging), stamp)

    def _publish(self, staging: Path, stamp: str) -> None:
        new = {file.name: _hash(file.read_bytes()) for file in sorted(staging.iterdir())}
        earlier = self._copy_aside(new) if self._contents.hashes is None else self._contents.hashes
        found = {name: self._hash_of(name) for name in earlier.keys() & self._names}
        here = Path(self.folder.path)  # no folder, if it is on S3
        inputs = set[Path]().union(*map(inputs_of, self._stores if found and here.is_dir() else ()))
        unedited = {name: each for name, each in found.items() if each in earlier[name]}
        ours = {name: each for name, each in unedited.items() if (here / name).resolve() not in inputs}

        def is_free(place: str, name: str) -> bool:
            return place in ours or self._hash_of(place) in ("", new[name])

        places = {name: next(each for each in _names_for(name) if is_free(each, name)) for name in new}
        # If the writing is cut short, the next report must know both the old files and the new as ours.
        either = {name: [each] for name, each in ours.items()}
        for name, place in places.items():
            either.setdefault(place, []).append(new[name])
        self._record(None, either, {})
        for name, place in places.items():
            self.folder.write(place, (staging / name).read_bytes())
        for name in ours.keys() - places.values():  # left over from an earlier report, they would mislead
            self.folder.remove(name)
        beside = {name: place for name, place in places.items() if place != name}
        self._record(stamp, {place: [new[name]] for name, place in places.items()}, beside)

    def _copy_aside(self, new: dict[str, str]) -> dict[str, list[str]]:
        """Saves the files of a report without hashes, which may hold edits, and returns their hashes."""
        found = {name: self._hash_of(name) for name in self._contents.files or new if name in self._names}
        if replaced := [name for name, each in found.items() if each != new.get(name)]:
            backups = (self.folder / name for name in _names_for(_BACKUP, ""))
            self._backup = next(each for each in backups if not each.names())
            for name in replaced:
                self._backup.write(name, self.folder.read(name) or b"")
        return {name: [each] for name, each in found.items()}

    def _hash_of(self, name: str) -> str:
        """Returns "" if there is no such file."""
        # On macOS and Windows a name also finds a file that is spelt in another case.
        exists = name.lower() in map(str.lower, self._names)
        content = self.folder.read(name) if exists else None
        return "" if content is None else _hash(content)

    def _record(self, stamp: str | None, hashes: dict[str, list[str]], beside: dict[str, str]) -> None:
        self._contents = Contents(stamp=stamp, files=sorted(hashes), hashes=hashes, beside=beside)
        self.folder.write(_CONTENTS, self._contents.model_dump_json(indent=1).encode())


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _names_for(name: str, mark: str = ".new") -> Iterator[str]:
    """Yields the names to try for a file: table.tex, table.new.tex, table.new-2.tex, and so on."""
    stem, suffix = Path(name).stem + mark, Path(name).suffix
    yield from (name, stem + suffix)
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))
