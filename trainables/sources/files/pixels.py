"""Keeps decoded images in a file that every process maps into memory.

A folder of the cache serves all images below one root that are read in one way. It has three files, which
only grow: the pixels, the thumbnails, and an index with a record for each version of each image file. So an
edit to the data costs only the images that changed, and a running job's rows stay where they are.
"""

import os
import unicodedata
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from ...data.cache import entry, writing
from ...data.examples import InputFile, digest_of
from .depth import fitting_range
from .images import THUMBNAIL, Shaping, open_picture, reason

_FORMAT = 3  # raise it when the record or the decoding changes
_THUMBNAIL_BYTES = 3 * THUMBNAIL**2
_CHUNK = 256
_CHECKED_BYTES = 2**28  # of a larger set, each command checks an even sample
_NO_ROW = -1
_IDENTIFYING_SIDE = 128  # a JPEG that is far larger is identified as if it were decoded for this side

Identity = Literal["full", "reduced"] | None
"""Which pixels give a picture its `content` and its thumbnail. With None it gets neither."""

RECORD = np.dtype(
    [
        ("stamp", "<u8"),  # of the file's path, size and times
        ("row", "<i8"),  # in the pixel file; none yet if it has more than 8 bits and no scale
        ("digest", "<u8"),  # of the stored pixels; 0 if there are none
        ("content", "<u8"),  # a digest of the whole picture, at any stored size and scale; see `decode`
        ("thumbnail", "<i8"),  # its row in their file, if it has a `content` and pixels
        ("width", "<u4"),
        ("height", "<u4"),
        ("darkest", "u1"),  # as stored
        ("brightest", "u1"),
        ("is_deep", "?"),  # has more than 8 bits
        ("is_float", "?"),
        ("low", "<f8"),  # a deep image's least and greatest values
        ("high", "<f8"),
        ("bulk", "<f8", (2,)),  # its 1st and 99th percentiles
        ("is_truncated", "?"),
        ("has_more_frames", "?"),
    ]
)


class Pixels(NamedTuple):
    """A list of image files after decoding."""

    file: InputFile
    thumbnails: InputFile  # of the whole pictures, whatever their stored size
    records: np.ndarray  # one for each image, in the list's order
    faults: dict[int, str]  # why an image could not be read, by its position
    pixel_range: tuple[float, float] | None


class _Read(NamedTuple):
    record: np.ndarray
    pixels: bytes = b""
    thumbnail: bytes = b""


class Located(NamedTuple):
    file: str
    stamp: int  # changes when the file does


def located(file: str) -> Located:
    """Finds a file, even if a Mac has spelt the accents in its name another way."""
    for form in ("", "NFC", "NFD"):
        spelt = unicodedata.normalize(form, file) if form else file  # type: ignore[arg-type]
        try:
            stat = os.stat(spelt)  # noqa: PTH116
        except (OSError, ValueError):
            continue
        state = f"{spelt} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        return Located(spelt, digest_of(os.fsencode(state)))
    return Located(file, uuid.uuid4().int >> 64)  # nothing stored may be taken for this file


def decode(
    root: Path,
    paths: list[str],
    shaping: Shaping,
    pixel_range: tuple[float, float] | None,
    identity: Identity,
) -> Pixels:
    """Reads the images that the cache lacks. A file that failed before is tried again."""
    files = [located(os.path.join(root, path)) for path in paths]  # noqa: PTH118
    with writing(folder := entry("files", (_FORMAT, str(root.absolute()), shaping, identity))):
        pixels = _Shelf(folder, shaping, identity).fill(files, pixel_range)
        if not _matches_digests(pixels):
            pixels = _Shelf(folder, shaping, identity, afresh=True).fill(files, pixel_range)
    return pixels


