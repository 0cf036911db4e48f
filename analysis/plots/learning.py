"""Accuracy and memorisation, by epoch and by noise."""

from collections import defaultdict

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..design import Design
from ..findings import Findings
from ..metrics import shown as accuracy
from ..outcomes import Status
from ..phrases import unit_of
from .canvas import lines_over_seeds, panels


def _finished(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[(runs["role"] == "final") & (runs["status"] == Status.DONE)]


def _joined(frame: pd.DataFrame, axes: list[str], named: bool = False) -> pd.Series:
    """Returns each row's labels on these axes as one text, with the axes' names if `named`."""
    joined = pd.Series("", frame.index)
    for position, axis in enumerate(axes):
        separator, name = ", " if position else "", f"{axis} = " if named else ""
        joined = joined + separator + name + frame[axis].astype(str)
    return joined


def _series(frame: pd.DataFrame, axes: list[str], design: Design) -> pd.Series:
    """Returns each row's name for the legend, in which a bare number has its axis's name."""
    named = {axis: {label: design.label(axis, label) for label in design.axes[axis]} for axis in axes}
    return _joined(frame[axes].astype(str).replace(named) if axes else frame, axes)


def _by_epoch(findings: Findings, measures: dict[str, str], y_label: str) -> Figure | None:
    """Draws the measures by epoch, with a panel for each column of the table and a line for each row."""
    design, curves = findings.design, findings.curves
    if not (measures := {column: name for column, name in measures.items() if column in curves}):
        return None
    rows = curves.loc[curves["key"].isin(_finished(findings.runs)["key"]), [*design.axes, "epoch", *measures]]
    points = rows[list(measures)].assign(
        panel=_joined(rows, design.columns, named=True),
        series=_series(rows, design.rows, design),
        x=rows["epoch"],
    )
    return lines_over_seeds(points, measures, "epoch", y_label)


def curves(findings: Findings) -> Figure | None:
    """The score on the test set, by epoch. Bands are one sample deviation over seeds."""
    design = findings.design
    shown = design.shown if design.shown.curve in findings.curves else accuracy()
    return _by_epoch(findings, {shown.curve: ""}, design.named(f"test {shown.noun}{unit_of(shown)}"))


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
    design, done, metric = findings.design, _finished(findings.runs), findings.design.shown
    # Real noise has no rate to set, so it stands at the share of labels that are wrong, if that is known.
    if (
        done.empty
        or metric.column not in done
        or not design.cells
        or not all(cell.has_truth for cell in design.cells)
    ):
        return None
    cells = [design.facts[tuple(labels)] for labels in done[list(design.axes)].astype(str).to_numpy()]
    realised = done["noise_realised"].groupby(pd.Series([cell.task for cell in cells], done.index)).mean()
    others = [axis for axis in design.axes if not _sets_only_noise(axis, design)]
    kinds = list(dict.fromkeys(cell.noise for cell in design.cells if cell.noise != "none")) or ["none"]
    points = pd.DataFrame(
        {
            # A cell without noise is where the line of every kind of noise starts.
            "panel": [[cell.noise] if cell.noise != "none" else kinds for cell in cells],
            "series": _series(done, others, design).to_numpy(),
            "x": [100 * cell.noise_rate or realised[cell.task] for cell in cells],
            "y": done[metric.column].to_numpy(),
        }
    ).explode("panel", ignore_index=True)
    return lines_over_seeds(
        points,
        {"y": ""},
        "noise rate (%)",
        design.named(f"{metric.name[0].lower()}{metric.name[1:]}{unit_of(metric)}"),
        bars=True,
    )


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
    figure, grid = panels(list(map(str, settings)), height=2.3)
    for axes, counts in zip(grid, settings.values(), strict=False):
        matrix = counts.pivot_table("count", "true", "given")
        image = axes.imshow(100 * matrix.div(matrix.sum(axis=1), axis=0), cmap="cividis", vmin=0, vmax=100)
        axes.set(xlabel="given label", ylabel="true class")
        axes.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True))
    figure.colorbar(image, ax=grid, label="share of the class (%)", shrink=0.9)
    return figure
