"""Keeps decoded images in a file that every process maps into memory.

A folder of the cache serves all images below one root that are read in one way. It has three files, which
only grow: the pixels, the thumbnails, and an index with a record for each version of each image file. So an
edit to the data costs only the images that changed, and a running job's rows stay where they are.
"""

import os
import unicodedata
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from ...data.cache import entry, writing
from ...data.examples import InputFile, digest_of
from .images import THUMBNAIL, Shaping, open_picture, reason

_FORMAT = 5  # raise it when the record or the decoding changes
_SUFFIXES = (".pixels", ".thumbnails", ".index")
_CHUNK = 256
_CHECKED_BYTES = 2**28  # of a larger set, each command checks an even sample
_WHITES = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
_IDENTIFYING_SIDE = 128  # a JPEG that is far larger is identified as if it were decoded for this side

_Range = tuple[float, float]  # black and white
Identity = Literal["full", "reduced"] | None
"""Which pixels give a picture its `content` and its thumbnail. With None it gets neither."""

RECORD = np.dtype(
    [
        ("stamp", "<u8"),  # of the file's path, size and times
        ("row", "<i8"),  # of its pixels and its thumbnail; -1 while it has more than 8 bits and no scale
        ("digest", "<u8"),  # of the stored pixels; 0 if there are none
        ("content", "<u8"),  # a digest of the whole picture, at any stored size and scale; see `Identity`
        ("checksum", "<u4"),  # of the stored pixels and the thumbnail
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
    root: Path, paths: list[str], shaping: Shaping, pixel_range: _Range | None, identity: Identity
) -> "Pixels":
    """Reads the images that the cache lacks. A file that failed before is tried again."""
    files = [located(os.path.join(root, path)) for path in paths]  # noqa: PTH118
    with writing(folder := entry("files", (_FORMAT, str(root.absolute()), shaping, identity))):
        for index in folder.glob("*.index"):
            with suppress(_DamageError, FileNotFoundError):
                return Pixels(index, files, shaping, pixel_range, identity)
        # The new files get a new name, so that no running job takes them for the old ones.
        stem = folder / uuid.uuid4().hex
        for suffix in _SUFFIXES:
            for file in folder.glob(f"*{suffix}"):
                file.unlink()
            stem.with_suffix(suffix).touch()
        return Pixels(stem.with_suffix(".index"), files, shaping, pixel_range, identity)


class _DamageError(Exception):
    """The folder's files do not agree with each other."""


class Pixels:
    """A list of image files after decoding. It stores those that are missing, so the lock must be held."""

    file: InputFile
    thumbnails: InputFile  # of the whole pictures, whatever their stored size

    def __init__(
        self, index: Path, files: list[Located], shaping: Shaping, wanted: _Range | None, identity: Identity
    ) -> None:
        self._index, self._shaping, self._identity = index, shaping, identity
        self.unreadable: dict[int, str] = {}  # the reason for each such image, by its position
        self.records = np.zeros(len(files), RECORD)  # one for each image, in the list's order
        self.pixel_range: _Range | None = None
        self._open()
        self._fill(dict(enumerate(files)))
        # An image of more than 8 bits is read twice: for its values, which decide the scale, and at that.
        if deep := np.flatnonzero(self.records["is_deep"]).tolist():
            self.pixel_range = scale = wanted or _fitting_range(self.records[deep])
            stamps = {each: digest_of(f"{files[each].stamp} {scale}".encode()) for each in deep}
            self._fill({each: Located(files[each].file, stamp) for each, stamp in stamps.items()})
        self._check_stored()

    def _open(self) -> None:
        """Reads the index, and drops what an interruption left half written."""
        sides = {".pixels": self._shaping.size, ".thumbnails": THUMBNAIL if self._identity else 0}
        files = {self._index.with_suffix(suffix): side for suffix, side in sides.items()}
        rows = min(file.stat().st_size // (3 * side**2) for file, side in files.items() if side)
        self._stored = np.fromfile(self._index, RECORD)
        if ((self._stored["row"] < -1) | (self._stored["row"] >= rows)).any():
            raise _DamageError
        self.file, self.thumbnails = (InputFile(file, (rows, side, side, 3)) for file, side in files.items())
        os.truncate(self._index, self._stored.nbytes)
        for each in (self.file, self.thumbnails):
            os.truncate(each.path, each.size)

    def _fill(self, files: dict[int, Located]) -> None:
        """Sets the records at these positions, from the index or else by reading and storing the files."""

        def read(position: int) -> tuple[bytes, bytes]:
            record = self.records[position]
            try:
                return _read(files[position], record, self._shaping, self.pixel_range, self._identity)
            except Exception as error:  # Pillow's decoders raise many kinds
                self.unreadable[position], self.records[position] = reason(error), 0
                return b"", b""

        known = {stamp: number for number, stamp in enumerate(self._stored["stamp"].tolist())}
        found = {position: known[file.stamp] for position, file in files.items() if file.stamp in known}
        self.records[list(found)] = self._stored[list(found.values())]
        if not (missing := [position for position in files if position not in found]):
            return
        pictures = self._stored[["digest", "content", "checksum"]].tolist()
        rows = dict(zip(pictures, self._stored["row"].tolist(), strict=True))
        chunks = [missing[first : first + _CHUNK] for first in range(0, len(missing), _CHUNK)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for chunk in track(chunks, "Reading images", console=Console(stderr=True)):
                self._append(dict(zip(chunk, pool.map(read, chunk), strict=True)), rows)
        self._open()

    def _append(self, images: dict[int, tuple[bytes, bytes]], rows: dict[tuple[int, ...], int]) -> None:
        """Stores pixels and thumbnails, given by position. `rows` has those stored so far, by digests."""
        with self.file.path.open("ab") as of_pixels, self.thumbnails.path.open("ab") as of_thumbnails:
            for position, (pixels, thumbnail) in images.items():
                record = self.records[position]
                record["checksum"] = checksum = zlib.crc32(thumbnail, zlib.crc32(pixels))
                picture = int(record["digest"]), int(record["content"]), checksum
                if pixels and picture not in rows:  # a moved or copied file takes no more room
                    rows[picture] = of_pixels.tell() // len(pixels)
                    of_pixels.write(pixels)
                    of_thumbnails.write(thumbnail)
                record["row"] = rows.get(picture, -1)
        with self._index.open("ab") as file:  # after the pixels, so that a record means that they are whole
            file.write(self.records[[each for each in images if each not in self.unreadable]].tobytes())

    def _check_stored(self) -> None:
        if len(stored := self.records[self.records["digest"] > 0]):
            pixels = np.asarray(self.file.mapped())
            thumbnails = np.asarray(self.thumbnails.mapped()) if self._identity else pixels[:, :0]
            step = 1 + len(stored) * (pixels[0].nbytes + thumbnails[0].nbytes) // _CHECKED_BYTES
            for row, checksum in stored[["row", "checksum"]][::step].tolist():
                if zlib.crc32(thumbnails[row].data, zlib.crc32(pixels[row].data)) != checksum:
                    raise _DamageError


def _fitting_range(deep: np.ndarray) -> _Range:
    """Returns the narrowest usual range that holds the values of these records, or else their own range.

    Cameras and scanners save 12 bits in 16-bit files, so the file's type does not give the range.
    """
    low, high = float(deep["low"].min()), float(deep["high"].max())
    whites: tuple[int, ...] = _WHITES
    if deep["is_float"].any():  # a float of 1.1 is near white, not near the black of 8 bits
        whites = tuple(white for white in (1, *_WHITES) if high > white / 16)
    fitting = [white for white in whites if low >= 0 and high <= white]
    if fitting:
        return 0.0, float(fitting[0])
    return low, high if high > low else low + 1


def _read(
    source: Located, record: np.void, shaping: Shaping, pixel_range: _Range | None, identity: Identity
) -> tuple[bytes, bytes]:
    """Fills in the record, and returns the pixels and the thumbnail. A deep image has none yet unscaled."""
    picture = open_picture(source.file, shaping.size if shaping.resample else None)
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
            return b"", b""
    square = picture.square(shaping, pixel_range)
    record["digest"] = digest_of(pixels := square.tobytes())
    record["darkest"], record["brightest"] = square.min(), square.max()
    if not identity:
        return pixels, b""
    # These do not depend on the stored size, so that a picture falls on the same side for every encoder.
    side = _IDENTIFYING_SIDE if identity == "reduced" else None
    whole = (picture if picture.is_decoded_for(side) else open_picture(source.file, side)).rgb(pixel_range)
    content = whole.tobytes() if picture.deep is None else picture.deep.astype("<f4").tobytes()
    record["content"] = record["digest"] if content == pixels else digest_of(content)
    return pixels, whole.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).tobytes()
