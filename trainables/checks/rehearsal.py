"""Gives a run's plug-ins a few steps on made-up images, so that a fault shows before any long training."""

import itertools
import math
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch

from ..config import InputError
from ..data.catalog import DATASETS, DatasetInfo
from ..data.noise.labels import flipped, noise_generator
from ..measures.truth import trusted_mask
from ..methods.base import Epoch, Losses, Method, Setup
from ..methods.ce import CrossEntropy
from ..methods.registry import METHODS
from ..networks.config import NetworkConfig
from ..objectives.registry import OBJECTIVES, find_objective
from ..plugins import loader
from ..plugins.tracebacks import described
from ..run_config import RunConfig
from ..runtime.seeding import seeded, seeded_libraries
from .pace import Sample, made_up_images, made_up_vectors

_CPU = torch.device("cpu")
_TINY = Sample(batch_size=8, steps=2)
_STEPS = 2  # taken in each phase
_CONFIRMING_BATCHES = 8
_DIMENSION = 128  # of made-up frozen features
_NOISE_RATE = 0.2  # for a method that is told one
_MADE_UP = replace(DATASETS["cifar10"], classes=4)
_Epoch = TypeVar("_Epoch", bound=Epoch)
_EQUAL_VIEWS = "two views are equal"
_faults: dict[str, str | None] = {}  # by all that decides a trial


def try_plugins(run: RunConfig, info: DatasetInfo) -> None:
    """Raises InputError, with the user's file and line, if a network, a noise or an objective fails."""
    if run.noise.plugin:
        labels = np.arange(max(64, 2 * info.classes)) % info.classes
        flipped(labels, run.noise, info, noise_generator(run.noise, "train", 0))
    if run.network.plugin:
        case = run.network, info.shape, bool(run.pretrain or not run.features)
        if fault := _once(
            run.network.plugin, case, lambda sample: _step_network(run, info, sample), 2 * _TINY[0]
        ):
            raise InputError(_led_by(f"the network {run.network.shown_name}", fault))
    if (pretrain := run.pretrain) and pretrain.objective not in OBJECTIVES:
        name, setting = pretrain.objective, (pretrain, run.network, info.shape)
        if fault := _once(
            name, setting, lambda sample: _step_objective(run, info, sample), pretrain.batch_size
        ):
            raise InputError(_led_by(f"the objective {loader.shown(name)}", fault))


def method_warning(run: RunConfig, info: DatasetInfo) -> str | None:
    """Returns a warning if a plug-in method fails in its first steps.

    It is no error, because a method may need its real data, and its failure stops no other run.
    """
    if run.method.name in METHODS:
        return None
    case = run.method, run.network, run.features, info.shape, info.classes
    batch_size = max(run.batch_size, math.ceil(2 * info.classes / _CONFIRMING_BATCHES))
    fault = _once(run.method.name, case, lambda sample: _take_steps(_method(run, info, sample)), batch_size)
    return fault and _led_by(f"the method {loader.shown(run.method.name)}", fault)


def takes_equal_views(run: RunConfig, info: DatasetInfo) -> bool:
    """Returns whether a plug-in method draws two views of a batch, in a run whose views change nothing."""
    has_views = run.augment.changes_images and (run.stored_views or not run.on_vectors)
    if has_views or run.method.name in METHODS:
        return False
    case = "views", run.method, run.network, run.features, info.shape, info.classes
    fault = _once(
        run.method.name, case, lambda sample: _watch_views(_method(run, info, sample)), 2 * _TINY[0]
    )
    return fault == _EQUAL_VIEWS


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


def _watch_views(method: Method) -> None:
    for epoch, _ in _steps(method, _WatchedEpoch, with_last_epochs=True):  # a warm-up may take one view only
        epoch.viewed.clear()


def need_of_images(run: RunConfig) -> str | None:
    """Returns the error of a plug-in method that fails on vectors but works on images, or else None.

    One that fails on both may just not suit the made-up data, and is left to its real run.
    """
    if not run.on_vectors or run.method.name in METHODS:
        return None
    plain = {"network": NetworkConfig(name="convnet4"), "features": None, "freeze_encoder": False}

    def fault_of(config: RunConfig) -> str | None:
        def work(sample: Sample) -> None:
            _take_steps(_method(config, _MADE_UP, sample), with_last_epochs=True)

        return _once(run.method.name, (run.method, config.on_vectors, config.stored_views > 0), work, 16)

    fault = fault_of(run)
    return fault if fault and not fault_of(run.model_copy(update=plain)) else None


