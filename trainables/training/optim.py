"""Moved to `trainables.optim`."""

from ..optim import OptimConfig

__all__ = ["OptimConfig"]
