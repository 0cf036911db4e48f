"""Notes which of the user's files a plug-in reads. Python does not see what compiled code opens."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

# The system's files, code, and hidden folders, in which libraries keep their caches and tokens.
_NOT_THE_USERS = re.compile(r"^/(dev|proc|sys|etc|usr/share)/|/\.\w|\.(py|pyc|lock)$")
_watchers: list[list[tuple[str, int]]] = []  # each holds the paths that were opened, with their flags


@contextmanager
def watching() -> Iterator[set[str]]:
    """Gives a set that, after the block, holds the files that it read and did not write."""
    _listen()
    _watchers.append([])
    read: set[str] = set()
    try:
        yield read
    finally:
        opened = _watchers.pop()
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    paths = {path for path, _ in opened} - {path for path, flags in opened if flags & os.O_CREAT}
    own = (path for path in paths if not path.startswith(libraries) and not _NOT_THE_USERS.search(path))
    read.update(path for path in own if Path(path).is_file())


@cache
def _listen() -> None:
    sys.addaudithook(_note)  # a hook cannot be removed, so it is added once and is idle in between


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if _watchers and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
        _watchers[-1].append((os.fsdecode(arguments[0]), arguments[2]))
