"""Keeps each table of examples in a folder of the cache, where every process on the machine finds it."""

import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

import numpy as np
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from rich.console import Console

from ..config import refusing
from . import copies
from .examples import READ_COLUMNS, Examples, Facts, InputFile, digest_of, hash_of

_FORMAT = 5  # raise it when the same input gives another table
_KEPT_TABLES = 4  # in each folder, since several commands may be running on a node
_COPIED_BYTES = 2**30
_NUMBERS_AT_ONCE = 2**22  # bounds the memory, whatever the size of the inputs
_DAMAGE = OSError, EOFError, ValueError, zipfile.BadZipFile
_Kept = TypeVar("_Kept")


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NOISESTUDY_CACHE") or user_cache / "noisestudy").absolute()


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a file to write, which then replaces `file`. A process that has the old one mapped keeps it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{uuid.uuid4().hex}.part{file.suffix}")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def entry(kind: str, name: object) -> Path:
    """Returns the folder that `name`, a plain value, has in the cache."""
    return cache_folder() / "decoded" / f"{kind}-{hash_of(name)[:16]}"


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Holds a folder's lock, since a node's workers all start at once."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        held = lock.acquire(timeout=5)
    except Timeout:
        Console(stderr=True).print("Waiting for another command that is reading this data")
        held = lock.acquire()
    with held:
        _mark_used(folder)
        yield


def stamp_of(*files: Path | str) -> str:
    """Returns something that changes whenever one of the files does."""
    stats = [(str(file), Path(file).stat()) for file in files]
    return str([(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats])


def _mark_used(*paths: Path) -> None:
    """Sets their times to now, by which `prune` tells old entries. Many disks do not record a reading."""
    for path in paths:
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)


def _kept(file: Path, read: Callable[[Path], _Kept], write: Callable[[Path], object], most: int) -> _Kept:
    """Reads a file, which `write` makes if it is missing or cut short. Its folder keeps `most` such files."""
    _mark_used(file, file.parent)
    with suppress(*_DAMAGE):
        return read(file)
    with writing(file.parent):
        with suppress(*_DAMAGE):  # another process may have written it meanwhile
            return read(file)
        newest_first = sorted(file.parent.glob(f"*{file.suffix}"), key=lambda each: -each.stat().st_mtime_ns)
        for old in newest_first[most - 1 :]:  # a process that has one mapped keeps it
            old.unlink()
        with replacing(file) as draft:
            write(draft)
        return read(file)


def cached_array(file: Path, write: Callable[[Path], object], most: int = 1) -> np.ndarray:
    """Maps an .npy file, as `_kept` does. The map is copy-on-write, because torch refuses a read-only one."""
    return _kept(file, partial(np.load, mmap_mode="c"), write, most)


def spooled(folder: Path, batches: Iterable[np.ndarray]) -> np.ndarray:
    """Joins batches in a nameless file, so that they need not fit the memory."""
    with TemporaryFile(dir=folder) as stream:
        for batch in batches:
            stream.write(np.ascontiguousarray(batch).data)
        stream.flush()
        return np.memmap(stream, batch.dtype).reshape(-1, *batch.shape[1:])


@dataclass
class _Command:
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_shared: bool = False  # whether other processes know the token
    tables: dict[Path, Examples] = field(default_factory=dict)  # by their files


_command: _Command | None = None


@contextmanager
def one_command() -> Iterator[None]:
    """Inside this block, this process reads each data set once."""
    global _command
    outer, _command = _command, _Command()
    try:
        yield
    finally:
        _command = outer


def join_command(token: str) -> None:
    """Shares what is read with the processes on this node that give the same token."""
    global _command
    if _command is None or (_command.is_shared and _command.token != token):
        _command = _Command()
    for folder in {file.parent for file in _command.tables}:
        with suppress(OSError), writing(folder):  # it has no such file if its data has a stamp of its own
            _table_file(folder, _command.token).replace(_table_file(folder, token))
    _command.token, _command.is_shared = token, True


def command_stamp() -> str:
    """Returns a stamp for data that each command reads once on each node, and so sees every edit of."""
    return (_command or _Command()).token


def cached(name: object, stamp: str, build: Callable[[Path], Examples]) -> Examples:
    """Returns the table that `build` made for this name and stamp. It is given a folder for its files."""
    folder, known = entry("examples", (_FORMAT, copies.VERSION, name)), _command.tables if _command else {}
    if (file := _table_file(folder, stamp)) not in known or not known[file].file.is_whole():
        remedy = "Make room there, or set NOISESTUDY_CACHE to another folder"
        with refusing(f"cannot keep the data in {cache_folder()}", remedy, OSError):
            # Nothing tells a worker's node that a command has ended, so later commands clear up.
            known[file] = _kept(file, _load, lambda draft: _save(build(folder), draft), _KEPT_TABLES)
    return known[file]


def store_inputs(folder: Path, batches: Iterable[np.ndarray]) -> tuple[InputFile, np.ndarray]:
    """Writes batches of images or vectors as the folder's one file of inputs. Also returns their digests."""
    digests: list[int] = []
    with replacing(written := folder / "inputs.part") as draft, draft.open("wb") as stream:
        for batch in batches:
            rows = np.ascontiguousarray(batch, "<f4" if batch.ndim == 2 else "u1")
            digests += [digest_of(row.tobytes()) for row in rows]
            stream.write(rows.data)
    found = np.array(digests, np.uint64)
    file = InputFile(folder / f"{digest_of(found.tobytes()):016x}.inputs", (len(found), *rows.shape[1:]))
    written.replace(file.path)
    for older in set(folder.glob("*.inputs")) - {file.path}:
        older.unlink()
    return file, found


def batches_of(inputs: np.ndarray, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yields all of `inputs`, or these rows, in pieces that fit the memory."""
    step = max(1, _NUMBERS_AT_ONCE // int(np.prod(inputs.shape[1:])))
    for first in range(0, len(inputs if rows is None else rows), step):
        yield inputs[first : first + step] if rows is None else inputs[rows[first : first + step]]


def _table_file(folder: Path, stamp: str) -> Path:
    return folder / f"{hash_of(stamp)}.npz"


def _save(table: Examples, file: Path) -> None:
    columns = {name: getattr(table, name) for name in (*READ_COLUMNS, "votes")}
    texts = {"name": json.dumps(table.name.tolist()).encode(), "facts": _as_json().dump_json(table)}
    columns |= {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
    np.savez(file, **columns)


def _load(file: Path) -> Examples:
    with file.open("rb") as stream, np.load(stream) as saved:
        columns = dict(saved)
    facts = _as_json().validate_json(columns.pop("facts").tobytes())
    columns["name"] = json.loads(columns["name"].tobytes())
    table = Examples.of(**facts.facts(), **columns)
    _mark_used(facts.file.path.parent)
    # A file that mostly holds other inputs should not be loaded whole, so these are copied out of it.
    used, rows = np.unique(table.row, return_inverse=True)
    if len(used) < len(table.inputs) / 2 and len(used) * table.inputs[0].nbytes < _COPIED_BYTES:
        return replace(table, inputs=np.asarray(table.inputs)[used], row=rows)
    return table


@cache
def _as_json() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)
