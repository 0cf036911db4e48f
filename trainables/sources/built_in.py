"""The built-in sets, from their official files: scikit-learn's digits, MNIST, Fashion-MNIST and CIFAR."""

import gzip
import hashlib
import io
import pickle
import tarfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from ..config import InputError, refusing
from ..data.cache import cache_folder, entry, stamp_of, store_inputs, writing
from ..data.config import DataConfig
from ..data.examples import Examples, Side, Survey
from ..runtime.seeding import stable_random
from .download import download
from .finishing import moments

_IDX = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
_FILES = {  # those of the test split come last
    "mnist": _IDX,
    "fashion_mnist": _IDX,
    "cifar10": [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"],
    "cifar100": ["train", "test"],
}
_FOLDERS = {  # that they may be in, below the root
    "mnist": ["", "raw", "MNIST/raw", "mnist"],
    "fashion_mnist": ["", "raw", "FashionMNIST/raw", "fashion-mnist", "fashion_mnist"],
    "cifar10": ["", "cifar-10-batches-py", "cifar-10-batches-bin"],
    "cifar100": ["", "cifar-100-python", "cifar-100-binary"],
}
_SYSTEM_ROOTS = {"fashion_mnist": Path("/usr/share/datasets/fashion-mnist")}  # Debian's package
_SAMPLED = 5000  # images, for the mean and the deviation

_Part = tuple[np.ndarray, np.ndarray]
"""The images of a split, as uint8 (N, H, W, C), and their int64 labels."""


class BuiltIn(DataConfig):
    may_be_mislabelled: ClassVar[bool] = False
    can_be_downloaded: ClassVar[bool] = True

    @model_validator(mode="after")
    def _digits_have_no_files(self) -> Self:
        if self.dataset == "digits" and self.root:
            raise InputError("digits ships with scikit-learn and takes no root")
        return self

    def input_stamp(self) -> str | None:
        if self.dataset == "digits":
            return _version_of("scikit-learn")
        files = self._files()
        return stamp_of(*files) if files else None

    def download_files(self) -> None:
        with writing(entry("download", self.dataset)):
            download(self.dataset, official_root(self))

    def read_examples(self, folder: Path) -> Examples:
        parts = _read_digits(self.info.images) if self.dataset == "digits" else self._read_files()
        (train, train_labels), (test, test_labels) = parts
        file, digests = store_inputs(folder, [train, test])
        labels, size = np.append(train_labels, test_labels), (train.shape[2], train.shape[1])
        digest, fingerprints = hashlib.sha256(), []
        for array in map(np.ascontiguousarray, [train, train_labels, test, test_labels]):
            digest.update(repr(array.shape).encode())
            digest.update(array.data)
            fingerprints.append(digest.hexdigest()[:32])
        return Examples.of(
            images_fingerprint=fingerprints[0],
            fingerprint=fingerprints[-1],
            info=self.info,
            file=file,
            survey=Survey(size, size, int(train.min()), int(train.max())),
            **moments(train[:: max(1, len(train) // _SAMPLED)]),
            name=[*(f"train/{n}" for n in range(len(train))), *(f"test/{n}" for n in range(len(test)))],
            digest=digests,
            split=np.repeat([Side.TRAIN, Side.TEST], [len(train), len(test)]),
            given=labels,
            true=labels,
        )

    def _files(self) -> list[Path]:
        files = _files_below(official_root(self), self.dataset)
        if not files and not self.root and self.dataset in _SYSTEM_ROOTS:
            return _files_below(_SYSTEM_ROOTS[self.dataset], self.dataset)
        return files

    def _read_files(self) -> list[_Part]:
        files, (channels, height, width), classes = self._files(), self.info.shape, self.info.classes
        fault = f"the {self.dataset} files in {files[0].parent} are damaged or not in the official format"
        with refusing(fault, "Replace them, or remove them to download fresh ones"):
            parts = _read_cifar(self.dataset, files) if "cifar" in self.dataset else _read_mnist(files)
            for images, labels in parts:
                if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
                    raise ValueError(f"the images are not {height}x{width} bytes in {channels} channel(s)")
                if labels.shape != (len(images),) or not len(images):
                    raise ValueError(f"{len(images)} images come with {len(labels)} labels")
                if labels.min() < 0 or labels.max() >= classes:
                    raise ValueError(f"the labels are not all from 0 to {classes - 1}")
        return parts


def official_root(config: DataConfig) -> Path:
    """Returns the folder with a published data set's files."""
    return Path(config.root) if config.root else cache_folder() / "datasets" / config.dataset


_version_of = cache(version)


def _files_below(root: Path, dataset: str) -> list[Path]:
    """Returns the data set's files, packed or not, or none unless all are there."""

    def first_file(folder: Path, name: str) -> Path | None:
        others = [f"{name}.bin"] if "cifar" in dataset else [f"{name}.gz", name.replace("-idx", ".idx")]
        return next(filter(Path.is_file, (folder / each for each in [name, *others])), None)

    for folder in _FOLDERS[dataset]:
        found = [file for name in _FILES[dataset] if (file := first_file(root / folder, name))]
        if len(found) == len(_FILES[dataset]):
            return found
    archives = (root / f"{dataset.replace('cifar', 'cifar-')}-{kind}.tar.gz" for kind in ("python", "binary"))
    return [archive for archive in archives if archive.is_file()][:1]


def _read_digits(trained: int) -> list[_Part]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    order = stable_random("digits").permutation(len(images))
    return [(images[rows], digits.target[rows].astype(np.int64)) for rows in np.split(order, [trained])]


def _read_mnist(files: list[Path]) -> list[_Part]:
    train, train_labels, test, test_labels = map(_read_idx, files)
    return [(train[..., None], train_labels.astype("i8")), (test[..., None], test_labels.astype("i8"))]


def _read_idx(path: Path) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if len(content) < 8 or content[:3] != b"\0\0\x08":
            raise ValueError("no IDX header")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except Exception as error:
        raise ValueError(f"{path.name}: {error}") from error


def _read_cifar(dataset: str, files: list[Path]) -> list[_Part]:
    if len(files) == 1:
        with tarfile.open(files[0]) as archive:
            streams = ((Path(member.name).name, archive.extractfile(member)) for member in archive)
            contents = {name: stream.read() for name, stream in streams if stream}
    else:
        contents = {path.name: path.read_bytes() for path in files}
    rows, labels = zip(*(_read_batch(dataset, name, contents) for name in _FILES[dataset]), strict=True)
    images = [batch.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for batch in rows]
    return [(np.concatenate(images[:-1]), np.concatenate(labels[:-1])), (images[-1], labels[-1])]


def _read_batch(dataset: str, name: str, contents: dict[str, bytes]) -> tuple[np.ndarray, np.ndarray]:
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
