"""Peak private memory of a run on a streamed set, and on one ten times as large. Linux only.

Images are stored at 224x224, so the larger set takes 3 GB of disk: python benchmarks/streaming.py
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

GROWTH = 1.2
# The smaller set would otherwise be held whole.
RUN = "import trainables.data.load as l; l.RESIDENT_BYTES = 0; from study.cli import app; app()"


def private_memory(images: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        random = np.random.default_rng(0)
        for number in range(images):
            file = Path(folder, "data", str(number % 10), f"{number}.bmp")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(file)
        data = {"dataset": "folder", "root": "data", "size": 224}
        base = {"data": data, "network": {"name": "convnet4", "size": 32}, "augment": {"pad": 0}, "epochs": 1}
        Path(folder, "s.yaml").write_text(json.dumps({"name": "streamed", "base": base}))
        process = subprocess.Popen(
            [sys.executable, "-c", RUN, "run", "s.yaml", "--inline"],
            cwd=folder,
            env=os.environ | {"NOISESTUDY_CACHE": f"{folder}/cache"},
            stdout=subprocess.DEVNULL,
        )
        peak = 0
        while process.poll() is None:
            anonymous = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(anonymous[1]) if anonymous else 0)
            time.sleep(0.02)
        assert process.returncode == 0
    print(f"{images:>6,} images: {peak * 1.024 / 1000:.0f} MB")
    return peak


if __name__ == "__main__":
    small, large = private_memory(2000), private_memory(20_000)
    print(f"Ten times the images: {large / small:.2f} times the private memory")
    if large > GROWTH * small:
        sys.exit(f"The target is {GROWTH}")
