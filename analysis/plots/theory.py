"""The pictures of Xue et al.'s theory."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ..findings import Findings
from .canvas import Look, line, looks, panels

Looks = dict[str, Look]


def _begin(findings: Findings, curve: str, titles: list[str]) -> tuple[Figure, list[Axes], Looks] | None:
    """Returns an empty figure with a look for each encoder, or None if no encoder has this curve."""
    points = findings.theory_curves
    names = points.loc[points["curve"] == curve, "encoder"].unique().tolist() if len(points) else []
    if not names:
        return None
    figure, grid = panels(titles)
    return figure, grid, looks(figure, names, findings.design)


def _draw(axes: Axes, findings: Findings, curve: str, found: Looks, scale: float = 1) -> None:
    points = findings.theory_curves
    for name, look in found.items():
        own = points[(points["curve"] == curve) & (points["encoder"] == name)]
        line(axes, own["x"] * scale, own["y"], look)


def _mark(axes: Axes, findings: Findings, column: str, scale: float = 1) -> None:
    for value in findings.theory[column].dropna().unique():
        axes.axvline(value * scale, color="0.3", linestyle=":", linewidth=0.9)


def _spectra(findings: Findings, prefix: str) -> Figure | None:
    if not (
        begun := _begin(findings, f"{prefix}singular_value", ["singular value", "alignment, ‖Π y‖ / ‖y‖"])
    ):
        return None
    figure, grid, found = begun
    for axes, curve in zip(grid, ["singular_value", "alignment"], strict=True):
        _draw(axes, findings, prefix + curve, found)
        axes.set(xscale="log", xlabel="rank")
        if not prefix:
            _mark(axes, findings, "subclasses")
    grid[0].set_yscale("log", nonpositive="mask")
    top = grid[0].dataLim.ymax
    grid[0].set_ylim(max(grid[0].get_ylim()[0], top * 1e-4), top * 1.5)  # below that is rounding error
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
    if not (begun := _begin(findings, "bias", ["bias²", "variance"])):
        return None
    figure, grid, found = begun
    grid[1].sharey(grid[0])
    for axes, curve in zip(grid, ["bias", "variance"], strict=True):
        _draw(axes, findings, curve, found)
        axes.set(xscale="log", yscale="log", xlabel="β")
    _plain_ticks(figure)
    return figure


def probe_tolerance(findings: Findings) -> Figure | None:
    """The ridge probe on flipped labels (Figure 1), scored against the true ones. The upright line is the
    tolerance of Theorem 4.5 and Corollary 4.6."""
    kinds = {"symmetric": "to all other classes", "asymmetric": "to the next class"}
    scores = {"test_acc": "test accuracy (%)", "train_acc": "training accuracy (%)"}
    scores |= {"test_loss": "test squared error", "train_loss": "training squared error"}
    places = [(score, kind) for score in scores for kind in kinds]
    if not (begun := _begin(findings, "symmetric/test_acc", [scores[score] for score, _ in places])):
        return None
    figure, grid, found = begun
    for axes, (score, kind) in zip(grid, places, strict=True):
        _draw(axes, findings, f"{kind}/{score}", found, scale=100)
        _mark(axes, findings, f"tolerance_{kind}", scale=100)
    for axes, words in zip(grid[-2:], kinds.values(), strict=True):
        axes.set_xlabel(f"labels flipped (%)\n{words}")
    return figure
