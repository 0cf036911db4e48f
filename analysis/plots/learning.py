"""Accuracy and memorisation, by epoch and by noise, and the classes that are taken for each other."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from ..columns import shown
from ..design import Design
from ..findings import Findings
from ..parts.classes import CellClasses, each_cell, hardest
from .canvas import label_axes, lines_over_seeds, panels, remark, wrapped

_MOST_CLASSES = 14  # whose names can be read in one panel
_NAME_LENGTH = 10


def _joined(frame: pd.DataFrame, axes: list[str], design: Design) -> pd.Series:
    """Returns each row's labels on these axes as one text."""
    joined = pd.Series("", frame.index)
    for position, axis in enumerate(axes):
        labels = frame[axis].astype(str)
        joined += labels.map(
            {each: (", " if position else "") + design.label(axis, each) for each in labels.unique()}
        )
    return joined


def _by_epoch(findings: Findings, measures: dict[str, str], y_label: str) -> Figure | None:
    """Draws the measures by epoch, with a panel for each column of the table and a line for each row."""
    design, curves = findings.design, findings.curves
    if not (measures := {column: name for column, name in measures.items() if column in curves}):
        return None
    rows = curves.loc[curves["key"].isin(findings.finished["key"]), [*design.axes, "epoch", *measures]]
    points = pd.DataFrame({name: rows[column] for column, name in measures.items()}).assign(
        panel=_joined(rows, design.columns, design),
        series=_joined(rows, design.rows, design),
        x=rows["epoch"],
    )
    return lines_over_seeds(points, design, "epoch", y_label)


def curves(findings: Findings) -> Figure | None:
    """The score on the test set, by epoch. Bands are one sample deviation over seeds."""
    design = findings.design
    score = shown(measure=design.measure)  # at the selected epoch, its column is that of the curves
    if score.column not in findings.curves:
        score = shown()
    return _by_epoch(findings, {score.column: ""}, design.named(f"test {score.noun}{score.unit}"))


def memorisation(findings: Findings) -> Figure | None:
    """How often the given label is predicted, where it is correct and where it is wrong."""
    measures = {"fit/correct_labels": "correct labels", "fit/wrong_labels_memorised": "wrong labels"}
    return _by_epoch(findings, measures, "training labels fitted (%)")


def wrong_label_loss(findings: Findings) -> Figure | None:
    """Cross-entropy on the wrong labels. It falls as they are memorised."""
    return _by_epoch(findings, {"fit/wrong_labels_loss": ""}, "loss on wrong labels")


def selection(findings: Findings) -> Figure | None:
    """The share of a method's trusted labels that are correct, and of the correct ones that it trusts."""
    measures = {"selection/precision": "precision", "selection/recall": "recall"}
    return _by_epoch(findings, measures, "selected samples (%)")


def accuracy_vs_noise(findings: Findings) -> Figure | None:
    """The table's entries by noise rate. Bars are one sample deviation over seeds."""
    design, done, metric = findings.design, findings.finished, findings.design.shown
    # Real noise has no rate to set, so it stands at the share of labels that are wrong, if that is known.
    has_rates = design.described and all(cell.has_truth for cell in design.cells)
    if done.empty or metric.column not in done or not has_rates:
        return None
    cells = [design.facts[tuple(labels)] for labels in done[list(design.axes)].astype(str).to_numpy()]
    realised = done["noise_realised"].groupby(pd.Series([cell.task for cell in cells], done.index)).mean()
    others = [axis for axis in design.axes if not _sets_only_noise(axis, design)]
    kinds = list(dict.fromkeys(cell.noise for cell in design.cells if cell.noise != "none")) or ["none"]
    # Each line is a row of the table, unless the rows only set the noise.
    lines = [axis for axis in design.rows if axis in others] or others
    points = pd.DataFrame(
        {
            # A cell without noise is where the line of every kind of noise starts.
            "panel": [[cell.noise] if cell.noise != "none" else kinds for cell in cells],
            "place": _joined(done, [axis for axis in others if axis not in lines], design).to_numpy(),
            "series": _joined(done, lines, design).to_numpy(),
            "x": [100 * cell.noise_rate or realised[cell.task] for cell in cells],
            "y": done[metric.column].to_numpy(),
        }
    ).explode("panel", ignore_index=True)
    points["panel"] = points.pop("place").map(lambda place: place and f"{place}: ") + points["panel"]
    y_label = design.named(f"{metric.name[0].lower()}{metric.name[1:]}{metric.unit}")
    return lines_over_seeds(points, design, "noise rate (%)", y_label, bars=True)


