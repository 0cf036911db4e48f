"""A job is one unit of work that can be sent to a worker. Each kind of job has a class here."""

import hashlib
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from search_spaces.paths import Tree, patched
from trainables.data.examples import Examples
from trainables.objectives.config import PretrainConfig
from trainables.run_config import RunConfig
from trainables.runtime.own_seeds import as_number
from trainables.theory.config import TheoryConfig

from ..store import keys
from ..store.folders import Folder, Store
from ..store.records import JobKind

_PROGRESS_STEPS = 100


class Job(BaseModel, frozen=True):
    """What all kinds of job have in common. As it stands, it describes a job that trains nothing."""

    kind: JobKind
    key: str
    config: RunConfig
    seed: int
    encoder: str | None = None  # the key of the pretrained encoder that it waits for and starts from
    features: str | None = None  # the key of the stored features that it reads or adds to

    def key_for(self, data: Examples) -> str:
        """Returns the key that this job has on `data`, so that a worker can check its copy of the data."""
        raise NotImplementedError

    def folder(self, store: Store) -> Folder:
        return store.folder(self.kind, self.key)

    def encoder_job(self) -> "EncoderJob":
        """Returns the job that pretrains the encoder which this one starts from."""
        assert self.encoder and self.config.pretrain
        return EncoderJob(key=self.encoder, config=self.config, seed=as_number(self.config.pretrain.seed))

    def settings(self) -> Tree:
        """Returns the settings for the job's config.json: here, those that make an encoder."""
        whole, chosen = self.config.model_dump(mode="json"), {}
        for path in keys.ENCODER_SECTIONS:
            section, _, field = path.partition(".")
            chosen[path] = whole[section][field] if field else whole[section]
        return patched({}, chosen)

    @cached_property
    def epochs(self) -> int:
        return 0

    @property
    def batch_size(self) -> int:
        return self.config.batch_size

    @property
    def passes(self) -> float:
        """How often an epoch trains on each image, counting every view and network."""
        return 0

    def images_visited(self, training_images: int) -> int:
        """Returns the images of each epoch, summed over the job's epochs."""
        return self.epochs * training_images


class EncoderJob(Job, frozen=True):
    """Pretrains an encoder."""

    kind: Literal[JobKind.ENCODER] = JobKind.ENCODER

    def key_for(self, data: Examples) -> str:
        return keys.encoder_key(self.config, data)

    @property
    def pretrain(self) -> PretrainConfig:
        assert self.config.pretrain
        return self.config.pretrain

    @cached_property
    def epochs(self) -> int:
        return self.pretrain.epochs

    @property
    def batch_size(self) -> int:
        return self.pretrain.batch_size

    @property
    def passes(self) -> float:
        return self.config.objective_class.passes