def _led_by(subject: str, fault: str) -> str:
    return fault if fault.startswith(subject) else f"{subject} failed in a trial on made-up images: {fault}"


def _once(name: str, case: object, work: Callable[[Sample], None], batch_size: int) -> str | None:
    """Returns the fault of `work`, if it has one both in tiny batches and at the real `batch_size`."""
    key = repr((name, loader.version(name), case))
    if key not in _faults:
        _faults[key] = _fault(work, _TINY) and _fault(work, Sample(batch_size, _CONFIRMING_BATCHES))
    return _faults[key]


def _fault(work: Callable[[Sample], None], sample: Sample) -> str | None:
    try:
        with seeded(_CPU, "trial"), seeded_libraries("trial"):
            work(sample)
    except (Exception, SystemExit) as error:
        fault = str(error) if isinstance(error, InputError) else described(error)
        # The trial is on the CPU, and says nothing of code that is written for a GPU.
        last_line = fault.rpartition(", line ")[2].partition(": ")[2]
        return None if "cuda" in f"{str(error).splitlines()[:1]}{last_line}".lower() else fault
    return None


def _images(run: RunConfig, info: DatasetInfo, sample: Sample, frozen: bool) -> Setup:
    train, networks = made_up_images(run, info, sample, _CPU, frozen)
    networks = replace(networks, config=run.network)  # a plug-in may have a setting called `pretrained`
    return Setup(train, info.classes, run.epochs, sample.batch_size, run.augment, networks)


def _step_network(run: RunConfig, info: DatasetInfo, sample: Sample) -> None:
    setup = _images(run, info, sample, frozen=bool(run.features and not run.pretrain))
    _take_steps(CrossEntropy(CrossEntropy.Config(name="ce"), setup))


def _step_objective(run: RunConfig, info: DatasetInfo, sample: Sample) -> None:
    config = run.pretrain
    assert config
    setup = replace(_images(run, info, sample, frozen=False), epochs=config.epochs, augment=config.views)
    _take_steps(find_objective(config.objective)(config, setup))


def _method(run: RunConfig, info: DatasetInfo, sample: Sample) -> Method:
    if run.on_vectors:
        train, heads = made_up_vectors(run, info, info.shape[0] if info.vectors else _DIMENSION, sample, _CPU)
        setup = Setup(train, info.classes, run.epochs, sample.batch_size, run.augment, heads)
    else:
        setup = _images(run, info, sample, run.freeze_encoder)
    rate = _NOISE_RATE if run.method_class.needs_noise_rate(run.method) else None
    return run.method_class(run.method, replace(setup, noise_rate=rate))


def _steps(method: Method, kind: type[_Epoch], with_last_epochs: bool) -> Iterator[tuple[_Epoch, Losses]]:
    """Yields the first steps of each phase's first epoch, and perhaps of its last."""
    for phase in method.phases(method.config, method.setup.epochs):
        if not phase.epochs:
            continue
        method.enter(phase)
        method.parameter_groups(phase)
        for index in sorted({0, phase.epochs - 1}) if with_last_epochs else [0]:
            method.train()
            epoch = kind(phase, index, method.setup, np.random.default_rng(0))
            # A method may take steps of its own before an epoch's, as RRL does.
            most = 4 * _STEPS if with_last_epochs else _STEPS
            yield from ((epoch, losses) for losses in itertools.islice(method.epoch(epoch), most))


def _take_steps(method: Method, with_last_epochs: bool = False) -> None:
    """Starts each phase, and then predicts. There is no optimizer, which torch takes seconds to import."""
    for _, losses in _steps(method, Epoch, with_last_epochs):
        terms = list(losses.values()) if isinstance(losses, dict) else [losses]
        for term in terms:
            if not isinstance(term, torch.Tensor) or term.numel() != 1:
                found = tuple(term.shape) if isinstance(term, torch.Tensor) else type(term).__name__
                raise InputError(f"a loss must be a tensor of one number, not {found}")
        torch.autograd.backward([term for term in terms if term.requires_grad])
    with method.evaluating():
        method.predict(next(method.setup.train.in_order()))
    trusted_mask(method)
