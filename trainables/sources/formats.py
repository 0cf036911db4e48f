"""Finds and reads each data set's official files."""

import gzip
import io
import math
import pickle
import tarfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..config import InputError
from ..data.catalog import DATASETS
from ..runtime.seeding import stable_random


class Arrays(NamedTuple):
    """Images are uint8 (N, H, W, C); labels are int64."""

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


_IDX = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]
_IDX_FOLDERS = {
    "mnist": ["", "raw", "MNIST/raw", "mnist"],
    "fashion_mnist": ["", "raw", "FashionMNIST/raw", "fashion-mnist", "fashion_mnist"],
}
_CIFAR_BATCHES = {  # the test batch comes last
    "cifar10": [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"],
    "cifar100": ["train", "test"],
}
_CIFAR_FOLDERS = {
    "cifar10": ["", "cifar-10-batches-py", "cifar-10-batches-bin"],
    "cifar100": ["", "cifar-100-python", "cifar-100-binary"],
}


def find_files(dataset: str, root: Path) -> list[Path] | None:
    """Returns the data set's files under `root`, packed or not, or None unless all are there."""
    if dataset in _IDX_FOLDERS:
        names, folders = _IDX, _IDX_FOLDERS[dataset]
        spellings = [[name, f"{name}.gz", name.replace("-idx", ".idx")] for name in names]
    else:
        names, folders = _CIFAR_BATCHES[dataset], _CIFAR_FOLDERS[dataset]
        spellings = [[name, f"{name}.bin"] for name in names]
    for folder in folders:
        found = [
            [root / folder / name for name in each if (root / folder / name).is_file()] for each in spellings
        ]
        if all(found):
            return [paths[0] for paths in found]
    archives = (root / f"{dataset.replace('cifar', 'cifar-')}-{kind}.tar.gz" for kind in ("python", "binary"))
    return next(([archive] for archive in archives if archive.is_file()), None)


def read(dataset: str, files: list[Path]) -> Arrays:
    if dataset == "digits":
        return _read_digits()
    try:
        arrays = _read_mnist(files) if dataset in _IDX_FOLDERS else _read_cifar(dataset, files)
        _check(dataset, arrays.train_images, arrays.train_labels)
        _check(dataset, arrays.test_images, arrays.test_labels)
    except _DAMAGE as error:
        raise InputError(
            f"the {dataset} files in {files[0].parent} are damaged or not in the official format ({error}). "
            "Replace them, or remove them to download fresh ones"
        ) from error
    return arrays


_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    TypeError,
    pickle.UnpicklingError,
    tarfile.TarError,
    zlib.error,
)


def _check(dataset: str, images: np.ndarray, labels: np.ndarray) -> None:
    info = DATASETS[dataset]
    channels, height, width = info.shape
    if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
        raise ValueError(f"the images are not {height}x{width} bytes in {channels} channel(s)")
    if labels.shape != (len(images),) or not len(images):
        raise ValueError(f"{len(images)} images come with {len(labels)} labels")
    if labels.min() < 0 or labels.max() >= info.classes:
        raise ValueError(
            f"labels run from {labels.min()} to {labels.max()}, but there are {info.classes} classes"
        )


def _read_digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    labels = digits.target.astype(np.int64)
    train, test = np.split(stable_random("digits").permutation(len(labels)), [DATASETS["digits"].images])
    return Arrays(images[train], labels[train], images[test], labels[test])


def _read_mnist(files: list[Path]) -> Arrays:
    train, train_labels, test, test_labels = map(_read_idx, files)
    return Arrays(train[..., None], train_labels.astype("i8"), test[..., None], test_labels.astype("i8"))


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(content) < 8 or content[:3] != b"\0\0\x08":
            raise ValueError("no IDX header")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"{len(values)} values where the header promises {math.prod(shape)}")
    except _DAMAGE as error:
        raise ValueError(f"{path.name}: {error}") from error
    return values.reshape(shape)


def _read_cifar(dataset: str, files: list[Path]) -> Arrays:
    if len(files) == 1:
        with tarfile.open(files[0]) as archive:
            contents = {
                Path(member.name).name: stream.read()
                for member in archive
                if (stream := archive.extractfile(member))
            }
    else:
        contents = {path.name: path.read_bytes() for path in files}
    rows, labels = zip(
        *(_read_cifar_batch(dataset, name, contents) for name in _CIFAR_BATCHES[dataset]), strict=True
    )
    images = [batch.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for batch in rows]
    return Arrays(np.concatenate(images[:-1]), np.concatenate(labels[:-1]), images[-1], labels[-1])


def _read_cifar_batch(dataset: str, name: str, contents: dict[str, bytes]) -> tuple[np.ndarray, np.ndarray]:
    if name in contents:
        batch = _ArrayUnpickler(io.BytesIO(contents[name]), encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in dict(batch).items()}
        labels = batch["labels" if dataset == "cifar10" else "fine_labels"]
        return np.asarray(batch["data"]), np.asarray(labels, np.int64)
    label_bytes = 1 if dataset == "cifar10" else 2  # CIFAR-100 puts the superclass first
    records = np.frombuffer(contents[f"{name}.bin"], np.uint8).reshape(-1, label_bytes + 3072)
    return records[:, label_bytes:], records[:, label_bytes - 1].astype(np.int64)


class _ArrayUnpickler(pickle.Unpickler):
    """Reads CIFAR's Python files, which are pickles. It builds their arrays and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in {
            "numpy.ndarray",
            "numpy.dtype",
            "numpy._core.multiarray._reconstruct",
            "numpy._core.numeric._frombuffer",
            "_codecs.encode",
        }:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)
