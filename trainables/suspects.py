"""Ranks training images by how likely their label is wrong."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from .data.split import Split
from .methods.neighbours import neighbour_vote
from .predictor import Predictor

_NEIGHBOURS, _TEMPERATURE = 50, 0.1
_BANK = 50_000  # the neighbour search grows with its size, times the number of images


@torch.no_grad()
def beliefs(predictors: Iterable[Predictor], pool: Split, classes: int, mirror: bool) -> Tensor:
    """Each image's class probabilities: half from the networks, half from its neighbours' given labels.

    A network may have memorised an image's own label. Its neighbours' vote leaves that label out.
    """
    given, opinions = F.one_hot(pool.labels, classes).float(), []
    for predictor in predictors:
        p, features = map(torch.cat, zip(*map(predictor.with_features, pool.in_order()), strict=True))
        if mirror:
            p = (p + torch.cat([predictor(images.flip(3)) for images in pool.in_order()])) / 2
        votes = torch.empty_like(p)
        order = torch.randperm(len(p), generator=torch.Generator().manual_seed(0)).to(p.device)
        for rows in order.tensor_split(-(-len(p) // _BANK)):
            votes[rows] = neighbour_vote(None, features[rows], given[rows], _NEIGHBOURS, _TEMPERATURE)
        opinions.append((p + votes) / 2)
    return torch.stack(opinions).mean(0)
