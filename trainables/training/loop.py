"""The one training loop. It owns backward, optimizers, schedules, seeding and checkpoints."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NotRequired, Protocol, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import StateDict

from .. import distributed
from ..methods.base import Epoch, Method, Phase
from ..networks.network import Encoder
from ..optim import OptimConfig
from ..runtime.compute import clock
from ..runtime.seeding import derive_seed, seeded
from ..selection import REPORTABLE, EpochChooser, Row, selected_row

State = dict[str, Tensor]

_PHASE_BEST = "phase"  # names the state at the current phase's best epoch


class Checkpoint(TypedDict):
    """All that a run needs to go on from the end of an epoch."""

    method: State
    optimizer: StateDict | None
    kept: dict[str, State]
    curves: list[Row]
    folds: NotRequired[list["Checkpoint | None"]]  # of a cross-validation


class Journal(Protocol):
    """Where a run keeps its progress."""

    def restore(self) -> Checkpoint | None: ...

    def record(self, curves: list[Row], checkpoint: Callable[[], Checkpoint], pausing: bool) -> None: ...


@dataclass
class Outcome:
    """How a call of `Loop.run` ended, and what it produced."""

    status: Literal["done", "paused", "diverged"] = "done"
    curves: list[Row] = field(default_factory=list)
    kept: dict[str, State] = field(default_factory=dict)  # the state at each chosen epoch

    @property
    def weights(self) -> State:
        return self.kept[""]


@dataclass
class DueEpoch:
    """An epoch whose steps are due. Whoever takes them fills in `terms` and `seconds`."""

    number: int  # within the run, from 1
    epoch: Epoch
    optimizer: torch.optim.Optimizer | None
    terms: dict[str, Tensor] = field(default_factory=dict)  # each loss term's mean over the steps
    seconds: float = 0.0


def _must_stay_finite(method: Method) -> set[str]:
    """Returns the names of the parameters and BatchNorm statistics whose overflow means divergence.

    A method's other buffers may hold inf or NaN on purpose, as a running minimum does. So may a parameter
    that starts that way, such as a mask.
    """
    parameters = {name for name, _ in method.named_parameters(remove_duplicate=False)}
    return {
        name
        for name, value in method.state_dict().items()
        if (name in parameters or name.endswith((".running_mean", ".running_var"))) and value.isfinite().all()
    }


@dataclass
class Loop:
    """Trains one method, and scores it after every epoch."""

    method: Method
    optim: OptimConfig
    seed: int
    device: torch.device
    score: Callable[[int], Row]  # the measures of the method after that many epochs
    select: EpochChooser = field(default_factory=EpochChooser)

    def run(self, journal: Journal, until: int | None = None) -> Outcome:
        """Trains from the journal's checkpoint to the end, or until `until` epochs are done."""
        outcome = Outcome()
        for due in self.due_epochs(outcome, journal, until):
            self.take(due)
        return outcome

    def take(self, due: DueEpoch) -> None:
        started = clock()
        with seeded(self.device, self.seed, "epoch", due.number, distributed.rank()):
            terms = self.take_steps(due.epoch, due.optimizer)
        due.terms = {name: torch.stack(values).mean() for name, values in terms.items()}
        due.seconds = clock() - started

    def due_epochs(self, outcome: Outcome, journal: Journal, until: int | None) -> Iterator[DueEpoch]:
        """Does all of `run` but the steps, so that several runs can take theirs together. Fills `outcome`."""
        phases = self.method.phases(self.method.config, self.method.setup.epochs)
        timeline = [(phase, index) for phase in phases for index in range(phase.epochs)]
        stop = min(until or len(timeline), len(timeline))
        outcome.status = "done" if stop == len(timeline) else "paused"
        optimizer, watched = None, _must_stay_finite(self.method)
        # An upgraded library may have renamed and reordered the weights, which the optimizer knows by order.
        if (saved := journal.restore()) and saved["method"].keys() == self.method.state_dict().keys():
            self.method.load_state_dict(saved["method"])
            outcome.curves, outcome.kept = saved["curves"], saved["kept"]
            optimizer = self.optimizer_for(timeline[len(outcome.curves) - 1][0])
            if optimizer and saved["optimizer"]:
                optimizer.load_state_dict(saved["optimizer"])

        def checkpoint() -> Checkpoint:
            return {
                "method": self.method.state_dict(),
                "optimizer": optimizer.state_dict() if optimizer else None,
                "kept": outcome.kept,
                "curves": outcome.curves,
            }

        for number in range(len(outcome.curves) + 1, stop + 1):
            (phase, index), started = timeline[number - 1], clock()
            if index == 0:
                if phase.from_best and _PHASE_BEST in outcome.kept:
                    self.method.load_state_dict(outcome.kept[_PHASE_BEST])
                with seeded(self.device, self.seed, "phase", number):
                    self.method.enter(phase)
                optimizer = self.optimizer_for(phase)
            random = np.random.default_rng(derive_seed(self.seed, "order", number))
            due = DueEpoch(number, Epoch(phase, index, self.method.setup, random), optimizer)
            seconds = clock() - started
            yield due
            started = clock() - seconds - due.seconds  # other runs' time does not count
            if (measures := self._measures_of(due, watched)) is None:
                outcome.status, outcome.kept = "diverged", {}
                return
            self.method.eval()
            with seeded(self.device, self.seed, "score", number):
                row = {"epoch": number, **measures, **self.score(number)}
            outcome.curves.append(row | {"preparatory": True} if phase.preparatory else row)
            self.select.score_latest(outcome.curves)
            self._keep_if_chosen(outcome, index + 1 if any(each.from_best for each in phases) else 0)
            outcome.curves[-1]["seconds"] = clock() - started
            journal.record(outcome.curves, checkpoint, pausing=number == stop < len(timeline))

    def _keep_if_chosen(self, outcome: Outcome, phase_epochs: int) -> None:
        """Copies the method's state if validation prefers the latest epoch, for any prediction or phase."""
        curves, row = outcome.curves, outcome.curves[-1]
        choices = {
            name: selected_row(curves, measure)
            for name, measure in REPORTABLE.items()
            if not name or measure in row or f"test_acc/{name}" in row
        }
        if phase_epochs and self.select.leads_phase(curves[-phase_epochs:]):
            choices[_PHASE_BEST] = row
        if names := [name for name, chosen in choices.items() if chosen is row]:
            state = {name: value.clone() for name, value in self.method.state_dict().items()}
            outcome.kept |= dict.fromkeys(names, state)

    def optim_of(self, phase: Phase) -> OptimConfig:
        """Where the run spares a pretrained encoder, so does a phase that has an optimizer of its own."""
        own, usual = phase.optim, self.optim
        if not (own and own.lr and usual.lr and usual.head_lr):
            return own or usual
        sparing = {"lr": min(own.lr, usual.lr), "head_lr": own.lr, "clip": own.clip or usual.clip}
        return own.model_copy(update=sparing)

    def optimizer_for(self, phase: Phase) -> torch.optim.Optimizer | None:
        optim, groups = self.optim_of(phase), self.method.parameter_groups(phase)
        if optim.head_lr:
            encoders = (each for each in self.method.modules() if isinstance(each, Encoder))
            groups = optim.with_head_rate(
                groups, [each for encoder in encoders for each in encoder.parameters()]
            )
        return optim.build(groups) if groups else None

    def _measures_of(self, due: DueEpoch, watched: set[str]) -> Row | None:
        """Returns the epoch's mean losses and notes, or None if a loss or a `watched` tensor is not finite.

        Only the end of the epoch waits for the device.
        """
        epoch, optimizer = due.epoch, due.optimizer
        distributed.share_buffers(self.method)
        means = {name: distributed.average(mean) for name, mean in due.terms.items()}
        state = [value for name, value in self.method.state_dict().items() if name in watched]
        if not torch.stack([value.isfinite().all() for value in [*means.values(), *state]]).all():
            return None
        row = {f"loss/{name}": mean.item() for name, mean in means.items()}
        row["train_loss"] = sum(row.values())
        if optimizer:
            row["learning_rate"] = optimizer.param_groups[0]["lr"]
        # A note without a finite value, such as the mean of an empty selection, leaves a gap in its curve.
        notes = {name: float(value) for name, value in epoch.notes.items() if value is not None}
        return row | {name: value for name, value in notes.items() if math.isfinite(value)}

    def take_steps(self, epoch: Epoch, optimizer: torch.optim.Optimizer | None) -> dict[str, list[Tensor]]:
        """Runs one epoch's steps, and returns every step's loss terms, still on the device."""
        optim = self.optim_of(epoch.phase)
        usual_steps = epoch.setup.steps
        history: dict[str, list[Tensor]] = {}
        self.method.train()
        for step, losses in enumerate(self.method.epoch(epoch)):
            terms = losses if isinstance(losses, dict) else {"total": losses}
            if optimizer and terms:
                progress = (epoch.index + min(step, usual_steps - 1) / usual_steps) / epoch.phase.epochs
                optim.follow_schedule(optimizer, progress)
                torch.autograd.backward([term for term in terms.values() if term.requires_grad])
                distributed.average_gradients(self.method.parameters())
                optim.step(optimizer)
            for name, term in terms.items():
                # A copy, because a term may be a view of a larger tensor, or of one that the method changes.
                history.setdefault(name, []).append(term.detach().clone())
        return history
