"""Keeps each table of examples in a folder of the cache, where every process on the machine finds it."""

import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from rich.console import Console

from ..config import InputError
from . import copies
from .examples import READ_COLUMNS, Examples, Facts, InputFile, digest_of

_FORMAT = 5  # raise it when the same input gives another table
_KEPT_TABLES = 4  # in each folder, since several commands may be running on a node
_COPIED_BYTES = 2**30
_NUMBERS_AT_ONCE = 2**22  # bounds the memory, whatever the size of the inputs


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NOISESTUDY_CACHE") or user_cache / "noisestudy").absolute()


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a file to write, which then replaces `file`. A process that has the old one mapped keeps it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"{uuid.uuid4().hex}.part{file.suffix}")
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def entry(kind: str, name: object) -> Path:
    """Returns the folder that `name`, a plain value, has in the cache."""
    return cache_folder() / "decoded" / f"{kind}-{_short(name)}"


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
        mark_used(folder)
        yield


def mark_used(*paths: Path) -> None:
    """Sets their times to now, by which `prune` tells old entries. Many disks do not record a reading."""
    for path in paths:
        with suppress(OSError):  # the cache may be read-only
            os.utime(path)


def cached_array(file: Path, write: Callable[[Path], object], most: int = 1) -> np.ndarray:
    """Maps an .npy file, which `write` makes if it is missing or cut short. Its folder keeps `most`."""
    if (array := _mapped(file)) is None:
        with writing(file.parent):
            if (array := _mapped(file)) is None:  # another process may have written it meanwhile
                _make_room(file, most)
                with replacing(file) as partial:
                    write(partial)
                array = np.load(file, mmap_mode="c")
    return array


def _mapped(file: Path) -> np.ndarray | None:
    mark_used(file)
    with suppress(OSError, EOFError, ValueError):
        return np.load(file, mmap_mode="c")  # copy-on-write, because torch refuses a read-only array
    return None


def _make_room(file: Path, most: int) -> None:
    """Removes the files of its kind that are longest unused. A process that has one mapped keeps it."""
    newest_first = sorted(file.parent.glob(f"*{file.suffix}"), key=lambda each: -each.stat().st_mtime_ns)
    for old in newest_first[most - 1 :]:
        old.unlink()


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
    tables: dict[tuple[Path, str], Examples] = field(default_factory=dict)  # by folder and stamp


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
    for (folder, stamp), table in list(_command.tables.items()):
        if stamp == _command.token != token:
            with writing(folder):
                _save(table, folder, token)
    _command.token, _command.is_shared = token, True


def command_stamp() -> str:
    """Returns a stamp for data that each command reads once on each node, and so sees every edit of."""
    return (_command or _Command()).token


def cached(name: object, stamp: str, build: Callable[[Path], Examples]) -> Examples:
    """Returns the table that `build` made for this name and stamp. It is given a folder for its files."""
    folder, known = entry("examples", (_FORMAT, copies.VERSION, name)), _command.tables if _command else {}
    table = known.get((folder, stamp))
    if table is None or not table.file.is_whole():
        table = _load(folder, stamp)
    if table is None:
        try:
            with writing(folder):
                if (table := _load(folder, stamp)) is None:  # another process may have written it meanwhile
                    _save(table := build(folder), folder, stamp)
        except OSError as error:
            raise InputError(
                f"cannot keep the data in {cache_folder()}: {error.strerror}. "
                "Make room there, or set NOISESTUDY_CACHE to another folder"
            ) from None
    known[folder, stamp] = table
    return _compact(table)


def store_inputs(folder: Path, batches: Iterable[np.ndarray]) -> tuple[InputFile, np.ndarray]:
    """Writes batches of images or vectors as the folder's one file of inputs. Also returns their digests."""
    digests: list[int] = []
    with replacing(written := folder / "inputs.part") as partial, partial.open("wb") as stream:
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


def _compact(table: Examples) -> Examples:
    """Copies the inputs out of a file that mostly holds others, which should not be loaded with them."""
    if "compact" not in table.memo:
        used, rows = np.unique(table.row, return_inverse=True)
        is_small_part = (
            len(used) < len(table.inputs) / 2 and len(used) * table.inputs[0].nbytes < _COPIED_BYTES
        )
        copy = replace(table, inputs=np.asarray(table.inputs)[used], row=rows) if is_small_part else None
        table.memo["compact"] = copy
    return table.memo["compact"] or table


def _save(table: Examples, folder: Path, stamp: str) -> None:
    columns = {name: getattr(table, name) for name in (*READ_COLUMNS, "votes")}
    texts = {"name": json.dumps(table.name.tolist()).encode(), "facts": _as_json().dump_json(table)}
    columns |= {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}
    # Nothing tells a worker's node that a command has ended, so later commands clear up.
    _make_room(file := folder / f"{_short(stamp)}.npz", _KEPT_TABLES)
    with replacing(file) as partial:
        np.savez(partial, **columns)


def _load(folder: Path, stamp: str) -> Examples | None:
    """Returns None if the table or its inputs are missing or cut short."""
    try:
        with (folder / f"{_short(stamp)}.npz").open("rb") as stream, np.load(stream) as saved:
            columns = dict(saved)
        facts = _as_json().validate_json(columns.pop("facts").tobytes())
        columns["name"] = json.loads(columns["name"].tobytes())
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        return None
    if not facts.file.is_whole():
        return None
    mark_used(folder, facts.file.path.parent)
    return Examples.of(**facts.facts(), **columns)


@cache
def _as_json() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def _short(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
