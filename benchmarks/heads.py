"""A linear head on vectors: one more run beside a bare PyTorch loop, and how memory and time grow."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from study import load_study
from study.execution.job_queue import JobQueue
from study.jobs.resources import Allocation
from study.jobs.worker import Worker
from study.planning.plan import Plan
from study.store.facts import Status
from study.store.folders import Store

from .commands import NOISESTUDY, cold
from .figures import Figure, use_one_core

_DIMENSION, _CLASSES, _BATCH, _EPOCHS = 384, 10, 256, 20


def vectors_and_labels(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A centre for each class, under noise."""
    centres = np.random.default_rng(0).standard_normal((_CLASSES, _DIMENSION), np.float32) / 5
    vectors = np.random.default_rng([seed, 1]).standard_normal((count, _DIMENSION), np.float32)
    for label, centre in enumerate(centres):
        vectors[label::_CLASSES] += centre
    return vectors, np.arange(count) % _CLASSES


def write_study(folder: Path, count: int, held_out: int) -> dict[str, Any]:
    """Returns a study that trains on `count` rows, validates on `held_out` more and tests on twice that."""
    arrays: dict[str, Any] = {}
    for seed, (suffix, rows) in enumerate({"": count, "_val": held_out, "_test": 2 * held_out}.items()):
        arrays[f"x{suffix}"], arrays[f"y{suffix}"] = vectors_and_labels(rows, seed)
    np.savez(file := folder / f"vectors-{count}.npz", **arrays)
    data = {"dataset": "arrays", "path": str(file), "labels_are_true": True}
    base = {
        "data": data,
        "noise": {"kind": "symmetric", "rate": 0.4},
        "epochs": _EPOCHS,
        "batch_size": _BATCH,
    }
    return {"name": "heads", "base": base, "resources": {"finetune": {"gpus": 0}}}


def bare_loop(vectors: torch.Tensor, labels: torch.Tensor) -> None:
    """The peer: the same steps on vectors that are already standardised and in memory, and nothing else."""
    head = torch.nn.Linear(_DIMENSION, _CLASSES)
    optimizer = torch.optim.AdamW(head.parameters(), 1e-3)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(labels))[: len(labels) // _BATCH * _BATCH].view(-1, _BATCH):
            optimizer.zero_grad()
            F.cross_entropy(head(vectors[rows]), labels[rows]).backward()
            optimizer.step()


def next_run(study: dict[str, Any], out: Path, runs: int) -> Callable[[], None]:
    """Returns a function that takes one more seed through the worker, from loading to the stored result."""
    plan = Plan(load_study(study | {"seeds": list(range(runs))}), Store(out))
    queue, allocation = JobQueue(plan, 1, lambda event: None), Allocation("inline", 1, 1, 0, 60)
    worker = Worker(plan.store, torch.device("cpu"))

    def run() -> None:
        job, _ = queue.start()
        worker.work(job, allocation)
        result = job.folder(plan.store).result()
        assert result and result.status == Status.DONE, result

    return run


def _cpu_seconds(side: Callable[[], None]) -> float:
    started = time.process_time()
    side()
    return time.process_time() - started


def head_run(folder: Path, count: int = 50_000, rounds: int = 5) -> Figure:
    vectors, labels = map(torch.from_numpy, vectors_and_labels(count, 0))
    ours = next_run(write_study(folder, count, count // 10), folder / "out", 1 + rounds)
    sides = itertools.cycle([ours, lambda: bare_loop(vectors, labels)])
    seconds = [_cpu_seconds(side) for side in itertools.islice(sides, 2 + 2 * rounds)]
    own, peer = seconds[2::2], seconds[3::2]  # the first round pays for imports
    return Figure(
        "head_run",
        f"Time of one more {_EPOCHS}-epoch run on {count:,} × {_DIMENSION} features, with scoring, over a "
        "bare PyTorch loop's",
        [mine / theirs for mine, theirs in zip(own, peer, strict=True)],
        most=1.5,
        detail=f"{statistics.median(own):.2f} against {statistics.median(peer):.2f} s of CPU time",
        seconds={"ours": own, "peer": peer},
    )


def growth(folder: Path, count: int = 1_000_000) -> Iterator[Figure]:
    """Whole commands from an empty cache, so reading the file counts. It takes 5 GB of disk for a million."""
    small, large = (
        cold(write_study(folder, rows, rows // 20), NOISESTUDY, "run", "--inline", pause=0.05)
        for rows in (count // 10, count)
    )
    work = f"Private memory of a run on {count:,} vectors of {_DIMENSION} numbers"
    yield Figure("vectors_memory", work, [large.private_bytes / 1e9], "GB", most=3)
    work = f"Time for {count:,} vectors over {count // 10:,}"
    detail = f"{large.seconds:.0f} s against {small.seconds:.0f} s"
    yield Figure("vectors_growth", work, [large.seconds / small.seconds], most=12, detail=detail)


def measure(folder: Path) -> Iterator[Figure]:
    use_one_core()
    yield head_run(folder)
    yield from growth(folder)
