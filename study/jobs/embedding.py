"""The job that passes images through a frozen encoder, and the division of the images among such jobs."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from pydantic import Field

from search_spaces.paths import within
from trainables.data.examples import Examples
from trainables.data.resident import kept
from trainables.features.addresses import address_tables, needed_addresses
from trainables.features.embedding import VERSION
from trainables.run_config import RunConfig

from ..config.loading import Study
from ..config.spec import ResourcesSpec
from ..store.facts import Status
from ..store.folders import Store
from ..store.job_files import write_result
from ..store.keys import digest, identity
from ..store.records import JobKind, Row, short_hash
from ..store.vector_files import VectorFiles, is_among
from .base import EMBEDDING_PRIORITY, Job, Workplace
from .cost import TEST_SHARE, Cost, DataSize, training_flop
from .encoder import FromEncoder, encoder_key
from .features import StoredFeatures
from .resources import Allocation, Capacity

# Each shard may load the encoder, which sets the least size. Up to the greatest, work is cut into `_SHARDS`.
_SMALLEST, _LARGEST, _SHARDS = 256, 16_384, 32
_PROGRESS_STEPS = 100


class EmbeddingJob(FromEncoder, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """Embeds one shard of the images. Its folder is inside the features' own."""

    kind = JobKind.FEATURES
    files = (r"encoder\.(json|pt)", r"vectors/\.?[0-9a-f-]{33}\.(vectors|addresses)\.npy")
    about = "encoder.json"
    unbundled = ("vectors/", "shards/")  # they may be of other studies' images
    as_input = "embedding"
    priority = EMBEDDING_PRIORITY

    packed_addresses: bytes = Field(repr=False)
    position: str  # among its shards, in words

    @classmethod
    def of(cls, reader: Job, addresses: np.ndarray, position: str) -> "EmbeddingJob":
        """Returns the job that makes these of the vectors that `reader` needs."""
        packed = addresses.astype("<u8").tobytes()
        return cls(
            key=_shard_key(reader.features, packed),
            config=reader.config,
            seed=0,
            encoder=reader.encoder,
            features=reader.features,
            packed_addresses=packed,
            position=position,
        )

    @classmethod
    def is_wanted(cls, study: Study) -> bool:
        return any(cell.config.features for cell in study.cells)

    @classmethod
    def allocation(cls, asked: ResourcesSpec, capacity: Capacity, inline: bool) -> Allocation:
        usual = super().allocation(asked, capacity, inline)
        cpus = max(usual.cpus, int(capacity.cpus)) if inline else usual.cpus  # inline, one shard has them all
        return replace(usual, cpus=cpus, precision="float32", max_minutes=None)

    @property
    def addresses(self) -> np.ndarray:
        return np.frombuffer(self.packed_addresses, "<u8")

    def key_for(self, data: Examples) -> str:
        return _shard_key(features_key(self.config, data), self.packed_addresses)

    def work(self, place: Workplace) -> None:
        """Embeds what is missing of the shard. Its curves have a row for each step of progress."""
        journal, curves, last_step = place.journal(), list[Row](), time.monotonic()

        def report(done: int) -> None:
            nonlocal last_step
            for step in range(len(curves) + 1, done * self.epochs // self.vectors + 1):
                curves.append({"epoch": step, "seconds": time.monotonic() - last_step})
                last_step = time.monotonic()
            journal.publish_if_due(curves)

        place.write_environment()
        data = self.examples()
        encoder = self.frozen_encoder(place.store, data)
        # The next shard finds the encoder loaded. It counts as too large to keep beside any other job.
        encoder = kept((self.features, repr(self.config)), lambda: encoder, math.inf)
        features = StoredFeatures(encoder, data, place.device)
        features.embed(self.addresses, place.allocation.checkpoint_seconds, report)
        journal.publish(curves)
        write_result(place.folder, Status.DONE)

    def title(self, cell: str) -> str:
        return f"embedding with {self.config.network.name} on {self.config.data.dataset}, {self.position}"

    @cached_property
    def epochs(self) -> int:
        """The number of progress reports. An embedding job has no epochs, so these stand in for them."""
        return min(_PROGRESS_STEPS, self.vectors)

    @property
    def vectors(self) -> int:
        return len(self.addresses)

    def cost(self, size: DataSize) -> Cost:
        network = self.config.network
        return Cost(
            images=self.vectors,
            passes=1 / 3,  # a forward pass is a third of a training pass
            pass_flop=training_flop(network, size.info.shape),
            batch_size=self.vectors,
            settings=(network,),
        )


def _shard_key(features: str | None, packed_addresses: bytes) -> str:
    return f"{features}/shards/{short_hash(packed_addresses)}"


@dataclass(frozen=True, eq=False)
class Demand:
    """The vectors that one job reads."""

    stored: np.ndarray  # the addresses of those that the store has
    shards: list[EmbeddingJob]  # the jobs that make the others


class Shards:
    """Gives each missing vector to one shard, however many cells need it."""

    def __init__(self, store: Store) -> None:
        # The addresses that the store has, by the features' key.
        self._stored = cache(lambda key: np.unique(VectorFiles(store, key).addresses()))
        self._shards: dict[str, list[EmbeddingJob]] = defaultdict(list)  # likewise
        self._needed: dict[object, np.ndarray] = {}  # addresses, which are the same for every encoder
        self._demands: dict[object, Demand] = {}

    def demand_of(self, job: Job, data: Examples | None) -> Demand:
        assert job.features
        config = job.config
        views = config.stored_views and (config.stored_views, config.augment)
        source = data.fingerprint if data else config.noise.added_images
        images = config.data, source, views
        if images not in self._needed:
            self._needed[images] = (
                needed_addresses(address_tables(config, data)) if data else _made_up(config)
            )
        if (question := (job.features, images)) not in self._demands:
            self._demands[question] = self._divide(job, job.features, self._needed[images])
        return self._demands[question]

    def _divide(self, job: Job, key: str, needed: np.ndarray) -> Demand:
        is_stored = is_among(needed, self._stored(key))
        missing = needed[~is_stored]
        shared = [shard for shard in self._shards[key] if is_among(shard.addresses, missing).any()]
        if shared:
            missing = np.setdiff1d(missing, np.concatenate([shard.addresses for shard in shared]))
        size = min(max(_SMALLEST, math.ceil(len(missing) / _SHARDS)), _LARGEST)
        pieces = np.array_split(missing, math.ceil(len(missing) / size)) if len(missing) else []
        new = [
            EmbeddingJob.of(job, piece, f"shard {number} of {len(pieces)}")
            for number, piece in enumerate(pieces, 1)
        ]
        self._shards[key] += new
        return Demand(needed[is_stored], shared + new)


def _made_up(config: RunConfig) -> np.ndarray:
    """Returns about as many addresses as data that is not on this machine will need."""
    images = config.data.info.images
    training = min(images, config.data.limit or images) + config.noise.added_images
    return np.arange(1, 1 + training * (1 + config.stored_views) + int(TEST_SHARE * images), dtype=np.uint64)


def features_key(config: RunConfig, data: Examples | None) -> str:
    """Returns the key of a frozen encoder's vectors.

    It holds no image, because each vector is filed under its image's content. Only an encoder that the study
    pretrains depends on the data and its split.
    """
    if config.pretrain:
        return digest("features", VERSION, encoder_key(config, data))
    network = {path: value for path, value in identity(config, data=data).items() if within(path, "network")}
    return digest("features", VERSION, network, (data or config.data).info.shape)
