"""Trains linear heads on a CPU as one computation, since a plain loop spends most of a head's time in Python.

Each run keeps its own method, optimizer, loop and journal. Only an epoch's steps are joint: one product gives
all logits, and `vmap` takes the method's own `loss` of them. A lone head trains as a stack of one, and no sum
depends on a stack's width. At a high rate a difference in the last bit would grow without bound.
"""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from ..augment.views import random_view
from ..data.split import Batch, VectorSplit
from ..head import Heads, inputs_of, joined
from ..measures.scoring import scored_together
from ..methods.base import Epoch, Method
from ..optim import OptimConfig, clip_gradients
from ..runtime.kernels import FAST_LOSSES
from ..runtime.seeding import seeded
from .loop import DueEpoch, Journal, Loop, Outcome

_TABLE_NUMBERS = 2**25

Named = dict[str, Tensor]


def can_stack(method: type[Method]) -> bool:
    """A subclass must say so itself, because it may have changed what the steps do.

    A stack runs all of `epoch` before the first step, so a plug-in with one of its own trains alone.
    """
    is_plain = method.predict is Method.predict and method.epoch.__module__.startswith("trainables.")
    return bool(vars(method).get("stackable")) and is_plain


class _Run(NamedTuple):
    loop: Loop
    due: DueEpoch
    inputs: Hashable  # equal for heads that have the same training rows, and standardise alike


def run_together(runs: Sequence[tuple[Loop, Journal]], until: int | None = None) -> list[Outcome]:
    """Returns what each loop's `run` would. The loops train linear heads, by methods that `can_stack`."""
    outcomes = [Outcome() for _ in runs]
    epochs = {
        loop.method: loop.due_epochs(outcome, journal, until)
        for (loop, journal), outcome in zip(runs, outcomes, strict=True)
    }
    waiting = [
        _Run(loop, due, inputs_of(loop.method.network, loop.method.setup.train))
        for loop, _ in runs
        if (due := next(epochs[loop.method], None))
    ]
    while waiting:
        # After a restart some may be ahead. They wait, since only runs in one epoch share their batches.
        now, *ahead = _grouped(sorted(waiting, key=lambda run: run.due.number), lambda run: run.due.number)
        for stack in _grouped(now, _form):
            _take_steps(stack)
        alike = _grouped(now, lambda run: run.inputs)
        with scored_together([[run.loop.method for run in each] for each in alike]):
            waiting = [run._replace(due=due) for run in now if (due := next(epochs[run.loop.method], None))]
        waiting += chain(*ahead)
    return outcomes


