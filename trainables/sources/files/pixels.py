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
from .images import THUMBNAIL, Shaping, open_picture, reason

_FORMAT = 4  # raise it when the record or the decoding changes
_CHUNK = 256
_CHECKED_BYTES = 2**28  # of a larger set, each command checks an even sample
_WHITES = (255, 1023, 4095, 16383, 65535)  # of 8, 10, 12, 14 and 16 bits
_IDENTIFYING_SIDE = 128  # a JPEG that is far larger is identified as if it were decoded for this side

Identity = Literal["full", "reduced"] | None
"""Which pixels give a picture its `content` and its thumbnail. With None it gets neither."""

RECORD = np.dtype(
    [
        ("stamp", "<u8"),  # of the file's path, size and times
        ("row", "<i8"),  # of its pixels and its thumbnail; -1 while it has more than 8 bits and no scale
        ("digest", "<u8"),  # of the stored pixels; 0 if there are none
        ("content", "<u8"),  # a digest of the whole picture, at any stored size and scale; see `Identity`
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
    unreadable: dict[int, str]  # the reason for each such image, by its position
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
        shelf = _Shelf(folder, shaping, identity)
        if not _matches_digests(pixels := shelf.fill(files, pixel_range)):
            shelf.clear()
            pixels = shelf.fill(files, pixel_range)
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

    def __init__(self, folder: Path, shaping: Shaping, identity: Identity) -> None:
        self._shaping, self._identity = shaping, identity
        self._row_bytes = {".pixels": 3 * shaping.size**2, ".thumbnails": 3 * THUMBNAIL**2 if identity else 0}
        self._index = next(folder.glob("*.index"), folder / "missing.index")
        if not self._open():
            self.clear()

    def clear(self) -> None:
        # The new files get a new name, so that no running job takes them for the old ones.
        self._index = self._index.with_stem(uuid.uuid4().hex)
        for suffix in (*self._row_bytes, ".index"):
            for file in self._index.parent.glob(f"*{suffix}"):
                file.unlink()
            self._index.with_suffix(suffix).touch()
        self._open()

    def _open(self) -> bool:
        """Returns False if the files are missing or damaged. Drops what an interruption left half written."""
        files = {self._index.with_suffix(suffix): size for suffix, size in self._row_bytes.items()}
        if not all(map(Path.is_file, files)) or not self._index.is_file():
            return False
        self._rows = min(file.stat().st_size // size for file, size in files.items() if size)
        self._records = np.fromfile(self._index, RECORD)
        if ((self._records["row"] < -1) | (self._records["row"] >= self._rows)).any():
            return False
        os.truncate(self._index, self._records.nbytes)
        for file, size in files.items():
            os.truncate(file, self._rows * size)
        return True

    def fill(self, files: list[Located], pixel_range: tuple[float, float] | None) -> Pixels:
        """Stores the images that are missing, and returns all of them.

        An image of more than 8 bits is read twice: for its values, which decide the set's scale, and then
        at that scale.
        """
        records, unreadable = self._read_missing(files, None)
        if deep := np.flatnonzero(records["is_deep"]).tolist():
            pixel_range = pixel_range or _fitting_range(records[deep])
            scaled = [
                Located(files[each].file, digest_of(f"{files[each].stamp} {pixel_range}".encode()))
                for each in deep
            ]
            records[deep], later = self._read_missing(scaled, pixel_range)
            unreadable |= {deep[position]: why for position, why in later.items()}
        side = self._shaping.size
        file = InputFile(self._index.with_suffix(".pixels"), (self._rows, side, side, 3))
        thumbnails = InputFile(self._index.with_suffix(".thumbnails"), (self._rows, THUMBNAIL, THUMBNAIL, 3))
        return Pixels(file, thumbnails, records, unreadable, pixel_range if deep else None)

    def _read_missing(
        self, files: list[Located], pixel_range: tuple[float, float] | None
    ) -> tuple[np.ndarray, dict[int, str]]:
        unreadable: dict[int, str] = {}

        def read(position: int) -> _Read | None:
            try:
                return _read(files[position], self._shaping, pixel_range, self._identity)
            except Exception as error:  # Pillow's decoders raise many kinds
                unreadable[position] = reason(error)
                return None

        known = {stamp: number for number, stamp in enumerate(self._records["stamp"].tolist())}
        numbers = np.array([known.get(file.stamp, -1) for file in files])
        records = np.zeros(len(files), RECORD)
        records[numbers >= 0] = self._records[numbers[numbers >= 0]]
        if not (missing := np.flatnonzero(numbers < 0).tolist()):
            return records, unreadable
        pictures = self._records[["digest", "content"]].tolist()
        rows = dict(zip(pictures, self._records["row"].tolist(), strict=True))
        chunks = [missing[first : first + _CHUNK] for first in range(0, len(missing), _CHUNK)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for chunk in track(chunks, "Reading images", console=Console(stderr=True)):
                images = list(filter(None, pool.map(read, chunk)))
                records[[each for each in chunk if each not in unreadable]] = self._append(images, rows)
        self._open()
        return records, unreadable

    def _append(self, images: list[_Read], rows: dict[tuple[int, int], int]) -> np.ndarray:
        """Stores the images and returns their records. `rows` has those stored so far, by their digests."""
        pixel_file, thumbnail_file = map(self._index.with_suffix, self._row_bytes)
        with pixel_file.open("ab") as of_pixels, thumbnail_file.open("ab") as of_thumbnails:
            for record, pixels, thumbnail in images:
                picture = int(record["digest"]), int(record["content"])
                if pixels and picture not in rows:  # a moved or copied file takes no more room
                    rows[picture] = of_pixels.tell() // len(pixels)
                    of_pixels.write(pixels)
                    of_thumbnails.write(thumbnail)
                record["row"] = rows.get(picture, -1)
        records = b"".join(each.record.tobytes() for each in images)
        with self._index.open("ab") as file:  # after the pixels, so that a record means that they are whole
            file.write(records)
        return np.frombuffer(records, RECORD)


def _fitting_range(deep: np.ndarray) -> tuple[float, float]:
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
