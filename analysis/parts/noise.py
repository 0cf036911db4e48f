"""The label noise: how much there is, how it misleads validation and is memorised, and where it lies."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..findings import Findings
from ..grid import Grid, worded
from ..phrases import wherever
from ..statistics import resolution
from . import Part, Place

_UNEVEN = 0.7  # the cheapest mistake's cost over the dearest one's, below which validation is biased
_FALSE_ALARMS = 0.001  # the chance that symmetric noise is taken for uneven noise
_MOST_ROWS = 30
_CAPTIONS = {  # by stem
    "suspects_by_class": "Wrong labels by given label, estimated without true labels, and the class that "
    "they most often belong to.",
    "suspects_confused": "The estimated number of images that have one class's label, but belong to another.",
    "annotators": "The annotators' votes and estimated accuracy, the least accurate first.",
}


def _rates(findings: Findings) -> Iterator[str]:
    """Yields a sentence for each kind of noise, with the rates that were asked for and realised."""
    design = findings.design
    realised: dict[str, dict[tuple[float, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    several_datasets = len({cell.dataset for cell in design.described}) > 1
    for cell, facts in design.facts.items():
        if facts.noise not in ("", "none"):
            setting = facts.noise_rate, f" on {facts.dataset}" if several_datasets else ""
            realised[facts.noise][setting] += findings.finals_of[cell]["noise_realised"].dropna().tolist()
    if design.described and not realised:
        yield "No label noise was added."
    for convention, settings in realised.items():
        yield f"Noise is {convention}: {', '.join(_rate(*each, wrong) for each, wrong in settings.items())}."


def _rate(asked: float, where: str, wrong: list[float]) -> str:
    realised = f"{sum(wrong) / len(wrong):.1f}% of labels wrong" if wrong else ""
    if not asked:
        return (realised or "its rate is unknown") + where
    return f"{100 * asked:g}%{where} ({realised})" if wrong else f"{100 * asked:g}%{where}"


def _warnings(findings: Findings) -> Iterator[str]:
    design = findings.design
    counts = {name: each.to_numpy(int)[: each.shape[1]] for name, each in findings.label_counts.items()}
    yield from wherever(
        "Under this noise even a perfect classifier scores too near chance on validation to be told from "
        "it, so the choices made by validation are blind",
        _without_signal(findings),
    )
    misled = [setting for setting, each in counts.items() if (each.max(1) > each.diagonal()).any()]
    yield from wherever(
        "A class's most common label is a wrong one, so validation rewards that mistake", misled
    )
    picks_epoch = not design.shown.epoch and any(cell.validation for cell in design.cells)
    if picks_epoch or (findings.runs["role"] == "search").any():
        yield from wherever(
            "The noise is asymmetric, so validation is lenient with mistakes that follow the noise, and may "
            "choose an epoch or a trial that is worse on the test set",
            (setting for setting, each in counts.items() if setting not in misled and _is_uneven(each)),
        )


def _without_signal(findings: Findings) -> Iterator[str]:
    design = findings.design
    for cell, runs in design.by_cell(findings.runs).items():
        facts = design.facts[cell]
        if facts.validation and facts.classes and facts.noise != "none":
            chance, ceiling = 100 / facts.classes, 100 - runs["noise_realised"].mean()
            if ceiling - chance < resolution((ceiling + chance) / 2, facts.validation):
                yield design.title(cell)


def _is_uneven(counts: np.ndarray) -> bool:
    """Returns whether some mistakes cost a classifier much less than others on these labels.

    Predicting k for an image of class c costs P(label c | c) - P(label k | c) of noisy accuracy. Symmetric
    noise gives every mistake one cost, so it ranks classifiers as the true labels do.
    """
    sizes = counts.sum(1, keepdims=True)
    is_mistake = ~np.eye(len(counts), dtype=bool) & (sizes > 0)
    if not counts[is_mistake].any():
        return False
    costs = ((counts.diagonal()[:, None] - counts) / sizes.clip(min=1))[is_mistake]
    # A small sample of symmetric noise looks uneven too, so one count must be too high for chance.
    even_share = counts[is_mistake].sum() / counts.sum() / (len(counts) - 1)
    chance = bdtrc(counts - 1, sizes, even_share)[is_mistake].min() * is_mistake.sum()
    return bool(costs.min() < _UNEVEN * costs.max() and chance < _FALSE_ALARMS)


def _suspect_frames(findings: Findings) -> dict[str, pd.DataFrame]:
    return findings.suspects.frames() if findings.suspects else {}


def _suspect_tables(findings: Findings) -> Iterator[Grid]:
    for stem, frame in _suspect_frames(findings).items():
        if stem in _CAPTIONS and len(frame):
            rest = f" These are the first {_MOST_ROWS} rows of {stem}.csv." if len(frame) > _MOST_ROWS else ""
            yield worded(frame.head(_MOST_ROWS), 2 if "likely_class" in frame else 1, _CAPTIONS[stem] + rest)


PART = Part(
    "Memorisation",
    sentences=[(Place.PROTOCOL, _rates), (Place.WARNING, _warnings)],
    frames=lambda findings: {"noise": findings.noise},
    plots=[
        "learning.memorisation",
        "learning.wrong_label_loss",
        "learning.selection",
        "learning.noise_matrix",
    ],
)
SUSPECTS = Part(
    "Labels",
    sentences=[(Place.WARNING, lambda findings: findings.suspects.cautions() if findings.suspects else [])],
    frames=_suspect_frames,
    tables=_suspect_tables,
)
