"""The job that trains a method on noisy labels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import torch

from trainables.checks.costs import Pace, Sample, finetuning_pace
from trainables.data.catalog import DatasetInfo
from trainables.data.examples import Examples
from trainables.data.labelling import Fold
from trainables.measures.examiner import restored
from trainables.measures.scoring import PARTS
from trainables.measures.truth import FIT_SAMPLE
from trainables.methods.base import MethodConfig
from trainables.run_config import RunConfig
from trainables.runtime.seeding import seeded
from trainables.selection import REPORTABLE, selected_row
from trainables.training.finetune import Assembly, finetuning
from trainables.training.folds import CrossValidation
from trainables.training.loop import Outcome, State
from trainables.training.stack import can_stack, run_together

from ..store.facts import Stage, Status
from ..store.folders import Folder
from ..store.job_files import write_result
from ..store.keys import data_identity, digest, identity
from ..store.records import JobKind, Row
from ..store.scores import CONFUSION_FILE, LAST, PARTS_FILE
from .base import RUN_PRIORITY, Workplace
from .cost import HEAD_FLOP, Cost, DataSize, encoder_facts, training_flop
from .embedding import features_key
from .encoder import FromEncoder, Start, concluded, encoder_key, save_weights, train

_STACK_BYTES = 2**30  # that the runs of a stack may hold together

_Inputs = dict[str, tuple[Examples, Start]]
"""The data, with any encoder or features, that runs have read, by the settings that decide them."""


class RunJob(FromEncoder, frozen=True):
    """A trial of a search, or a final seed."""

    kind = JobKind.RUN
    files = (r"(noise|confusion|parts)\.json", r"weights(\.ensemble|\.last)?\.pt")
    priority = RUN_PRIORITY
    stage = Stage.FINETUNE

    search: str | None = None  # the key of its search, if it is a trial
    folds: int = 1  # in which a trial is cross-validated

    @classmethod
    def of(cls, config: RunConfig, data: Examples | None, seed: int, search: str | None = None) -> "RunJob":
        return cls.for_seeds(config, data, [seed], search)[0]

    @classmethod
    def for_seeds(
        cls, config: RunConfig, data: Examples | None, seeds: list[int], search: str | None = None
    ) -> list["RunJob"]:
        """Returns the run of each seed. Where their settings are equal, those are hashed only once."""
        if len(seeds) > 1 and config.for_seed(0) != config.for_seed(1):
            return [cls.of(config, data, seed, search) for seed in seeds]
        config = config.for_seed(seeds[0])
        encoder = encoder_key(config, data) if config.pretrain else None
        features = features_key(config, data) if config.features else None
        return [
            cls(key=key, config=config, seed=seed, encoder=encoder, features=features, search=search)
            for seed, key in zip(seeds, run_keys(config, data, seeds, search), strict=True)
        ]

    def key_for(self, data: Examples) -> str:
        key = run_key(self.config, data, self.seed, self.search)
        return digest("folds", key, self.folds) if self.folds > 1 else key

    def in_folds(self, folds: int) -> "RunJob":
        if folds <= 1:
            return self
        return self.model_copy(update={"key": digest("folds", self.key, folds), "folds": folds})

    def work(self, place: Workplace) -> None:
        parts, whole = self._assembled(place, {})
        self._finish(place, parts, whole, [train(loop, journal, place) for loop, journal in whole.runs])

    @cached_property
    def stack_key(self) -> str | None:
        config = self.config
        if (
            config.head_layers
            or config.trains_twice
            or not (config.on_vectors and can_stack(config.method_class))
        ):
            return None
        data = config.data.model_dump(mode="json", exclude={"split_seed"})
        return digest("stack", data, self.features, config.method.name, config.epochs)

    @classmethod
    def work_together(cls, jobs: Sequence[tuple[Self, Workplace]]) -> None:
        """Trains them in stacks, each of as many as fit its share of memory."""
        left = list(jobs)
        inputs: _Inputs = {}
        while left:
            stack, room = [], _STACK_BYTES
            while left and room > 0:
                job, place = left.pop(0)
                parts, whole = job._assembled(place, inputs)
                stack.append((job, place, parts, whole))
                room -= sum(each.bytes_in_a_stack() for each in parts)
            outcomes = iter(run_together([run for *_, whole in stack for run in whole.runs], place.until))
            for job, place, parts, whole in stack:
                job._finish(place, parts, whole, list(islice(outcomes, len(parts))))

    def _assembled(self, place: Workplace, inputs: _Inputs) -> tuple[list[Assembly], CrossValidation]:
        """Returns the run or each of its folds, and the whole that they make."""
        # A trial takes no measure of the user's, so that not even a fault in one can steer the search.
        config = self.config.model_copy(update={"measures": ()}) if self.search else self.config
        if (reads := config.model_dump_json(exclude={"method", "optim"})) not in inputs:
            inputs[reads] = (data := self.examples()), self.start(place, data)
        data, start = inputs[reads]
        folds = [Fold(number, self.folds) for number in range(self.folds)] if self.folds > 1 else [None]
        parts = [finetuning(config, data, self.seed, place.device, *start, fold) for fold in folds]
        if place.writes:
            self._describe(place.folder, parts[0])
            place.write_environment()
        return parts, CrossValidation([each.loop for each in parts], place.journal())

    def _finish(
        self, place: Workplace, parts: list[Assembly], whole: CrossValidation, outcomes: list[Outcome]
    ) -> None:
        if outcome := concluded(whole.outcome(outcomes), place):
            if self.search:  # nothing ever reads a trial's weights
                swings = np.average(list(map(_trial_swings, parts, outcomes)), 0, whole.sizes)
                row = {"epoch": selected_row(outcome.curves)["epoch"], "val_score": swings.tolist()}
                place.folder.write_json(PARTS_FILE, [row], indent=None)
            else:
                self._keep(place.folder, parts[0], outcome)
            write_result(place.folder, Status.DONE)

    def _describe(self, folder: Folder, assembly: Assembly) -> None:
        inputs = {"encoder": self.encoder} | ({"features_key": self.features} if self.features else {})
        # Rows that differ only in `ensemble` and `measures` share runs.
        settings = self.config.model_dump(mode="json", exclude={"ensemble", "measures"})
        folder.write_json("config.json", {"seed": self.seed, **inputs, **settings})
        folder.write_json("facts.json", {**assembly.facts, **assembly.examiner.sizes()})
        if assembly.noise_matrix:
            folder.write_json("noise.json", {"counts": assembly.noise_matrix}, indent=None)

    def _keep(self, folder: Folder, assembly: Assembly, outcome: Outcome) -> None:
        """Saves the weights of each chosen epoch, and what the test set shows of them."""
        curves, last = outcome.curves, assembly.loop.method.state_dict()
        chosen = {
            name: selected_row(curves, column)["epoch"]
            for name, column in REPORTABLE.items()
            if name in outcome.kept
        }
        states = {name: outcome.kept[name] for name in chosen}
        if self.config.measures and len(curves) not in chosen.values():
            states[LAST] = last  # an edited measure is then scored there too
        save_weights(folder, assembly.loop, states)
        # The last state comes first, because restoring another overwrites it.
        by_epoch = {len(curves): last} | {epoch: states[name] for name, epoch in chosen.items()}
        save_evidence(folder, assembly, by_epoch, chosen, curves)

    def title(self, cell: str) -> str:
        return f"{cell}, seed {self.seed}"

    @cached_property
    def epochs(self) -> int:
        return self.config.total_epochs

    @property
    def networks(self) -> int:
        return 2 if self.config.trains_twice else self.config.method_class.network_count(self.config.method)

    def cost(self, size: DataSize) -> Cost:
        config, method, networks = self.config, self.config.method_class, self.networks
        batch_size, is_head, images = config.batch_size, config.on_vectors, size.trained
        if self.folds > 1:
            images = (size.trained + size.validated) * (self.folds - 1) // self.folds
        for steps in filter(None, [config.balanced_batches, config.max_steps]):
            images = min(images, steps * batch_size)
        is_trained = not config.freeze_encoder and method.passes >= 1
        images = self.epochs * images + method.extra_steps(config.method) * min(images, batch_size)
        return Cost(
            images=self.folds * images,
            passes=method.passes * networks,
            pass_flop=HEAD_FLOP if is_head else training_flop(config.network, size.info.shape),
            scored=self.folds * self.epochs * (size.validated + size.tested + min(size.trained, FIT_SAMPLE)),
            batch_size=batch_size,
            trains="head" if is_head else "network",
            method=config.method.name,
            settings=(config.network, config.method, config.augment, batch_size, config.freeze_encoder),
            networks=networks,
            views_held=(1, method.passes * networks) if is_trained else (0, 0),
            can_be_split=method.data_parallel,
        )

    def pace(self, info: DatasetInfo, sample: Sample, device: torch.device) -> Pace:
        config = self.config
        dimension = encoder_facts(config.network, info.shape).features if config.features else None
        try:
            return finetuning_pace(config, info, sample, device, dimension)
        except Exception:  # a method need not work in a late epoch without the ones before it
            plain = config.model_copy(update={"method": MethodConfig(name="ce"), "ensemble": False})
            pace = finetuning_pace(plain, info, sample, device, dimension)
            return Pace(pace.training * config.method_class.passes * self.networks, pace.scoring)


def save_evidence(
    folder: Folder, assembly: Assembly, states: dict[int, State], chosen: Mapping[str, int], curves: list[Row]
) -> None:
    """Saves how each test measure depends on the choice of test rows, at the epochs that have a state.

    Also saves each prediction's confusion matrix, at its epoch in `chosen`.
    """
    loop, rows, confusions = assembly.loop, [], dict[str, object]()
    for epoch, state in states.items():
        with seeded(loop.device, loop.seed, "score", epoch):
            swings, found = assembly.examiner.evidence(restored(loop.method, state), curves[epoch - 1])
        rows.append({"epoch": epoch, **swings})
        confusions |= {name: found.get(name) for name in chosen if chosen[name] == epoch}
    folder.write_json(PARTS_FILE, rows, indent=None)
    folder.write_json(CONFUSION_FILE, confusions, indent=None)


def _trial_swings(assembly: Assembly, outcome: Outcome) -> np.ndarray:
    """Returns how a trial's score depends on the choice of validation rows, to pair it with other trials."""
    loop, epoch = assembly.loop, selected_row(outcome.curves)["epoch"]
    with seeded(loop.device, loop.seed, "score", epoch):
        swings = assembly.validator.swings(restored(loop.method, outcome.weights)).get("val_score", [])
    return np.pad(swings, (0, PARTS - len(swings)))  # a very small split has fewer


def run_key(config: RunConfig, data: Examples | None, seed: int, search: str | None = None) -> str:
    """Returns the key of one run.

    A trial's key includes the key of its search, so that no other search reuses a trial that this one
    stopped early.
    """
    return run_keys(config, data, [seed], search)[0]


def run_keys(
    config: RunConfig, data: Examples | None, seeds: Iterable[int], search: str | None = None
) -> list[str]:
    """Returns `run_key` for each seed, in little more than the time of one."""
    settings = identity(config, data=data)
    return [digest("run", settings, data_identity(config, data, seed), seed, search) for seed in seeds]
