"""Accuracy and memorisation by epoch and by noise, the differences, and the classes that are confused."""

import math
from collections import defaultdict

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..columns import shown
from ..design import Design
from ..findings import Findings
from ..parts.classes import each_cell, hardest
from ..phrases import percentages
from .canvas import label_axes, labelled_rows, lines_over_seeds, panels, row_look, wrapped

_MOST_CLASSES = 14  # whose names can be read in one panel
_NAME_LENGTH = 10


def _by_epoch(findings: Findings, measures: dict[str, str], y_label: str) -> Figure | None:
    """Draws the measures by epoch, with a panel for each column of the table and a line for each row."""
    design, curves = findings.design, findings.curves
    if not (measures := {column: name for column, name in measures.items() if column in curves}):
        return None
    finished = curves.loc[curves["key"].isin(findings.finished["key"]), [*design.axes, "epoch", *measures]]
    points = [
        pd.DataFrame({name: rows[column] for column, name in (measures | {"epoch": "x"}).items()}).assign(
            panel=design.short_title(cell, design.columns), series=design.short_title(cell, design.rows)
        )
        for cell, rows in design.by_cell(finished).items()
    ]
    return lines_over_seeds(pd.concat(points), design, "epoch", y_label)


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
    cells = design.cells_of(done)
    realised = done["noise_realised"].groupby(pd.Index([design.facts[cell].task for cell in cells])).mean()
    others = [axis for axis in design.axes if not _sets_only_noise(axis, design)]
    kinds = list(dict.fromkeys(cell.noise for cell in design.cells if cell.noise != "none")) or ["none"]
    # Each line is a row of the table, unless the rows only set the noise.
    lines, points = [axis for axis in design.rows if axis in others] or others, []
    for cell, score in zip(cells, done[metric.column], strict=True):
        facts, place = design.facts[cell], design.short_title(cell, set(others) - set(lines))
        series, rate = design.short_title(cell, lines), 100 * facts.noise_rate or realised[facts.task]
        # A cell without noise is where the line of every kind of noise starts.
        for kind in kinds if facts.noise == "none" else [facts.noise]:
            points.append([f"{place}: {kind}" if place else kind, series, rate, score])
    y_label = design.named(f"{metric.name[0].lower()}{metric.name[1:]}{metric.unit}")
    frame = pd.DataFrame(points, columns=["panel", "series", "x", "y"])
    return lines_over_seeds(frame, design, "noise rate (%)", y_label, bars=True)


def _sets_only_noise(axis: str, design: Design) -> bool:
    """Returns whether the axis can be read off the noise, so that the legend can leave it out."""
    noises = defaultdict(list)
    for cell in design.cells:
        rest = tuple(label for name, label in cell.labels.items() if name != axis)
        noises[rest].append((cell.noise, cell.noise_rate))
    return all(len(set(each)) == len(each) > 1 for each in noises.values())


def _forest(
    frame: pd.DataFrame, names: list[str], colours: list[str], design: Design, levels: list[float]
) -> Figure | None:
    """Draws a forest plot: a row for each difference, with its interval. The table does for a single one."""
    if frame["difference"].count() < 2:
        return None
    figure, axes, count = labelled_rows(names)
    axes.axvline(0, color="0.2", linewidth=0.7)
    axes.hlines(range(count), frame["low"][:count], frame["high"][:count], colours[:count])
    axes.scatter(frame["difference"][:count], range(count), color=colours[:count])
    what = f"{'oracle ' if design.metric == 'oracle' else ''}difference"
    axes.set_xlabel(
        f"{what}{' (points)' if design.shown.in_percent else ''},\n{percentages(levels)} interval"
    )
    axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def differences(findings: Findings) -> Figure | None:
    """Each contrast, paired by seed."""
    design, contrasts = findings.design, findings.contrasts
    names = [
        "{}{} vs {}".format(place and f"{place}: ", *rest) for place, *rest in map(design.sides, contrasts)
    ]
    colours = [row_look(design, cell)["color"] for cell, _ in contrasts]
    return _forest(findings.differences, names, colours, design, [each.level for each in contrasts.values()])


def effects(findings: Findings) -> Figure | None:
    """Each label's effect, averaged over the other axes."""
    names = ["{}: {} vs {}".format(*step) for step in findings.design.steps]
    return _forest(findings.effects, names, ["0.3"], findings.design, [findings.design.level()])


def _matrices(titled: list[tuple[str, pd.DataFrame]], x: str, y: str) -> Figure | None:
    """Draws each frame of counts, as shares of its rows."""
    if not titled:
        return None
    figure, grid = panels([title for title, _ in titled], height=1.5)
    for axes, (_, counts) in zip(grid, titled, strict=False):
        image = axes.imshow(100 * counts.div(counts.sum(axis=1), axis=0), cmap="cividis", vmin=0, vmax=100)
        for axis, names in [(axes.yaxis, counts.index), (axes.xaxis, counts.columns)]:
            places = range(0, len(names), math.ceil(len(names) / (_MOST_CLASSES + 1)))
            texts = [wrapped(str(names[each]), _NAME_LENGTH, lines=1) for each in places]
            axis.set_ticks(places, texts, fontsize=6)
        axes.tick_params("x", labelrotation=90 if max(map(len, texts)) > 1 else 0)
        axes.grid(False)
    label_axes(grid, x, y)
    figure.set_figheight(figure.get_figheight() + 0.5)
    figure.colorbar(image, ax=grid, label="share of the class (%)", location="bottom", aspect=40, pad=0.01)
    return figure


def noise_matrix(findings: Findings) -> Figure | None:
    """The labels that each true class was given, over all seeds. An extra row holds any outliers."""
    return _matrices(list(findings.label_counts.items()), "given label", "true class")


def confusion(findings: Findings) -> Figure | None:
    """What each class's test images were taken for, over all seeds, at the epoch that validation chose.
    Of more than 14 classes, these are the hardest."""
    titled = []
    for each in each_cell(findings):
        hard, totals = hardest(each.measures["recall"], _MOST_CLASSES), each.totals
        totals["predicted"] = totals["predicted"].where(totals["predicted"].isin(hard), -1)
        counts = totals[totals["true"].isin(hard)].pivot_table("count", "true", "predicted", "sum")
        counts = counts.reindex(hard, columns=[*hard, -1] if -1 in counts else hard).fillna(0)
        name = [*each.measures["class"], "others"].__getitem__
        titled.append((findings.design.short_title(each.cell), counts.rename(index=name, columns=name)))
    return _matrices(titled, "predicted", "test label")
