"""The check that every built-in method passes, for a plug-in's own tests to call."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import torch

from ..augment.views import ViewConfig
from ..data.catalog import DATASETS
from ..data.load import Given, Truth
from ..data.noise.config import NoiseConfig
from ..data.split import Split
from ..methods.base import Method
from ..methods.registry import find_method, full_name
from ..networks.config import NetworkConfig
from ..networks.factory import NetworkFactory
from ..networks.network import Encoder
from ..run_config import RunConfig
from ..sources.built_in import BuiltIn
from ..training.finetune import assemble
from ..training.loop import Checkpoint, Loop, Outcome, Row

_CPU = torch.device("cpu")
_CLASSES, _TRAINED, _HELD_OUT = 4, 48, 16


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
    case = _Case.of(method_class, dict(settings or {}), epochs)
    unbroken = check_exact(case)
    require(
        _same(unbroken, replace(case, truth_shift=1).loop().run(Memory()), audited=False),
        "scrambling the true labels changed the run",
    )
    if method_class.network_count(case.run.method) > 1:
        require(
            "val_acc/ensemble" in unbroken.curves[-1], "with two networks, predict needs an 'ensemble' head"
        )
    _check_takes_the_encoder(case)
    for name, odd in {
        "one class": replace(case, classes=1),
        "identical images": replace(case, blank=True),
    }.items():
        require(odd.loop().run(Memory()).status == "done", f"a loss or weight is not finite on {name}")
    for extreme in method_class.extremes:
        check_exact(_Case.of(method_class, {**(settings or {}), **extreme}, epochs), f" with {extreme}")


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise ConformanceError(fault)


@dataclass(frozen=True)
class _Case:
    """One small run of the method, on made-up images."""

    method_class: type[Method]
    run: RunConfig
    classes: int = _CLASSES  # how many classes the given labels use
    blank: bool = False  # makes every image black
    truth_shift: int = 0  # scrambles the true labels, by moving them this many places

    @classmethod
    def of(cls, method_class: type[Method], settings: Mapping[str, Any], epochs: int) -> "_Case":
        config = method_class.Config(name=method_class.__name__, **settings)
        # Long enough to train for two epochs after the warm-up, if the warm-up ever ends.
        for longer in range(epochs, 4 * epochs):
            total = sum(phase.epochs for phase in method_class.phases(config, longer))
            if total >= method_class.warmup_epochs(config, longer) + 2:
                epochs = longer
                break
        run = RunConfig(
            data=BuiltIn(dataset="digits"),
            network=NetworkConfig(name="convnet4", width=0.125),
            noise=NoiseConfig(kind="symmetric", rate=0.25),
            method=config,
            augment=ViewConfig(pad=1),
            epochs=epochs,
            batch_size=16,
        )
        return cls(method_class, run)

    def networks(self) -> NetworkFactory:
        info = replace(DATASETS["digits"], classes=_CLASSES)
        return NetworkFactory(self.run.network, info, ([0.5], [0.25]), 0, _CPU)

    def loop(self, networks: NetworkFactory | None = None) -> Loop:
        generator, count = torch.Generator().manual_seed(0), _TRAINED + _HELD_OUT
        rows = torch.arange(count)
        true = rows % _CLASSES
        pixels = torch.randint(128, (_CLASSES, 8, 8, 1), generator=generator)[true]
        pixels = (pixels + torch.randint(128, pixels.shape, generator=generator)).byte()
        if self.blank:
            pixels.zero_()
        redrawn = torch.randint(_CLASSES, [count], generator=generator)
        labels = torch.where(torch.rand(count, generator=generator) < 0.25, redrawn, true) % self.classes
        train, validation = (Split(pixels, part, labels[part]) for part in rows.split(_TRAINED))
        true = true.roll(self.truth_shift)
        truth = Truth(true[:_TRAINED], validation.relabelled(true[_TRAINED:]))
        return assemble(
            self.method_class, self.run, Given(train, validation), truth, networks or self.networks()
        ).loop


class Memory:
    """Keeps the checkpoint as bytes, so that nothing reaches a resumed run but what a file would hold."""

    def __init__(self) -> None:
        self._content: bytes | None = None

    def restore(self) -> Checkpoint | None:
        return torch.load(io.BytesIO(self._content), weights_only=True) if self._content else None

    def record(self, curves: list[Row], checkpoint: Callable[[], Checkpoint], pausing: bool) -> None:
        if pausing:
            torch.save(checkpoint(), buffer := io.BytesIO())
            self._content = buffer.getvalue()


class _Trainable(Protocol):
    def loop(self) -> Loop: ...


def check_exact(case: _Trainable, context: str = "") -> Outcome:
    """Checks that a run resumed at every epoch equals an unbroken one, and returns the unbroken one."""
    loop = case.loop()
    shapes = {name: value.shape for name, value in loop.method.state_dict().items()}
    unbroken = loop.run(Memory())
    require(unbroken.status == "done", f"a loss or weight is not finite{context}")
    unbroken.kept["last"] = loop.method.state_dict()
    changed = {name for name, value in unbroken.kept["last"].items() if shapes.get(name) != value.shape}
    require(
        not changed, f"state must exist from __init__ on and keep its shape, but {sorted(changed)} did not"
    )
    journal = Memory()
    for until in range(1, len(unbroken.curves) + 1):
        loop = case.loop()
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
    return _measures(first.curves, audited) == _measures(second.curves, audited) and all(
        torch.allclose(value, second.kept[choice][name], rtol=0, atol=0, equal_nan=True)
        for choice in first.kept.keys() & second.kept.keys()
        for name, value in first.kept[choice].items()
    )


def _check_takes_the_encoder(case: _Case) -> None:
    """Checks that a frozen, pretrained encoder comes through every reset and phase unchanged."""
    pretrained = replace(case.networks(), seed=1)(0).encoder.state_dict()
    loop = case.loop(replace(case.networks(), pretrained=pretrained, frozen=True))
    require(loop.run(Memory()).status == "done", "a loss or weight is not finite with a frozen encoder")
    for encoder in (module for module in loop.method.modules() if isinstance(module, Encoder)):
        require(
            all(torch.equal(value, pretrained[name]) for name, value in encoder.state_dict().items()),
            "an encoder does not hold the pretrained weights; build networks with setup.network(n)",
        )