def _matches_digests(pixels: Pixels) -> bool:
    stored = pixels.records[pixels.records["digest"] > 0]
    if not len(stored):
        return True
    sample = stored[:: 1 + len(stored) * 3 * pixels.file.shape[1] ** 2 // _CHECKED_BYTES]
    array = np.asarray(pixels.file.mapped())
    return all(
        digest_of(array[row].tobytes()) == digest for row, digest in sample[["row", "digest"]].tolist()
    )


class _Shelf:
    """One folder of the cache. Its lock must be held."""

    def __init__(self, folder: Path, shaping: Shaping, identity: Identity, afresh: bool = False) -> None:
        self._shaping, self._identity, self._row_bytes = shaping, identity, 3 * shaping.size**2
        if afresh or not self._open(next(folder.glob("*.index"), None)):
            # The new files get a new name, so that no running job takes them for the old ones.
            index = folder / f"{uuid.uuid4().hex}.index"
            for suffix in (".pixels", ".thumbnails", ".index"):
                for file in folder.glob(f"*{suffix}"):
                    file.unlink()
                index.with_suffix(suffix).touch()
            self._open(index)

    def _open(self, index: Path | None) -> bool:
        """Returns False if the files are missing or damaged. Drops what an interruption left half written."""
        if index is None:
            return False
        self._index = index
        self._pixels, self._thumbnails = map(index.with_suffix, (".pixels", ".thumbnails"))
        if not (self._pixels.is_file() and self._thumbnails.is_file()):
            return False
        self._rows = _whole_rows(self._pixels, self._row_bytes)
        self._thumbnail_rows = _whole_rows(self._thumbnails, _THUMBNAIL_BYTES)
        self._records = np.fromfile(index, RECORD, _whole_rows(index, RECORD.itemsize))
        limits = {"row": self._rows, "thumbnail": self._thumbnail_rows}
        return all(
            ((self._records[name] >= _NO_ROW) & (self._records[name] < limits[name])).all() for name in limits
        )

    def fill(self, files: list[Located], pixel_range: tuple[float, float] | None) -> Pixels:
        """Stores the images that are missing, and returns all of them.

        An image of more than 8 bits is read twice: for its values, which decide the set's scale, and then
        at that scale.
        """
        records, faults = self._read_missing(files, None)
        deep = np.flatnonzero(records["is_deep"]).tolist()
        if deep:
            pixel_range = pixel_range or fitting_range(records[deep])
            scaled = [
                Located(files[each].file, digest_of(f"{files[each].stamp} {pixel_range}".encode()))
                for each in deep
            ]
            records[deep], later = self._read_missing(scaled, pixel_range)
            faults |= {deep[position]: why for position, why in later.items()}
        file = InputFile(self._pixels, (self._rows, self._shaping.size, self._shaping.size, 3))
        thumbnails = InputFile(self._thumbnails, (self._thumbnail_rows, THUMBNAIL, THUMBNAIL, 3))
        return Pixels(file, thumbnails, records, faults, pixel_range if deep else None)

    def _read_missing(
        self, files: list[Located], pixel_range: tuple[float, float] | None
    ) -> tuple[np.ndarray, dict[int, str]]:
        def read(position: int) -> _Read | str:
            try:
                return _read(files[position], self._shaping, pixel_range, self._identity)
            except Exception as error:  # Pillow's decoders raise many kinds
                return reason(error)

        known = {stamp: number for number, stamp in enumerate(self._records["stamp"].tolist())}
        numbers = np.array([known.get(file.stamp, -1) for file in files])
        records = np.zeros(len(files), RECORD)
        faults: dict[int, str] = {}
        records[numbers >= 0] = self._records[numbers[numbers >= 0]]
        if not (missing := np.flatnonzero(numbers < 0).tolist()):
            return records, faults
        rows = dict(self._records[["digest", "row"]].tolist())
        thumbnails = dict(self._records[self._records["thumbnail"] >= 0][["content", "thumbnail"]].tolist())
        chunks = [missing[first : first + _CHUNK] for first in range(0, len(missing), _CHUNK)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for chunk in track(chunks, "Reading images", console=Console(stderr=True)):
                images = dict(zip(chunk, pool.map(read, chunk), strict=True))
                faults |= {position: each for position, each in images.items() if isinstance(each, str)}
                if done := {position: each for position, each in images.items() if not isinstance(each, str)}:
                    records[list(done)] = self._append(list(done.values()), rows, thumbnails)
        self._open(self._index)
        return records, faults

    def _append(self, images: list[_Read], rows: dict[int, int], thumbnails: dict[int, int]) -> np.ndarray:
        """Stores the images and returns their records. The dicts have the rows that are stored so far."""
        with self._pixels.open("ab") as pixel_file, self._thumbnails.open("ab") as thumbnail_file:
            for record, pixels, thumbnail in images:
                digest, content = int(record["digest"]), int(record["content"])
                if pixels and digest not in rows:  # a moved or copied file takes no more room
                    rows[digest] = pixel_file.tell() // self._row_bytes
                    pixel_file.write(pixels)
                if thumbnail and content not in thumbnails:
                    thumbnails[content] = thumbnail_file.tell() // _THUMBNAIL_BYTES
                    thumbnail_file.write(thumbnail)
                record["row"] = rows[digest] if pixels else _NO_ROW
                record["thumbnail"] = thumbnails[content] if thumbnail else _NO_ROW
        records = b"".join(each.record.tobytes() for each in images)
        with self._index.open("ab") as file:  # after the pixels, so that a record means that they are whole
            file.write(records)
        return np.frombuffer(records, RECORD)


def _whole_rows(file: Path, row_bytes: int) -> int:
    rows = file.stat().st_size // row_bytes
    os.truncate(file, rows * row_bytes)
    return rows


def _read(
    source: Located, shaping: Shaping, pixel_range: tuple[float, float] | None, identity: Identity
) -> _Read:
    """Without a `pixel_range`, a deep image gives only its record."""
    picture = open_picture(source.file, shaping.size if shaping.resample else None)
    record = np.zeros((), RECORD)
    record["stamp"], record["width"], record["height"] = source.stamp, *picture.size
    record["is_truncated"], record["has_more_frames"] = picture.is_truncated, picture.has_more_frames
    if picture.deep is not None:
        values = picture.deep[np.isfinite(picture.deep)]
        if not len(values):
            raise ValueError("no pixel is a number")
        record["is_deep"], record["is_float"] = True, values.dtype.kind == "f"
        record["low"], record["high"] = values.min(), values.max()
        record["bulk"] = np.percentile(values[:: 1 + len(values) // 10_000].astype(float), [1, 99])
        if pixel_range is None:
            return _Read(record)
    square = picture.square(shaping, pixel_range)
    record["digest"] = digest_of(pixels := square.tobytes())
    record["darkest"], record["brightest"] = square.min(), square.max()
    if not identity:
        return _Read(record, pixels)
    # These do not depend on the stored size, so that a picture falls on the same side for every encoder.
    side = _IDENTIFYING_SIDE if identity == "reduced" else None
    whole = (picture if picture.is_decoded_for(side) else open_picture(source.file, side)).rgb(pixel_range)
    content = whole.tobytes() if picture.deep is None else picture.deep.astype("<f4").tobytes()
    record["content"] = record["digest"] if content == pixels else digest_of(content)
    return _Read(record, pixels, whole.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).tobytes())
