"""What `space: default` searches of the optimizer. Each method holds its own ranges, in its `space`."""

from .ranges import Range, Space

_RATES = {"sgd": (0.003, 0.3), "adam": (1e-4, 1e-2), "adamw": (1e-4, 1e-2), "lars": (0.1, 10.0)}
FINE_TUNING_RATES = {"sgd": (3e-4, 0.02), "adam": (3e-5, 1e-3), "adamw": (3e-5, 1e-3), "lars": (0.01, 1.0)}
"""For an encoder that was trained elsewhere, and for the new layers on it."""
# For a head on vectors, the highest rates suit a few columns, and the lowest thousands.
# AdamW shrinks the weights by lr × decay in each step. A head takes so few steps that a decay below 0.01
# does nothing. The other optimizers add the decay to the gradient, where far less is needed.
_OF_HEADS = {
    "adamw": {"lr": (1e-4, 0.3), "weight_decay": (1e-2, 3.0)},
    "adam": {"lr": (1e-4, 0.3), "weight_decay": (1e-4, 0.3)},
    "sgd": {"lr": (3e-4, 0.1), "weight_decay": (1e-4, 0.3)},
    "lars": {"lr": (0.1, 10.0), "weight_decay": (1e-4, 0.3)},
}


def fine_tuning_range(optimizer: str) -> tuple[float, float]:
    """Returns the learning rates to search for an encoder that was trained elsewhere."""
    usual = FINE_TUNING_RATES[optimizer][0]
    return usual / 10, usual * 30


def optimizer_space(optimizer: str, rates: tuple[float, float] | None = None) -> Space:
    """Returns the optimizer's ranges for a deep network. `rates` replaces the usual learning rates."""
    return {
        "optim.lr": Range("log", rates or _RATES[optimizer]),
        "optim.weight_decay": Range("log", (1e-5, 1e-2)),
    }


def head_optimizer_space(optimizer: str) -> Space:
    """Returns the optimizer's ranges for standardised vectors."""
    return {f"optim.{name}": Range("log", ends) for name, ends in _OF_HEADS[optimizer].items()}
