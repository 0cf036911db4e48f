"""The settings of the process under which training runs."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def _keep_freed_memory() -> None:
    """glibc would hand each step's activations back to the system, and fault them in again in the next.

    This lasts for the life of the process.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # its largest
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def settings_for(threads: int) -> Iterator[None]:
    """The number of threads decides the order of sums, so it is fixed wherever a job runs."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    _keep_freed_memory()
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
