"""Setbacks: faults of the store, a node or a GPU that interrupt a job without deciding its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import torch

from trainables.runtime.replay import Replay

from ..errors import NodeError, StoreError, causes

# cuBLAS and cuDNN report their faults, a failed allocation included, as plain RuntimeErrors.
_DEVICE_WORDS = ("CUDA error", "CUBLAS_STATUS_", "CUDNN_STATUS_")
_MEMORY_WORDS = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")


class Setback(NamedTuple):
    """Why a job stopped early. `device` is a fault of the GPU, and `memory` a GPU that is full.

    `replay` is any fault of a job that had recorded a graph or used the compiler. An `outage` is one of the
    store or of a node.
    """

    cause: Literal["death", "outage", "device", "memory", "replay"]
    message: str
    node: str | None = None  # Ray's id of the node where it happened, on a cluster

    @property
    def is_on_gpu(self) -> bool:
        return self.cause in ("device", "memory", "replay")


class SetbackError(Exception):
    """Carries a setback out of a worker."""

    @property
    def setback(self) -> Setback:
        return self.args[0]


def as_setback(error: BaseException, device: torch.device | None = None) -> Setback | None:
    """Returns the setback behind an exception, or None if the exception is the job's own fault.

    If `device` is a GPU that has stopped answering, any exception is a setback.
    """
    if isinstance(error, SetbackError):
        return error.setback
    if isinstance(error, StoreError | NodeError):
        return Setback(cause="outage", message=str(error))
    # The earliest exception comes first, because cleaning up on a broken GPU raises further ones.
    for each in reversed(causes(error)):
        is_named = isinstance(each, RuntimeError) and any(word in str(each) for word in _DEVICE_WORDS)
        if is_named or isinstance(each, torch.AcceleratorError | torch.OutOfMemoryError):
            is_full = isinstance(each, torch.OutOfMemoryError) or any(w in str(each) for w in _MEMORY_WORDS)
            return Setback(cause="memory" if is_full else "device", message=_first_line(each))
    if device and device.type == "cuda":
        try:
            torch.zeros(1, device=device).item()
        except RuntimeError:
            return Setback(cause="device", message=_first_line(error))
    return None


@contextmanager
def replaying(replay: Replay, shares_card: bool = False) -> Iterator[None]:
    """Switches replay on. A fault that it may have caused becomes a setback, so that it never fails a job."""
    try:
        with replay.active():
            yield
    except Exception as error:
        found = as_setback(error)
        has_own_remedy = found and (not found.is_on_gpu or (found.cause == "memory" and shares_card))
        if has_own_remedy or not replay.may_be_at_fault:
            raise
        raise SetbackError(Setback(cause="replay", message=_first_line(error))) from error


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
