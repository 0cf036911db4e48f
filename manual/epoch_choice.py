"""Replays the ways to choose an epoch on kept curves. Each is tuned on one study, and judged on others.

python -m manual.epoch_choice OUT trains the studies again. It takes four core-minutes, and Fashion-MNIST.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.statistics import paired
from search_spaces.paths import Tree
from study import run_study
from trainables.data.examples import Side
from trainables.selection import EpochChooser, Row, SelectConfig, selected_row
from trainables.sources.built_in import BuiltIn

from .kept import RESULTS
from .markdown import interval, table

CURVES = RESULTS / "epoch-choice" / "curves.csv"
TUNING = "tuning"
_RUN = ["study", "labels", "method", "seed", "images"]
_CANDIDATES: dict[str, list[float]] = {"smooth": [2, 3, 5, 7, 10], "within": [0.25, 0.5, 1]}
_DIGITS = {"data": "digits", "network": {"name": "convnet4", "width": 0.5}, "epochs": 30}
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


def _study(name: str, base: Tree, methods: list[str], noises: list[tuple[str, float]], seeds: range) -> Tree:
    arms = {f"{kind} {rate}": {"noise": {"kind": kind, "rate": rate}} for kind, rate in noises}
    return {"name": name, "base": base, "axes": {"method": methods, "labels": arms}, "seeds": list(seeds)}


def tuning_study() -> Tree:
    """Returns the study on which each remedy's setting is picked."""
    return _study(TUNING, _DIGITS, ["ce", "elr"], [("symmetric", 0.4), ("symmetric", 0.8)], range(5))


def held_out_studies(folder: Path) -> list[Tree]:
    """Returns studies with other methods, noise, seeds or data. `folder` gets a file of vectors."""
    noises = [("symmetric", 0.6), ("asymmetric", 0.3)]
    vectors = {"data": {"dataset": "arrays", "path": str(_fashion_pixels(folder)), "labels_are_true": True}}
    rates = [("symmetric", rate) for rate in (0.2, 0.5, 0.8)]
    return [
        _study("digits", _DIGITS, ["gce", "mixup"], noises, range(5, 10)),
        _study("fashion-pixels", vectors | {"epochs": 30}, ["ce", "elr"], rates, range(10, 15)),
    ]


def _fashion_pixels(folder: Path) -> Path:
    """Writes the first 2,000 training and test images of Fashion-MNIST as vectors."""
    file = folder / "fashion-pixels.npz"
    if not file.exists():
        data = BuiltIn(dataset="fashion_mnist").fetch_examples()
        train, test = (data.on(side).where(slice(2000)) for side in (Side.TRAIN, Side.TEST))
        x, x_test = (
            data.inputs[each.row].reshape(2000, -1).astype(np.float32) / 255 for each in (train, test)
        )
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(file, x=x, y=train.given, x_test=x_test, y_test=test.given)
    return file


def keep_curves(out: Path) -> None:
    """Runs what `out` lacks, and writes each run's validation and test curve as a row of `CURVES`."""
    rows = []
    for study in [tuning_study(), *held_out_studies(out)]:
        result = run_study(study, out, inline=True)
        about = {"study": study["name"], "images": result.findings.design.cells[0].validation}
        for (method, labels, seed), curves in result.curves.groupby(["method", "labels", "seed"]):
            run = about | {"method": method, "labels": labels, "seed": seed}
            by_epoch = curves.set_index("epoch")
            rows += [run | {"curve": name} | by_epoch[name].to_dict() for name in ("val_acc", "test_acc")]
    CURVES.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).round(3).to_csv(CURVES, index=False)


if __name__ == "__main__":
    keep_curves(Path(sys.argv[1]).absolute())