def _grouped(runs: list[_Run], key: Callable[[_Run], Hashable]) -> list[list[_Run]]:
    groups: dict[Hashable, list[_Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


def _form(run: _Run) -> Hashable:
    """Returns what the runs of a stack have in common: shapes, and the settings that are no real numbers."""
    method, setup = run.loop.method, run.loop.method.setup
    settings = [value for _, value in method.config if not isinstance(value, float)]
    shapes = [each.shape for each in method.state_dict().values()]
    # Views are drawn from torch's one generator, so only runs with the same batches can share it.
    views = cast(VectorSplit, setup.train).has_views and _batches(run)
    return repr((type(method), settings, shapes, setup.steps, min(setup.batch_size, len(setup.train)))), views


def _batches(run: _Run) -> Hashable:
    """Returns a value that is equal for runs whose heads get the same vectors in every step."""
    setup = run.loop.method.setup
    drawn_by_label = setup.balanced_batches and (setup.balanced_batches, id(setup.train))
    return run.inputs, run.loop.seed, drawn_by_label


class _WithoutSteps(Epoch):
    """Lets a method do what it does before an epoch's steps."""

    def order(self, subset: Tensor | None = None, size: int | None = None) -> Tensor:
        return torch.empty(0, 0, dtype=torch.long)


class _Lane:
    """The runs of a stack that share their batches, as a search's trials do."""

    def __init__(self, runs: list[_Run], table: Tensor | None) -> None:
        """`table` holds their training rows, standardised."""
        self.runs, self._table, self._setup = runs, table, runs[0].loop.method.setup
        self.order = runs[0].due.epoch.order()
        self.labels = torch.stack([run.loop.method.setup.train.labels.take(self.order) for run in runs], 1)
        self.heads = Heads([run.loop.method.network for run in runs])
        self.heads.hold_gradients()
        self.updates = [_Update(run.loop.optim_of(run.due.epoch.phase), run.due.optimizer) for run in runs]

    def logits(self, step: int) -> Tensor:
        rows, setup = self.order[step], self._setup
        if self._table is None:
            self._inputs = self.heads.standardised(random_view(setup.train.images(rows), setup.augment))
        else:
            self._inputs = self._table.index_select(0, rows)
        return self.heads.logits(self._inputs)

    def learn(self, of_logits: Tensor, progress: float) -> None:
        self.heads.take_gradient(self._inputs, of_logits)
        for update in self.updates:
            update(progress)


def _standardised(run: _Run) -> Tensor | None:
    """Returns all the head's inputs, if they are fixed and few enough. That spares a third of a step."""
    train, standardiser = cast(VectorSplit, run.loop.method.setup.train), run.loop.method.network.encoder
    if train.has_views or len(train) * train.dimension > _TABLE_NUMBERS:
        return None
    return train.remembered(("standardised", run.inputs), lambda: train.map(standardiser))


def _take_steps(runs: list[_Run]) -> None:
    """Does what `Loop.take` does, for all of these runs."""
    started = time.perf_counter()
    usual = max(_grouped(runs, lambda run: run.inputs), key=len)[0]
    table = _standardised(usual)
    lanes = [
        _Lane(each, table if each[0].inputs == usual.inputs else None) for each in _grouped(runs, _batches)
    ]
    runs, widths = [run for lane in lanes for run in lane.runs], [len(lane.runs) for lane in lanes]
    for run in runs:
        list(run.loop.method.train().epoch(_WithoutSteps(**vars(run.due.epoch))))
    losses, history, (loop, due, _) = _Losses([run.loop.method for run in runs]), [], runs[0]
    labels = torch.cat([lane.labels for lane in lanes], 1)
    orders = np.stack([lane.order.numpy() for lane in lanes for _ in lane.runs], 1)
    with seeded(loop.device, loop.seed, "epoch", due.number, 0), torch.no_grad():
        for step, indices in enumerate(orders):
            terms, gradient = losses(joined([lane.logits(step) for lane in lanes]), labels[step], indices)
            history.append(torch.stack(list(terms.values())).view(len(terms), -1))
            for lane, part in zip(lanes, gradient.split(widths), strict=True):
                lane.learn(part, (due.epoch.index + step / len(orders)) / due.epoch.phase.epochs)
    by_run, seconds = torch.stack(history, 2).unbind(1), (time.perf_counter() - started) / len(runs)
    for run, own in zip(runs, by_run, strict=True):
        run.due.terms = {name: values.float().mean() for name, values in zip(terms, own, strict=True)}
        run.due.seconds = seconds
        run.loop.method.zero_grad()


class _Indices:
    """Stands for a batch's indices, which may only pick the rows of a buffer."""

    def detach(self) -> Self:
        return self


class _BatchRows:
    """Stands for a buffer that has a row for each training example, and holds only the batch's rows."""

    def __init__(self, rows: Tensor) -> None:
        self.rows, self.dtype, self.is_changed = rows, rows.dtype, False

    def __getitem__(self, indices: _Indices) -> Tensor:
        assert isinstance(indices, _Indices)
        return self.rows.clone()

    def __setitem__(self, indices: _Indices, rows: Tensor) -> None:
        assert isinstance(indices, _Indices) and (rows.shape, rows.dtype) == (self.rows.shape, self.dtype)
        self.rows, self.is_changed = rows.detach().clone(), True


class _Losses:
    """Takes every run's loss at once. `loss` is given a stand-in for its method, with only what is stacked.

    So a loss that reaches for more, such as the vectors or the weights, raises an error and is never wrong.
    """

    def __init__(self, methods: list[Method]) -> None:
        self._methods, first = methods, methods[0]
        self._buffers = {  # NumPy picks and sets a few rows in a fraction of torch's time
            name: [each.get_buffer(name).numpy() for each in methods]
            for name, buffer in first.named_buffers(recurse=False)
            if buffer.shape[:1] == (len(first.setup.train),)
        }
        values = {name: [getattr(each.config, name) for each in methods] for name, _ in first.config}
        self._settings = {
            name: torch.tensor(each, dtype=torch.float64)
            for name, each in values.items()
            if each.count(each[0]) < len(each)
        }
        self._is_balanced = any(each.setup.balance for each in methods)

    @torch.enable_grad()
    def __call__(self, by_class: Tensor, labels: Tensor, indices: np.ndarray) -> tuple[Named, Tensor]:
        """Returns each term for each run, and the logits' gradient."""
        logits = by_class.requires_grad_().mT
        if self._is_balanced:
            logits = torch.stack([_balanced(*each).T for each in zip(self._methods, logits, strict=True)]).mT
        rows = {name: _rows_of(buffers, indices) for name, buffers in self._buffers.items()}
        if len(indices) == 1:  # `vmap` would double a lone run's time
            terms, changed = self._of_one(logits[0], labels[0], {}, {name: rows[name][0] for name in rows})
        else:
            terms, changed = torch.vmap(self._of_one)(logits, labels, self._settings, rows)
        for name, new in changed.items():
            by_run = new.contiguous().view(rows[name].shape).numpy()
            for buffer, places, own in zip(self._buffers[name], indices, by_run, strict=True):
                buffer[places] = own
        [gradient] = torch.autograd.grad([term.sum() for term in terms.values()], by_class)
        return terms, gradient.contiguous()

    def _of_one(self, logits: Tensor, labels: Tensor, settings: Named, rows: Named) -> tuple[Named, Named]:
        """Returns one run's terms, and the rows of the buffers that it has changed."""
        first, batch = self._methods[0], Batch(cast(Tensor, object()), labels, cast(Tensor, _Indices()))
        buffers = {name: _BatchRows(each) for name, each in rows.items()}
        network, config = {batch.images: logits}.__getitem__, first.config.model_copy(update=settings)
        stand_in: Any = SimpleNamespace(network=network, config=config, **buffers)
        with FAST_LOSSES:
            losses = type(first).loss(stand_in, batch)
        changed = {name: each.rows for name, each in buffers.items() if each.is_changed}
        return losses if isinstance(losses, dict) else {"total": losses}, changed


def _rows_of(buffers: list[np.ndarray], indices: np.ndarray) -> Tensor:
    """Lays them out as the logits are, since arithmetic on tensors of two layouts is not vectorised."""
    rows = np.stack([buffer.take(own, 0) for buffer, own in zip(buffers, indices, strict=True)])
    return torch.from_numpy(rows).movedim(1, -1).contiguous().movedim(-1, 1)


def _balanced(method: Method, logits: Tensor) -> Tensor:
    balance = method.setup.balance
    return balance(method.network.classifier, None, logits) if balance else logits


class _Update:
    """Steps a run's own optimizer. It calls torch's kernel itself, which takes a fifth of `step`'s time."""

    def __init__(self, optim: OptimConfig, optimizer: torch.optim.Optimizer | None) -> None:
        assert optimizer
        self._optim, self._optimizer = optim, optimizer
        self._gradients = [each.grad for group in optimizer.param_groups for each in group["params"]]
        self._kernels: list[Callable[[], None]] = []

    def __call__(self, progress: float) -> None:
        self._optim.follow_schedule(self._optimizer, progress)
        if self._optim.clip:
            clip_gradients(self._gradients, self._optim.clip)
        for kernel in self._kernels:
            kernel()
        if not self._kernels:  # the first step also makes the optimizer's state
            self._optimizer.step()
            if self._optim.name != "lars":
                self._kernels = [self._kernel(group) for group in self._optimizer.param_groups]

    def _kernel(self, group: dict[str, Any]) -> Callable[[], None]:
        def state(name: str) -> list[Tensor]:
            return [own[name] for each in group["params"] if name in (own := self._optimizer.state[each])]

        tensors = group["params"], [each.grad for each in group["params"]]
        usual = {"weight_decay": group["weight_decay"], "maximize": False}
        if not self._optim.is_adam:
            plain = {"momentum": group["momentum"], "dampening": 0, "nesterov": False, "is_first_step": False}
            sgd = partial(torch._fused_sgd_, *tensors, state("momentum_buffer"), **usual, **plain)
            return lambda: sgd(lr=group["lr"])
        kernel, steps = (
            torch._fused_adam_ if self._optim.name == "adam" else torch._fused_adamw_,
            state("step"),
        )
        moments = state("exp_avg"), state("exp_avg_sq")
        adam = partial(kernel, *tensors, *moments, [], steps, **usual, eps=group["eps"], amsgrad=False)
        counts = [each.numpy() for each in steps]  # NumPy adds to them in a tenth of torch's time

        def step() -> None:
            for count in counts:
                count[()] += 1
            adam(lr=group["lr"], beta1=group["betas"][0], beta2=group["betas"][1])

        return step
