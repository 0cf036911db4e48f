"""Lists what is amiss beside wrong labels: near-duplicates, leaks into the test set, and outliers."""

import numpy as np
import pandas as pd
import torch

from ..data.cache import batches_of
from ..data.copies import linked, near_pictures, near_vectors
from ..data.examples import Examples, Side
from ..sources.arrays import squares
from ..sources.files.images import THUMBNAIL
from . import outliers
from .wrong_labels import Verdicts

COLUMNS = ["path", "kind", "other", "score"]
_KINDS = ["leak", "near_duplicate", "outlier"]
_PROPOSED = 2  # of each picture's neighbours by features, as its twins
_NO_ROW = -1
_MANY_VECTORS, _FEW_TWINS = 10_000, 0.005  # the second is in pairs for each vector
_SAMPLE = 2048  # rows
_CHANCE_TWINS = 0.1  # for each row


def find_issues(images: Examples, verdicts: Verdicts, is_ranked: np.ndarray) -> pd.DataFrame:
    """Returns the COLUMNS, with the `row` and the `other_row` in `images`.

    Dropping every `path` leaves one image of each group of twins, and that is a test image if there is one.
    """
    is_test = images.side == Side.TEST
    groups, textures = twin_groups(images, verdicts.places.nearest_images(_PROPOSED)), None
    if not images.info.vectors:
        batches = batches_of(images.inputs, images.row)
        textures = torch.cat([outliers.textures(torch.from_numpy(batch)) for batch in batches])
    twins = twin_issues(groups, is_test, verdicts.wrong.numpy(), images.name)
    twins["score"] = _likeness(images, twins["row"].to_numpy(), twins["other_row"].to_numpy())
    labels, teaches = torch.from_numpy(images.labels), torch.from_numpy(~is_test)
    scores = outliers.strangeness(verdicts, labels, teaches, textures).numpy()
    rows = np.flatnonzero((scores > outliers.LIMIT) & ~images.checked)
    strange = pd.DataFrame({"row": rows, "other_row": _NO_ROW, "kind": "outlier", "score": scores[rows]})
    issues = pd.concat([twins, strange])
    issues = issues[is_ranked[issues["row"].to_numpy()]]
    paths = np.append(images.name, "")  # the last is for _NO_ROW
    issues = issues.assign(
        path=paths[issues["row"].to_numpy()],
        other=paths[issues["other_row"].to_numpy()],
        score=issues["score"].astype(float).round(4),
    )
    order = np.lexsort([issues["row"], -issues["score"], issues["kind"].map(_KINDS.index)])
    return issues.iloc[order][[*COLUMNS, "row", "other_row"]].reset_index(drop=True)


def twin_issues(
    groups: np.ndarray, is_test: np.ndarray, wrong: np.ndarray, names: np.ndarray
) -> pd.DataFrame:
    """Returns a row for each image that gives way to a twin.

    A group keeps a test image, or else the one whose label is least likely to be `wrong`, or else the one
    with the shortest name, since a copy's is usually longer.
    """
    lengths = np.fromiter(map(len, names), int)
    order = np.lexsort([lengths, wrong.astype(np.float16), ~is_test])  # rounded, so that equal labels tie
    keepers = order[np.unique(groups[order], return_index=True)[1]][groups]
    rows = np.flatnonzero(keepers != np.arange(len(groups)))
    kinds = np.where(is_test[keepers[rows]] & ~is_test[rows], "leak", "near_duplicate")
    return pd.DataFrame({"row": rows, "other_row": keepers[rows], "kind": kinds})


def twin_groups(images: Examples, neighbours: np.ndarray | None = None) -> np.ndarray:
    """Returns a number for each image, which twins share, whatever their sides.

    Each image's `neighbours` by features propose further pairs. They decide none, since an encoder may take
    two cats for closer than one cat and its JPEG. Without `neighbours`, a quick search of many vectors
    stands if it finds few twins: they sway the verdicts only where they are common.
    """
    if images.info.vectors and _repeat_by_chance(images):
        return np.arange(len(images))
    _, distinct, kinds = np.unique(images.digest, return_index=True, return_inverse=True)
    if images.info.vectors:
        distinct, kinds = np.unique(distinct[kinds], return_inverse=True)  # in their stored order
        vectors, is_quick = images.inputs_at(distinct), neighbours is None
        near = near_vectors(vectors, trees=1) if is_quick and len(vectors) > _MANY_VECTORS else None
        if near is None or len(near) > _FEW_TWINS * len(vectors):
            near = near_vectors(vectors)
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


def _repeat_by_chance(vectors: Examples) -> bool:
    """Returns whether the columns have so few values that unrelated rows are often equal."""
    sample = np.asarray(vectors.inputs)[np.random.default_rng(0).permutation(vectors.row)[:_SAMPLE]]
    return bool((sample[1:] == sample[:-1]).mean(0).prod() * len(vectors) > _CHANCE_TWINS)


def _likeness(images: Examples, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns 1 for identical images, and about 0 for two that differ as much as any two do."""
    sample = images.inputs_at(slice(None, None, 1 + len(images) // 256))
    usual = 2 * sample.var(0, dtype=float).sum() or 1.0
    pairs = zip(*(batches_of(images.inputs, images.row[each]) for each in (rows, others)), strict=True)
    apart = [
        np.square(first.astype(float) - second).reshape(len(first), -1).sum(1) for first, second in pairs
    ]
    return (1 - np.concatenate([[], *apart]) / usual).clip(0)
