"""The store under `--out`, which is the only state that outlives a process. Every write is atomic."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import cache, partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from pydantic import TypeAdapter
from pydantic_core import from_json, to_jsonable_python

from ..disks import explain
from ..errors import StoreError, StudyError
from .local_files import Change, LocalFiles
from .records import FORMAT, RESULT_FILE, Result, Row
from .upgrade import upgraded

if TYPE_CHECKING:
    from .s3_files import S3Files

Item = TypeVar("Item")
Found = TypeVar("Found")

_PARALLEL_READS = 32
_adapter: Callable[[type], TypeAdapter] = cache(TypeAdapter)


class DamagedFileError(StudyError):
    """A file in the store was cut short or altered."""


class Folder:
    """The files of one job, search or study."""

    def __init__(self, store: "Store", path: str) -> None:
        self._store = store
        self._files = store.files
        self._path = path

    @property
    def path(self) -> str:
        """The folder's path or URI, as a user would type it."""
        return self._store.spelt_out(self._path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self._store, f"{self._path}/{name}")

    def _do(self, action: str, name: str, operation: Callable[..., Found], *arguments: object) -> Found:
        """Turns a system error into a StoreError that names the file, and the disk if that is full."""
        try:
            return operation(path := f"{self._path}/{name}" if name else self._path, *arguments)
        except OSError as error:
            raise StoreError(
                f"cannot {action} {self._store.spelt_out(path)}: {explain(error, self._path)}. "
                "Finished work is kept, and once this is mended the same command goes on"
            ) from None

    def read(self, name: str) -> bytes | None:
        """Returns a file's content, or None if there is no such file."""
        return self._do("read", name, self._files.read)

    def write(self, name: str, content: bytes) -> None:
        self._do("write", name, self._files.write, content)

    def update(self, name: str, change: Change, seems_new: bool = False) -> bytes | None:
        """Replaces a file's content with `change(content)`, with no other update between, and returns that.

        `change` may be called again, also with its own answer, which it must then return. An answer of None
        writes nothing. `seems_new` saves a request if there is no such file.
        """
        return self._do("write", name, self._files.update, change, seems_new)

    def update_json(self, name: str, change: Callable[[Any], Any]) -> Any:
        """Does `update` on a file of JSON. `change` is given None if there is none."""

        def changed(content: bytes | None) -> bytes | None:
            with self._naming_damage(name):
                old = None if content is None else json.loads(content)
            return content if (new := change(old)) is old else _as_json(new)

        return json.loads(self.update(name, changed) or "null")

    def append(self, name: str, content: bytes) -> None:
        """Adds to the end of a file. On a disk, this alone is not atomic."""
        self._do("write", name, self._files.append, content)

    def remove(self, name: str) -> None:
        self._do("remove", name, self._files.remove)

    def remove_if_empty(self) -> None:
        if self._store.is_local:  # an object store has no folders
            with contextlib.suppress(OSError):
                Path(self._path).rmdir()

    def files(self) -> list[str]:
        """Returns the paths of all files below this folder, relative to it."""
        return list(self.sizes())

    def sizes(self) -> dict[str, int]:
        """Returns the bytes of each file below this folder, by its path relative to it."""
        return self._do("list", "", partial(self._files.listing, deep=True))

    def names(self) -> list[str]:
        """Returns the names of what lies directly in this folder, in order. A folder's ends in a slash."""
        return sorted(self._do("list", "", partial(self._files.listing, deep=False)))

    def refresh(self) -> None:
        """Makes another node's writes visible. Listing a folder makes NFS drop what it had cached."""
        if self._store.is_local:
            self.names()

    def read_json(self, name: str, parse: Callable[[bytes], Any] = json.loads) -> Any:
        """Returns a record in today's format, or None if there is no such file."""
        content = self.read(name)
        with self._naming_damage(name):
            value = None if content is None else parse(content)
            number = value.get("format", 1) if isinstance(value, dict) else FORMAT
            is_later = number > FORMAT
        if is_later:
            raise StudyError(f"{(self / name).path} was written by a later noisestudy; upgrade to open it")
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # its reader will report the damage
            value = upgraded(name, value, self.read_json) if number == 1 else value
        return value

    def load(self, name: str, record: type[Found]) -> Found | None:
        """Does `read_json`, and checks the record against its type."""
        saved = self.read_json(name)
        with self._naming_damage(name):
            return None if saved is None else _adapter(record).validate_python(saved)

    @contextlib.contextmanager
    def _naming_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise DamagedFileError(
                f"{(self / name).path} is damaged ({error}); delete that folder to redo its work"
            ) from None

    def write_json(self, name: str, value: Any, indent: int | None = 1) -> None:
        """Writes plain values, or the records of pydantic."""
        self.write(name, _as_json(value, indent))

    def record(self, name: str, value: Any, indent: int | None = 1) -> None:
        """Does `write_json`, but an empty value removes the file."""
        if value:
            self.write_json(name, value, indent)
        else:
            self.remove(name)

    def result(self) -> Result | None:
        """Returns the result of this folder's job, or None if the job has not ended."""
        return self.load(RESULT_FILE, Result)

    def curves(self) -> list[Row]:
        return self.read_json("curves.json", from_json) or []  # pydantic's parser reads numbers faster


