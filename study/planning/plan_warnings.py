"""Moved."""

from .checks import plan_warnings  # noqa: F401
