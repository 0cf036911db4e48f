"""Moved."""

from .cell_data import check_inputs, check_run  # noqa: F401
