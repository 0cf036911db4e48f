"""Labels from a file: CIFAR-N's, the JSON list of DivideMix's and RRL's scripts, an array or a column."""

import hashlib
import json
import math
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...config import InputError, match_name, refusing
from ..cache import stamp_of
from ..catalog import DatasetInfo
from ..examples import grouped, some

_MAX_BYTES = 2**27
_DEVIATIONS = 2.5  # how clearly swapped class numbers must fit better than any others
_SHORT_KEYS = {"worst": "worse_label", "aggregate": "aggre_label", "fine": "noisy_label"}


def read_labels(path: str, key: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the noisy labels, and the clean ones if the file has them."""
    with refusing(f"cannot read {path}", kinds=OSError):
        if not 0 < (size := Path(path).stat().st_size) <= _MAX_BYTES:
            raise InputError(f"{path} is {'above the limit of 128 MiB' if size else 'empty'}")
        return _read(path, key, stamp_of(path))


def labels_identity(path: str, key: str | None) -> str:
    """Returns a hash of the labels. A missing file gives a placeholder, so that `plan` works without it."""
    if not Path(path).exists():
        return f"{path} {key}"
    return hashlib.sha256(read_labels(path, key)[0].tobytes()).hexdigest()[:32]


@lru_cache(maxsize=16)
def _read(path: str, key: str | None, stamp: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads the file. `stamp` only keys the cache, so that an edited file is read again."""
    try:
        saved = _loaded(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot read {path} ({type(error).__name__}): it is cut short, in another format, or holds more "
            "than arrays of labels. The formats that are read are .npy, .npz, .pt, .json, .csv, .tsv and .txt"
        ) from None
    if not isinstance(saved, dict):
        if key:
            raise InputError(f"{path} is one list of labels, so it takes no key")
        return _as_labels(saved, path), None
    names = {str(name): name for name in saved}
    if key is None and len(names) == 1:
        [key] = names
    if key is None:
        raise InputError(f"{path} holds several sets of labels; set noise.key to one of {', '.join(names)}")
    short = {name.replace("_label", ""): name for name in names} | _SHORT_KEYS
    spelt = next((name for each, name in short.items() if each == key.lower() and name in names), key)
    clean = _as_labels(saved["clean_label"], path) if "clean_label" in saved else None
    return _as_labels(saved[names[match_name(spelt, names)]], path), clean


def _loaded(path: str) -> Any:
    """Returns one list of labels, or several by their names."""
    suffix = Path(path).suffix.lower()
    if suffix == ".json":
        return json.loads(Path(path).read_bytes())
    if suffix in (".csv", ".tsv", ".txt"):
        return _columns(path)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > _MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 128 MiB")
    if suffix == ".npz":
        with Path(path).open("rb") as stream, np.load(stream) as arrays:
            return dict(arrays)
    return np.lib.format.open_memmap(path, "r") if suffix == ".npy" else _unpickled(path)


def _columns(path: str) -> Any:
    """Reads bare numbers, or a table with a header."""
    import pandas as pd

    text = Path(path).read_text("utf-8-sig")
    try:
        return np.loadtxt(text.replace(",", " ").splitlines(), ndmin=1)
    except ValueError:
        separator = next((each for each in "\t;" if each in text.partition("\n")[0]), ",")
        return {name: each.to_numpy() for name, each in pd.read_csv(path, sep=separator).items()}


def _unpickled(path: str) -> Any:
    """Loads a .pt file of tensors or NumPy arrays, also those that NumPy 1 saved. It runs no other code."""
    rebuild: Any = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.Int64DType, np.dtypes.Int32DType, rebuild]
    with torch.serialization.safe_globals([*allowed, (rebuild, "numpy.core.multiarray._reconstruct")]):
        return torch.load(path, "cpu", weights_only=True)


