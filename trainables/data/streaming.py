"""Moved to split.py."""

from .split import StreamedSplit

__all__ = ["StreamedSplit"]
