"""Lists the faults other than wrong labels: near-duplicates, leaks into the test set, and outliers."""

import numpy as np
import pandas as pd
import torch

from trainables.data.examples import digest_of
from trainables.faults import outliers
from trainables.faults.alignment import thumbnails
from trainables.faults.survey import Survey
from trainables.faults.twins import Twins, identical, twin_pictures, twin_vectors

from .examined import Examined

COLUMNS = ["path", "kind", "other", "score"]
_KINDS = ["leak", "near_duplicate", "outlier"]
_ROWS_AT_ONCE = 256
_NO_ROW = -1


def find_issues(images: Examined, survey: Survey, is_ranked: np.ndarray) -> pd.DataFrame:
    """Returns the COLUMNS, with the `row` and the `other_row` in `images`.

    Dropping every `path` leaves one image of each group of twins, and that is a test image if there is one.
    """
    table, is_test = images.table, images.on_side("test")
    digests, pictures = _digests_and_thumbnails(images)
    near = twin_vectors(survey.neighbours) if pictures is None else twin_pictures(pictures, survey.neighbours)
    twins = Twins(*map(torch.cat, zip(identical(digests), near, strict=True)))
    scores = outliers.strangeness(survey, images.labelling().current, ~is_test, pictures).numpy()
    rows = np.flatnonzero((scores > outliers.LIMIT) & ~table["checked"].to_numpy())
    strange = pd.DataFrame({"row": rows, "other_row": _NO_ROW, "kind": "outlier", "score": scores[rows]})
    issues = pd.concat([twin_issues(twins, is_test.numpy()), strange])
    issues = issues[is_ranked[issues["row"].to_numpy()]]
    paths = np.append(table["path"].to_numpy(object), "")  # the last is for _NO_ROW
    issues = issues.assign(
        path=paths[issues["row"].to_numpy()],
        other=paths[issues["other_row"].to_numpy()],
        score=issues["score"].astype(float).round(4),
    )
    order = np.lexsort([issues["row"], -issues["score"], issues["kind"].map(_KINDS.index)])
    return issues.iloc[order][[*COLUMNS, "row", "other_row"]].reset_index(drop=True)


def twin_issues(twins: Twins, is_test: np.ndarray) -> pd.DataFrame:
    """Returns a row for each image that has a twin to give way to: a test image, or else an earlier one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, (first, second) = len(is_test), twins.pairs.numpy().T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    groups = connected_components(graph, directed=False)[1]
    by_precedence = np.argsort(~is_test, kind="stable")
    keepers = by_precedence[np.unique(groups[by_precedence], return_index=True)[1]][groups]
    precedence = by_precedence.argsort()

    rows, others = np.append(first, second), np.append(second, first)
    leaks = is_test[keepers[rows]] & ~is_test[rows]
    # An image names its own twin where it can. One that is tied only through others names its group's keeper.
    is_direct = np.where(leaks, is_test[others], precedence[others] < precedence[rows])
    links = pd.DataFrame(
        {
            "row": rows,
            "other_row": np.where(is_direct, others, keepers[rows]),
            "kind": np.where(leaks, "leak", "near_duplicate"),
            "score": np.tile(twins.likeness.numpy(), 2),
        }
    )
    links = links.iloc[np.lexsort([links["other_row"], -links["score"], ~is_direct])].drop_duplicates("row")
    return links[links["row"] != links["other_row"]]


def _digests_and_thumbnails(images: Examined) -> tuple[np.ndarray, torch.Tensor | None]:
    digests, pictures = [], []
    for start in range(0, len(images), _ROWS_AT_ONCE):
        inputs = images.inputs(np.arange(start, min(start + _ROWS_AT_ONCE, len(images))))
        digests += [digest_of(each.tobytes()) for each in inputs]
        if images.are_pictures:
            pictures.append(thumbnails(torch.from_numpy(inputs)))
    return np.array(digests, np.uint64), torch.cat(pictures) if pictures else None
