"""Plain PyTorch: data, views, networks, methods and the one training loop.

A method of your own needs only the names exported here.
"""

from .data.split import Batch, Split
from .methods.base import Epoch, Losses, Method, MethodConfig, Phase, Setup

__all__ = ["Batch", "Epoch", "Losses", "Method", "MethodConfig", "Phase", "Setup", "Split"]
