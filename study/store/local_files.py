"""A store's files on a disk. `s3_files` has the same methods for a bucket."""

import contextlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

import filelock

Change = Callable[[bytes | None], bytes | None]
Guard = Callable[[str], None]  # it may refuse access to this path; see `leases.work_for`

_LOCK_SECONDS = 600


class LocalFiles:
    def __init__(self, root: str) -> None:
        self._root = root
        self.guard: Guard | None = None

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return self._guarded(path).read_bytes()
        return None

    def write(self, path: str, content: bytes) -> None:
        """Writes a hidden file and renames it, so that a reader sees the old content or the new."""
        file = self._guarded(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
        try:
            partial.write_bytes(content)
            partial.replace(file)
        except BaseException:
            with contextlib.suppress(OSError):
                partial.unlink()
            raise

    def update(self, path: str, change: Change, seems_new: bool) -> bytes | None:
        Path(self._root).mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{self._root}/.updating.lock", _LOCK_SECONDS):
            self.listing(str(Path(path).parent), deep=False)  # which makes NFS drop what it had cached
            old = self.read(path)
            if (new := change(old)) is not None and new != old:
                self.write(path, new)
            return new

    def append(self, path: str, content: bytes) -> None:
        """Appends in place. That is not atomic, but a reader that holds the file open sees it grow."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with self._guarded(path).open("ab") as file:
            file.write(content)

    def remove(self, path: str) -> None:
        self._guarded(path).unlink(missing_ok=True)

    def _guarded(self, path: str) -> Path:
        if self.guard:
            self.guard(path)
        return Path(path)

    def listing(self, path: str, deep: bool) -> dict[str, int]:
        """Returns the bytes of each file below a folder, by its path relative to it.

        Without `deep` it enters no inner folder, and lists each as `NAME/`.
        """
        found: dict[str, int] = {}
        with contextlib.suppress(FileNotFoundError), os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir():
                    inner = self.listing(entry.path, deep) if deep else {"": 0}
                    found |= {f"{entry.name}/{name}": size for name, size in inner.items()}
                else:
                    with contextlib.suppress(FileNotFoundError):  # a running job has just replaced it
                        found[entry.name] = entry.stat(follow_symlinks=False).st_size
        return found
