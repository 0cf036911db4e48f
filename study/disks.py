"""Names the disk that is full, which the system's own error does not."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import StoreError

_NO_ROOM = {errno.ENOSPC: "is full", errno.EDQUOT: "has reached your quota"}


def explain(error: OSError, path: str | Path) -> str:
    """Returns the cause of a failed access to `path`. If its disk is full, that is the disk and its size."""
    if error.errno not in _NO_ROOM:
        return str(error)
    place = _nearest_existing(path)
    mount = next(each for each in [place, *place.parents] if each.is_mount())
    usage = shutil.disk_usage(place)
    return (
        f"the disk mounted at {mount} {_NO_ROOM[error.errno]} "
        f"({usage.free / 1e6:,.0f} MB of {usage.total / 1e6:,.0f} MB free, too little for this write)"
    )


@contextmanager
def naming_full_disks() -> Iterator[None]:
    """Turns a full disk outside the store into a StoreError that names the disk, so that no run is blamed."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        from trainables.data.cache import cache_folder  # here, because it loads torch

        movable = {cache_folder(): "NOISESTUDY_CACHE", Path(tempfile.gettempdir()): "TMPDIR"}
        if isinstance(error.filename, str | Path):
            place = Path(error.filename).absolute()
        else:  # a write to an open file names no path, so the fuller of the two folders is the likely one
            place = min(movable, key=lambda folder: shutil.disk_usage(_nearest_existing(folder)).free)
        variable = next((name for folder, name in movable.items() if place.is_relative_to(folder)), None)
        elsewhere = f", or set {variable} to a folder on another disk" if variable else ""
        raise StoreError(
            f"cannot write to {place}: {explain(error, place)}. Make room there{elsewhere}. "
            "Finished work is kept, and the same command goes on"
        ) from None


def _nearest_existing(path: str | Path) -> Path:
    path = Path(path).resolve()
    return next(each for each in [path, *path.parents] if each.exists())