def _sets_only_noise(axis: str, design: Design) -> bool:
    """Returns whether the axis can be read off the noise, so that the legend can leave it out."""
    noises = defaultdict(list)
    for cell in design.cells:
        rest = tuple(label for name, label in cell.labels.items() if name != axis)
        noises[rest].append((cell.noise, cell.noise_rate))
    return all(len(set(each)) == len(each) > 1 for each in noises.values())


def noise_matrix(findings: Findings) -> Figure | None:
    """The labels that each true class was given, over all seeds. An extra row holds any outliers."""
    if findings.noise.empty:
        return None
    settings = dict(iter(findings.noise.groupby("setting", sort=False)))
    figure, grid = panels(list(map(str, settings)), height=1.3)
    for axes, counts in zip(grid, settings.values(), strict=False):
        matrix = counts.pivot_table("count", "true", "given")
        image = axes.imshow(100 * matrix.div(matrix.sum(axis=1), axis=0), cmap="cividis", vmin=0, vmax=100)
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    _label_matrices(figure, grid, image, "given label", "true class")
    return figure


def _label_matrices(figure: Figure, grid: list[Axes], image: AxesImage, x: str, y: str) -> None:
    label_axes(grid, x, y)
    figure.set_figheight(figure.get_figheight() + 0.5)
    figure.colorbar(image, ax=grid, label="share of the class (%)", location="bottom", aspect=40, pad=0.01)


def confusion(findings: Findings) -> Figure | None:
    """What each class's test images were taken for, over all seeds, at the epoch that validation chose."""
    if not (cells := list(each_cell(findings))):
        return None
    figure, grid = panels([findings.design.short_title(each.cell) for each in cells], height=1.7)
    images = list(map(_draw_confusion, grid, cells))
    _label_matrices(figure, grid, images[0], "predicted", "test label")
    if any(len(each.names) > _MOST_CLASSES for each in cells):
        remark(figure, f"The {_MOST_CLASSES} hardest classes.")
    return figure


def _draw_confusion(axes: Axes, each: CellClasses) -> AxesImage:
    """Draws one cell's matrix. A last column holds the predictions of classes that are not shown."""
    hard, totals = hardest(each.measures()["recall"], _MOST_CLASSES), each.totals()
    places = np.full(len(each.names), len(hard))
    places[hard] = range(len(hard))
    matrix = np.zeros((len(hard) + 1, len(hard) + 1))
    np.add.at(matrix, (places[totals["true"]], places[totals["predicted"]]), totals["count"])
    matrix = matrix[:-1] if matrix[:-1, -1].any() else matrix[:-1, :-1]
    image = axes.imshow(100 * matrix / matrix.sum(1, keepdims=True), cmap="cividis", vmin=0, vmax=100)
    names = [_shortened(each.names[number]) for number in hard]
    axes.set_yticks(range(len(names)), names, fontsize=6)
    names = [*names, "others"][: matrix.shape[1]]
    axes.set_xticks(range(len(names)), names, fontsize=6, rotation=90 if max(map(len, names)) > 2 else 0)
    axes.grid(False)
    return image


def _shortened(name: str) -> str:
    return wrapped(name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 1]}…", 10 * _NAME_LENGTH)
