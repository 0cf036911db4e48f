"""Peak private memory of a run on a streamed set, and on one ten times as large, which takes 3 GB of disk."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from .commands import cold
from .figures import Figure

# The smaller set would otherwise be held whole.
_STREAMING = "import trainables.data.load as l; l.STREAMED_BYTES = 0; from study.cli import app; app()"


def _private_bytes(root: Path, images: int) -> int:
    random = np.random.default_rng(0)
    for number in range(images):
        file = root / str(number % 10) / f"{number}.bmp"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(file)
    data = {"dataset": "folder", "root": str(root), "size": 224}
    base = {"data": data, "network": {"name": "convnet4", "size": 32}, "augment": {"pad": 0}, "epochs": 1}
    command = [sys.executable, "-c", _STREAMING, "run", "--inline"]
    return cold({"name": "streamed", "base": base}, *command, pause=0.02).private_bytes


def measure(folder: Path) -> Iterator[Figure]:
    small, large = (_private_bytes(folder / str(images), images) for images in (2000, 20_000))
    work = "Private memory for 20,000 streamed images over 2,000"
    detail = f"{large / 1e6:.0f} against {small / 1e6:.0f} MB"
    yield Figure("streaming_growth", work, [large / small], most=1.2, detail=detail)
