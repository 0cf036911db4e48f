"""Keeps read-only inputs on a device from one job to the next, so that a process copies them only once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import torch

Value = TypeVar("Value")

_SPARE_BYTES = 2**28


class Resident:
    """Holds what the present job uses, and up to `spare_bytes` of what earlier jobs used."""

    def __init__(self, spare_bytes: int = _SPARE_BYTES) -> None:
        self._spare_bytes = spare_bytes
        self._held: dict[Hashable, tuple[Any, float]] = {}  # with their bytes, the longest unused first
        self._in_use: set[Hashable] = set()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Inside this block, which is one job, `kept` and `on_device` draw on what is held here."""
        self._in_use.clear()
        token = _serving.set(self)
        try:
            yield
        finally:
            _serving.reset(token)

    def get(self, key: Hashable, build: Callable[[], Value], size: float) -> Value:
        self._in_use.add(key)
        spare = [each for each in self._held if each not in self._in_use]
        while sum(self._held[each][1] for each in spare) > self._spare_bytes:
            del self._held[spare.pop(0)]
        self._held[key] = self._held.pop(key) if key in self._held else (build(), size)
        return self._held[key][0]


_serving: ContextVar[Resident | None] = ContextVar("resident", default=None)


def kept(key: Hashable, build: Callable[[], Value], size: float) -> Value:
    """Returns what an earlier job of this worker built under `key`, or builds it. `size` is in bytes."""
    resident = _serving.get()
    return resident.get(key, build, size) if resident else build()


def on_device(inputs: np.ndarray, device: torch.device) -> torch.Tensor:
    """Returns the inputs on the device. Runs share that copy, so none may write to it."""
    # A file of the cache is named for its content. Another array is held too, so that its id stays its own.
    key = getattr(inputs, "filename", None) or id(inputs), inputs.shape, device
    return kept(key, lambda: (torch.from_numpy(inputs).to(device), inputs), inputs.nbytes)[0]
