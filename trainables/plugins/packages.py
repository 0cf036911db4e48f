"""Moved to `loader`."""

from .loader import is_module  # noqa: F401
