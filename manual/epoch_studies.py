"""Trains the studies on whose curves `epoch_choice` replays the ways to choose an epoch.

python -m manual.epoch_studies OUT takes about four core-minutes, and needs Fashion-MNIST.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from search_spaces.paths import Tree
from study import run_study
from trainables.data.examples import Side
from trainables.sources.built_in import BuiltIn

from .epoch_choice import CURVES, TUNING

_DIGITS = {"data": "digits", "network": {"name": "convnet4", "width": 0.5}, "epochs": 30}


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
