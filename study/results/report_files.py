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
    files: list[str]
    # What each file may hold and still be ours. While it is being replaced, that is the old and the new.
    hashes: dict[str, list[str]] | None = None  # None if that is not known
    beside: dict[str, str] = {}  # for each name that a user's file has taken, the name of our version


class ReportFolder:
    """The place of a report. `is_own` means the study's own report/, as against a folder of the user's."""

    def __init__(self, folder: Folder, is_own: bool, stores: Sequence[Store] = ()) -> None:
        """A file that a study in one of `stores` reads is the user's too, whoever wrote it."""
        self.folder, self._stores = folder, stores
        self._names = {name for name in folder.names() if not name.endswith("/")}
        self._contents = self._read_contents(is_own)
        self._backup: Folder | None = None  # where an earlier report has just been saved

    def _read_contents(self, is_own: bool) -> Contents | None:
        """Returns None for the study's own folder if it has lost its record, so that any file may be ours."""
        content = self.folder.read(_CONTENTS)
        if content is None:
            return None if is_own else Contents(stamp=None, files=[], hashes={})
        try:
            return Contents.model_validate_json(content)
        except ValidationError:
            if is_own:
                return None
            raise StudyError(
                f"{(self.folder / _CONTENTS).path} is not a record of a report; move it away, "
                "or choose another folder"
            ) from None

    def is_current(self, stamp: str) -> bool:
        """Returns whether the report was made from what `stamp` identifies, and still has all its files."""
        contents = self._contents
        if contents is None or contents.hashes is None:
            return False
        return contents.stamp == stamp and set(contents.files) <= self._names

    def warnings(self) -> list[str]:
        """Returns a sentence for each file that is not where the report would have put it."""
        beside = self._contents.beside if self._contents else {}
        warnings = [
            f"{name} in {self.folder.path} was edited or is not ours, so it is kept. The report's version "
            f"is {other}. To have it under its usual name, move or delete {name} and report again."
            for name, other in beside.items()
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
        earlier = self._contents.hashes if self._contents else None
        if earlier is None:
            earlier = self._copy_aside(new)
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
        self._record(Contents(stamp=None, files=sorted(either), hashes=either))
        for name, place in places.items():
            self.folder.write(place, (staging / name).read_bytes())
        for name in ours.keys() - places.values():  # left over from an earlier report, they would mislead
            self.folder.remove(name)
        hashes = {place: [new[name]] for name, place in places.items()}
        beside = {name: place for name, place in places.items() if place != name}
        self._record(Contents(stamp=stamp, files=sorted(hashes), hashes=hashes, beside=beside))

    def _copy_aside(self, new: dict[str, str]) -> dict[str, list[str]]:
        """Saves the files of a report without hashes, which may hold edits, and returns their hashes."""
        listed = self._contents.files if self._contents else list(new)
        found = {name: self._hash_of(name) for name in listed if name in self._names}
        if replaced := [name for name, each in found.items() if each != new.get(name)]:
            backups = (self.folder / name for name in _numbered(_BACKUP))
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

    def _record(self, contents: Contents) -> None:
        self.folder.write(_CONTENTS, contents.model_dump_json(indent=1).encode())
        self._contents = contents


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in itertools.count(2))


def _names_for(name: str) -> Iterator[str]:
    """Yields the names to try for a file: table.tex, table.new.tex, table.new-2.tex, and so on."""
    yield name
    yield from (stem + Path(name).suffix for stem in _numbered(f"{Path(name).stem}.new"))
