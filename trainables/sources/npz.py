"""Opens a user's .npz file, and checks the names, shapes and types of its arrays without reading them."""

import math
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..config import InputError, refusing
from ..data.examples import MAX_EXAMPLES, some

PARTS = {"train": ("x", "y"), "val": ("x_val", "y_val"), "test": ("x_test", "y_test")}
"""The names of each split's inputs and labels."""
MAX_DIMENSION = 100_000
_LEAST_SIDE, _GREATEST_SIDE = 8, 1024
_OF_X = ("y_true", "paths", "groups", "annotators", "split_keys")  # these have a value for each row of x
_KNOWN = {*(name for pair in PARTS.values() for name in pair), *_OF_X, "classes"}
_SWELLING, _HARMLESS_BYTES = 200, 2**28  # an array may unpack to so many times its size, or to so much
_OTHER_SPELLINGS = {
    spelling: f"{letter}{suffix}"
    for letter in "xy"
    for word, suffix in {"train": "", "val": "_val", "valid": "_val", "test": "_test"}.items()
    for spelling in (f"{letter}_{word}", f"{word}_{letter}")
}
# A flipped bit or a cut can surface as any of these, in zipfile or in NumPy's reader of headers.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError)
_naming_damage = partial(refusing, "it is cut short or damaged", "Copy or save it again", _DAMAGE)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]
    start: int  # of the values


def known_name(typed: str) -> str | None:
    """Returns the name that `dataset: arrays` has for an array, such as `x` for `X_train`."""
    name = _OTHER_SPELLINGS.get(typed.lower(), typed.lower())
    return name if name in _KNOWN else None


def by_known_name(typed: Iterable[str]) -> dict[str, str]:
    """Returns those of the names that are known, by their usual spelling."""
    found: dict[str, str] = {}
    for each in typed:
        if (name := known_name(each)) and found.setdefault(name, each) != each:
            raise InputError(f"both {found[name]} and {each} could be {name}; keep one")
    return found


def as_text(name: str, values: np.ndarray) -> list[str]:
    """Returns names or whole numbers as text."""
    if values.dtype.kind == "S":
        with refusing(f"{name} holds bytes that are not UTF-8", "Save it as text"):
            return [value.decode() for value in values.tolist()]
    if values.dtype.kind not in "Ubiuf":
        raise InputError(f"{name} holds {values.dtype}, and needs whole numbers or names")
    if values.dtype.kind == "f" and (odd := values[~np.isfinite(values) | (values != values.round())]).size:
        raise InputError(f"{name} holds {odd[0]:g}, and needs whole numbers or names")
    return [value if isinstance(value, str) else str(int(value)) for value in values.tolist()]


