"""The pictures of Xue et al.'s theory."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..findings import Findings
from .canvas import line, looks, panels


def _drawn(findings: Findings, titles: dict[str, str], scale: float = 1, **settings: str) -> Figure | None:
    """Draws each of these curves in a panel with these settings, with a line for each encoder."""
    points = findings.theory_curves
    if points.empty or (points := points[points["curve"].isin(titles)]).empty:
        return None
    figure, grid = panels(list(titles.values()))
    found = looks(figure, points["encoder"].unique().tolist(), findings.design)
    for axes, curve in zip(grid, titles, strict=True):
        for name, look in found.items():
            own = points[(points["curve"] == curve) & (points["encoder"] == name)]
            line(axes, own["x"] * scale, own["y"], look)
        axes.set(**settings)
    return figure


def _mark(axes: Axes, findings: Findings, column: str, scale: float = 1) -> None:
    for value in findings.theory[column].dropna().unique():
        axes.axvline(value * scale, color="0.3", linestyle=":", linewidth=0.9)


def _spectra(findings: Findings, prefix: str) -> Figure | None:
    titles = {f"{prefix}singular_value": "singular value", f"{prefix}alignment": "alignment, ‖Π y‖ / ‖y‖"}
    if figure := _drawn(findings, titles, xscale="log", xlabel="rank"):
        for axes in [] if prefix else figure.axes:
            _mark(axes, findings, "subclasses")
        values = figure.axes[0]
        values.set_yscale("log", nonpositive="mask")
        top = values.dataLim.ymax
        values.set_ylim(max(values.get_ylim()[0], top * 1e-4), top * 1.5)  # below that is rounding error
        _plain_ticks(figure)
    return figure


def _plain_ticks(figure: Figure) -> None:
    """Gives logarithmic axes plain numbers. Their own need mathematical text, which `style` turns off."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if axis.get_scale() == "log":
            axis.set_major_locator(LogLocator(numticks=4))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")


def spectrum(findings: Findings) -> Figure | None:
    """Theorem 4.3: the representations' singular values over the largest, and the clean labels' projection on
    the top vectors. The upright line is at the number of sub-classes."""
    return _spectra(findings, "")


def jacobian(findings: Findings) -> Figure | None:
    """The same for the Jacobian of the network before fine-tuning (Figure 2)."""
    return _spectra(findings, "jacobian_")


def ridge_error(findings: Findings) -> Figure | None:
    """The ridge probe's squared error against clean labels, under Gaussian label noise (eq. 13)."""
    titles = {"bias": "bias²", "variance": "variance"}
    if figure := _drawn(findings, titles, xscale="log", yscale="log", xlabel="β"):
        figure.axes[1].sharey(figure.axes[0])
        figure.axes[0].autoscale()
        _plain_ticks(figure)
    return figure


def probe_tolerance(findings: Findings) -> Figure | None:
    """The ridge probe on flipped labels (Figure 1), scored against the true ones. The upright line is the
    tolerance of Theorem 4.5 and Corollary 4.6."""
    kinds = {"symmetric": "to all other classes", "asymmetric": "to the next class"}
    scores = {"test_acc": "test accuracy (%)", "train_acc": "training accuracy (%)"}
    scores |= {"test_loss": "test squared error", "train_loss": "training squared error"}
    titles = {f"{kind}/{score}": title for score, title in scores.items() for kind in kinds}
    if figure := _drawn(findings, titles, scale=100):
        for axes, curve in zip(figure.axes, titles, strict=True):
            _mark(axes, findings, f"tolerance_{curve.partition('/')[0]}", scale=100)
        for axes, words in zip(figure.axes[-2:], kinds.values(), strict=True):
            axes.set_xlabel(f"labels flipped (%)\n{words}")
    return figure
