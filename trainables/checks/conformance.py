"""The checks that every built-in method and objective passes, for a plug-in's own tests to call."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..augment.views import ViewConfig
from ..data.catalog import DATASETS
from ..data.load import Given, Truth
from ..data.noise.config import NoiseConfig
from ..made_up import MadeUpRun, Sample
from ..methods.base import Method, MethodConfig
from ..methods.registry import find_method, full_name
from ..networks.config import NetworkConfig
from ..networks.factory import NetworkFactory
from ..networks.network import Encoder
from ..objectives.config import PretrainConfig
from ..run_config import RunConfig
from ..sources.built_in import BuiltIn
from ..training.finetune import assemble
from ..training.loop import Checkpoint, Loop, Outcome, Row

_CLASSES, _TRAINED, _RATE = 4, 48, 0.25
_SAMPLE = Sample(batch_size=16, steps=4)  # the last batch is held out

Remarks = tuple[list[str], list[str]]
"""What a check found a plug-in to do, and its warnings."""


class ConformanceError(AssertionError):
    """A plug-in breaks a rule that stored and resumed results rely on."""


def check_method(
    method: type[Method] | str, settings: Mapping[str, Any] | None = None, epochs: int = 6
) -> None:
    """Trains `method` on a few made-up images, and raises ConformanceError unless it:

    - resumes bit for bit from a checkpoint at every epoch boundary, past its warm-ups and phases;
    - ends the same when the true labels are scrambled;
    - takes every encoder from pretraining;
    - keeps its losses finite on one class, on identical images, and under each of its `extremes`.

    `method` is a class, or a name as in a study file. `settings` are its config's fields.
    """
    method_class = find_method(full_name(method, Path.cwd())) if isinstance(method, str) else method
    made = _past_its_warmup(method_class, settings or {}, epochs)
    loop = partial(_finetuning, method_class)
    unbroken = _check_exact(partial(loop, made))
    require(
        _same(unbroken, loop(made, truth_shift=1).run(_Memory()), audited=False),
        "scrambling the true labels changed the run",
    )
    if method_class.network_count(made.run.method) > 1:
        require(
            "val_acc/ensemble" in unbroken.curves[-1],
            "with two networks, predict needs an 'ensemble' prediction",
        )
    _check_takes_the_encoder(method_class, made)
    require(_stays_finite(loop(made, classes=1)), "a loss or weight is not finite on one class")
    require(
        _stays_finite(loop(replace(made, blank=True))), "a loss or weight is not finite on identical images"
    )
    for extreme in method_class.extremes:
        made = _past_its_warmup(method_class, {**(settings or {}), **extreme}, epochs)
        _check_exact(partial(loop, made), f" with {extreme}")


def check_objective(config: PretrainConfig) -> Remarks:
    """Checks that pretraining resumes exactly, and that the loss reaches the encoder."""
    made = _made_up(method=MethodConfig(name="ce"), pretrain=config)
    made = replace(made, batch_size=config.batch_size, labels=made.labels[:_TRAINED])

    def pretraining(blank: bool = False) -> Loop:
        objective = replace(made, blank=blank).objective()
        return Loop(objective, config.optim, 0, torch.device("cpu"), lambda epochs_done: {})

    _check_exact(pretraining)
    loop = pretraining()
    reached: list[bool] = []
    first_layer = next(loop.method.network.encoder.parameters())
    first_layer.register_hook(lambda gradient: reached.append(bool(gradient.any())))
    loop.run(_Memory(), until=1)
    require(any(reached), "its loss gives the encoder no gradient; is a projection detached?")
    warning = "a loss or weight is not finite on identical images, as after a collapse"
    return ["resumes exactly, and trains the encoder"], [] if _stays_finite(pretraining(True)) else [warning]


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ConformanceError(fault)


def _made_up(**settings: Any) -> MadeUpRun:
    run = RunConfig(
        data=BuiltIn(dataset="digits"),
        network=NetworkConfig(name="convnet4", width=0.125),
        noise=NoiseConfig(kind="symmetric", rate=_RATE),
        augment=ViewConfig(pad=1),
        batch_size=_SAMPLE.batch_size,
        **settings,
    )
    return MadeUpRun.of(run, replace(DATASETS["digits"], classes=_CLASSES), _SAMPLE)


def _past_its_warmup(method_class: type[Method], settings: Mapping[str, Any], epochs: int) -> MadeUpRun:
    """Returns a run that is long enough to train for two epochs after the warm-up, if that ever ends."""
    config = method_class.Config(name=method_class.__name__, **settings)
    for longer in range(epochs, 4 * epochs):
        total = sum(phase.epochs for phase in method_class.phases(config, longer))
        if total >= method_class.warmup_epochs(config, longer) + 2:
            return _made_up(method=config, epochs=longer)
    return _made_up(method=config, epochs=epochs)


def _finetuning(
    method_class: type[Method],
    made: MadeUpRun,
    classes: int = _CLASSES,  # how many the given labels use
    truth_shift: int = 0,  # scrambles the true labels, by moving them this many places
    networks: NetworkFactory | None = None,
) -> Loop:
    generator, count = torch.Generator().manual_seed(0), len(made.labels)
    redrawn = torch.randint(_CLASSES, [count], generator=generator)
    labels = torch.where(torch.rand(count, generator=generator) < _RATE, redrawn, made.labels) % classes
    train, validation = map(made.split.relabelled(labels).subset, torch.arange(count).split(_TRAINED))
    true = made.labels.roll(truth_shift)
    truth = Truth(true[:_TRAINED], validation.relabelled(true[_TRAINED:]))
    return assemble(method_class, made.run, Given(train, validation), truth, networks or made.networks).loop


class _Memory:
    """Keeps the checkpoint as bytes, so that nothing reaches a resumed run but what a file would hold."""

    def __init__(self) -> None:
        self._content: bytes | None = None

    def restore(self) -> Checkpoint | None:
        return torch.load(io.BytesIO(self._content), weights_only=True) if self._content else None

    def record(self, curves: list[Row], checkpoint: Callable[[], Checkpoint], pausing: bool) -> None:
        if pausing:
            torch.save(checkpoint(), buffer := io.BytesIO())
            self._content = buffer.getvalue()


def _stays_finite(loop: Loop) -> bool:
    return loop.run(_Memory()).status == "done"


def _check_exact(new_loop: Callable[[], Loop], context: str = "") -> Outcome:
    """Checks that a run resumed at every epoch equals an unbroken one, and returns the unbroken one."""
    loop = new_loop()
    shapes = {name: value.shape for name, value in loop.method.state_dict().items()}
    unbroken = loop.run(_Memory())
    require(unbroken.status == "done", f"a loss or weight is not finite{context}")
    unbroken.kept["last"] = loop.method.state_dict()
    changed = {name for name, value in unbroken.kept["last"].items() if shapes.get(name) != value.shape}
    require(
        not changed, f"state must exist from __init__ on and keep its shape, but {sorted(changed)} did not"
    )
    journal = _Memory()
    for until in range(1, len(unbroken.curves) + 1):
        loop = new_loop()
        resumed = loop.run(journal, until)
        require(
            _measures(resumed.curves) == _measures(unbroken.curves[:until]),
            f"epoch {until} differs after a resume{context}: keep all state in buffers, parameters or "
            "submodules, and draw random numbers only from torch or epoch.random",
        )
    resumed.kept["last"] = loop.method.state_dict()
    require(_same(resumed, unbroken), f"the weights differ after a resume{context}")
    return unbroken


def _measures(curves: list[Row], audited: bool = True) -> list[Row]:
    """Returns the curves without timings and, unless `audited`, without what the true labels decide."""
    skipped = ("seconds",) if audited else ("seconds", "test", "fit/", "selection/")
    return [{name: value for name, value in row.items() if not name.startswith(skipped)} for row in curves]


def _same(first: Outcome, second: Outcome, audited: bool = True) -> bool:
    choices = first.kept.keys() & second.kept.keys()
    has_same_weights = all(same_state(first.kept[each], second.kept[each]) for each in choices)
    return has_same_weights and _measures(first.curves, audited) == _measures(second.curves, audited)


def same_state(one: Mapping[str, torch.Tensor], other: Mapping[str, torch.Tensor]) -> bool:
    return all(torch.allclose(one[name], other[name], rtol=0, atol=0, equal_nan=True) for name in one)


def _check_takes_the_encoder(method_class: type[Method], made: MadeUpRun) -> None:
    """Checks that a frozen, pretrained encoder comes through every reset and phase unchanged."""
    assert isinstance(made.networks, NetworkFactory)
    pretrained = replace(made.networks, seed=1)(0).encoder.state_dict()
    loop = _finetuning(
        method_class, made, networks=replace(made.networks, pretrained=pretrained, frozen=True)
    )
    require(_stays_finite(loop), "a loss or weight is not finite with a frozen encoder")
    for encoder in (module for module in loop.method.modules() if isinstance(module, Encoder)):
        require(
            all(torch.equal(value, pretrained[name]) for name, value in encoder.state_dict().items()),
            "an encoder does not hold the pretrained weights; build networks with setup.network(n)",
        )
