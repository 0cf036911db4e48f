"""Places a set of vectors, and judges their labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .labelling import Labelling, Twins
from .nearest import Neighbours, nearest
from .panel import NEIGHBOURS, own_panel, users_panel
from .space import Space
from .votes import Votes
from .wrong_labels import Verdicts, judge_labels

_SEARCHED_AXES, _SEARCHED_AXES_OF_FEW, _FEW = 64, 128, 20_000


@dataclass(frozen=True)
class Survey:
    """`space` and `neighbours` have a point for each group of twins, and `verdicts` a row for each image."""

    space: Space
    neighbours: Neighbours
    verdicts: Verdicts
    twins: Twins

    def nearest_images(self, count: int) -> np.ndarray:
        """Returns for each image the rows of at most so many near ones, which are no twins of it."""
        return self.twins.leaders[self.neighbours.rows[self.twins.groups, :count]].numpy()


def survey(
    vectors: Tensor,
    labelling: Labelling,
    teaches: Tensor | None = None,
    noise_is_shared: bool = False,
    groups: np.ndarray | None = None,
    votes: Votes | None = None,
    probabilities: Tensor | None = None,
    is_table: bool = False,
) -> Survey:
    """Places the vectors, finds their neighbours, and judges their labels as `judge_labels` does.

    `groups` has one number for all the twins of an image, which must not vouch for each other. They share
    their leader's scores, which saw none of their labels. `probabilities` take the classifiers' place.
    """
    teaches = torch.ones(len(vectors), dtype=torch.bool) if teaches is None else teaches
    twins = Twins.of(groups, labelling, teaches)
    distinct = vectors if len(twins.leaders) == len(vectors) else vectors[twins.leaders]
    space = Space.of(distinct, labelling.current.where(teaches, -1)[twins.leaders])
    axes = _SEARCHED_AXES_OF_FEW if len(distinct) <= _FEW else _SEARCHED_AXES
    neighbours = nearest(space.points[:, :axes].contiguous(), NEIGHBOURS)
    if probabilities is None:
        led = labelling.of(twins.leaders), teaches[twins.leaders]
        panel = own_panel(distinct, space, neighbours, *led, is_table)
        panel = panel if distinct is vectors else panel.at(twins.groups)
    else:
        panel = users_panel(probabilities)
    verdicts = judge_labels(panel, neighbours, twins.leaders, labelling, teaches, noise_is_shared, votes)
    return Survey(space, neighbours, verdicts, twins)
