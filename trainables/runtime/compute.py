"""The settings of the process under which a job runs: threads, precision, cuDNN's kernels and its clock."""

import ctypes
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

import torch

from ..config import InputError

Precision = Literal["auto", "float32", "bfloat16"]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_AMPERE = 8  # the first compute capability with bfloat16 in hardware
_TUNED_BATCH_SIZES = 12  # enough for a fixed training batch, and for each scored split with its remainder


@dataclass
class _JobSettings:
    precision: Precision = "auto"
    spare_core: bool = False
    batch_sizes: set[int] = field(default_factory=set)


_jobs = [_JobSettings()]  # the last is the current one
_import_seconds: list[float] = []


@cache
def slow_import(name: str) -> ModuleType:
    """Imports a library when a run first needs it. The seconds that this takes are left out of `clock`."""
    started = time.perf_counter()
    module = import_module(name)
    _import_seconds.append(time.perf_counter() - started)
    return module


def clock() -> float:
    """Returns the seconds by which runs are timed, so that a process's first run costs what the others do."""
    return time.perf_counter() - sum(_import_seconds)


def has_bfloat16(capability: tuple[int, int]) -> bool:
    """Returns whether a card of this compute capability computes in bfloat16. Older ones only emulate it."""
    return capability[0] >= _AMPERE


def precision_on(device: torch.device, asked: Precision) -> Literal["float32", "bfloat16"]:
    """Returns the precision that `asked` means on `device`. Raises InputError if the device lacks it."""
    if device.type != "cuda" or asked == "float32":
        return "bfloat16" if asked == "bfloat16" else "float32"
    if has_bfloat16(torch.cuda.get_device_capability(device)):
        return "bfloat16"
    if asked == "bfloat16":
        raise InputError(lacks_bfloat16(torch.cuda.get_device_name(device)))
    return "float32"


def lacks_bfloat16(card: str) -> str:
    """Returns the message for a card that is asked for bfloat16 and cannot compute in it."""
    return (
        f"resources.precision is bfloat16, but the {card} is older than Ampere and lacks it. "
        "Set it to float32 or auto"
    )


def uses_bfloat16(device: torch.device) -> bool:
    """Returns whether the current job's encoder computes in bfloat16 on `device`."""
    return precision_on(device, _jobs[-1].precision) == "bfloat16"


def has_spare_core() -> bool:
    """Returns whether the machine has a core beyond the current job's own, which may at times be idle."""
    return _jobs[-1].spare_core


def note_batch_size(size: int) -> None:
    """Stops cuDNN from timing its kernels once a job has used many batch sizes.

    cuDNN times every kernel again for each new size. That pays for a fixed size, but not for a method whose
    batches change with each step. The kernels chosen so far stay in use.
    """
    _jobs[-1].batch_sizes.add(size)
    if len(_jobs[-1].batch_sizes) > _TUNED_BATCH_SIZES:
        torch.backends.cudnn.benchmark = False


def _keep_freed_memory() -> None:
    """Makes glibc keep freed memory, for the life of the process.

    It would otherwise hand each step's activations back to the system, and fault them in again in the next.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # its largest
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def settings_for(threads: int, precision: Precision = "auto", spare_core: bool = False) -> Iterator[None]:
    """Applies one job's settings, and restores the caller's afterwards.

    The number of threads decides the order of sums, so it is fixed wherever a job runs.
    """
    cudnn = torch.backends.cudnn
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        _keep_freed_memory()
        torch.set_num_threads(threads)
        cudnn.benchmark = True
        if precision == "float32":  # by default cuDNN rounds the inputs of a convolution to 10 bits
            restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        _jobs.append(_JobSettings(precision, spare_core))
        restore.callback(_jobs.pop)
        yield
