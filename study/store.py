"""The store under `--out`: the only state that outlives a process. Every write is atomic."""

import contextlib
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
from pyarrow import fs

from .errors import StudyError

FORMAT = 1

Kind = Literal["encoders", "runs", "searches", "studies"]
SETTLED = ("done", "pruned", "diverged")  # a failed run is tried again


class Folder:
    """One encoder's, run's, search's or study's files."""

    def __init__(self, filesystem: fs.FileSystem, path: str) -> None:
        self._filesystem = filesystem
        self.path = path

    def read(self, name: str) -> bytes | None:
        try:
            with self._filesystem.open_input_file(f"{self.path}/{name}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        self._filesystem.create_dir(self.path)
        partial = f".{name}.{uuid.uuid4().hex}"
        try:
            with self._filesystem.open_output_stream(f"{self.path}/{partial}", compression=None) as file:
                file.write(content)
            self._filesystem.move(f"{self.path}/{partial}", f"{self.path}/{name}")
        except BaseException:
            self.remove(partial)
            raise

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._filesystem.delete_file(f"{self.path}/{name}")

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        try:
            value = None if content is None else json.loads(content)
        except ValueError as error:
            raise StudyError(
                f"{self.path}/{name} is damaged ({error}); delete that folder to redo its work"
            ) from None
        if isinstance(value, dict) and value.get("format", FORMAT) > FORMAT:
            raise StudyError(f"{self.path}/{name} was written by a later noisestudy; upgrade to open it")
        return value

    def write_json(self, name: str, value: Any, indent: int | None = 1) -> None:
        self.write(name, json.dumps(value, indent=indent, allow_nan=False).encode())

    def result(self) -> dict[str, Any] | None:
        return self.read_json("result.json")

    def curves(self) -> list[dict[str, Any]]:
        return self.read_json("curves.json") or []


class Store:
    def __init__(self, out: str | Path) -> None:
        if "://" in str(out):
            raise StudyError(f"{out}: only a folder on this machine can hold results; URIs are not supported")
        self.root = Path(out).expanduser().resolve()
        self._filesystem = fs.LocalFileSystem()
        blocker = next(path for path in [self.root, *self.root.parents] if path.exists())
        if not blocker.is_dir():
            raise StudyError(f"{out} cannot hold results, because {blocker} is a file")

    def folder(self, kind: Kind, key: str) -> Folder:
        return Folder(self._filesystem, str(self.root / kind / key))

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Studies share runs and searches, so only one may write to a store at a time."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / ".lock")
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise StudyError(
                f"another study is running in {self.root}; wait for it, or choose another --out"
            ) from None
        try:
            yield
        finally:
            lock.release()
