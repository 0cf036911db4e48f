"""Moved."""

from ..jobs.resources import usable_cpus, usable_memory  # noqa: F401
