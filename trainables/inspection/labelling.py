"""The labels that the search for wrong ones starts from, and which images lend theirs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

UNCHECKED = -1


class Labelling(NamedTuple):
    """Each image's label as it first came, and the class that a person has since confirmed, if any.

    People check the most suspect images first. A model of the noise needs the labels that those had before,
    or it would take the rest for cleaner than they are.
    """

    given: Tensor
    checked: Tensor  # a class, or UNCHECKED
    classes: int
    unlisted: int = 0  # further classes, for which the last one stands
    groups: Tensor | None = None  # such as patients, whose images do not vouch for each other

    @classmethod
    def unchecked(cls, given: Tensor, classes: int) -> "Labelling":
        return cls(given, torch.full_like(given, UNCHECKED), classes)

    @property
    def current(self) -> Tensor:
        return torch.where(self.checked == UNCHECKED, self.given, self.checked)

    def of(self, rows: Tensor) -> "Labelling":
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(given=self.given[rows], checked=self.checked[rows], groups=groups)

    def likelihoods(self, matrix: Tensor) -> Tensor:
        """Returns how likely each image's labels are under each true class, as (classes, n)."""
        likelihoods = matrix.index_select(1, self.given)
        if (self.checked != UNCHECKED).any():
            likelihoods *= (self.checked == UNCHECKED) | (self.checked == torch.arange(self.classes)[:, None])
        return likelihoods


class Twins(NamedTuple):
    """Groups of images that show one thing. One leads each group: only it is placed, and lends its label."""

    leaders: Tensor  # their rows, in ascending order
    groups: Tensor  # for each image, its leader's place among those

    @classmethod
    def of(cls, groups: np.ndarray | None, labelling: Labelling, teaches: Tensor) -> "Twins":
        """An image that teaches leads if there is one, and of those a checked one."""
        if groups is None or (groups == groups[0]).all():  # a lone point could not be judged
            groups = np.arange(len(teaches))
        order = np.lexsort([(labelling.checked == UNCHECKED).numpy(), ~teaches.numpy()])
        numbers, firsts = np.unique(groups[order], return_index=True)
        return cls(*torch.from_numpy(order[firsts][numbers.searchsorted(groups)]).unique(return_inverse=True))
