"""How each cell does on each class, from its final runs' confusion matrices."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from .design import Labels, by_cell
from .findings import Findings
from .outcomes import Status


class CellClasses(NamedTuple):
    """One cell's predictions on the test set, at the epochs that validation chose."""

    cell: Labels
    names: list[str]  # of the classes
    counts: pd.DataFrame  # key, true, predicted and count, for each pair that a seed has

    @property
    def seeds(self) -> int:
        return int(self.counts["key"].nunique())

    def measures(self) -> pd.DataFrame:
        """Returns each class's test images, and its measures in per cent, as means over seeds.

        A seed that never predicts a class has a precision of 0 there. A class without images has no recall.
        """
        counts, classes = self.counts, len(self.names)
        seed, true, predicted = pd.factorize(counts["key"])[0], counts["true"], counts["predicted"]

        def totals(column: pd.Series, weights: pd.Series) -> np.ndarray:
            return np.bincount(seed * classes + column, weights, self.seeds * classes).reshape(-1, classes)

        hits = totals(true, counts["count"] * (true == predicted))
        images, named = totals(true, counts["count"]), totals(predicted, counts["count"])
        recalls = pd.DataFrame(100 * hits) / images
        return pd.DataFrame(
            {
                "class": self.names,
                "images": images.mean(0),
                "seeds": self.seeds,
                "recall": recalls.mean(),
                "recall_std": recalls.std(),
                "precision": (100 * hits / named.clip(min=1)).mean(0),
                "f1": (pd.DataFrame(200 * hits) / (images + named)).mean(),
            }
        )

    def totals(self) -> pd.DataFrame:
        """Returns the count of each pair of true and predicted class that occurs, summed over seeds."""
        return self.counts.groupby(["true", "predicted"], as_index=False)[["count"]].sum()


def each_cell(findings: Findings) -> Iterator[CellClasses]:
    """Yields the cells that have a finished final run with a confusion matrix."""
    if findings.confusion.empty:
        return
    design, runs = findings.design, findings.runs
    by_run = dict(iter(findings.confusion.groupby(["key", "ensemble"])))
    done = runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]
    for cell, group in by_cell(done, design).items():
        facts = design.facts.get(cell)
        wanted = ((key, bool(facts and facts.ensemble)) for key in group["key"])
        if found := [by_run[each] for each in wanted if each in by_run]:
            # A report over several studies has a shared run's counts once for each.
            counts = pd.concat(found).drop_duplicates(["key", "true", "predicted"], ignore_index=True)
            names = list(facts.class_names if facts else [])
            names += map(str, range(len(names), counts[["true", "predicted"]].to_numpy().max() + 1))
            yield CellClasses(cell, names, counts)


def hardest(recalls: pd.Series, most: int) -> list[int]:
    """Returns the classes to show: all that have test images, or the `most` with the lowest recall."""
    tested = recalls.dropna()
    return list(tested.index if len(tested) <= most else tested.nsmallest(most).index)
