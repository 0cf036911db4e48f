"""Random streams derived from names, so that no generator state is ever saved."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, NonNegativeInt, TypeAdapter, ValidationError

from ..config import InputError

_WHOLE = TypeAdapter(NonNegativeInt)


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def stable_random(*parts: int | str) -> np.random.RandomState:
    """NumPy's legacy generator, whose stream is frozen across releases: splits and noise never move."""
    return np.random.RandomState(divmod(derive_seed(*parts), 2**32))


@contextmanager
def seeded(device: torch.device, *parts: int | str) -> Iterator[None]:
    """Seeds torch's generators for the CPU and `device`, and hands back the caller's state afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(derive_seed(*parts))
        if gpus:
            torch.cuda.manual_seed(derive_seed(*parts))
        yield


@contextmanager
def seeded_libraries(*parts: int | str) -> Iterator[None]:
    """Does what `seeded` does, for Python's and NumPy's global generators. Plug-ins may use those."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(derive_seed(*parts))
    np.random.seed(divmod(derive_seed(*parts), 2**32))
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _read_seed(typed: Any) -> Any:
    if isinstance(typed, str) and typed.strip().lower() == "run":
        return "run"
    with suppress(ValidationError):
        return _WHOLE.validate_python(typed)
    raise InputError(
        f"expected a whole number from 0 up, or `run` to follow the run's seed, not {typed!r:.60}"
    )


PartSeed = Annotated[int | Literal["run"], BeforeValidator(_read_seed)]
"""The seed of one part of a run, such as its split. With `run`, it follows the run's."""


def as_number(seed: PartSeed, run_seed: int = 0) -> int:
    """Returns the seed that this part has in the run with `run_seed`."""
    return run_seed if seed == "run" else seed
