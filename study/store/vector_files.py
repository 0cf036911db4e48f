"""The vectors that one encoder has made, in files that are only ever added.

A chunk is two NumPy files, named by their checksums. `NAME.vectors.npy` has a row for each address in
`NAME.addresses.npy`. The addresses are written last, and are all that planning reads.
"""

import io
import logging
from collections.abc import Iterator

import numpy as np

from .folders import Folder, Store
from .records import JobKind, short_hash

_ADDRESSES, _VECTORS = ".addresses.npy", ".vectors.npy"
_CHUNKS_AT_ONCE = 8  # read side by side from a bucket

_logger = logging.getLogger(__name__)


class VectorFiles:
    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._folder: Folder = store.folder(JobKind.FEATURES, key) / "vectors"

    def add(self, addresses: np.ndarray, vectors: np.ndarray) -> None:
        index, content = _as_file(addresses.astype("<u8")), _as_file(vectors.astype("<f4"))
        name = f"{short_hash(index)}-{short_hash(content)}"
        self._folder.write(name + _VECTORS, content)
        self._folder.write(name + _ADDRESSES, index)

    def addresses(self) -> np.ndarray:
        """Returns every address that has a vector."""
        return np.concatenate([np.zeros(0, np.uint64), *self._index().values()])

    def read(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the addresses and vectors of each chunk that has any of `wanted`, which must be sorted.

        A damaged chunk is removed, so that its vectors count as missing.
        """
        index = self._index()
        names = [name for name, addresses in index.items() if is_among(addresses, wanted).any()]
        for first in range(0, len(names), _CHUNKS_AT_ONCE):
            group = names[first : first + _CHUNKS_AT_ONCE]
            for name, vectors in zip(group, self._store.read_each(self._vectors, group), strict=True):
                if vectors is not None:
                    yield index[name], vectors

    def _index(self) -> dict[str, np.ndarray]:
        """Returns the addresses of each whole chunk, by its name."""
        files = set(self._folder.files())
        names = sorted(file.removesuffix(_ADDRESSES) for file in files if file.endswith(_ADDRESSES))
        names = [name for name in names if name + _VECTORS in files]
        found = self._store.read_each(lambda name: self._checked(name + _ADDRESSES, name[:16]), names)
        return {name: each for name, each in zip(names, found, strict=True) if each is not None}

    def _vectors(self, name: str) -> np.ndarray | None:
        vectors = self._checked(name + _VECTORS, name[-16:])
        if vectors is None:
            _logger.warning("%s is damaged, so its images are embedded again", (self._folder / name).path)
            self._folder.remove(name + _ADDRESSES)
            self._folder.remove(name + _VECTORS)
        return vectors

    def _checked(self, file: str, checksum: str) -> np.ndarray | None:
        content = self._folder.read(file)
        return np.load(io.BytesIO(content)) if content and short_hash(content) == checksum else None


def is_among(addresses: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Does `np.isin`, without sorting the second array again."""
    if not len(ascending):
        return np.zeros(addresses.shape, bool)
    return np.asarray(ascending.take(ascending.searchsorted(addresses), mode="clip") == addresses)


def _as_file(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
