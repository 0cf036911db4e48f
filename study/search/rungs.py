"""The rungs of a run: the epochs at which ASHA compares trials."""

import math
from collections.abc import Sequence

from trainables.run_config import RunConfig

from ..config.cells import Cell
from ..config.search_spec import AshaSpec, SearchSpec
from .steady import GRACE

_GRACE_FOR_BEST = 0.1
_LEAST_EPOCHS = 2  # before an unset grace lets ASHA judge. After one epoch it stops good trials


def rung_epochs(search: SearchSpec, config: RunConfig) -> list[int]:
    """Returns the rungs of a run: the epochs after which ASHA may stop it."""
    return [preparatory_epochs(config) + epoch for epoch in ladder(settled(search, [config]), [config])]


def shapes_of(cell: Cell) -> list[RunConfig]:
    """Returns the cell's config at each length of its phases that may be drawn, with the longest warm-up."""
    warmup = max(cell.samples.get("optim.warmup", [cell.config.optim.warmup]))
    optim = cell.config.optim.model_copy(update={"warmup": warmup})
    return [config.model_copy(update={"optim": optim}) for config in cell.variation.points("method")]


def ladder(asha: AshaSpec | None, configs: Sequence[RunConfig]) -> list[int]:
    """Returns rungs that suit all of `configs`, counted from the end of a method's preparatory phases.

    The first lies past the longest warm-up, and the last before the end of the shortest run. `asha` must
    have been `settled`.
    """
    if not (asha and asha.grace):
        return []
    lengths, warmups = [], []
    for config in configs:
        start = preparatory_epochs(config)
        lengths.append(config.total_epochs - start)
        warmups.append(config.method_class.warmup_epochs(config.method, config.epochs) - start)
        if asha.after_warmup:
            warmups.append(_rising_epochs(config) - start)
    first = max(math.ceil(round(asha.grace * max(lengths), 6)), max(warmups) + 1)
    epochs = (first * asha.reduction**rung for rung in range(20))
    return [epoch for epoch in epochs if epoch < min(lengths)]


def settled(search: SearchSpec, configs: Sequence[RunConfig]) -> AshaSpec | None:
    """Returns the search's `asha` with a number for `grace`. Its key holds that number."""
    if search.asha is None or search.asha.grace is not None:
        return search.asha
    share = GRACE if search.score == "steady" else _GRACE_FOR_BEST
    plain = search.asha.model_copy(update={"after_warmup": False, "grace": share})
    longest = max(config.total_epochs - preparatory_epochs(config) for config in configs)
    least = plain.model_copy(update={"grace": max(share, _LEAST_EPOCHS / longest)})
    grace = share if ladder(plain, configs) == ladder(least, configs) else least.grace
    return search.asha.model_copy(update={"grace": grace})


def _rising_epochs(config: RunConfig) -> int:
    """Returns the last epoch in which the learning rate warms up, as it does anew in each phase."""
    last = start = 0
    for phase in config.method_class.phases(config.method, config.epochs):
        if rising := math.ceil(round((phase.optim or config.optim).warmup * phase.epochs, 6)):
            last = start + rising
        start += phase.epochs
    return last


def preparatory_epochs(config: RunConfig) -> int:
    phases = config.method_class.phases(config.method, config.epochs)
    return sum(phase.epochs for phase in phases if phase.preparatory)
