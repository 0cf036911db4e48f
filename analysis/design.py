"""What a report needs to know about a study, beyond its runs."""

import itertools
from dataclasses import dataclass, field

Labels = tuple[str, ...]


@dataclass(frozen=True)
class CellFacts:
    labels: dict[str, str]
    dataset: str
    noise: str  # its kind and convention, in words
    noise_rate: float
    validation: int  # images held out
    ensemble: bool = False
    footnotes: list[str] = field(default_factory=list)  # each ends a sentence that the row's name begins
    published: tuple[float, float | None] | None = None  # mean and deviation


@dataclass(frozen=True)
class Design:
    axes: dict[str, list[str]]  # each axis's labels, in order
    rows: list[str]
    columns: list[str]
    baseline: dict[str, str] = field(default_factory=dict)
    cells: list[CellFacts] = field(default_factory=list)
    published_source: str = ""

    def combinations(self, axes: list[str]) -> list[Labels]:
        return list(itertools.product(*(self.axes[axis] for axis in axes)))

    def cell(self, labels: dict[str, str]) -> Labels:
        return tuple(labels[axis] for axis in self.axes)
