"""Moved to `trainables.selection`."""

from ..selection import EpochChooser, Row, SelectConfig, selected_row, selected_score

__all__ = ["EpochChooser", "Row", "SelectConfig", "selected_row", "selected_score"]
