"""What Python launches in a training step, counted on the tests' stand-in for a card. Nothing is timed."""

import runpy
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from study.config.spec import StageResources
from trainables import Epoch
from trainables.methods.rrl import RRL
from trainables.runtime.replay import WARM_UP_CALLS, Compile, Replay

from .figures import Figure
from .inputs import loop_for, write_cifar

_STEPS, _BATCH = 3, 32
_RESNET32 = {"name": "resnet32", "width": 0.25}  # a layer's width changes no count
_PREACT = {"name": "preact_resnet18", "width": 0.125}
_CASES: dict[str, tuple[str, dict[str, Any], float | None]] = {
    "launches": ("ELR on `resnet32`", {"network": _RESNET32, "method": "elr"}, 8),
    "launches_mixup": ("Mixup on `resnet32`", {"network": _RESNET32, "method": "mixup"}, 8),
    "launches_simclr": (
        "SimCLR on `resnet32`",
        {"network": _RESNET32, "pretrain": {"batch_size": _BATCH}},
        8,
    ),
    "launches_rrl": (
        "RRL on `preact_resnet18`, with half of the samples selected",
        {"network": _PREACT, "method": "rrl"},
        4,
    ),
    "launches_dividemix": (
        "DivideMix on `preact_resnet18`, after its warm-up",
        {"network": _PREACT, "method": "dividemix"},
        None,
    ),
}


def launches(base: dict[str, Any], setting: Compile) -> float:
    """Returns the mean for a step whose graphs have been recorded, with its batch and its optimizer.

    It includes a share of what starts an epoch, such as DivideMix's two passes over the training images.
    """
    stand_in = runpy.run_path(str(Path(__file__).parent.parent / "tests/fake_gpu.py"))
    with stand_in["fake_gpu"]() as card:
        loop = loop_for(base | {"batch_size": _BATCH}, stand_in["CUDA"])
        method, steps_of = loop.method, loop.method.epoch
        vars(method)["epoch"] = lambda epoch: islice(steps_of(epoch), _STEPS)
        if isinstance(method, RRL):
            method.supervised[::2] = False
        phase = method.phases(method.config, method.setup.epochs)[-1]
        optimizer = loop.optimizer_for(phase)

        def take_steps() -> None:
            loop.take_steps(
                Epoch(phase, phase.epochs // 2, method.setup, np.random.default_rng(0)), optimizer
            )

        with Replay(setting, loop.device, _BATCH).active():
            for _ in range(WARM_UP_CALLS if setting else 1):
                take_steps()
            with card.counting_launches() as counts:
                take_steps()
    return counts.total() / _STEPS


def measure(folder: Path) -> Iterator[Figure]:
    torch.set_num_threads(1)
    data = write_cifar(folder, 10 * _BATCH) | {"validation": 0}
    for key, (name, base, least) in _CASES.items():
        eager, default = (launches(base | {"data": data}, each) for each in (False, StageResources().compile))
        work = f"Operations that Python launches in a step of {name}, on the stand-in card; eager mode"
        yield Figure(key, work, [eager / default], least=least, detail=f"{default:.0f} against {eager:.0f}")
