"""Moved to split.py."""

from .split import VectorSplit

__all__ = ["VectorSplit"]
