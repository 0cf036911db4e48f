"""Decodes a list of files once, in parallel and resumably, into a file that every process maps."""

import hashlib
import json
import os
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from .images import read_image, reason

_CHUNK = 256


@dataclass(frozen=True)
class Pixels:
    folder: Path
    size: int
    digests: np.ndarray  # of each decoded image; 0 for one that could not be read

    def array(self) -> np.ndarray:
        # Shared and writable: torch refuses a read-only array, and a private map may not exceed the memory.
        return np.memmap(
            self.folder / "pixels", np.uint8, "r+", shape=(len(self.digests), self.size, self.size, 3)
        )

    def faults(self) -> dict[int, str]:
        """Why each unreadable image is so, by its row."""
        files = self.folder.glob("faults-*.json")
        return dict(
            sorted((int(row), why) for file in files for row, why in json.loads(file.read_bytes()).items())
        )


def located(file: str) -> tuple[str, str]:
    """The file, whose accents a Mac may have spelt another way, and a stamp that changes when it does."""
    for form in ("", "NFC", "NFD"):
        spelt = unicodedata.normalize(form, file) if form else file  # type: ignore[arg-type]
        try:
            stat = os.stat(spelt)  # noqa: PTH116
        except (OSError, ValueError):
            continue
        return spelt, f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    return file, "missing"


def decode(root: Path, paths: list[str], size: int, cache: Path) -> Pixels:
    stamp, files = hashlib.sha256(str(size).encode()), []
    for path in paths:
        file, state = located(os.path.join(root, path))  # noqa: PTH118
        files.append(file)
        stamp.update(os.fsencode(f"{file} {state}\n"))
    folder = cache / f"images-{stamp.hexdigest()[:16]}"
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            _fill(folder, files, size)
    return Pixels(folder, size, np.fromfile(folder / "digests", np.uint64))


def _fill(folder: Path, files: list[str], size: int) -> None:
    """A chunk's digests are appended after its pixels, so their count says where to go on."""
    with (folder / "digests").open("ab") as digests, (folder / "pixels").open("ab") as pixels:
        start = digests.tell() // 8 // _CHUNK * _CHUNK
        digests.truncate(8 * start)
        pixels.truncate(3 * size * size * start)

        def read(file: str) -> bytes | Exception:
            try:
                return read_image(file, size).tobytes()
            except Exception as error:  # PIL's decoders raise many kinds
                return error

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for first in track(
                range(start, len(files), _CHUNK), "Reading images", console=Console(stderr=True)
            ):
                images = list(pool.map(read, files[first : first + _CHUNK]))
                if faults := {
                    n: reason(each) for n, each in enumerate(images, first) if isinstance(each, Exception)
                }:
                    (folder / f"faults-{first}.json").write_text(json.dumps(faults))
                pixels.writelines(
                    each if isinstance(each, bytes) else bytes(3 * size * size) for each in images
                )
                pixels.flush()
                digests.writelines(
                    hashlib.sha256(each).digest()[:8] if isinstance(each, bytes) else bytes(8)
                    for each in images
                )
                digests.flush()
    (folder / "done").touch()
