"""Moved."""

from .cell_facts import imbalance_warning  # noqa: F401