class Store:
    """A folder, or an `s3://bucket/prefix` URI whose query may name a region or another server."""

    files: "LocalFiles | S3Files"
    location: str  # an absolute path, or "bucket/prefix"

    def __init__(self, out: str | Path) -> None:
        uri = urlsplit(str(out)) if "://" in str(out) else None
        self.is_local = uri is None or uri.scheme == "file"
        self._query = uri.query if uri else ""
        if self.is_local:
            self.location = str(_checked_folder(unquote(uri.path) if uri else out))
            self.files = LocalFiles(self.location)
            return
        assert uri
        if uri.scheme != "s3" or not uri.netloc:
            raise StudyError(f"{uri.scheme}:// cannot hold results; give a folder, or s3://bucket/prefix")
        if "@" in uri.netloc:  # the URI is printed and sent to every node
            raise StudyError("keep credentials out of the URI; use AWS's environment variables or profile")
        from .s3_files import S3Files  # here, so that a local store does not wait for botocore to load

        self.location = "/".join([uri.netloc, *filter(None, unquote(uri.path).split("/"))])
        self.files = S3Files(self.location, uri.query)

    def spelt_out(self, path: str) -> str:
        """Returns a place in this store as a user would type it."""
        if self.is_local:
            return path
        query = f"?{self._query}" if self._query else ""
        return f"s3://{quote(path, safe='/ +')}{query}"

    @property
    def root(self) -> Folder:
        return Folder(self, self.location)

    def folder(self, kind: str, key: str) -> Folder:
        return self.root / kind / key

    def keys(self, kind: str) -> list[str]:
        """Returns the names of the folders of one kind, such as "studies", in order."""
        return [name[:-1] for name in (self.root / kind).names() if name.endswith("/")]

    def read_each(self, read: Callable[[Item], Found], items: Iterable[Item]) -> list[Found]:
        """Returns `read(item)` for each item, in order. On S3 many run at once, since each mostly waits."""
        items = list(items)
        if self.is_local or len(items) < 2:
            return [read(item) for item in items]
        # Unlike an executor, this pool does not wait for its threads after Ctrl-C.
        with ThreadPool(min(len(items), _PARALLEL_READS)) as pool:
            context = copy_context()  # it says how patient the caller is with a failing store
            return list(pool.imap(lambda item: context.copy().run(read, item), items))

    def ancestry(self) -> tuple[str, str, str]:
        """Returns the folder two levels above this one, and the two names that lead from there to here."""
        above, parent, name = ["", "", *self.location.rsplit("/", 2)][-3:]
        return self.spelt_out(above or "/"), parent, name


def _as_json(value: Any, indent: int | None = 1) -> bytes:
    return json.dumps(value, indent=indent, allow_nan=False, default=to_jsonable_python).encode()


def _checked_folder(out: str | Path) -> Path:
    folder = Path(out).expanduser().resolve()
    blocker = next(path for path in [folder, *folder.parents] if path.exists())
    if not blocker.is_dir():
        raise StudyError(f"{out} cannot hold results, because {blocker} is a file")
    return folder
