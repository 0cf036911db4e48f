"""Made-up images in CIFAR-10's shape and layout. What they show changes no timing."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from study import load_study
from trainables.training.finetune import finetuning
from trainables.training.loop import Loop
from trainables.training.pretrain import pretraining


def images_and_labels(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A pattern for each class, under noise."""
    patterns = np.random.default_rng(0).integers(0, 128, (10, 8, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    random, labels = np.random.default_rng([seed, 1]), np.arange(count) % 10
    return patterns[labels] + random.integers(0, 128, (count, 32, 32, 3), np.uint8), labels


def write_cifar(folder: Path, count: int) -> dict[str, Any]:
    """With a fifth as many test images. Returns the study's `data` section."""
    root = folder / f"cifar-{count}"
    batches = root / "cifar-10-batches-bin"
    batches.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate([*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]):
        images, labels = images_and_labels(count // 5, seed)
        rows = np.column_stack(
            [labels.astype(np.uint8), images.transpose(0, 3, 1, 2).reshape(len(images), -1)]
        )
        (batches / f"{name}.bin").write_bytes(rows.tobytes())
    return {"dataset": "cifar10", "root": str(root)}


def loop_for(base: dict[str, Any], device: torch.device) -> Loop:
    """The loop that a study with this `base` would run first."""
    config = load_study({"name": "bench", "base": base}).cells[0].config
    data = config.data.fetch_examples()
    return pretraining(config, data, device) if config.pretrain else finetuning(config, data, 0, device).loop
