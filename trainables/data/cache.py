"""Decodes a data set once into arrays that every process on the machine maps into memory."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..config import InputError
from . import formats
from .arrays.dataset import find_arrays
from .cache_folder import cache_folder, mark_used
from .catalog import DATASETS, LISTED, DataConfig
from .commands import listed_once
from .decoded import Decoded, save_array, stored_arrays
from .download import download
from .listed.checked import find_listed
from .listed.web_sets import LIST_FILES
from .plugged.dataset import find_plugged

_SYSTEM_ROOTS = {"fashion_mnist": Path("/usr/share/datasets/fashion-mnist")}  # Debian's package


def _root(config: DataConfig) -> Path:
    return Path(config.root) if config.root else cache_folder() / "datasets" / config.dataset


def find_decoded(config: DataConfig) -> Decoded | None:
    """Returns the data set, or None if its files are not on this machine."""
    if config.plugin:
        return find_plugged(config, cache_folder() / "decoded")
    if config.dataset == "digits":
        return _decode("digits", [], _digits_stamp())
    if config.dataset == "arrays":
        return find_arrays(config, cache_folder() / "decoded")
    if config.dataset in LISTED:
        folder = cache_folder() / "decoded"
        return listed_once(config, folder, lambda: find_listed(config, _root(config), folder))
    files = formats.find_files(config.dataset, _root(config))
    if not files and not config.root and config.dataset in _SYSTEM_ROOTS:
        files = formats.find_files(config.dataset, _SYSTEM_ROOTS[config.dataset])
    if not files:
        return None
    stats = [(str(path), path.stat()) for path in files]
    return _decode(
        config.dataset, files, str([(p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in stats])
    )


def fetch_decoded(config: DataConfig) -> Decoded:
    """Returns the data set, and first downloads it if it is missing."""
    if decoded := find_decoded(config):
        return decoded
    if config.dataset in LIST_FILES:
        raise InputError(
            f"{config.dataset} is not in {_root(config)}, and cannot be downloaded for you. "
            f"Point data.root at the folder that holds {LIST_FILES[config.dataset]}"
        )
    cache_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(cache_folder() / f"{config.dataset}.lock"):  # a node's workers all start at once
        download(config.dataset, _root(config))
    if decoded := find_decoded(config):
        return decoded
    raise InputError(f"{config.dataset} was downloaded to {_root(config)}, but its files are incomplete")


@cache
def _digits_stamp() -> str:
    return version("scikit-learn")


def _decode(dataset: str, files: list[Path], stamp: str) -> Decoded:
    folder = cache_folder() / "decoded" / f"{dataset}-{hashlib.sha256(stamp.encode()).hexdigest()[:16]}"
    if decoded := _open(dataset, folder):
        return decoded
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (decoded := _open(dataset, folder)):  # another process may have written it meanwhile
            _write(formats.read(dataset, files), folder / "summary.json")
            decoded = _open(dataset, folder)
    assert decoded
    return decoded


def _open(dataset: str, folder: Path) -> Decoded | None:
    """Returns None if any of the folder's files is missing or cut short."""
    try:
        facts = json.loads((folder / "summary.json").read_bytes())
        stored_arrays(folder)
    except (OSError, EOFError, ValueError):
        return None
    mark_used(folder)
    return Decoded(folder, **facts, info=DATASETS[dataset])


def _write(arrays: formats.Arrays, summary: Path) -> None:
    summary.unlink(missing_ok=True)
    digest, fingerprints = hashlib.sha256(), []
    for name, stored in arrays._asdict().items():
        array = np.ascontiguousarray(stored)
        save_array(summary.with_name(f"{name}.npy"), array)
        digest.update(repr(array.shape).encode())
        digest.update(array.data)
        fingerprints.append(digest.hexdigest()[:32])
    sample = arrays.train_images[:: max(1, len(arrays.train_images) // 5000)] / 255
    facts = {
        "images": len(arrays.train_images),
        "images_fingerprint": fingerprints[0],
        "fingerprint": fingerprints[-1],
        "mean": sample.mean((0, 1, 2)).round(4).tolist(),
        "std": sample.std((0, 1, 2)).clip(min=0.01).round(4).tolist(),
    }
    partial = summary.with_suffix(".part")
    partial.write_text(json.dumps(facts))
    partial.replace(summary)  # last, so that its presence means the arrays are whole
