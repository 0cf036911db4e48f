"""The search for near copies, beside the decoding of the same files."""

import os
import shutil
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from study import load_study
from trainables.data.copies import linked, near_pictures, near_vectors
from trainables.sources.files.images import Shaping
from trainables.sources.files.pixels import decode

from .figures import Figure, microseconds, ratio, use_one_core

_COPY_EVERY = 10


def _pictures(file: Path, count: int) -> np.ndarray:
    """Smooth colours under fine grain. Every tenth is the one before it, shifted by a pixel."""
    random, pictures = np.random.default_rng(0), np.memmap(file, np.uint8, "w+", shape=(count, 32, 32, 3))
    for row in range(count):
        colours = Image.fromarray(random.integers(0, 232, (6, 6, 3), np.uint8))
        pictures[row] = np.asarray(colours.resize((32, 32))).clip(max=231)
        pictures[row] += random.integers(0, 24, (32, 32, 3), np.uint8)
    pictures[1::_COPY_EVERY] = np.roll(pictures[::_COPY_EVERY], 1, 2)
    return pictures


def _cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def _search(pictures: np.ndarray) -> tuple[float, float]:
    """Returns the seconds, and the share of the planted copies that were found."""
    started = time.process_time()
    groups = linked(near_pictures(pictures, np.full(len(pictures), 32)), len(pictures))
    return time.process_time() - started, float((groups[::_COPY_EVERY] == groups[1::_COPY_EVERY]).mean())


def measure(folder: Path, count: int = 50_000, rounds: int = 3) -> Iterator[Figure]:
    use_one_core()
    threadpool_limits(1)
    many, root = _pictures(folder / "pictures", 10 * count), folder / "files"
    paths = [f"{row // _COPY_EVERY % 2}/{row}.png" for row in range(count)]
    for path, pixels in zip(paths, many, strict=False):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / path)

    own, decoding = [], []
    for _ in range(rounds):
        shutil.rmtree(os.environ["NOISESTUDY_CACHE"], ignore_errors=True)
        decoding.append(_cpu_seconds(partial(decode, root, paths, Shaping(32), None, "reduced")))
        seconds, found = _search(many[:count])
        own.append(seconds)
    work = f"Finding near copies among {count:,} PNG files of 32 pixels; our decoding of them"
    detail = f"{microseconds(own, decoding, count, 'a picture')}; {found:.1%} of the planted ones are found"
    yield ratio("copies", work, 1, own, decoding, detail)

    study = {"name": "bench", "base": {"data": {"dataset": "folder", "root": str(root)}}}
    load_study(study).cells[0].config.data.find_examples()
    again = _cpu_seconds(lambda: load_study(study).cells[0].config.data.find_examples())
    yield Figure("copies_cached", "Reading that folder again, with its groups", [again], "s")

    tracemalloc.start()
    more, found = _search(many)
    peak, usual = tracemalloc.get_traced_memory()[1], statistics.median(own)
    tracemalloc.stop()
    work = f"Time to find the copies among {len(many):,} pictures over {count:,}"
    detail = f"{more:.1f} s against {usual:.1f} s, in {peak / 1e6:,.0f} MB; {found:.1%} are found"
    yield Figure("copies_growth", work, [more / usual], most=15, detail=detail)

    vectors = np.random.default_rng(0).standard_normal((count, 384), np.float32)
    work = f"Finding near copies among {count:,} vectors of 384 columns"
    yield Figure("copies_vectors", work, [_cpu_seconds(partial(near_vectors, vectors))], "s", most=5)
