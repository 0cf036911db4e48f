"""Moved."""

from ..jobs.base import Job, read_job  # noqa: F401
from ..jobs.run import RunJob  # noqa: F401
