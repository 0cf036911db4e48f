"""Moved."""

from .checks import check_plugins  # noqa: F401
