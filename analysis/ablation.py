"""What each label of crossed axes is worth, on average over the other axes."""

import pandas as pd

from .contrasts import interval_level
from .design import Design, Labels
from .outcomes import Outcomes
from .statistics import mean_gain

_COLUMNS = ["n", "difference", "low", "high"]


def main_effects(outcomes: dict[Labels, Outcomes], design: Design) -> pd.DataFrame:
    """Returns each label's gain over its axis's baseline or first label, averaged over the other axes.

    Each gain in that average is the one that the table shows: on all the seeds that its two cells share.
    """
    crossed = [axis for axis, labels in design.axes.items() if len(labels) > 1]

    def cells_at(axis: str, label: str) -> list[Outcomes]:
        position = list(design.axes).index(axis)
        return [outcomes[cell] for cell in sorted(outcomes) if cell[position] == label]

    rows, level = [], interval_level(design)
    for axis in crossed if len(crossed) > 1 else []:
        reference = design.baseline.get(axis, design.axes[axis][0])
        for label in (each for each in design.axes[axis] if each != reference):
            gain = mean_gain(list(zip(cells_at(axis, label), cells_at(axis, reference), strict=True)), level)
            rows.append([axis, label, reference, *(getattr(gain, name) for name in _COLUMNS)])
    return pd.DataFrame(rows, columns=["axis", "label", "reference", *_COLUMNS])
