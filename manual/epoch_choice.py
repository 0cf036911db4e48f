"""Replays the ways to choose an epoch on kept curves. Each is tuned on one study, and judged on others."""

import numpy as np
import pandas as pd

from analysis.statistics import paired
from trainables.training.selection import EpochChooser, Row, SelectConfig, selected_row

from .kept import RESULTS
from .markdown import interval, table

CURVES = RESULTS / "epoch-choice" / "curves.csv"
TUNING = "tuning"
_RUN = ["study", "labels", "method", "seed", "images"]
_CANDIDATES: dict[str, list[float]] = {"smooth": [2, 3, 5, 7, 10], "within": [0.25, 0.5, 1]}
_REFERENCE = "The best epoch (`within: 0`)"


def _chosen_epoch(validation: np.ndarray, images: int, select: SelectConfig) -> int:
    chooser, curves = EpochChooser(select, images), list[Row]()
    for position, accuracy in enumerate(validation):
        # The file rounds, which would break ties between windows, so this goes back to the count of hits.
        curves.append({"epoch": position, "val_acc": 100 * round(accuracy * images / 100) / images})
        chooser.score_latest(curves)
    return int(selected_row(curves)["epoch"])


def accuracies_by_rule() -> pd.DataFrame:
    """Returns each run's test accuracy under each rule, at the setting that the tuning study prefers."""
    kept = pd.read_csv(CURVES).set_index(_RUN)
    validation, test = (kept[kept["curve"] == name].drop(columns="curve") for name in ("val_acc", "test_acc"))
    runs = list(
        zip(validation.to_numpy(), test.to_numpy(), test.index.get_level_values("images"), strict=True)
    )

    def under(**settings: float) -> pd.Series:
        select = SelectConfig.model_validate({"within": 0} | settings)
        return pd.Series([ours[_chosen_epoch(theirs, n, select)] for theirs, ours, n in runs], test.index)

    rules = {_REFERENCE: under()}
    for name, values in _CANDIDATES.items():
        tried = {f"`{name}: {value:g}`": under(**{name: value}) for value in values}
        best = max(tried, key=lambda rule: tried[rule].loc[TUNING].mean())
        rules[best] = tried[best]
    rules |= {"`within: 1`": under(within=1), "The last epoch": test.iloc[:, -1], "Oracle": test.max(axis=1)}
    return pd.DataFrame(rules)


def _spread_of_differences(accuracies: pd.Series) -> float:
    """Returns the deviation over seeds of the gap between a study's two methods, pooled over its noises."""
    gaps = accuracies.groupby(["study", "labels", "seed"]).agg(lambda pair: pair.iloc[1] - pair.iloc[0])
    return float(np.sqrt(gaps.groupby(["study", "labels"]).var().mean()))


def overview() -> str:
    accuracies, rows = accuracies_by_rule(), []
    held_out = accuracies.drop(index=TUNING, level="study")
    by_seed = held_out.groupby("seed").mean()  # runs with one seed share their noise, so they count once
    for rule in accuracies:
        on_tuning = (accuracies[rule] - accuracies[_REFERENCE]).loc[TUNING].mean()
        gain = paired(dict(by_seed[rule]), dict(by_seed[_REFERENCE]))
        gains = [f"{on_tuning:+.1f}", interval(gain)]
        spread = f"{_spread_of_differences(held_out[rule]):.1f}"
        rows.append([str(rule), *(["", ""] if rule == _REFERENCE else gains), spread])
    return table(
        ["Rule", "Gain, tuning study", "Gain, held out", "Deviation of a difference, held out"], rows
    )
