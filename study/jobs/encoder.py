"""The job that pretrains an encoder, and what all jobs share that train or that start from an encoder."""

from collections.abc import Mapping
from functools import cached_property

import torch

from search_spaces.paths import Tree, Values, patched, read, within
from trainables.checks.costs import Pace, Sample, pretraining_pace
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Examples
from trainables.data.load import Features
from trainables.data.splitting import keyed
from trainables.networks.stored_names import with_published_names
from trainables.objectives.config import PretrainConfig
from trainables.run_config import RunConfig
from trainables.runtime.replay import Replay
from trainables.runtime.seeding import as_number
from trainables.training.loop import Journal, Loop, Outcome, State
from trainables.training.pretrain import pretraining

from ..config.loading import Study
from ..store.facts import Stage, Status
from ..store.folders import Folder, Store
from ..store.job_files import save_tensors, write_result
from ..store.keys import data_identity, digest, identity
from ..store.records import JobKind, weights_file
from .base import ENCODER_PRIORITY, Job, Workplace
from .cost import Cost, DataSize, training_flop
from .features import FrozenEncoder, StoredFeatures, pretrained_weights
from .setbacks import replaying

# The settings that make an encoder.
ENCODER_SECTIONS = ("data", "network", "pretrain", "noise.outliers", "noise.corruption")
_OF_LABELS = ("data.second_test", "data.label", "data.true_label_column", "data.trusted_validation")

Start = tuple[State | None, Features | None]


class EncoderJob(Job, frozen=True):
    """Pretrains an encoder."""

    kind = JobKind.ENCODER
    files = (r"weights\.pt",)
    as_input = "encoder {key}"
    priority = ENCODER_PRIORITY
    stage = Stage.PRETRAIN

    @classmethod
    def is_wanted(cls, study: Study) -> bool:
        return any(cell.config.pretrain for cell in study.cells)

    def key_for(self, data: Examples) -> str:
        return encoder_key(self.config, data)

    def work(self, place: Workplace) -> None:
        loop = pretraining(self.config, self.examples(), place.device)
        if place.writes:
            place.write_environment()
            settings = encoder_settings(self.config)
            place.folder.write_json("config.json", {"seed": self.seed, "encoder": None, **settings})
            place.folder.write_json("facts.json", {})
        if outcome := concluded(train(loop, place.journal(), place), place):
            save_weights(place.folder, loop, {"": outcome.weights})
            write_result(place.folder, Status.DONE)

    def title(self, cell: str) -> str:
        return f"pretraining {self.config.network.name} on {self.config.data.dataset}"

    @property
    def pretrain(self) -> PretrainConfig:
        assert self.config.pretrain
        return self.config.pretrain

    @cached_property
    def epochs(self) -> int:
        return self.pretrain.epochs

    def cost(self, size: DataSize) -> Cost:
        network, pretrain = self.config.network, self.pretrain
        return Cost(
            images=self.epochs * size.trained,
            passes=self.config.objective_class.passes,
            pass_flop=training_flop(network, size.info.shape),
            batch_size=pretrain.batch_size,
            trains="network",
            settings=(network, pretrain.views, pretrain.batch_size),
            views_held=(2, 2),
            can_be_split=True,
        )

    def pace(self, info: DatasetInfo, sample: Sample, device: torch.device) -> Pace:
        return pretraining_pace(self.config, info, sample, device)


class FromEncoder(Job, frozen=True):
    """A job that starts from the study's pretrained encoder or its frozen features, if it has them."""

    def inputs(self) -> list[Job]:
        if not (self.encoder and self.config.pretrain):
            return []
        return [EncoderJob(key=self.encoder, config=self.config, seed=as_number(self.config.pretrain.seed))]

    def start(self, place: Workplace, data: Examples) -> Start:
        """Returns the pretrained weights that the job starts from, or else its frozen features."""
        if self.features:
            return None, self.stored_features(place.store, data, place.device).arrays()
        return pretrained_weights(place.store, self.encoder) if self.encoder else None, None

    def frozen_encoder(self, store: Store, data: Examples) -> FrozenEncoder:
        assert self.features
        return FrozenEncoder(store, self.features, self.config, data.info.shape, self.encoder)

    def stored_features(self, store: Store, data: Examples, device: torch.device) -> StoredFeatures:
        return StoredFeatures(self.frozen_encoder(store, data), data, device)


def encoder_settings(config: RunConfig) -> Tree:
    """Returns the settings that make an encoder, for a job's config.json."""
    whole = config.model_dump(mode="json")
    return patched({}, {path: read(whole, path) for path in ENCODER_SECTIONS})


def train(loop: Loop, journal: Journal, place: Workplace) -> Outcome:
    """Runs the loop, under replay where the job's device allows."""
    setup = loop.method.setup
    replay = Replay(place.allocation.compile, place.device, min(setup.batch_size, len(setup.train)))
    with replaying(replay, shares_card=place.allocation.per_card > 1):
        outcome = loop.run(journal, place.until)
    if replay.state != "off":
        place.write_environment(replay.state)
    return outcome


def concluded(outcome: Outcome, place: Workplace) -> Outcome | None:
    """Saves the curves, and the result of a job that diverged. Returns the outcome if it is one to keep."""
    place.journal().publish(outcome.curves)
    if not place.writes or outcome.status == "paused":
        return None
    if outcome.status == "diverged":
        error = f"a loss or weight was not finite in epoch {len(outcome.curves) + 1}"
        write_result(place.folder, Status.DIVERGED, error)
        return None
    return outcome


def save_weights(folder: Folder, loop: Loop, states: Mapping[str, State]) -> None:
    """Saves each state in the file that its name gives."""
    for name, state in states.items():
        stored = with_published_names(loop.method, state)
        save_tensors(folder, weights_file(name), {path: value.cpu() for path, value in stored.items()})


def encoder_identity(config: RunConfig, data: Examples | None) -> Values:
    """Returns the settings that decide an encoder: not its labels, label noise, method or run's seed."""
    return {
        path: value
        for path, value in identity(config, data=data).items()
        if any(within(path, section) for section in ENCODER_SECTIONS) and not path.startswith(_OF_LABELS)
    }


def encoder_key(config: RunConfig, data: Examples | None) -> str:
    """Returns the key of a pretrained encoder. Without `data` the key is only a placeholder."""
    if data and config.data.long_tail:  # the data's own labels then decide which images it sees
        return digest("encoder", encoder_identity(config, data), data_identity(config, data.uncorrected()))
    return digest(
        "encoder", encoder_identity(config, data), data and keyed(data, config.data, data.images_fingerprint)
    )