class ArraysFile:
    """An open file. Its methods take an array's name as the file spells it."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        self.names = by_known_name(self.members)
        self.ignored = [each for each in self.members if not known_name(each)]

    @cached_property
    def headers(self) -> dict[str, Header]:
        """Those of the known arrays, once they are found fit to train on."""
        headers = {name: self._header(typed) for name, typed in self.names.items()}
        check_arrays(headers, self.ignored)
        return headers

    def mapped(self, typed: str, scratch: Path | None = None) -> np.ndarray:
        """Returns an array of any size, mapped from a nameless file that is unpacked in `scratch`."""
        shape, dtype, order, start = self._header(typed)
        member = self.members[typed]
        with _naming_damage(), self._archive.open(member) as stream, TemporaryFile(dir=scratch) as file:
            shutil.copyfileobj(stream, file, 2**20)
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r", start, shape, order))

    def _header(self, typed: str) -> Header:
        member = self.members[typed]
        with _naming_damage(), self._archive.open(member) as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(stream)
            start = stream.tell()
            if not dtype.hasobject and math.prod(shape) * dtype.itemsize != member.file_size - start:
                raise zipfile.BadZipFile(f"{typed} is not as long as its header says")
        if dtype.hasobject:
            remedy = f"np.array(list({typed}))"
            if (known_name(typed) or "x").startswith("x"):
                remedy = f"np.stack({typed}).astype('float32'), or {typed}.toarray() if it is sparse"
            raise InputError(
                f"{typed} holds pickled Python objects, which are never loaded because they can run code. "
                f"Save plain numbers or text, as from {remedy}"
            )
        if member.file_size > max(_HARMLESS_BYTES, _SWELLING * member.compress_size):
            raise InputError(
                f"the {member.compress_size / 1e6:,.1f} MB of {typed} unpack to "
                f"{member.file_size / 1e9:,.1f} GB, over {_SWELLING} times as much. If that is meant, save "
                "it uncompressed, with np.savez"
            )
        return Header(shape, dtype, "F" if is_fortran else "C", start)


def check_arrays(arrays: Mapping[str, Header | np.ndarray], ignored: Iterable[str] = ()) -> None:
    """Refuses arrays whose names, shapes or types do not make a data set."""
    found = some([*arrays, *map(repr, ignored)], 10) or "nothing"
    if "x" not in arrays or "y" not in arrays:
        raise InputError(f"it needs arrays named x and y, and has {found}")
    for pair in PARTS.values():
        for has, lacks in (pair, pair[::-1]):
            if has in arrays and lacks not in arrays:
                raise InputError(f"it has {has} but no {lacks}; its arrays are {found}")
        if pair[0] in arrays:
            _check_inputs(pair[0], arrays[pair[0]].shape, arrays[pair[0]].dtype, arrays["x"].shape)
    describes = {labels: inputs for inputs, labels in PARTS.values()} | dict.fromkeys(_OF_X, "x")
    for name, inputs in (describes | {"classes": "classes"}).items():
        if name in arrays:
            _check_column(name, arrays[name].shape, inputs, arrays[inputs].shape)
    if "split_keys" in arrays and arrays["split_keys"].dtype != np.uint64:
        raise InputError("split_keys is not as `embed` wrote it; name groups of your own in `groups`")


def _check_inputs(name: str, shape: tuple[int, ...], dtype: np.dtype, of_x: tuple[int, ...]) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype}, not real numbers; embed or encode it first")
    if len(shape) != 2:
        _check_images(name, shape, dtype)
    elif not 1 <= shape[1] <= MAX_DIMENSION:
        raise InputError(f"{name} has {shape[1]:,} columns; it needs from 1 to {MAX_DIMENSION:,}")
    if shape[1:] != of_x[1:]:
        raise InputError(f"the rows of {name} have the shape {shape[1:]}, and those of x {of_x[1:]}")
    if not shape[0]:
        raise InputError(f"{name} has no rows" + ("" if name == "x" else "; leave it out"))
    if shape[0] > MAX_EXAMPLES:
        raise InputError(f"{name} has {shape[0]:,} rows; the limit is {MAX_EXAMPLES:,}")


def _check_column(name: str, shape: tuple[int, ...], inputs: str, of_inputs: tuple[int, ...]) -> None:
    if not shape or shape[1:] not in [(), (1,)]:
        hint = f"; if it is one-hot, take {name}.argmax(1)" if shape and name[0] == "y" else ""
        raise InputError(f"{name} has the shape {shape}, and needs one value in each row{hint}")
    if shape[0] != of_inputs[0]:
        raise InputError(f"{inputs} has {of_inputs[0]:,} rows, but {name} has {shape[0]:,}")


def _check_images(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    as_vectors = f"For vectors, take {name}.reshape(len({name}), -1)"
    if len(shape) not in (3, 4) or dtype != np.uint8:
        raise InputError(
            f"{name} is {dtype} of shape {shape}. It should be vectors (n x d), or uint8 images from 0 to "
            f"255 (n x h x w, or n x h x w x c). {as_vectors}"
        )
    if shape[3:] not in [(), (1,), (3,)]:
        remedy = f"If the channels come first, take {name}.transpose(0, 2, 3, 1)"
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
    """Opens the file. An InputError from inside the block is given the file's name."""
    with refusing(f"cannot read {path}"):
        stream = path.open("rb")
    with stream:
        try:
            if not (start := stream.read(len(npy.MAGIC_PREFIX))).startswith(b"PK"):
                is_single = start == npy.MAGIC_PREFIX
                what = "a single .npy array, without labels" if is_single else "not an .npz file"
                raise InputError(f"this is {what}; save it with np.savez('data.npz', x=x, y=y)")
            with _naming_damage():
                archive = zipfile.ZipFile(stream)
            yield ArraysFile(archive)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
