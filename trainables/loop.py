"""The one training loop. It owns backward, optimizers, schedules, seeding and checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor

from . import distributed
from .methods.base import Epoch, Method, Phase
from .optim import OptimConfig
from .seeding import derive_seed, seeded

Row = dict[str, Any]
"""One epoch of a run's curves."""


class Journal(Protocol):
    """Where a run keeps its progress."""

    def restore(self) -> dict[str, Any] | None: ...

    def record(self, curves: list[Row], checkpoint: Callable[[], dict[str, Any]], pausing: bool) -> None: ...


@dataclass
class Outcome:
    status: Literal["done", "paused", "diverged"] = "done"
    curves: list[Row] = field(default_factory=list)
    weights: dict[str, Tensor] = field(default_factory=dict)  # from the selected epoch


def selected_row(curves: list[Row]) -> Row:
    """The first epoch with the best noisy validation accuracy; the last if there is no validation."""
    candidates = [row for row in curves if "val_acc" in row and not row.get("preparatory")]
    return max(candidates, key=lambda row: row["val_acc"]) if candidates else curves[-1]


@dataclass
class Loop:
    method: Method
    optim: OptimConfig
    seed: int
    device: torch.device
    score: Callable[[int], Row]  # the measures of the method after that many epochs

    def run(self, journal: Journal, until: int | None = None) -> Outcome:
        """Trains from the journal's checkpoint to the end, or until `until` epochs are done."""
        phases = self.method.phases(self.method.config, self.method.setup.epochs)
        timeline = [(phase, index) for phase in phases for index in range(phase.epochs)]
        stop = min(until or len(timeline), len(timeline))
        outcome = Outcome("done" if stop == len(timeline) else "paused")
        optimizer = None
        if saved := journal.restore():
            self.method.load_state_dict(saved["method"])
            outcome.curves, outcome.weights = saved["curves"], saved["selected"]
            optimizer = self.optimizer_for(timeline[len(outcome.curves) - 1][0])
            if optimizer:
                optimizer.load_state_dict(saved["optimizer"])

        def checkpoint() -> dict[str, Any]:
            return {
                "method": self.method.state_dict(),
                "optimizer": optimizer.state_dict() if optimizer else None,
                "selected": outcome.weights,
                "curves": outcome.curves,
            }

        for number, (phase, index) in enumerate(
            timeline[len(outcome.curves) : stop], len(outcome.curves) + 1
        ):
            started = time.perf_counter()
            with seeded(self.device, self.seed, "epoch", number, distributed.rank()):
                if index == 0:
                    self.method.enter(phase)
                    optimizer = self.optimizer_for(phase)
                random = np.random.default_rng(derive_seed(self.seed, "order", number))
                measures = self._train_epoch(Epoch(phase, index, self.method.setup, random), optimizer)
                if measures is None:
                    return Outcome("diverged", outcome.curves)
                self.method.eval()
                row = {"epoch": number, **measures, **self.score(number)}
            if phase.preparatory:
                row["preparatory"] = True
            outcome.curves.append(row)
            if selected_row(outcome.curves) is row:
                outcome.weights = {name: value.clone() for name, value in self.method.state_dict().items()}
            row["seconds"] = time.perf_counter() - started
            journal.record(outcome.curves, checkpoint, pausing=number == stop < len(timeline))
        return outcome

    def optimizer_for(self, phase: Phase) -> torch.optim.Optimizer | None:
        groups = self.method.parameter_groups(phase)
        if not groups:
            return None
        optimizer = (phase.optim or self.optim).build(groups)
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
        return optimizer

    def _train_epoch(self, epoch: Epoch, optimizer: torch.optim.Optimizer | None) -> Row | None:
        """The epoch's mean losses, or None if it diverged. Only its end waits for the device."""
        terms = self.take_steps(epoch, optimizer)
        distributed.share_buffers(self.method)
        means = {name: distributed.average(torch.stack(values).mean()) for name, values in terms.items()}
        state = [value for value in self.method.state_dict().values() if value.is_floating_point()]
        if not torch.stack([value.isfinite().all() for value in [*means.values(), *state]]).all():
            return None
        row = {f"loss/{name}": mean.item() for name, mean in means.items()}
        row["train_loss"] = sum(row.values())
        if optimizer:
            row["learning_rate"] = optimizer.param_groups[0]["lr"]
        return row

    def take_steps(self, epoch: Epoch, optimizer: torch.optim.Optimizer | None) -> dict[str, list[Tensor]]:
        """Runs one epoch's steps, and returns every step's loss terms, still on the device."""
        optim = epoch.phase.optim or self.optim
        usual_steps = max(1, len(epoch.setup.train) // epoch.setup.batch_size)
        history: dict[str, list[Tensor]] = {}
        self.method.train()
        for step, losses in enumerate(self.method.epoch(epoch)):
            terms = losses if isinstance(losses, dict) else {"total": losses}
            if optimizer and terms:
                progress = (epoch.index + min(step, usual_steps - 1) / usual_steps) / epoch.phase.epochs
                for group in optimizer.param_groups:
                    group["lr"] = group["peak_lr"] * optim.lr_factor(progress)
                torch.autograd.backward([term for term in terms.values() if term.requires_grad])
                distributed.average_gradients(self.method.parameters())
                optimizer.step()
                optimizer.zero_grad()
            for name, term in terms.items():
                history.setdefault(name, []).append(term.detach())
        return history
