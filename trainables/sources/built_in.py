"""The built-in data sets: scikit-learn's digits, MNIST, Fashion-MNIST and CIFAR."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from ..config import InputError
from ..data.cache import cache_folder, entry, store_inputs, writing
from ..data.config import DataConfig
from ..data.examples import Examples, Side, Survey
from . import fingerprints, formats
from .download import download
from .finishing import moments, stamp_of

_SYSTEM_ROOTS = {"fashion_mnist": Path("/usr/share/datasets/fashion-mnist")}  # Debian's package
_SAMPLED = 5000  # images, for the mean and the deviation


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
            return _digits_stamp()
        files = self._files()
        return stamp_of(*files) if files else None

    def download_files(self) -> None:
        with writing(entry("download", self.dataset)):
            download(self.dataset, official_root(self))

    def read_examples(self, folder: Path) -> Examples:
        arrays = formats.read(self.dataset, [] if self.dataset == "digits" else self._files())
        train, test = arrays.train_images, arrays.test_images
        file, digests = store_inputs(folder, [train, test])
        labels, size = np.append(arrays.train_labels, arrays.test_labels), (train.shape[2], train.shape[1])
        of_images, of_everything = fingerprints.of_official_files(arrays)
        return Examples.of(
            info=self.info,
            file=file,
            survey=Survey(size, size, int(train.min()), int(train.max())),
            **moments(train[:: max(1, len(train) // _SAMPLED)]),
            images_fingerprint=of_images,
            fingerprint=of_everything,
            row=np.arange(len(labels)),
            name=[*(f"train/{n}" for n in range(len(train))), *(f"test/{n}" for n in range(len(test)))],
            digest=digests,
            split=np.repeat([Side.TRAIN, Side.TEST], [len(train), len(test)]),
            given=labels,
            true=labels,
        )

    def _files(self) -> list[Path]:
        files = formats.find_files(self.dataset, official_root(self))
        if not files and not self.root and self.dataset in _SYSTEM_ROOTS:
            files = formats.find_files(self.dataset, _SYSTEM_ROOTS[self.dataset])
        return files or []


def official_root(config: DataConfig) -> Path:
    """Returns the folder with a published data set's files."""
    return Path(config.root) if config.root else cache_folder() / "datasets" / config.dataset


@cache
def _digits_stamp() -> str:
    return version("scikit-learn")
