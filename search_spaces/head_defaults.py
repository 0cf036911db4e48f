"""What `space: default` searches for a head on vectors."""

from .ranges import Range, Space

# The highest rates suit a few columns, and the lowest thousands.
# AdamW shrinks the weights by lr × decay in each step. A head takes so few steps that a decay below 0.01
# does nothing. The other optimizers add the decay to the gradient, where far less is needed.
_OPTIMIZERS = {
    "adamw": {"lr": (1e-4, 0.3), "weight_decay": (1e-2, 3.0)},
    "adam": {"lr": (1e-4, 0.3), "weight_decay": (1e-4, 0.3)},
    "sgd": {"lr": (3e-4, 0.1), "weight_decay": (1e-4, 0.3)},
    "lars": {"lr": (0.1, 10.0), "weight_decay": (1e-4, 0.3)},
}


def head_optimizer_space(optimizer: str) -> Space:
    """Returns the optimizer's ranges for standardised vectors."""
    return {f"optim.{name}": Range("log", ends) for name, ends in _OPTIMIZERS[optimizer].items()}