def _as_labels(saved: Any, path: str) -> np.ndarray:
    is_flat = not isinstance(saved, list) or all(type(each) in (int, float) for each in saved)
    labels = np.asarray(saved) if is_flat else np.empty(0)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    is_whole = labels.dtype.kind in "iuf" and (abs(labels) < 2**31).all() and (labels == labels.round()).all()
    if labels.ndim != 1 or not is_whole or not len(labels):
        raise InputError(f"{path}: expected a flat list of class numbers")
    return labels.astype(np.int64)


def fitted_labels(
    path: str, key: str | None, own: np.ndarray, info: DatasetInfo, are_true: bool
) -> np.ndarray:
    """Returns the file's labels, after checking that they belong to these images in this order."""
    (labels, clean), classes = read_labels(path, key), info.classes
    if len(labels) != len(own):
        raise InputError(f"{path} has {len(labels):,} labels, but the data has {len(own):,} training images")
    if labels.min() < 0 or labels.max() >= classes:
        remedy = "every image needs a class number"
        if labels.min() == 1 and labels.max() == classes:
            remedy = "the file seems to count from 1, so subtract 1 from each label"
        raise InputError(
            f"{path} has labels from {labels.min()} to {labels.max()}, but there are {classes} classes, "
            f"numbered from 0; {remedy}"
        )
    if are_true and clean is not None and not np.array_equal(clean, own):
        fits = clean.shape == own.shape and clean.min() >= 0 and clean.max() < classes
        cause = "its clean labels are not the data's, so the images are in another order"
        raise InputError(f"{path}: {(fits and _renumbering(own, clean, info)) or cause}")
    chance = int(np.bincount(labels, minlength=classes) @ np.bincount(own, minlength=classes)) / len(own) ** 2
    agreement = float((labels == own).mean())
    if agreement < min(1, chance + 3 * math.sqrt(chance * (1 - chance) / len(own))):
        if cause := _renumbering(own, labels, info):
            raise InputError(f"{path}: {cause}")
        raise InputError(
            f"{path} agrees with the data's own labels on {agreement:.1%} of the images, which is chance; "
            "they seem to be in another order"
        )
    return labels


def numbering_warning(path: str, key: str | None, own: np.ndarray, info: DatasetInfo) -> str | None:
    """Returns a warning if some classes seem to have swapped numbers in a file that otherwise fits.

    It is no error, because a study may swap most labels of two classes on purpose.
    """
    labels, clean = read_labels(path, key)
    if clean is not None and np.array_equal(clean, own):
        return None
    doubt = _renumbering(own, labels, info)
    return f"{Path(path).name}: {doubt}, or this counts as noise" if doubt else None


def _renumbering(own: np.ndarray, other: np.ndarray, info: DatasetInfo) -> str:
    """Says which classes of `own` seem to have another number in `other`, if any do.

    Noise moves a class's labels one way. A different numbering moves most of them, and moves another
    class's into their place, so only closed cycles count.
    """
    pairs, counts = np.unique(own * info.classes + other, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    labels, given = np.divmod(pairs[order], info.classes)
    # Each class's other labels and their counts, most first.
    ranked = grouped(labels.tolist(), zip(given.tolist(), counts[order].tolist(), strict=True))
    usual = {label: found[0][0] for label, found in ranked.items()}
    moves: dict[int, int] = {}
    while usual:
        chain, label = {}, next(iter(usual))
        while label in usual:
            chain[label] = usual.pop(label)
            label = chain[label]
        cycle = list(chain)[list(chain).index(label) :] if label in chain else []
        first = sum(ranked[each][0][1] for each in cycle)
        second = sum(count for each in cycle for _, count in ranked[each][1:2])
        if len(cycle) > 1 and first - second > _DEVIATIONS * math.sqrt(first + second):
            moves |= {each: chain[each] for each in cycle}
    named = {label: f" ({name})" for label, name in enumerate(info.names) if name != str(label)}
    shown = some((f"{label}{named.get(label, '')} → {moves[label]}" for label in sorted(moves)), 100)
    return shown and (
        f"its class numbering seems to differ from the data's (data → file: {shown}). "
        "Renumber the file's labels to match"
    )
