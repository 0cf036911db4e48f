"""Finds the image files below a folder, and passes over what other programs leave there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...config import InputError
from ...data.cache import cache_folder
from ..listing import Remarks
from .images import is_image, readable_extensions

# A file with such a name is an error if it cannot be read. HEIC never can be, but must not go unnoticed.
IMAGE_NAME = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|avif|p[pg]m|heic)$")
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


def images_below(folder: Path | str, remarks: Remarks | None = None) -> Iterator[str]:
    """Yields relative paths, in the same order on every machine. `remarks` is told what is skipped."""
    return _walk(str(folder), "", remarks or Remarks(), os.path.realpath(cache_folder()))


def _walk(folder: str, prefix: str, remarks: Remarks, cache: str) -> Iterator[str]:
    if prefix.count("/") > _MAX_DEPTH:
        raise InputError(f"{folder}: folders nest more than {_MAX_DEPTH} deep; is a link circular?")
    with os.scandir(folder) as scan:
        found = sorted(scan, key=lambda each: each.name)
    is_store = any(each.name == "studies" and any(Path(each).glob("*/study.yaml")) for each in found)
    for each in found:
        path = prefix + each.name
        if _LITTER.fullmatch(each.name):
            remarks.skip(path, "hidden or system file(s) and folder(s)", warns=False)
        elif each.is_dir():
            if (is_store and each.name in _STORE_FOLDERS) or _is_output(each.path, cache):
                remarks.skip(path, "folder(s) that noisestudy wrote", warns=False)
            else:
                yield from _walk(each.path, f"{path}/", remarks, cache)
        elif IMAGE_NAME.search(each.name) or _is_unusual_image(each):
            yield path
        else:
            _skip_other(path, remarks)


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
    return is_worth_a_look and not file.name.endswith("~") and file.is_file() and is_image(file.path)


def _skip_other(path: str, remarks: Remarks) -> None:
    extension = Path(path).suffix.lower()
    why = f"{extension or 'extensionless'} {NO_IMAGES}"
    if why not in remarks.paths and len(remarks.paths) >= _MOST_REASONS:
        why = f"other {NO_IMAGES}"
    remarks.skip(path, why, warns=not _DOCUMENT.fullmatch(extension))
