"""Opens a user's .npz file, and checks the names, shapes and types of its arrays without reading them."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..config import InputError
from ..data.examples import MAX_EXAMPLES, some

PARTS = {"train": ("x", "y"), "val": ("x_val", "y_val"), "test": ("x_test", "y_test")}
"""The names of each split's inputs and labels."""
MAX_DIMENSION = 100_000
_LEAST_SIDE, _GREATEST_SIDE = 8, 1024
_OF_X = ("y_true", "paths", "groups", "split_keys")  # these have a value for each row of x
_KNOWN = {*(name for pair in PARTS.values() for name in pair), *_OF_X, "classes"}
_SWELLING, _HARMLESS_BYTES = 200, 2**28  # an archive may unpack to so many times its size, or to so much
_OTHER_SPELLINGS = {
    spelling: f"{letter}{suffix}"
    for letter in "xy"
    for word, suffix in {"train": "", "val": "_val", "valid": "_val", "test": "_test"}.items()
    for spelling in (f"{letter}_{word}", f"{word}_{letter}")
}
_HOW_TO_SAVE = "save it with np.savez('data.npz', x=x, y=y)"
# A flipped bit or a cut can surface as any of these, in zipfile or in NumPy's reader of headers.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError)


class Header(NamedTuple):
    member: str  # the array's file in the archive
    shape: tuple[int, ...]
    dtype: np.dtype


