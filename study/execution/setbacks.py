"""Moved."""

from ..jobs.setbacks import Setback, SetbackError, as_setback, broken_gpu  # noqa: F401
