"""Moved."""

from ..jobs.resources import Allocation, Capacity, Node  # noqa: F401
from .packing import allocate  # noqa: F401
