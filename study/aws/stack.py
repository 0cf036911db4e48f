"""Moved."""

from .cluster_file import template  # noqa: F401