class ArraysFile:
    """The arrays of an open file, under the names that `dataset: arrays` gives them."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.headers: dict[str, Header] = {}
        self.ignored: list[str] = []
        for member in archive.namelist():
            typed = member.removesuffix(".npy")
            name = _OTHER_SPELLINGS.get(typed.lower(), typed.lower())
            if name in self.headers:
                first = self.headers[name].member.removesuffix(".npy")
                raise InputError(f"both {first} and {typed} could be {name}; keep one")
            if name in _KNOWN:
                self.headers[name] = self._header(name, member)
            else:
                self.ignored.append(typed)
        self._check_swelling()
        self._check_names()
        self._check_inputs()
        self._check_lengths()

    def read(self, name: str) -> np.ndarray:
        """Returns an array that has one value in each row."""
        with self._archive.open(self.headers[name].member) as stream:
            return npy.read_array(stream, allow_pickle=False).reshape(-1)

    def mapped(self, name: str, scratch: Path) -> np.ndarray:
        """Returns an array of any size, by unpacking it into the file `scratch` and mapping that."""
        with self._archive.open(self.headers[name].member) as stream, scratch.open("wb") as unpacked:
            shutil.copyfileobj(stream, unpacked, 2**20)
        return np.asarray(np.load(scratch, mmap_mode="r", allow_pickle=False))

    def _header(self, name: str, member: str) -> Header:
        with self._archive.open(member) as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            stored_bytes = self._archive.getinfo(member).file_size - stream.tell()
        if dtype.hasobject:
            remedy = f"np.array(list({name}))"
            if name.startswith("x"):
                remedy = f"np.stack({name}).astype('float32'), or {name}.toarray() if it is sparse"
            raise InputError(
                f"{name} holds pickled Python objects, which are never loaded because they can run code. "
                f"Save plain numbers or text, as from {remedy}"
            )
        if math.prod(shape) * dtype.itemsize != stored_bytes:
            raise zipfile.BadZipFile(f"{name} is not as long as its header says")
        return Header(member, shape, dtype)

    def _check_swelling(self) -> None:
        members = [self._archive.getinfo(each.member) for each in self.headers.values()]
        packed, unpacked = (
            sum(each.compress_size for each in members),
            sum(each.file_size for each in members),
        )
        if unpacked > max(_HARMLESS_BYTES, _SWELLING * packed):
            raise InputError(
                f"its {packed / 1e6:,.1f} MB unpack to {unpacked / 1e9:,.1f} GB, over {_SWELLING} times as "
                "much. If that is meant, save it uncompressed, with np.savez"
            )

    def _check_names(self) -> None:
        found = some([*self.headers, *map(repr, self.ignored)], 10) or "nothing"
        if "x" not in self.headers or "y" not in self.headers:
            raise InputError(f"it needs arrays named x and y, and has {found}; {_HOW_TO_SAVE}")
        for pair in PARTS.values():
            for has, lacks in (pair, pair[::-1]):
                if has in self.headers and lacks not in self.headers:
                    raise InputError(f"it has {has} but no {lacks}; its arrays are {found}")

    def _check_inputs(self) -> None:
        first = self.headers["x"].shape
        for name in (name for name, _ in PARTS.values() if name in self.headers):
            _, shape, dtype = self.headers[name]
            if dtype.kind not in "biuf":
                raise InputError(f"{name} holds {dtype}, not real numbers; embed or encode it first")
            if len(shape) == 2:
                _check_vectors(name, shape)
            else:
                _check_images(name, shape, dtype)
            if shape[1:] != first[1:]:
                raise InputError(f"the rows of {name} have the shape {shape[1:]}, and those of x {first[1:]}")
            if not shape[0]:
                raise InputError(f"{name} has no rows" + ("" if name == "x" else "; leave it out"))
            if shape[0] > MAX_EXAMPLES:
                raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_EXAMPLES:,}")

    def _check_lengths(self) -> None:
        describes = {labels: inputs for inputs, labels in PARTS.values()} | dict.fromkeys(_OF_X, "x")
        for name, (_, shape, _) in self.headers.items():
            if name in describes or name == "classes":
                if not shape or shape[1:] not in [(), (1,)]:
                    hint = f"; if it is one-hot, save {name}.argmax(1)" if shape and name[0] == "y" else ""
                    raise InputError(f"{name} has the shape {shape}, and needs one value in each row{hint}")
                inputs = describes.get(name, name)
                if shape[0] != (rows := self.headers[inputs].shape[0]):
                    raise InputError(f"{inputs} has {rows:,} rows, but {name} has {shape[0]:,}")


def _check_vectors(name: str, shape: tuple[int, ...]) -> None:
    if not 1 <= shape[1] <= MAX_DIMENSION:
        raise InputError(f"{name} has {shape[1]:,} columns; it needs from 1 to {MAX_DIMENSION:,}")


def _check_images(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    as_vectors = f"For vectors, save {name}.reshape(len({name}), -1)"
    if len(shape) not in (3, 4) or dtype != np.uint8:
        raise InputError(
            f"{name} is {dtype} of shape {shape}. It should be vectors (n x d), or uint8 images from 0 to "
            f"255 (n x h x w, or n x h x w x c). {as_vectors}"
        )
    if shape[3:] not in [(), (1,), (3,)]:
        remedy = f"If the channels come first, save {name}.transpose(0, 2, 3, 1)"
        raise InputError(
            f"{name} has the shape {shape}, whose last axis is not 1 or 3 channels. "
            + (remedy if shape[1] in (1, 3) else as_vectors)
        )
    if not _LEAST_SIDE <= min(shape[1:3]) <= _GREATEST_SIDE:
        raise InputError(
            f"{name} has images of {shape[2]}x{shape[1]} pixels, and the shorter side must be from "
            f"{_LEAST_SIDE} to {_GREATEST_SIDE}. {as_vectors}"
        )


@contextmanager
def open_arrays(path: Path) -> Iterator[ArraysFile]:
    """Opens the file. A fault that is found inside the block becomes an InputError that names the file."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with stream:
        try:
            _check_is_an_archive(stream)
            with zipfile.ZipFile(stream) as archive:
                yield ArraysFile(archive)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except _DAMAGE as error:
            raise InputError(f"{path} is cut short or damaged ({error}); copy or save it again") from None


def _check_is_an_archive(stream: IO[bytes]) -> None:
    start = stream.read(len(npy.MAGIC_PREFIX))
    if start == npy.MAGIC_PREFIX:
        raise InputError(f"this is a single .npy array, without labels; {_HOW_TO_SAVE}")
    if not start.startswith(b"PK"):
        raise InputError(f"this is not an .npz file; {_HOW_TO_SAVE}")
