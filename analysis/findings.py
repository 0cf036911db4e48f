"""A study's frames, with every statistic that is derived from them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from . import ablation
from . import searches as audit
from .contrasts import Compare, compare, contrast_frame, with_baseline
from .design import Design, Labels
from .outcomes import Outcomes
from .ranking import leaders
from .sequential import Contrast
from .summary import CellSummary, final_outcomes, summarise, summary_frame
from .suspects import Suspects


@dataclass(frozen=True)
class Findings:
    """All that a report shows. Each DataFrame holds what the report's CSV file of that name holds."""

    runs: pd.DataFrame
    design: Design
    curves: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["key", "role", "epoch", "val_acc"])
    )
    noise: pd.DataFrame = field(default_factory=pd.DataFrame)
    theory: pd.DataFrame = field(default_factory=pd.DataFrame)
    theory_curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    suspects: Suspects | None = None
    # Each final run's test images, by key, ensemble, true and predicted.
    confusion: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def cells(self) -> dict[Labels, CellSummary]:
        summaries = summarise(self.runs, self.outcomes, self.design)
        best = leaders(summaries, self.compare, self.design)
        return {cell: replace(each, best=cell in best) for cell, each in summaries.items()}

    @cached_property
    def compare(self) -> Compare:
        """The function that gives the contrast of any cell with another."""
        return compare(self.runs, self.outcomes, self.design)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """`cells` as a frame, which is table.csv."""
        return summary_frame(self.cells, self.design)

    @cached_property
    def contrasts(self) -> dict[Labels, Contrast]:
        """Each cell's difference from its baseline, with its verdict."""
        return with_baseline(self.compare, self.design)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """`contrasts` as a frame."""
        return contrast_frame(self.contrasts, self.design)

    @cached_property
    def effects(self) -> pd.DataFrame:
        # The axes of several studies are not crossed, and their seeds may not be paired.
        design = replace(self.design, axes={}) if self.design.studies else self.design
        return ablation.main_effects(self.outcomes, design)

    @cached_property
    def searches(self) -> pd.DataFrame:
        return audit.overview(self.runs, self.design)

    @cached_property
    def rungs(self) -> pd.DataFrame:
        return audit.rung_correlations(self.runs, self.curves, self.design)

    @cached_property
    def importance(self) -> pd.DataFrame:
        return audit.importance(self.runs, self.curves, self.design)

    @cached_property
    def outcomes(self) -> dict[Labels, Outcomes]:
        """Each cell's final seeds, as comparisons take them."""
        return final_outcomes(self.runs, self.design)
