"""One encoder's frozen features in the store: it adds those that are missing, and serves them to runs."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainables.data.cache import cache_folder, cached_array
from trainables.data.examples import Examples
from trainables.features.addresses import UNUSED, AddressTable, address_tables, needed_addresses
from trainables.features.embedding import embedded, embedding_batch, frozen_encoder
from trainables.networks.network import Encoder
from trainables.networks.stored_names import with_published_names
from trainables.run_config import RunConfig
from trainables.runtime.compute import settings_for
from trainables.training.pretrain import encoder_weights

from ..errors import StudyError
from ..store.folders import DamagedFileError, Store
from ..store.job_files import load_tensors, save_tensors
from ..store.records import FORMAT, JobKind, weights_file
from ..store.vector_files import VectorFiles, is_among

_ABOUT, _WEIGHTS = "encoder.json", "encoder.pt"
_CHUNK_BYTES = 2**25
_KEPT_COPIES = 16  # on a node, for each encoder
_CPU = torch.device("cpu")


def pretrained_weights(store: Store, key: str) -> dict[str, Tensor]:
    """Returns the weights of one of the store's pretrained encoders."""
    folder = store.folder(JobKind.ENCODER, key)
    weights = load_tensors(folder, weights_file(), _CPU)
    if weights is None:
        raise StudyError(f"{folder.path} has lost its weights; delete that folder to pretrain again")
    return encoder_weights(weights)


class FrozenEncoder:
    """The encoder of the features under `key`. `pretrained` is the key of its pretraining, if it had one.

    Its weights are kept beside the vectors, so that later vectors and exported models come from the same
    ones, whatever becomes of their source.
    """

    def __init__(
        self, store: Store, key: str, config: RunConfig, shape: tuple[int, ...], pretrained: str | None
    ) -> None:
        self.store, self.key, self.config, self.shape = store, key, config, shape
        self._folder = store.folder(JobKind.FEATURES, key)
        self._pretrained = pretrained

    @cached_property
    def module(self) -> Encoder:
        about, state = self._folder.read_json(_ABOUT), None
        with contextlib.suppress(DamagedFileError):
            state = load_tensors(self._folder, _WEIGHTS, _CPU)
        if about and state:
            return frozen_encoder(self.config.network, self.shape, state)
        state = pretrained_weights(self.store, self._pretrained) if self._pretrained else None
        encoder = frozen_encoder(self.config.network, self.shape, state)
        checksum = _checksum(encoder.state_dict())
        if about and about["checksum"] != checksum:
            raise StudyError(
                f"{(self._folder / _WEIGHTS).path} is lost or damaged, and its source has changed. Copy "
                "it again, or run the study into another --out"
            )
        save_tensors(self._folder, _WEIGHTS, with_published_names(encoder, encoder.state_dict()))
        about = {
            "format": FORMAT,
            "checksum": checksum,
            "dimension": encoder.features,
            "shape": self.shape,
            "network": self.config.network.model_dump(mode="json"),
            "encoder": self._pretrained,
        }
        self._folder.write_json(_ABOUT, about)
        return encoder

    def checksum_and_dimension(self) -> tuple[str, int]:
        """Returns these without loading the encoder, once it is in the store."""
        if about := self._folder.read_json(_ABOUT):
            return about["checksum"], about["dimension"]
        return _checksum(self.module.state_dict()), self.module.features


