"""Moved to `ranges`."""

from .ranges import Point, in_words

__all__ = ["Point", "in_words"]
