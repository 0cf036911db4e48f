"""The store under `--out`: the only state that outlives a process. Every write is atomic."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from pyarrow import fs
from pydantic_core import from_json

from .errors import StoreError, StudyError

FORMAT = 1

Kind = Literal["encoders", "runs", "theory", "searches", "studies"]
SETTLED = ("done", "pruned", "diverged")  # a failed run is tried again


class Folder:
    """One encoder's, run's, search's or study's files."""

    def __init__(self, store: "Store", path: str) -> None:
        self._store = store
        self._filesystem = store.filesystem
        self._path = path

    @property
    def path(self) -> str:
        """As a user would type it: a path, or a URI."""
        return self._store.spelt_out(self._path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self._store, f"{self._path}/{name}")

    @contextlib.contextmanager
    def _explained(self, action: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot {action} {(self / name).path}: {error}. "
                "Finished work is kept, and once this is mended the same command goes on"
            ) from None

    def read(self, name: str) -> bytes | None:
        with (
            self._explained("read", name),
            contextlib.suppress(FileNotFoundError),
            self._filesystem.open_input_file(f"{self._path}/{name}") as file,
        ):
            return file.read()
        return None

    def write(self, name: str, content: bytes) -> None:
        partial = f".{name}.{uuid.uuid4().hex}"
        with self._explained("write", name):
            self._create()
            try:
                with self._filesystem.open_output_stream(f"{self._path}/{partial}", compression=None) as file:
                    file.write(content)
                self._filesystem.move(f"{self._path}/{partial}", f"{self._path}/{name}")
            except BaseException:
                with contextlib.suppress(StoreError):
                    self.remove(partial)
                raise

    def append(self, name: str, content: bytes) -> None:
        """On a disk this is not atomic, but a reader that holds the file open sees it grow."""
        if not self._store.is_local:
            self.write(name, (self.read(name) or b"") + content)
            return
        with self._explained("write", name):
            self._create()
            with self._filesystem.open_append_stream(f"{self._path}/{name}", compression=None) as file:
                file.write(content)

    def _create(self) -> None:
        if self._store.is_local:  # an object store has no folders
            self._filesystem.create_dir(self._path)

    def remove(self, name: str) -> None:
        with self._explained("remove", name), contextlib.suppress(FileNotFoundError):
            self._filesystem.delete_file(f"{self._path}/{name}")

    def remove_if_empty(self) -> None:
        if self._store.is_local:
            with contextlib.suppress(OSError):
                Path(self._path).rmdir()

    def files(self) -> list[str]:
        """The paths of all files below, relative to this folder."""
        with self._explained("list"):
            found = self._filesystem.get_file_info(fs.FileSelector(self._path, True, recursive=True))
        return [each.path.removeprefix(f"{self._path}/") for each in found if each.is_file]

    def refresh(self) -> None:
        """A listing makes NFS forget what it had cached, so that another node's writes show."""
        if self._store.is_local:
            self.files()

    def read_json(self, name: str, parse: Callable[[bytes], Any] = json.loads) -> Any:
        # S3 is asked for a file's size and then for its bytes, and a writer can come between the two.
        for attempts_left in reversed(range(1 if self._store.is_local else 3)):
            content = self.read(name)
            try:
                value = None if content is None else parse(content)
                break
            except ValueError as error:
                if not attempts_left:
                    raise StudyError(
                        f"{(self / name).path} is damaged ({error}); delete that folder to redo its work"
                    ) from None
        if isinstance(value, dict) and value.get("format", FORMAT) > FORMAT:
            raise StudyError(f"{(self / name).path} was written by a later noisestudy; upgrade to open it")
        return value

    def write_json(self, name: str, value: Any, indent: int | None = 1) -> None:
        self.write(name, json.dumps(value, indent=indent, allow_nan=False).encode())

    def result(self) -> dict[str, Any] | None:
        return self.read_json("result.json")

    def curves(self) -> list[dict[str, Any]]:
        return self.read_json("curves.json", from_json) or []  # which reads numbers faster


class Store:
    """A folder, or an `s3://bucket/prefix` URI whose query may hold pyarrow's options."""

    def __init__(self, out: str | Path) -> None:
        uri = urlsplit(str(out)) if "://" in str(out) else None
        self.is_local = uri is None or uri.scheme == "file"
        self._query = uri.query if uri else ""
        if self.is_local:
            self._root = str(_checked_folder(unquote(uri.path) if uri else out))
            self.filesystem = fs.LocalFileSystem()
            return
        assert uri
        if uri.scheme != "s3" or not uri.netloc:
            raise StudyError(f"{uri.scheme}:// cannot hold results; give a folder, or s3://bucket/prefix")
        if "@" in uri.netloc:  # the URI is printed and sent to every node
            raise StudyError("keep credentials out of the URI; use AWS's environment variables or profile")
        self._root = f"{uri.netloc}{unquote(uri.path)}".rstrip("/")
        # With a delayed open a small file takes one request, not a multipart upload's three.
        options = urlencode({"allow_delayed_open": "true", **dict(parse_qsl(uri.query))})
        try:
            self.filesystem, _ = fs.FileSystem.from_uri(f"s3://{uri.netloc}?{options}")
        except (OSError, ValueError) as error:
            raise StudyError(f"cannot open {out}: {error}") from None

    def spelt_out(self, path: str) -> str:
        if self.is_local:
            return path
        return f"s3://{quote(path, safe='/ +')}{self._query and '?'}{self._query}"

    @property
    def root(self) -> Folder:
        return Folder(self, self._root)

    def folder(self, kind: Kind, key: str) -> Folder:
        return self.root / kind / key

    def ancestry(self) -> tuple[str, str, str]:
        """Where the folder two above this one is, and the names that lead from there to here."""
        above, parent, name = ["", "", *self._root.rsplit("/", 2)][-3:]
        return self.spelt_out(above or "/"), parent, name


def _checked_folder(out: str | Path) -> Path:
    folder = Path(out).expanduser().resolve()
    blocker = next(path for path in [folder, *folder.parents] if path.exists())
    if not blocker.is_dir():
        raise StudyError(f"{out} cannot hold results, because {blocker} is a file")
    return folder
