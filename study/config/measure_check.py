"""Moved to `table`."""

from .table import with_measure

__all__ = ["with_measure"]
