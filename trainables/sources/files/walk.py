"""Finds the image files below a folder: all but other programs' litter, or those that a list names."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from ...config import InputError
from ...data.cache import cache_folder
from ...data.examples import MAX_EXAMPLES, some
from ..listing import Listing
from .images import readable_extensions, size_of
from .pixels import located

# A file with such a name is an error if it cannot be read. HEIC never can be, but must not go unnoticed.
_IMAGE_NAME = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[pg]m|heic)$")
# Thumbnails, bins, snapshots and indexes of file servers, operating systems and photo programs.
_LITTER = re.compile(
    r"(?i)\..*|__MACOSX.*|__pycache__|~\$.*|thumbs\.db|desktop\.ini|(folder|favicon)\.ico"
    r"|albumart(small|_\{.*)\.jpg|syno(photo|file|video)[_:].*|.*\.(lrdata|photoslibrary)"
    r"|@(eaDir|__thumb|Recycle|Recently-Snapshot|Transcode|tmp|sharebin|SynoResource)|[#~](recycle|snapshot)"
    r"|\$RECYCLE\.BIN|(?-i:RECYCLE[RD])|System Volume Information|FOUND\.[0-9]{3}|lost\+found|_vti_cnf"
    r"|Network Trash Folder|Temporary Items|iPod Photo Cache|CaptureOne"
)
# These often stand beside images. Any other file that is skipped may be an image, and gets a warning.
_DOCUMENT = re.compile(
    r"|\.(txt|md|rst|csv|tsv|json|jsonl|xml|xmp|aae|ya?ml|toml|ini|cfg|log|html?|xlsx?|docx?|db|lock|cache"
    r"|py|ipynb|sh|zip|tar|gz|tgz|md5|pt2?|pth|ckpt|safetensors)"
)
_STORE_FOLDERS = {"studies", "runs", "encoders", "searches", "theory", "features"}
NO_IMAGES = "file(s) that cannot be read as images"
_MAX_DEPTH = 20
_MOST_REASONS = 12  # keeps the summary short if every file has another extension


def images_below(folder: Path | str, listing: Listing | None = None) -> Iterator[str]:
    """Yields relative paths, in the same order on every machine. `listing` is told what is skipped."""
    return _walk(str(folder), "", listing or Listing(Path(folder)), os.path.realpath(cache_folder()))


def _walk(folder: str, prefix: str, listing: Listing, cache: str) -> Iterator[str]:
    if prefix.count("/") > _MAX_DEPTH:
        raise InputError(f"{folder}: folders nest more than {_MAX_DEPTH} deep; is a link circular?")
    with os.scandir(folder) as scan:
        found = sorted(scan, key=lambda each: each.name)
    is_store = any(each.name == "studies" and any(Path(each).glob("*/study.yaml")) for each in found)
    for each in found:
        path = prefix + each.name
        if _LITTER.fullmatch(each.name):
            listing.skip([path], "hidden or system file(s) and folder(s)", warns=False)
        elif each.is_dir():
            if (is_store and each.name in _STORE_FOLDERS) or _is_output(each.path, cache):
                listing.skip([path], "folder(s) that noisestudy wrote", warns=False)
            else:
                yield from _walk(each.path, f"{path}/", listing, cache)
        elif _IMAGE_NAME.search(each.name) or _is_unusual_image(each):
            yield path
        else:
            extension = Path(path).suffix.lower()
            why = f"{extension or 'extensionless'} {NO_IMAGES}"
            if why not in listing.left_out and len(listing.left_out) >= _MOST_REASONS:
                why = f"other {NO_IMAGES}"
            listing.skip([path], why, warns=not _DOCUMENT.fullmatch(extension))


def _is_output(folder: str, cache: str) -> bool:
    """Returns whether a folder is the cache, a study's folder or a report, whose plots are images too."""
    marks = [("study.yaml", "resolved.json"), ("runs.csv", "table.csv")]
    return os.path.realpath(folder) == cache or any(
        all(os.access(f"{folder}/{name}", os.F_OK) for name in names) for names in marks
    )


def _is_unusual_image(file: os.DirEntry[str]) -> bool:
    """Looks inside a file with a rarer extension of Pillow's, or with none, as downloads often have.

    Other extensions are not tried: `a.png.bak` is a copy, and of a camera's RAW file only a preview opens.
    """
    extension = Path(file.name).suffix.lower()
    is_worth_a_look = extension in readable_extensions() or not re.fullmatch(r"\.[a-z][\w~-]*~?", extension)
    try:
        return is_worth_a_look and not file.name.endswith("~") and file.is_file() and bool(size_of(file.path))
    except Exception as error:  # Pillow raises many kinds. If it cannot be opened, the full check says why
        return isinstance(error, OSError) and error.errno is not None


def find_by_name(listing: Listing) -> None:
    """Gives the entries the paths of the files below the root that have their names.

    That suits another machine's paths, URLs, and ids without an extension. If any path is right as typed,
    nothing changes: the others are then really missing, and a namesake elsewhere would be another image.
    """
    root, entries = listing.root, listing.entries
    paths = (os.path.join(root, entry.path) for entry in entries)  # noqa: PTH118
    if not root.is_dir() or any(os.path.isfile(located(path).file) for path in paths):  # noqa: PTH113
        return
    index, typed_as = _Index(root), dict[str, str]()
    for typed in dict.fromkeys(entry.path for entry in entries):
        files = index.matches(typed)
        if len(files) > 1:
            raise InputError(
                f"{typed} is not in {root}, and several files there have its name: {some(files)}. "
                "Point data.root at the folder with the right ones, or write the paths out"
            )
        if files and typed_as.setdefault(files[0], typed) != typed:
            raise InputError(
                f"{typed_as[files[0]]} and {typed} are not in {root}, and only {files[0]} has their name. "
                "Write the paths as they are below data.root"
            )
    found = {typed: file for file, typed in typed_as.items()}
    listing.entries = [entry._replace(path=found.get(entry.path, entry.path)) for entry in entries]
    if found:
        typed, file = next(iter(found.items()))
        listing.notes.append(
            f"no path leads to a file as it is written, so {len(found):,} image(s) were found by name "
            f"below data.root, such as {file} for {typed}"
        )


class _Index:
    """The images below a folder, by every tail of their path: `a/b.png`, `a/b`, `b.png` and `b`."""

    def __init__(self, root: Path) -> None:
        self._files: dict[str, list[str]] = defaultdict(list)
        self._folders: set[str] = set()
        for file in itertools.islice(images_below(root), MAX_EXAMPLES):
            *folders, name = _parts(file)
            self._folders.update(folders)
            for ending in {name, Path(name).stem}:
                for first in range(len(folders) + 1):
                    self._files["/".join([*folders[first:], ending])].append(file)

    def matches(self, typed: str) -> list[str]:
        """Returns the files that share the longest tail with a typed path."""
        decoded = unquote(typed)
        spellings = [
            typed,
            re.sub(r"\?[^/]*$", "", decoded).replace("?d=", ""),  # a URL
            unquote(typed.partition("?")[0]),  # a signed URL, whose query may hold slashes
            re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", decoded),  # Label Studio's prefix for an upload
        ]
        for parts in map(_parts, spellings):
            for first in range(len(parts)):
                if files := self._files.get("/".join(parts[first:])):
                    # If there is a folder cat, then a missing cat/1.png is not dog/1.png.
                    if first and parts[first - 1] in self._folders:
                        tail = len(parts) - first
                        return [file for file in files if file.count("/") < tail]
                    return files
        return []


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().split("/")
