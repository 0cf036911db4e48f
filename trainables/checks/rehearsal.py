"""Gives a run's plug-ins a few steps on made-up images, so that a fault shows before any long training."""

import math
import traceback
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch

from ..config import InputError
from ..data.catalog import DATASETS, DatasetInfo
from ..data.noise.labels import flipped, noise_generator
from ..made_up import MadeUpRun, Sample, dry_steps
from ..measures.truth import trusted_mask
from ..methods.base import Epoch, MethodConfig
from ..methods.kit import evaluating
from ..methods.registry import METHODS
from ..networks.config import NetworkConfig
from ..objectives.registry import OBJECTIVES
from ..plugins import loader
from ..plugins.tracebacks import described
from ..run_config import RunConfig
from ..runtime.seeding import seeded, seeded_libraries

_TINY = Sample(batch_size=8, steps=2)
_STEPS = 2  # taken in each phase
_CONFIRMING_BATCHES = 8
_FEATURES = (128, 1, 1)  # the shape of made-up frozen features
_ANY_DATA = replace(DATASETS["cifar10"], classes=4)
_PLAIN = {"method": MethodConfig(name="ce"), "features": None}
_EQUAL_VIEWS = "two views are equal"
_faults: dict[str, str | None] = {}  # by all that decides a rehearsal

# An objective's steps; or a method's, in each phase's first epoch, in its last too, and with views watched.
_Rehearsal = Literal["pretraining", "first", "late", "watched"]


def try_plugins(run: RunConfig, info: DatasetInfo) -> None:
    """Raises InputError, with the user's file and line, if a network, a noise or an objective fails."""
    if run.noise.plugin:
        labels = np.arange(max(64, 2 * info.classes)) % info.classes
        flipped(labels, run.noise, info, noise_generator(run.noise, "train", 0))
    if run.network.plugin:
        plain = run.model_copy(update=_PLAIN | {"freeze_encoder": bool(run.features and not run.pretrain)})
        if fault := _fault("first", run.network.plugin, plain, info):
            raise InputError(_led_by(f"the network {run.network.shown_name}", fault))
    if run.pretrain and (name := run.pretrain.objective) not in OBJECTIVES:
        plain = run.model_copy(update=_PLAIN)
        if fault := _fault("pretraining", name, plain, info, run.pretrain.batch_size):
            raise InputError(_led_by(f"the objective {loader.shown(name)}", fault))


def method_warning(run: RunConfig, info: DatasetInfo) -> str | None:
    """Returns a warning if a plug-in method fails in its first steps.

    It is no error, because a method may need its real data, and its failure stops no other run.
    """
    if run.method.name in METHODS:
        return None
    batch_size = max(run.batch_size, math.ceil(2 * info.classes / _CONFIRMING_BATCHES))
    fault = _fault("first", run.method.name, run, info, batch_size)
    return fault and _led_by(f"the method {loader.shown(run.method.name)}", fault)


def takes_equal_views(run: RunConfig, info: DatasetInfo) -> bool:
    """Returns whether a plug-in method draws two views of a batch, in a run whose views change nothing."""
    has_views = run.augment.changes_images and (run.stored_views or not run.on_vectors)
    if has_views or run.method.name in METHODS:
        return False
    alone = run.model_copy(update={"ensemble": False})  # each member of an ensemble views the same batch
    return _fault("watched", run.method.name, alone, info) == _EQUAL_VIEWS


def need_of_images(run: RunConfig) -> str | None:
    """Returns the error of a plug-in method that fails on vectors but works on images, or else None.

    One that fails on both may just not suit the made-up data, and is left to its real run.
    """
    if not run.on_vectors or run.method.name in METHODS:
        return None
    plain = {"network": NetworkConfig(name="convnet4"), "features": None, "freeze_encoder": False}
    fault = _fault("late", run.method.name, run, _ANY_DATA)
    if fault and not _fault("late", run.method.name, run.model_copy(update=plain), _ANY_DATA):
        return fault
    return None


def _led_by(subject: str, fault: str) -> str:
    return fault if fault.startswith(subject) else f"{subject} failed in a trial on made-up images: {fault}"


def _fault(
    rehearsal: _Rehearsal, plugin: str, run: RunConfig, info: DatasetInfo, batch_size: int = 16
) -> str | None:
    """Returns the rehearsal's fault, if it has one both in tiny batches and at the real `batch_size`."""
    if run.on_vectors and not info.vectors:
        info = replace(info, shape=_FEATURES)
    section = run.pretrain if rehearsal == "pretraining" else run.method
    parts = section, run.network, run.features, run.freeze_encoder, info.shape, info.classes
    key = repr((rehearsal, plugin, loader.version(plugin), parts))
    if key not in _faults:
        tiny, real = (
            MadeUpRun.of(run, info, each) for each in (_TINY, Sample(batch_size, _CONFIRMING_BATCHES))
        )
        _faults[key] = _fault_on(rehearsal, tiny) and _fault_on(rehearsal, real)
    return _faults[key]


def _fault_on(rehearsal: _Rehearsal, made: MadeUpRun) -> str | None:
    try:
        with seeded(torch.device("cpu"), "rehearsal"), seeded_libraries("rehearsal"):
            _take_steps(rehearsal, made)
    except (Exception, SystemExit) as error:
        fault = str(error) if isinstance(error, InputError) else described(error)
        # The rehearsal is on the CPU, and says nothing of code that is written for a GPU.
        last_line = fault.rpartition(", line ")[2].partition(": ")[2]
        return None if "cuda" in f"{str(error).splitlines()[:1]}{last_line}".lower() else fault
    return None


@dataclass(frozen=True)
class _WatchedEpoch(Epoch):
    """Raises if the user's own code asks for two views of the same images in one step."""

    viewed: list[torch.Tensor] = field(default_factory=list)

    def view(self, images: torch.Tensor) -> torch.Tensor:
        callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
        if callers.isdisjoint(method.__module__ for method in METHODS.values()):
            if any(torch.equal(images, earlier) for earlier in self.viewed):
                raise InputError(_EQUAL_VIEWS)
            self.viewed.append(images)
        return super().view(images)


def _take_steps(rehearsal: _Rehearsal, made: MadeUpRun) -> None:
    """Takes the first steps of each phase's first epoch, and perhaps of its last. Then it predicts."""
    method = made.objective() if rehearsal == "pretraining" else made.method()
    is_late, kind = rehearsal in ("late", "watched"), _WatchedEpoch if rehearsal == "watched" else Epoch
    for phase in method.phases(method.config, method.setup.epochs):
        if not phase.epochs:
            continue
        method.enter(phase)
        method.parameter_groups(phase)
        for index in sorted({0, phase.epochs - 1}) if is_late else [0]:  # a warm-up may take one view only
            epoch = kind(phase, index, method.setup, np.random.default_rng(0))
            # A method may take steps of its own before an epoch's, as RRL does.
            for _ in dry_steps(method, epoch, 4 * _STEPS if is_late else _STEPS):
                if isinstance(epoch, _WatchedEpoch):
                    epoch.viewed.clear()
    with evaluating(method):
        method.predict(next(method.setup.train.in_order()))
    trusted_mask(method)
