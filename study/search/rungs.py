"""The rungs of a run: the epochs at which ASHA compares trials."""

import math
from collections.abc import Sequence

from trainables.run_config import RunConfig

from ..config.search_spec import AshaSpec

_USUAL_GRACE = 0.1
_LEAST_EPOCHS = 2  # before an unset grace lets ASHA judge. After one epoch it stops good trials


def rung_epochs(asha: AshaSpec, config: RunConfig) -> list[int]:
    """Returns the rungs of a run: the epochs after which ASHA may stop it."""
    return [preparatory_epochs(config) + epoch for epoch in ladder(asha, [config])]


def ladder(asha: AshaSpec, configs: Sequence[RunConfig]) -> list[int]:
    """Returns rungs that suit all of `configs`, counted from the end of a method's preparatory phases.

    The first lies past the longest warm-up, and the last before the end of the shortest run.
    """
    lengths, warmups = [], []
    for config in configs:
        start = preparatory_epochs(config)
        lengths.append(config.total_epochs - start)
        warmups.append(config.method_class.warmup_epochs(config.method, config.epochs) - start)
    first = max(math.ceil(round((asha.grace or _USUAL_GRACE) * max(lengths), 6)), max(warmups) + 1)
    if asha.grace is None:
        first = max(first, _LEAST_EPOCHS)
    epochs = (first * asha.reduction**rung for rung in range(20))
    return [epoch for epoch in epochs if epoch < min(lengths)]


def settled(asha: AshaSpec, configs: Sequence[RunConfig]) -> AshaSpec:
    """Returns the section with a number for `grace`, which gives the same rungs. A search's key holds it."""
    if asha.grace is not None:
        return asha
    usual = asha.model_copy(update={"grace": _USUAL_GRACE})
    if ladder(usual, configs) == ladder(asha, configs):
        return usual
    longest = max(config.total_epochs - preparatory_epochs(config) for config in configs)
    return asha.model_copy(update={"grace": _LEAST_EPOCHS / longest})


def preparatory_epochs(config: RunConfig) -> int:
    phases = config.method_class.phases(config.method, config.epochs)
    return sum(phase.epochs for phase in phases if phase.preparatory)
