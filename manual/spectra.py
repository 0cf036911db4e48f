"""Xue et al.'s claims about spectra. These are not accuracies, so they have no margin and one look."""

import numpy as np
import pandas as pd
from scipy import stats

from analysis.sequential import Contrast, verdict_on
from analysis.statistics import LEVEL, Difference

from .kept import RESULTS, findings_of
from .markdown import interval, table, verdict

REPEATS = 12  # draws of the noise for a correlation

_RISES = {
    "gap": "Theorem 4.3: the gap after 10 singular values widens",
    "alignment": "Theorem 4.3: their vectors align better with the clean labels",
    "jacobian_information": "Table 4: more of the labels lie in the Jacobian's information space",
    "jacobian_kernel": "Table 4: the labels align better with its kernel",
}
_PREDICTORS = {"gap": "A wider gap", "alignment": "A better alignment"}


def _theory(recipe: str) -> pd.DataFrame:
    """Returns the measures of each encoder, by its label on the axis `start`."""
    theory = pd.read_csv(RESULTS / recipe / "theory.csv", index_col="encoder")
    return theory.rename(lambda name: str(name).removeprefix("start = "))


def _contrast(n: int, low: float, high: float) -> Contrast:
    gain = Difference(n, (low + high) / 2, low, high)
    return Contrast(**vars(gain), level=LEVEL, verdict=verdict_on(gain), seeds=n)


def rises() -> dict[str, Contrast]:
    """Sets the pretrained encoders against the one random network, which is one draw and not exact.

    The interval is Student's for two samples. It takes random networks to vary as much as the encoders do.
    """
    theory = _theory("fashion-spectra")
    pretrained, random = theory.drop("random"), theory.loc[["random"]]
    tests = {words: stats.ttest_ind(pretrained[column], random[column]) for column, words in _RISES.items()}
    return {
        words: _contrast(len(pretrained), *test.confidence_interval(LEVEL)) for words, test in tests.items()
    }


def rises_overview() -> str:
    random = _theory("fashion-spectra").loc["random"]
    rows = [
        [words, f"{random[column]:.3f}", interval(rise, digits=3), verdict(rise)]
        for column, (words, rise) in zip(_RISES, rises().items(), strict=True)
    ]
    return table(["Claim: with pretraining", "Random network", "Rise", "Verdict"], rows)


def _probe_accuracy(rate: str) -> pd.DataFrame:
    """Returns a row for each encoder and a column for each seed."""
    runs = findings_of("encoder-spectra").runs
    runs = runs[(runs["noise.rate"] == rate) & (runs["seed"] < REPEATS)]
    return runs.pivot(index="start", columns="seed", values="test_acc")


def _share_kept() -> pd.DataFrame:
    """Returns the probe's robustness: its accuracy at 80% noise, in per cent of that on clean labels."""
    return 100 * _probe_accuracy("0.8") / _probe_accuracy("0")


def predictions() -> dict[str, Contrast]:
    """For each draw of the noise, correlates a measure with the probe's robustness over the encoders."""
    kept = _share_kept()
    theory = _theory("encoder-spectra").loc[kept.index]
    judged = {}
    for column, words in _PREDICTORS.items():
        correlations = [np.corrcoef(theory[column], kept[seed])[0, 1] for seed in range(REPEATS)]
        bounds = stats.ttest_1samp(correlations, 0).confidence_interval(LEVEL)
        judged[f"{words} goes with a more robust probe"] = _contrast(REPEATS, *bounds)
    return judged


def predictions_overview() -> str:
    rows = [[words, interval(each, digits=2), verdict(each)] for words, each in predictions().items()]
    return table(["Claim", "Correlation", "Verdict"], rows)


def encoders_overview() -> str:
    probe = [each.mean(axis=1) for each in (_probe_accuracy("0"), _probe_accuracy("0.8"), _share_kept())]
    rows = [
        [name, *(f"{value:.3f}" for value in measures), *(f"{each[name]:.1f}" for each in probe)]
        for name, *measures in _theory("encoder-spectra")[list(_PREDICTORS)].itertuples()
    ]
    return table(["Encoder", "Gap", "Alignment", "Probe, clean", "Probe, 80% noise", "Share kept (%)"], rows)
