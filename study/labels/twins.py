"""Finds the twins among a study's images: exact copies, and those that `trainables.data.copies` pairs."""

import numpy as np

from trainables.data.cache import batches_of
from trainables.data.copies import linked, near_pictures, near_vectors
from trainables.data.examples import Examples
from trainables.sources.arrays import squares
from trainables.sources.files.images import THUMBNAIL


def twin_groups(images: Examples, neighbours: np.ndarray | None = None) -> np.ndarray:
    """Returns a number for each image, which twins share, whatever their sides.

    Each image's `neighbours` by features propose further pairs. They decide none, since an encoder may take
    two cats for closer than one cat and its JPEG.
    """
    _, distinct, kinds = np.unique(images.digest, return_index=True, return_inverse=True)
    if images.info.vectors:
        near = near_vectors(np.asarray(images.inputs)[images.row[distinct]])
    else:
        proposed = None
        if neighbours is not None:
            proposed = np.column_stack([kinds.repeat(neighbours.shape[1]), kinds[neighbours.ravel()]])
        batches = batches_of(images.inputs, images.row[distinct])
        thumbnails = np.concatenate([squares(each, THUMBNAIL, "whole") for each in batches])
        sides = np.full(len(distinct), min(images.inputs.shape[1], *images.survey.largest))
        near = near_pictures(np.broadcast_to(thumbnails, (*thumbnails.shape[:3], 3)), sides, proposed)
    # The split's own search saw the files, which may show more than the stored images do.
    split_by = images.digest if images.has_named_groups else images.group
    _, firsts, groups = np.unique(split_by, return_index=True, return_inverse=True)
    return linked(np.vstack([near, np.column_stack([kinds, kinds[firsts[groups]]])]), len(distinct))[kinds]


def likeness(images: Examples, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns 1 for identical images, and about 0 for two that differ as much as any two do."""
    sample = np.asarray(images.inputs)[images.row[:: 1 + len(images) // 256]]
    usual = 2 * sample.var(0, dtype=float).sum() or 1.0
    pairs = zip(*(batches_of(images.inputs, images.row[each]) for each in (rows, others)), strict=True)
    apart = [
        np.square(first.astype(float) - second).reshape(len(first), -1).sum(1) for first, second in pairs
    ]
    return (1 - np.concatenate([[], *apart]) / usual).clip(0)
