"""How each cell does on each class, from its final runs' confusion matrices."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..design import Labels
from ..findings import Findings
from ..grid import Columns, Grid
from . import Part, Place, labelled

_MOST_CLASSES = 12  # in a printed table
_PAIR = ["true", "predicted"]


class CellClasses(NamedTuple):
    """One cell's predictions on the test set, at the epochs that validation chose."""

    cell: Labels
    measures: pd.DataFrame  # its lines of per_class.csv, by the number of the class
    totals: pd.DataFrame  # true, predicted and count, for each pair of classes that occurs, over all seeds


def _measures(counts: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Returns each class's test images, and its measures in per cent, as means over seeds.

    A seed that never predicts a class has a precision of 0 there. A class without images has no recall.
    """
    seed, (true, predicted, count) = pd.factorize(counts["key"])[0], counts[[*_PAIR, "count"]].to_numpy().T
    hits, images, named = np.zeros((3, seed.max() + 1, len(names)))
    np.add.at(hits, (seed, true), count * (true == predicted))
    np.add.at(images, (seed, true), count)
    np.add.at(named, (seed, predicted), count)
    recalls = pd.DataFrame(100 * hits) / images
    return pd.DataFrame({"class": names, "images": images.mean(0), "seeds": len(hits)}).assign(
        recall=recalls.mean(),
        recall_std=recalls.std(),
        precision=(100 * hits / named.clip(min=1)).mean(0),
        f1=(pd.DataFrame(200 * hits) / (images + named)).mean(),
    )


def each_cell(findings: Findings) -> Iterator[CellClasses]:
    """Yields the cells that have a finished final run with a confusion matrix."""
    if findings.confusion.empty:
        return
    design, by_run = findings.design, dict(iter(findings.confusion.groupby(["key", "ensemble"])))
    for cell, group in design.by_cell(findings.finished).items():
        wanted = ((key, design.facts[cell].ensemble) for key in group["key"])
        if found := [by_run[each] for each in wanted if each in by_run]:
            counts, names = pd.concat(found), list(design.facts[cell].class_names)
            names += map(str, range(len(names), counts[_PAIR].to_numpy().max() + 1))
            totals = counts.groupby(_PAIR)[["count"]].sum().reset_index()
            yield CellClasses(cell, _measures(counts, names), totals)


def hardest(recalls: pd.Series, most: int) -> list[int]:
    """Returns the classes to show: all that have test images, or the `most` with the lowest recall."""
    tested = recalls.dropna()
    return list(tested.index if len(tested) <= most else tested.nsmallest(most).index)


def _frames(findings: Findings) -> dict[str, pd.DataFrame]:
    found = defaultdict(list)
    for each in each_cell(findings):
        totals = each.totals.assign(**{side: each.totals[side].map(each.measures["class"]) for side in _PAIR})
        for stem, frame in {"per_class": each.measures, "confusion": totals}.items():
            found[stem].append(labelled(frame, [each.cell] * len(frame), findings.design.axes))
    return {stem: pd.concat(frames, ignore_index=True) for stem, frames in found.items()}


def _tables(findings: Findings) -> Iterator[Grid]:
    """Yields a table of recalls for each set of classes, with a row for each cell."""
    design, by_classes = findings.design, defaultdict(list)
    for each in each_cell(findings):
        by_classes[tuple(each.measures["class"])].append(each)
    for names, cells in by_classes.items():
        recalls = pd.DataFrame([each.measures["recall"].to_numpy() for each in cells])
        shown, texts = hardest(recalls.mean(), _MOST_CLASSES), recalls.map("{:.1f}".format, "ignore")
        columns: Columns = {(names[number],): texts[number].fillna("").tolist() for number in shown}
        columns["seeds"] = [str(each.measures["seeds"][0]) for each in cells]
        words = design.named(
            "Test accuracy (%) on each class, which is its recall, as the mean over seeds. It is taken at "
            "the epoch that validation chose, or at the last without validation."
        )
        if len(shown) < recalls.notna().any().sum():
            words += f" These are the {len(shown)} hardest of {len(names):,} classes; per_class.csv has all."
        yield Grid.of(design.axes, [each.cell for each in cells], columns, words)


def _imbalance(findings: Findings) -> Iterable[str]:
    cells = findings.design.cells if findings.design.measure == "accuracy" else []
    return dict.fromkeys(f"{cell.imbalance}." for cell in cells if cell.imbalance)


PART = Part(
    "Classes",
    sentences=[(Place.WARNING, _imbalance)],
    frames=_frames,
    tables=_tables,
    stem="per_class",
    plots=["learning.confusion"],
)
