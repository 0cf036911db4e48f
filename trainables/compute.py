"""The settings of the process under which training runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def settings_for(threads: int) -> Iterator[None]:
    """The number of threads decides the order of sums, so it is fixed wherever a job runs."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
