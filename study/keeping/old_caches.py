"""Finds and removes decoded images and copied features that nothing has read for a long time.

All stores on a machine share the cache, so only age can tell what is unused. Everything here is made again
when it is next needed. Downloads are not, and are never touched.
"""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path

import filelock

from trainables.data.cache import cache_folder

_PLACES = {
    "decoded": r"\w+-[0-9a-f]{16}",
    "decoded/arrays": r"[0-9a-f]{16}|[0-9a-f]{16,64}\.npy",
    "decoded/plugins": r"[0-9a-f]{16}",
    "decoded/listings": r"[0-9a-f]{16}",
    "features": r"[0-9a-f]{16}",
}
_OUR_FILE = re.compile(
    r"lock|done|digests|pixels|summary\.json|unreadable\.txt|[\w.-]+\.(npy|npz|index|pixels|thumbnails|inputs|part)"
)
_DAY = 86_400


@dataclass(frozen=True)
class OldCache:
    """A folder or a file of the cache."""

    path: Path
    size: int
    days: int  # since it was last used


def old_caches(days: int) -> list[OldCache]:
    """Returns the entries of the cache that have not been used for so many days."""
    found = []
    for place, pattern in _PLACES.items():
        for path in sorted((cache_folder() / place).glob("*")):
            if re.fullmatch(pattern, path.name) and (entry := _looked_at(path)) and entry.days >= days:
                found.append(entry)
    return found


def remove_cache(entry: OldCache) -> bool:
    """Returns whether the entry was removed. It stays if it was used since, or is being written."""
    latest = _looked_at(entry.path)
    if latest is None or latest.days < entry.days:
        return False
    if entry.path.is_file():
        entry.path.unlink()
        return True
    try:
        with filelock.FileLock(entry.path / "lock", timeout=0):
            # These say that the others are whole, so they go first.
            promises = ("summary.json", "done", "digests", ".index")
            for file in sorted(entry.path.iterdir(), key=lambda each: not each.name.endswith(promises)):
                if file.name != "lock":
                    file.unlink()
            (entry.path / "lock").unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    with contextlib.suppress(OSError):  # a study has just begun to fill it again
        entry.path.rmdir()
    return True


def _looked_at(path: Path) -> OldCache | None:
    """Returns None if the entry has gone, or holds anything that we do not write."""
    try:
        files = list(path.iterdir()) if path.is_dir() else [path]
        if path.is_symlink() or not all(each.is_file() and _OUR_FILE.fullmatch(each.name) for each in files):
            return None
        stats = [file.lstat() for file in files]
        used = max([path.stat().st_mtime, *(max(each.st_mtime, each.st_atime) for each in stats)])
    except OSError:
        return None
    return OldCache(path, sum(each.st_size for each in stats), int((time.time() - used) // _DAY))
