"""What a benchmark reports, and how it is timed."""

import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
import torch.nn.functional as F


@dataclass
class Figure:
    key: str
    work: str
    samples: list[float]  # empty if it was not measured
    unit: str = "x"
    least: float | None = None
    most: float | None = None
    detail: str = ""
    seconds: dict[str, list[float]] = field(default_factory=dict)  # of each side, where there is a peer

    @property
    def median(self) -> float | None:
        return statistics.median(self.samples) if self.samples else None

    @property
    def misses(self) -> bool:
        value = self.median
        return value is not None and not (self.least or -torch.inf) <= value <= (self.most or torch.inf)


def figures_of(section: str) -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NOISESTUDY_CACHE"] = f"{folder}/cache"
        return list(importlib.import_module(f"benchmarks.{section}").measure(Path(folder)))


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def in_turn(sides: Sequence[Callable[[], object]], rounds: int, warm: bool = True) -> list[list[float]]:
    """Each side's seconds in each round. Taking turns spreads the machine's moods over all of them."""
    for side in sides if warm else []:
        side()
    return [
        list(each)
        for each in zip(*([seconds_of(side) for side in sides] for _ in range(rounds)), strict=True)
    ]


_sides: list[Callable[[], object]] = []


def _build_side(make: Callable[[], Callable[[], object]]) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    _sides.append(make())


def _run_side() -> None:
    seconds_of(_sides[0])


@contextmanager
def apart(make: Callable[[], Callable[[], object]]) -> Iterator[Callable[[], object]]:
    """A peer in a process of its own, where our settings of the allocator do not reach it."""
    with ProcessPoolExecutor(1, get_context("spawn"), _build_side, (make,)) as pool:
        yield lambda: pool.submit(_run_side).result()


def ratio(key: str, work: str, least: float, ours: list[float], peer: list[float], detail: str) -> Figure:
    samples = [theirs / own for own, theirs in zip(ours, peer, strict=True)]
    return Figure(key, work, samples, least=least, detail=detail, seconds={"ours": ours, "peer": peer})


def microseconds(ours: list[float], peer: list[float], count: int, each: str) -> str:
    own, theirs = (1e6 * statistics.median(side) / count for side in (ours, peer))
    return f"{own:,.0f} against {theirs:,.0f} µs {each}"


def use_one_core() -> None:
    """As a run does in a study."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)


def matmul_rate(device: torch.device) -> float:
    """Operations a second, in the precision that training uses there."""
    size, kind = (8192, torch.bfloat16) if device.type == "cuda" else (1024, torch.float32)
    matrix = torch.rand(size, size, dtype=kind, device=device)
    # On AMD's cores oneDNN, which the convolutions use, is up to twice as fast as the default library.
    layouts = [matrix, matrix.to_mkldnn()] if device.type == "cpu" else [matrix]
    return 2 * size**3 / min(map(min, in_turn([partial(F.linear, each, each) for each in layouts], 20)))
