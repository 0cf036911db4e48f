"""Linear heads on vectors: runs and studies beside plain PyTorch loops, and how memory and time grow."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from study import load_study, run_study
from study.execution.job_queue import JobQueue
from study.jobs.resources import Allocation
from study.jobs.worker import Worker
from study.planning.plan import Plan
from study.store.facts import Status
from study.store.folders import Store

from .commands import NOISESTUDY, cold
from .figures import Figure, ratio, use_one_core

_DIMENSION, _CLASSES, _BATCH, _EPOCHS = 384, 10, 256, 20
_METHODS = ("ce", "gce", "elr")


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


def _loss_of(method: str, count: int) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    targets = torch.zeros(count, _CLASSES)

    def gce(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        return ((1 - logits.softmax(1).gather(1, labels[:, None]) ** 0.7) / 0.7).mean()

    def elr(logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        log_p = logits.log_softmax(1)
        p = log_p.exp().clamp(1e-4, 1 - 1e-4)
        with torch.no_grad():
            targets[rows] = own = targets.index_select(0, rows).lerp_(p / p.sum(1, keepdim=True), 0.3)
        return F.nll_loss(log_p, labels) + 3 * torch.log1p(-(own * p).sum(1)).mean()

    return {"ce": lambda logits, labels, _: F.cross_entropy(logits, labels), "gce": gce, "elr": elr}[method]


def plain_loop(method: str, train: Sequence[Tensor], scored: Sequence[Sequence[Tensor]] = ()) -> list[float]:
    """The peer: the same steps on vectors that are standardised and in memory. It scores only accuracy."""
    (vectors, labels), head, accuracies = train, torch.nn.Linear(_DIMENSION, _CLASSES), []
    optimizer, loss = torch.optim.AdamW(head.parameters(), 1e-3, fused=True), _loss_of(method, len(labels))
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(labels))[: len(labels) // _BATCH * _BATCH].view(-1, _BATCH):
            optimizer.zero_grad()
            loss(head(vectors.index_select(0, rows)), labels[rows], rows).backward()
            optimizer.step()
        with torch.no_grad():
            accuracies += [float((head(x).argmax(1) == y).float().mean()) for x, y in scored]
    return accuracies


def _tensors(count: int, seed: int) -> list[Tensor]:
    return [torch.from_numpy(each) for each in vectors_and_labels(count, seed)]


def next_run(study: dict[str, Any], out: Path, runs: int) -> Callable[[], None]:
    """Returns a function that takes one more seed through the worker, from loading to the stored result."""
    plan = Plan(load_study(study | {"seeds": list(range(runs))}), Store(out))
    queue, allocation = JobQueue(plan, 1, lambda event: None), Allocation("inline", 1, 1, 0, 60)
    worker = Worker(plan.store, torch.device("cpu"))

    def run() -> None:
        started = queue.start()
        assert started
        job = started[0]
        worker.work(job, allocation)
        result = job.folder(plan.store).result()
        assert result and result.status == Status.DONE, result

    return run


def _cpu_seconds(side: Callable[[], object]) -> float:
    started = time.process_time()
    side()
    return time.process_time() - started


def head_run(folder: Path, count: int = 50_000, rounds: int = 5) -> Figure:
    ours = next_run(write_study(folder, count, count // 10), folder / "out", 1 + rounds)
    sides: list[Callable[[], object]] = [ours, partial(plain_loop, "ce", _tensors(count, 0))]
    seconds = [_cpu_seconds(side) for side in sides * (1 + rounds)]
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


def stacks(folder: Path, count: int = 50_000, trials: int = 64, seeds: int = 16) -> Iterator[Figure]:
    """Times all of `run_study`, from planning to the report. The peer's runs are alike, so few are timed."""
    study, held_out = write_study(folder, count, count // 10), count // 10
    train, *scored = (_tensors(rows, seed) for seed, rows in enumerate([count, held_out, 2 * held_out]))

    def ours(method: str, more: dict[str, Any]) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            own = study | more | {"base": study["base"] | {"method": method}}
            started = time.process_time()
            assert run_study(own, out, inline=True, quiet=True).complete
            return time.process_time() - started

    ours("ce", {"seeds": [0]})  # pays for imports, as the peer has
    # Without ASHA, so that both sides train the same epochs. The winner's final run is one more.
    search: dict[str, Any] = {"search": {"trials": trials, "sampler": "random", "asha": None}, "seeds": [0]}
    for key, name, more, runs, least in [
        ("head_study", f"A search of {trials} trials", search, trials + 1, 5),
        ("head_seeds", f"{seeds} seeds", {"seeds": list(range(seeds))}, seeds, 2),
    ]:
        own, peer = [], []
        for method in _METHODS:
            plain = partial(plain_loop, method, train, scored)
            before, seconds, after = _cpu_seconds(plain), ours(method, more), _cpu_seconds(plain)
            own.append(seconds)
            peer.append(runs * (before + after) / 2)
        work = f"{name} of a head on {count:,} × {_DIMENSION} vectors, with the report; a plain loop for each"
        times = (
            f"{name.upper()} {a:.1f} against {b:.1f} s"
            for name, a, b in zip(_METHODS, own, peer, strict=True)
        )
        yield ratio(key, work, least, own, peer, f"CPU time of one core: {', '.join(times)}")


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
    yield from stacks(folder)
    yield from growth(folder)
