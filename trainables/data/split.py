"""Inputs with their given labels, served in whole batches: images, streamed images, or vectors."""

import copy
import hashlib
import mmap
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..augment.views import with_views
from .resident import Value, kept

# The pixels, or a vector's numbers, in a batch for evaluation. A CPU is fastest within its caches, and a GPU
# needs enough work for each kernel launch: 93 images of 299 pixels, where a CPU takes 5.
_CPU_PIXELS, _GPU_PIXELS = 2**19, 2**23
_CPU_NUMBERS, _GPU_NUMBERS = 2**18, 2**24
_BATCHES_AHEAD = 8


class Batch(NamedTuple):
    images: Tensor  # float (B, C, H, W) in [0, 1]
    labels: Tensor  # as given, so some are wrong
    indices: Tensor  # positions in the training split, for per-sample state


def evaluation_batch(height: int, width: int, device: torch.device) -> int:
    """Returns how many images of this size are evaluated at once."""
    return max(1, (_GPU_PIXELS if device.type == "cuda" else _CPU_PIXELS) // (height * width))


def as_floats(pixels: Tensor) -> Tensor:
    # Permuting (B, H, W, C) gives channels-last without a copy.
    return pixels.permute(0, 3, 1, 2) / 255


class Split:
    """Some rows of a uint8 (N, H, W, C) array. How the pixels are stored is private to this class."""

    def __init__(
        self, pixels: Tensor, rows: Tensor, labels: Tensor, soft_labels: Tensor | None = None
    ) -> None:
        self._pixels = pixels
        self._rows = rows
        self.labels = labels
        self.soft_labels = soft_labels  # (N, K), under Gaussian noise only

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def identity(self) -> Hashable:
        """Equal for splits that have the same rows of the same array, whatever their labels."""
        rows = hashlib.sha256(self._rows.cpu().contiguous().numpy().data).digest()
        return self._pixels.data_ptr(), self._pixels.shape, rows

    def remembered(self, name: Hashable, work_out: Callable[[], Value]) -> Value:
        """Returns what follows from these rows. A worker's later runs on them get the same object."""
        # The array is held too, so that no other can take its address.
        return kept((name, self.identity), lambda: (work_out(), self._pixels), self._pixels.nbytes)[0]

    def images(self, indices: Tensor) -> Tensor:
        """Returns these images as floats in [0, 1], of shape (B, C, H, W)."""
        return as_floats(self._read(self._rows[indices]))

    def _read(self, places: Tensor) -> Tensor:
        return self._pixels.index_select(0, places.to(self._pixels.device)).to(places.device)

    def expect(self, order: Tensor) -> None:
        """Announces the coming batches, one in each row of `order`, so that a stream can read ahead."""

    def subset(self, indices: Tensor) -> "Split":
        other = self.relabelled(self.labels[indices])
        other._rows = self._rows[indices]
        other.soft_labels = None if self.soft_labels is None else self.soft_labels[indices]
        return other

    def relabelled(self, labels: Tensor) -> "Split":
        other = copy.copy(self)
        other.labels, other.soft_labels = labels, None
        return other

    def in_order(self) -> Iterator[Tensor]:
        """Yields all images, unaugmented, in batches sized for evaluation."""
        positions = torch.arange(len(self), device=self._rows.device)
        return map(self.images, positions.split(self._evaluation_batch_size()))

    def _evaluation_batch_size(self) -> int:
        return evaluation_batch(self._pixels.shape[1], self._pixels.shape[2], self._rows.device)

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns `function` of every unaugmented image, without gradient."""
        return torch.cat([function(images) for images in self.in_order()])


class StreamedSplit(Split):
    """Pixels that stay on disk. As each batch is read, the system is asked to fetch a later one."""

    def __init__(
        self, pixels: np.memmap, rows: Tensor, labels: Tensor, soft_labels: Tensor | None = None
    ) -> None:
        super().__init__(torch.from_numpy(pixels), rows, labels, soft_labels)
        self._map, self._image_bytes = pixels.base, pixels[0].nbytes
        self._later: dict[int, list[int]] = {}

    def expect(self, order: Tensor) -> None:
        batches = self._rows[order].tolist()
        for batch in batches[:_BATCHES_AHEAD]:
            self._fetch(batch)
        # A batch is known by its least row, because a method may reorder the rows within it.
        self._later = dict(zip(map(min, batches), batches[_BATCHES_AHEAD:], strict=False))

    def in_order(self) -> Iterator[Tensor]:
        # The rows come to the host once, and not for each batch, because that waits for the device.
        batches = self._rows.cpu().split(self._evaluation_batch_size())
        for rows in batches[:_BATCHES_AHEAD]:
            self._fetch(rows.tolist())
        for later, rows in enumerate(batches, _BATCHES_AHEAD):
            if later < len(batches):
                self._fetch(batches[later].tolist())
            yield as_floats(self._pixels.index_select(0, rows).to(self._rows.device, non_blocking=True))

    def _fetch(self, rows: list[int]) -> None:
        """Asks the system to read these rows from disk. Where it takes no such advice, they are read late."""
        if not hasattr(mmap, "MADV_WILLNEED"):
            return
        assert isinstance(self._map, mmap.mmap)
        for start in (row * self._image_bytes for row in rows):
            slack = start % mmap.PAGESIZE
            self._map.madvise(mmap.MADV_WILLNEED, start - slack, self._image_bytes + slack)

    def _read(self, places: Tensor) -> Tensor:
        rows = places.cpu()
        if self._later and len(rows):
            self._fetch(self._later.pop(int(rows.min()), []))
        return self._pixels.index_select(0, rows).to(self._rows.device)


class VectorSplit(Split):
    """Some rows of a float32 (N, 1 + views, d) array, whose first slot is the plain image.

    The array may stay on the host, memory-mapped, while the rows and labels are on a GPU.
    """

    def __init__(
        self, vectors: Tensor, rows: Tensor, labels: Tensor, soft_labels: Tensor | None = None
    ) -> None:
        _, self._slots, self.dimension = vectors.shape
        super().__init__(vectors.flatten(0, 1), rows, labels, soft_labels)

    @property
    def has_views(self) -> bool:
        return self._slots > 1

    def images(self, indices: Tensor) -> Tensor:
        """Returns these rows as they are stored, in the shape (B, d)."""
        if self._slots == 1:
            return self._read(self._rows[indices])
        firsts = self._rows[indices] * self._slots
        return with_views(self._read(firsts), partial(self._draw, firsts))

    def _draw(self, firsts: Tensor) -> Tensor:
        slots = torch.randint_like(firsts, self._slots)
        return with_views(self._read(firsts + slots), partial(self._draw, firsts))

    def _evaluation_batch_size(self) -> int:
        return max(1, (_GPU_NUMBERS if self._rows.is_cuda else _CPU_NUMBERS) // self.dimension)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Returns each column's mean and standard deviation over the plain rows."""
        # Distances from the first row keep a column's small spread from drowning in its large mean.
        origin = self.images(self._rows.new_zeros(1))[0]
        total, squares = torch.zeros(2, self.dimension, dtype=torch.float64, device=origin.device)
        for batch in self.in_order():
            distances = batch.sub_(origin).double()
            total += distances.sum(0)
            squares += distances.square_().sum(0)
        shift = total / len(self)
        variance = (squares / len(self) - shift.square()).clamp(min=0)
        return (origin + shift).float(), variance.sqrt().float()
