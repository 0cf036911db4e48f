"""JPEG photographs to DINOv2-small features, against transformers' own pipeline on the same cores."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from study import embed_study
from study.jobs.resources import usable_cpus

from .figures import Figure, apart, in_turn, ratio, seconds_of

_MODEL, _SIDE, _BATCH = "facebook/dinov2-small", 98, 32
_PHOTO = (1728, 1152)  # 2 megapixels
_TRIAL_SHARE = 0.25  # of the files, on which the peer's settings are compared


def _write_photos(root: Path, count: int) -> list[Path]:
    """Smooth colours under fine grain, which compress about as a photograph does."""
    random, files = np.random.default_rng(0), []
    grain = random.integers(0, 24, (_PHOTO[1], _PHOTO[0], 3), np.uint8)
    for number in range(count):
        colours = Image.fromarray(random.integers(0, 232, (12, 18, 3), np.uint8))
        files.append(root / str(number % 2) / f"{number}.jpg")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        smooth = np.asarray(colours.resize(_PHOTO, Image.Resampling.BILINEAR))
        Image.fromarray(smooth + grain).save(files[-1], quality=90)
    return files


class _Photos(Dataset[torch.Tensor]):
    def __init__(self, files: list[Path], processor: Any) -> None:
        self._files, self._processor = files, processor

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> torch.Tensor:
        with Image.open(self._files[index]) as image:
            pixels: torch.Tensor = self._processor(image, return_tensors="pt").pixel_values[0]
        return pixels


def _peer_features(files: list[Path], workers: int, threads: int) -> np.ndarray:
    from transformers import AutoImageProcessor, AutoModel

    torch.set_num_threads(threads)
    sizes = {"size": {"shortest_edge": _SIDE}, "crop_size": {"height": _SIDE, "width": _SIDE}}
    processor = AutoImageProcessor.from_pretrained(_MODEL, **sizes)
    model = AutoModel.from_pretrained(_MODEL).eval()
    context = "fork" if workers else None  # a spawned worker would import torch again
    loader = DataLoader(
        _Photos(files, processor), _BATCH, num_workers=workers, multiprocessing_context=context
    )
    with torch.inference_mode():
        return torch.cat([model(pixel_values=batch).pooler_output for batch in loader]).numpy()


def _peer(files: list[Path], result: Path) -> Callable[[], object]:
    """Returns the peer with the fastest way to divide the cores between loading and the model."""
    cores, trial = usable_cpus(), files[: round(_TRIAL_SHARE * len(files))]
    half = max(1, cores // 2)
    _peer_features(files[:1], 0, 1)  # its imports
    ways = {(0, cores), (half, half), (half, cores), (cores, cores)}
    best = min(ways, key=lambda way: seconds_of(partial(_peer_features, trial, *way)))
    return lambda: np.save(result, _peer_features(files, *best))


def measure(folder: Path, count: int = 1000, rounds: int = 3) -> Iterator[Figure]:
    root = folder / "photos"
    files = _write_photos(root, count)
    base = {
        "data": {"dataset": "folder", "root": str(root), "fit": "crop"},  # as the peer's processor
        "network": {"name": _MODEL, "size": _SIDE},
        "features": {},
    }

    def ours() -> None:
        for earlier in (os.environ["NOISESTUDY_CACHE"], folder / "store"):
            shutil.rmtree(earlier, ignore_errors=True)
        embed_study({"name": "bench", "base": base}, folder / "ours.npz", folder / "store", quiet=True)

    with apart(partial(_peer, files, folder / "peer.npy")) as peer:
        own, theirs = in_turn([ours, peer], rounds)
    with np.load(folder / "ours.npz") as saved:
        order = [files.index(root / path) for path in saved["paths"]]
        vectors = torch.from_numpy(saved["x"]), torch.from_numpy(np.load(folder / "peer.npy")[order])
    work = (
        f"{count:,} JPEG files of 2 megapixels to DINOv2-small features at {_SIDE} pixels, from an empty "
        "cache and store; transformers' processor and model with a DataLoader"
    )
    detail = (
        f"{np.median(own):.1f} against {np.median(theirs):.1f} s; "
        f"the features' least cosine with the peer's is {torch.cosine_similarity(*vectors).min():.4f}"
    )
    yield ratio("embed", work, 1.2, own, theirs, detail)