class EmbeddingJob(Job, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    """Passes one shard of the images through a frozen encoder. Its folder is inside the features' own."""

    kind: Literal[JobKind.FEATURES] = JobKind.FEATURES
    packed_addresses: bytes = Field(repr=False)

    @classmethod
    def of(cls, reader: Job, addresses: np.ndarray) -> "EmbeddingJob":
        """Returns the job that makes these of the vectors that `reader` needs."""
        packed, features = addresses.astype("<u8").tobytes(), reader.features
        return cls(
            key=_shard_key(features, packed),
            config=reader.config,
            seed=0,
            encoder=reader.encoder,
            features=features,
            packed_addresses=packed,
        )

    @property
    def addresses(self) -> np.ndarray:
        return np.frombuffer(self.packed_addresses, "<u8")

    def key_for(self, data: Examples) -> str:
        return _shard_key(keys.features_key(self.config, data), self.packed_addresses)

    @cached_property
    def epochs(self) -> int:
        """The equal steps in which it reports its progress."""
        return min(_PROGRESS_STEPS, len(self.addresses))

    @property
    def passes(self) -> float:
        return 1 / 3  # a forward pass is a third of a training pass

    def images_visited(self, training_images: int) -> int:
        return len(self.addresses)


def _shard_key(features: str | None, packed_addresses: bytes) -> str:
    return f"{features}/shards/{hashlib.sha256(packed_addresses).hexdigest()[:16]}"


class TheoryJob(Job, frozen=True):
    """Measures the spectra of the network that a run starts from."""

    kind: Literal[JobKind.THEORY] = JobKind.THEORY
    theory: TheoryConfig

    def key_for(self, data: Examples) -> str:
        return keys.theory_key(self.config, data, self.theory)


class RunJob(Job, frozen=True):
    """Trains a method on the noisy labels, as a trial of a search or as a final seed."""

    kind: Literal[JobKind.RUN] = JobKind.RUN
    search: str | None = None  # the key of its search, if it is a trial

    @classmethod
    def of(cls, config: RunConfig, data: Examples | None, seed: int, search: str | None = None) -> "RunJob":
        return cls._of_equal_seeds(config, data, [seed], search)[0]

    @classmethod
    def for_seeds(cls, config: RunConfig, data: Examples | None, seeds: list[int]) -> list["RunJob"]:
        """Returns the final run of each seed. Where their settings are equal, those are hashed only once."""
        if config.for_seed(0) != config.for_seed(1):
            return [cls.of(config, data, seed) for seed in seeds]
        return cls._of_equal_seeds(config, data, seeds, None)

    @classmethod
    def _of_equal_seeds(
        cls, config: RunConfig, data: Examples | None, seeds: list[int], search: str | None
    ) -> list["RunJob"]:
        config = config.for_seed(seeds[0])
        encoder = keys.encoder_key(config, data) if config.pretrain else None
        features = keys.features_key(config, data) if config.features else None
        return [
            cls(key=key, config=config, seed=seed, encoder=encoder, features=features, search=search)
            for seed, key in zip(seeds, keys.run_keys(config, data, seeds, search), strict=True)
        ]

    def theory_job(self, data: Examples | None, theory: TheoryConfig) -> TheoryJob:
        """Returns the job that measures the network which this run starts from."""
        key = keys.theory_key(self.config, data, theory)
        return TheoryJob(
            key=key, config=self.config, seed=0, encoder=self.encoder, features=self.features, theory=theory
        )

    def key_for(self, data: Examples) -> str:
        return keys.run_key(self.config, data, self.seed, self.search)

    def settings(self) -> Tree:
        """Returns every setting but `ensemble` and `measures`. Rows that differ only in those share runs."""
        return self.config.model_dump(mode="json", exclude={"ensemble", "measures"})

    @cached_property
    def epochs(self) -> int:
        return self.config.total_epochs

    @property
    def passes(self) -> float:
        method = self.config.method_class
        return method.passes * method.network_count(self.config.method)

    def images_visited(self, training_images: int) -> int:
        config, images = self.config, training_images
        if config.balanced_batches:
            images = min(images, config.balanced_batches * config.batch_size)
        if config.max_steps:
            images = min(images, config.max_steps * config.batch_size)
        extra = config.method_class.extra_steps(config.method) * min(images, config.batch_size)
        return self.epochs * images + extra


class ScoreJob(Job, frozen=True):
    """Takes a finished run's measures from its kept weights. Its key starts with the run's."""

    kind: Literal[JobKind.SCORES] = JobKind.SCORES
    versions: list[str] = Field(default_factory=list)  # of its plug-in measures

    @property
    def run_key(self) -> str:
        return self.key.partition("/")[0]

    def key_for(self, data: Examples) -> str:
        is_unedited = self.versions == [each.version for each in self.config.measures]
        return self.key if is_unedited and keys.run_key(self.config, data, self.seed) == self.run_key else ""


_ANY_JOB: TypeAdapter[Job] = TypeAdapter(
    Annotated[EncoderJob | EmbeddingJob | RunJob | ScoreJob | TheoryJob, Field(discriminator="kind")]
)


def read_job(text: str) -> Job:
    """Returns the job that `model_dump_json` wrote. Its plug-ins must be in place by then."""
    return _ANY_JOB.validate_json(text)
