"""Plain PyTorch: data, views, networks, methods and the one training loop.

A method or an objective of your own needs only the names exported here.
"""

from .checks.any_kind import check_plugin
from .checks.conformance import ConformanceError, check_method
from .data.split import Batch, Split
from .methods.base import Epoch, Losses, Method, MethodConfig, Phase, Setup, TwoNetworks
from .methods.kit import Mixed, info_nce, mix, neighbours, split_by_loss
from .objectives.base import Objective
from .objectives.config import PretrainConfig

__all__ = [
    "Batch",
    "ConformanceError",
    "Epoch",
    "Losses",
    "Method",
    "MethodConfig",
    "Mixed",
    "Objective",
    "Phase",
    "PretrainConfig",
    "Setup",
    "Split",
    "TwoNetworks",
    "check_method",
    "check_plugin",
    "info_nce",
    "mix",
    "neighbours",
    "split_by_loss",
]
