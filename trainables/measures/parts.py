"""Moved to `scoring`."""

from .scoring import swings

__all__ = ["swings"]
