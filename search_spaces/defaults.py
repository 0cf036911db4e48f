"""What `space: default` searches for each method. Every range holds the paper's value."""

from .ranges import Range, Space

_OPTIMIZER = {
    "optim.lr": Range("log", (0.003, 0.3)),
    "optim.weight_decay": Range("log", (1e-5, 1e-2)),
}
_BY_METHOD = {
    "mixup": {"method.alpha": Range("log", (0.2, 8.0)), **_OPTIMIZER},
    "elr": {
        "method.beta": Range("uniform", (0.5, 0.95)),
        "method.lam": Range("log", (1.0, 10.0)),
        **_OPTIMIZER,
    },
    "probe": {"method.beta": Range("log", (0.01, 1000.0))},
}
_ADAM_LR = Range("log", (1e-4, 1e-2))


def default_space(method: str, optimizer: str) -> Space:
    """A method without settings of its own, and a plug-in, get the optimizer's."""
    space = dict(_BY_METHOD.get(method, _OPTIMIZER))
    if optimizer != "sgd" and "optim.lr" in space:
        space["optim.lr"] = _ADAM_LR
    return space
