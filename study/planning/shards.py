"""Divides the vectors that a study needs, and that the store lacks, among embedding jobs."""

import math
from dataclasses import dataclass, field

import numpy as np

from trainables.data.examples import Examples
from trainables.features.addresses import address_tables, needed_addresses
from trainables.run_config import RunConfig

from ..store.folders import Store
from ..store.vector_files import VectorFiles, is_among
from .jobs import EmbeddingJob, Job

# Each shard loads the encoder, which sets the least size. Up to the greatest, work is cut into `_SHARDS`.
_SMALLEST, _LARGEST, _SHARDS = 256, 16_384, 32
_TEST_SHARE = 0.2  # of data that is yet to be downloaded


@dataclass(frozen=True, eq=False)
class Demand:
    """The vectors that one job reads."""

    stored: np.ndarray  # the addresses of those that the store has
    shards: list[EmbeddingJob]  # the jobs that make the others


@dataclass
class _Supply:
    """One encoder's vectors."""

    stored: np.ndarray
    shards: list[EmbeddingJob] = field(default_factory=list)


class Shards:
    """Gives each missing vector to one shard, however many cells need it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._supplies: dict[str, _Supply] = {}  # by the features' key
        self._demands: dict[object, Demand] = {}

    def demand_of(self, job: Job, data: Examples | None) -> Demand:
        assert job.features
        config = job.config
        views = config.stored_views and (config.stored_views, config.augment)
        source = data.fingerprint if data else config.noise.added_images
        question = job.features, config.data, source, views
        if question not in self._demands:
            self._demands[question] = self._divide(job, job.features, data)
        return self._demands[question]

    def _divide(self, job: Job, key: str, data: Examples | None) -> Demand:
        if key not in self._supplies:
            self._supplies[key] = _Supply(np.unique(VectorFiles(self._store, key).addresses()))
        supply = self._supplies[key]
        needed = needed_addresses(address_tables(job.config, data)) if data else _made_up(job.config)
        is_stored = is_among(needed, supply.stored)
        missing = needed[~is_stored]
        shared = [shard for shard in supply.shards if is_among(shard.addresses, missing).any()]
        if shared:
            missing = np.setdiff1d(missing, np.concatenate([shard.addresses for shard in shared]))
        size = min(max(_SMALLEST, math.ceil(len(missing) / _SHARDS)), _LARGEST)
        pieces = np.array_split(missing, math.ceil(len(missing) / size)) if len(missing) else []
        new = [EmbeddingJob.of(job, piece) for piece in pieces]
        supply.shards += new
        return Demand(needed[is_stored], shared + new)


def _made_up(config: RunConfig) -> np.ndarray:
    """Returns about as many addresses as data that is not on this machine will need."""
    images = config.data.info.images
    training = min(images, config.data.limit or images) + config.noise.added_images
    return np.arange(1, 1 + training * (1 + config.stored_views) + int(_TEST_SHARE * images), dtype=np.uint64)