class StoredFeatures:
    """The features of one run's images."""

    def __init__(self, encoder: FrozenEncoder, data: Examples, device: torch.device) -> None:
        self._encoder, self._device = encoder, device
        self._files = VectorFiles(encoder.store, encoder.key)
        self._tables = address_tables(encoder.config, data)

    def embed(self, addresses: np.ndarray, save_seconds: float, report: Callable[[int], None]) -> None:
        """Stores those of the vectors that are missing. `report` is told how many are done, now and then."""
        missing = np.setdiff1d(addresses, self._files.addresses())
        report(done := len(addresses) - len(missing))
        for batch, _ in self._embedded(missing, save_seconds):
            report(done := done + len(batch))

    def arrays(self) -> list[np.ndarray]:
        """Returns each table's vectors, mapped from a copy that the first run on this node puts together."""
        checksum, dimension = self._encoder.checksum_and_dimension()
        folder = cache_folder() / "features" / self._encoder.key
        arrays = []
        for table in self._tables:
            name = hashlib.sha256(f"{checksum} {table.addresses.shape}".encode() + table.addresses.tobytes())
            file = folder / f"{name.hexdigest()[:32]}.npy"
            arrays.append(cached_array(file, partial(self._assemble, table, dimension), _KEPT_COPIES))
        return arrays

    def _assemble(self, table: AddressTable, dimension: int, file: Path) -> None:
        """Writes the table's vectors to `file`. Any that the store has lost are embedded again."""
        addresses = table.addresses.ravel()
        places = np.flatnonzero(addresses != UNUSED)
        places = places[np.argsort(addresses[places], kind="stable")]
        ascending, is_filled = addresses[places], np.zeros(len(places), bool)
        shape = (*table.addresses.shape, dimension)
        header = np.lib.format.open_memmap(file, "w+", np.float32, shape).offset
        # Writing the zeros claims the room now. A full disk would kill a process that writes through a map.
        with file.open("r+b") as stream:
            stream.seek(header)
            for first in range(0, size := 4 * len(addresses) * dimension, _CHUNK_BYTES):
                stream.write(bytes(min(_CHUNK_BYTES, size - first)))
        copy = np.load(file, mmap_mode="r+").reshape(-1, dimension)

        def fill(chunk: np.ndarray, vectors: np.ndarray) -> None:
            starts = ascending.searchsorted(chunk)
            counts = ascending.searchsorted(chunk, "right") - starts  # an image may stand in several places
            sources = np.repeat(np.arange(len(chunk)), counts)
            targets = np.arange(len(sources)) + np.repeat(starts - counts.cumsum() + counts, counts)
            copy[places[targets]], is_filled[targets] = vectors[sources], True

        for chunk, vectors in self._files.read(needed_addresses([table])):
            fill(chunk, vectors)
        for chunk, vectors in self._embedded(np.unique(ascending[~is_filled]), save_seconds=30):
            fill(chunk, vectors)
        copy.flush()  # or a power cut could leave zeros under the final name

    def _embedded(self, missing: np.ndarray, save_seconds: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields batches of new vectors with their addresses, and saves them in chunks."""
        if not len(missing):
            return
        config, encoder = self._encoder.config, self._encoder.module.to(self._device)
        batch_size = embedding_batch(config.network, self._encoder.shape, self._device)
        unsaved: list[tuple[np.ndarray, np.ndarray]] = []
        saved_at = time.monotonic()

        def save() -> None:
            self._files.add(*map(np.concatenate, zip(*unsaved, strict=True)))
            unsaved.clear()

        with settings_for(torch.get_num_threads(), "float32"):
            for table in self._tables:
                for batch in embedded(encoder, table, missing, config.augment, batch_size, self._device):
                    self._require_finite(table, *batch)
                    unsaved.append(batch)
                    is_large = len(unsaved) * batch[1].nbytes >= _CHUNK_BYTES
                    if is_large or time.monotonic() - saved_at >= save_seconds:
                        save()
                        saved_at = time.monotonic()
                    yield batch
                missing = missing[~is_among(missing, needed_addresses([table]))]
        if unsaved:
            save()
        if len(missing):
            raise StudyError("the images changed after the study started; run it again")

    def _require_finite(self, table: AddressTable, addresses: np.ndarray, vectors: np.ndarray) -> None:
        is_bad = ~np.isfinite(vectors).all(1)
        if not is_bad.any():
            return
        example = table.examples.name[(table.addresses[table.examples.row] == addresses[is_bad][0]).any(1)][0]
        raise StudyError(
            f"{self._encoder.config.network.name} gives NaN or infinite features for {example} "
            f"({is_bad.sum()} of a batch of {len(vectors)}). Check its weights, network.mean and network.std"
        )


def _checksum(state: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in state.values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]
