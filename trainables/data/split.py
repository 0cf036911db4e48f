"""Images with their given labels, served in whole batches."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

_EVALUATION_PIXELS = 512 * 32 * 32


class Batch(NamedTuple):
    images: Tensor  # float (B, C, H, W) in [0, 1]
    labels: Tensor  # as given, so some are wrong
    indices: Tensor  # positions in the training split, for per-sample state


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

    def images(self, indices: Tensor) -> Tensor:
        # Permuting (B, H, W, C) gives channels-last without a copy.
        return self._bytes(indices).permute(0, 3, 1, 2) / 255

    def _bytes(self, indices: Tensor) -> Tensor:
        return self._pixels.index_select(0, self._rows[indices])

    def expect(self, order: Tensor) -> None:
        """Says which batches are about to be read, a row each."""

    def subset(self, indices: Tensor) -> "Split":
        soft_labels = None if self.soft_labels is None else self.soft_labels[indices]
        return self._with(self._rows[indices], self.labels[indices], soft_labels)

    def relabelled(self, labels: Tensor) -> "Split":
        return self._with(self._rows, labels, None)

    def _with(self, rows: Tensor, labels: Tensor, soft_labels: Tensor | None) -> "Split":
        other = copy.copy(self)
        other._rows, other.labels, other.soft_labels = rows, labels, soft_labels
        return other

    def in_order(self) -> Iterator[Tensor]:
        """All images, unaugmented, in batches sized for evaluation."""
        size = max(1, _EVALUATION_PIXELS // (self._pixels.shape[1] * self._pixels.shape[2]))
        return map(self.images, torch.arange(len(self), device=self._rows.device).split(size))

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function` of every unaugmented image, without gradient."""
        return torch.cat([function(images) for images in self.in_order()])
