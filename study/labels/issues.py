"""Lists the faults other than wrong labels: near-duplicates, leaks into the test set, and outliers."""

import numpy as np
import pandas as pd
import torch

from trainables.data.cache import batches_of
from trainables.data.examples import Examples, Side
from trainables.inspection import outliers
from trainables.inspection.survey import Survey

from .evidence import is_on, labelling_of
from .twins import likeness, twin_groups

COLUMNS = ["path", "kind", "other", "score"]
_KINDS = ["leak", "near_duplicate", "outlier"]
_PROPOSED = 2  # of each picture's neighbours by features, as its twins
_NO_ROW = -1


def find_issues(images: Examples, survey: Survey, is_ranked: np.ndarray) -> pd.DataFrame:
    """Returns the COLUMNS, with the `row` and the `other_row` in `images`.

    Dropping every `path` leaves one image of each group of twins, and that is a test image if there is one.
    """
    is_test = is_on(images, Side.TEST)
    groups, textures = survey.twins.groups.numpy(), None
    if not images.info.vectors:
        groups = twin_groups(images, survey.nearest_images(_PROPOSED))
        textures = _textures(images)
    twins = twin_issues(groups, is_test.numpy(), survey.verdicts.wrong.numpy())
    twins["score"] = likeness(images, twins["row"].to_numpy(), twins["other_row"].to_numpy())
    scores = outliers.strangeness(survey, labelling_of(images).current, ~is_test, textures).numpy()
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


def twin_issues(groups: np.ndarray, is_test: np.ndarray, wrong: np.ndarray) -> pd.DataFrame:
    """Returns a row for each image that gives way to a twin.

    A group keeps a test image, or else the one whose label is least likely to be `wrong`, or else its first.
    """
    order = np.lexsort([wrong.astype(np.float16), ~is_test])  # rounded, so that equal labels tie
    keepers = order[np.unique(groups[order], return_index=True)[1]][groups]
    rows = np.flatnonzero(keepers != np.arange(len(groups)))
    kinds = np.where(is_test[keepers[rows]] & ~is_test[rows], "leak", "near_duplicate")
    return pd.DataFrame({"row": rows, "other_row": keepers[rows], "kind": kinds})


def _textures(images: Examples) -> torch.Tensor:
    batches = batches_of(images.inputs, images.row)
    return torch.cat([outliers.textures(torch.from_numpy(batch)) for batch in batches])
