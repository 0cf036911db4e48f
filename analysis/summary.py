"""One row of statistics for each cell."""

import math
from typing import Any

import pandas as pd

from .design import Design, Labels

GAPS = ("diverged", "failed", "missing")


def by_cell(frame: pd.DataFrame, design: Design) -> dict[Labels, pd.DataFrame]:
    """Every cell's rows, in the order of the axes."""
    axes = list(design.axes)
    groups: dict[Any, pd.DataFrame] = {(): frame}
    if axes:
        groups = dict(iter(frame.astype(dict.fromkeys(axes, str)).groupby(axes)))
    return {cell: groups.get(cell, frame.iloc[:0]) for cell in design.combinations(axes)}


def summarise(runs: pd.DataFrame, design: Design) -> pd.DataFrame:
    """Mean and sample deviation of test accuracy over each cell's finished final seeds.

    Search trials never count. Seeds without a result are counted in columns of their own. `difference` is the
    mean gain over the baseline cell, on the seeds that both finished.
    """
    finals = by_cell(runs[runs["role"] == "final"], design)
    finished = {cell: group[group["status"] == "done"].set_index("seed") for cell, group in finals.items()}
    published = {design.cell(cell.labels): cell.published for cell in design.cells if cell.published}
    rows = []
    for cell, done in finished.items():
        labels = dict(zip(design.axes, cell, strict=True))
        row = {
            **labels,
            "n": len(done),
            "mean": done["test_acc"].mean(),
            "std": done["test_acc"].std(),
            "mean_last": done["test_acc_last"].mean(),
            "std_last": done["test_acc_last"].std(),
            **{status: int((finals[cell]["status"] == status).sum()) for status in GAPS},
        }
        if design.baseline:
            baseline = design.cell(labels | design.baseline)
            gains = done["test_acc"] - finished[baseline]["test_acc"]
            row["difference"] = math.nan if baseline == cell else gains.mean()
        if published:
            mean, deviation = published.get(cell, (math.nan, None))
            row["published"], row["published_std"] = mean, math.nan if deviation is None else deviation
            row["vs_published"] = done["test_acc"].mean() - mean
        rows.append(row)
    return pd.DataFrame(rows)
