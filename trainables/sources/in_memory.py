"""Arrays that a program gives in memory. Each becomes a file of the cache, which is named for its content."""

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..config import InputError, refusing
from ..data.cache import cached_array, entry
from ..data.examples import some

REFERENCE = re.compile(r"array-([0-9a-f]{16})")
"""What stands for such an array in a study's settings."""
FILE = "array.npy"


def cached_file(key: str) -> Path:
    return entry("array", key) / FILE


def reference_to(name: str, given: Any, like: Any = None) -> str:
    """Writes an array, tensor, DataFrame or list to the cache. A DataFrame needs the columns of `like`."""
    if hasattr(given, "columns") and name.startswith("x"):
        given = _numbers_of(name, given, list(getattr(like, "columns", given.columns)))
    array = np.ascontiguousarray(plain_array(name, given))
    digest = hashlib.sha256(f"{array.dtype.str} {array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    cached_array(cached_file(key := digest.hexdigest()[:16]), lambda file: np.save(file, array))
    return f"array-{key}"


def referred_to(reference: str) -> np.ndarray:
    fault = f"{reference} stands for an array that a program gave in memory, and is not on this machine"
    with refusing(fault, "Give the arrays again, or save them with np.savez and name that file in data.path"):
        return np.asarray(np.load(cached_file(reference.removeprefix("array-")), mmap_mode="r"))


def _numbers_of(name: str, frame: Any, columns: list[Any]) -> np.ndarray:
    if list(frame.columns) != columns:
        if odd := sorted(map(repr, set(frame.columns) ^ set(columns))):
            raise InputError(f"only one of x and {name} has the column {some(odd)}")
        frame = frame[columns]
    kinds = zip(frame.columns, frame.dtypes, strict=True)
    if odd := [repr(column) for column, dtype in kinds if getattr(dtype, "kind", "f") not in "biuf"]:
        raise InputError(
            f"the column {some(odd)} of {name} does not hold numbers. Drop it, or encode it, as "
            "pandas.get_dummies does"
        )
    return np.asarray(frame.to_numpy(float, na_value=np.nan) if hasattr(frame, "iloc") else frame)


def plain_array(name: str, given: Any) -> np.ndarray:
    """Returns numbers or text, which a file can hold without pickling."""
    if hasattr(given, "toarray") or getattr(given, "is_sparse", False):
        raise InputError(f"{name} is sparse; make it dense first")
    if hasattr(given, "detach"):  # a tensor
        return np.asarray((given.float() if given.is_floating_point() else given).numpy(force=True))
    if np.ma.is_masked(given):
        raise InputError(f"{name} has masked values; fill them in, or drop their rows")
    with refusing(f"the rows of {name} do not make one array", "Give them all one shape"):
        # As objects, because NumPy would turn a NaN among names into the name "nan".
        array = np.asarray(given) if hasattr(given, "shape") else np.array(given, object)
        if not array.dtype.hasobject and array.dtype.kind != "T":
            return array
        import pandas as pd

        if len(blank := np.argwhere(pd.isna(array.astype(object)))):
            raise InputError(f"{name} lacks a value in row {blank[0, 0]}; fill it in, or drop that row")
        values = np.array(array.tolist())
    return values.astype(str) if values.dtype.hasobject else values  # such as paths
