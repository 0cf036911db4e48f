"""Moved to splitting.py."""

from .splitting import tail_sizes, thinned

__all__ = ["tail_sizes", "thinned"]
