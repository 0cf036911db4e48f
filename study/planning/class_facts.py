"""What must be checked or said about a cell's classes, and about the user's measures of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from search_spaces.paths import MISSING, read
from trainables.data.examples import Examples, Side
from trainables.data.labelling import for_run, scored
from trainables.data.noise.config import NoiseConfig
from trainables.measures.plugins import MeasureConfig, try_measure
from trainables.run_config import RunConfig

from ..config.loading import Study, with_settings
from ..config.measure_check import with_measure
from ..store.manifest import MeasureFacts

_UNEQUAL = 4  # the largest class over the smallest, from which accuracy misleads
_FALSE_ALARMS = 0.001  # the chance that a small sample of equal classes is taken for unequal ones
_BALANCE = {
    "logit": "adjusts its logits by the given labels' frequencies",
    "weights": "weighs each class by the inverse frequency of its given labels",
}

_sizes: dict[object, dict[str, np.ndarray]] = {}


def measure_facts(config: RunConfig) -> dict[str, MeasureFacts]:
    """Returns a run's plug-in measures, by their names."""
    return {
        each.called: MeasureFacts(version=each.version, lower_is_better=each.lower_is_better)
        for each in config.measures
    }


def check_measures(config: RunConfig, classes: int) -> None:
    """Tries each plug-in measure on made-up predictions. Raises InputError with the user's file and line."""
    for measure in config.measures:
        _try_once(measure, measure.version, classes or 10)


@cache
def _try_once(measure: MeasureConfig, version: str, classes: int) -> None:
    try_measure(measure, classes)


def class_footnotes(config: RunConfig) -> list[str]:
    """Returns the caption's remarks on how a cell treats unequal classes, each to follow a row's name."""
    notes = [_BALANCE[config.balance]] if config.balance else []
    if config.balance and "balance" in config.method_class.ignores:
        notes = ["draws equal classes itself, so `balance` is not applied"]
    if ratio := config.data.long_tail:
        notes.append(f"trains on classes that were thinned to a long tail of {ratio:g} to 1")
    return notes


def suited_to_classes(study: Study, data_of: Sequence[Examples | None]) -> Study:
    """Returns the study with the defaults for unequal classes, on which plain accuracy misleads.

    Balanced accuracy then fills the table, and chooses epochs and trials. `data_of` has each cell's data.
    """
    cells = list(zip(study.cells, data_of, strict=True))
    # Published figures are plain accuracies.
    is_left_open = "measure" not in study.spec.table.model_fields_set and not study.spec.published
    if is_left_open and any(imbalance_warning(cell.config, data) for cell, data in cells):
        study = replace(study, layout=with_measure(study.layout, "balanced", study.cells))
    # Only the training labels decide this, since no test label may reach a choice.
    by_class = {
        cell: {"select.by": "balanced"}
        for cell, data in cells
        if data
        and read(cell.settings, "select.by") is MISSING
        and _are_unequal(_class_sizes(cell.config, data.uncorrected())["train"])
    }
    return with_settings(study, by_class) if by_class else study


def imbalance_warning(config: RunConfig, data: Examples | None) -> str:
    """Returns a sentence if the classes are so unequal that plain accuracy misleads, or else nothing."""
    if data is None:
        return ""
    sizes = _class_sizes(config, data)
    advice = "Set table.measure to balanced, macro_f1 or worst_class"
    if _are_unequal(test := sizes["test"]):
        return (
            f"The test classes are unequal ({test.max():,} to {test.min():,} in size), so plain accuracy "
            f"misleads: always naming the largest class scores {test.max() / test.sum():.0%}. {advice}"
        )
    if _are_unequal(train := sizes["train"]):
        return (
            f"The training classes are unequal ({train.max():,} to {train.min():,} in size), so plain "
            f"accuracy can hide that the rare ones are lost. {advice}"
        )
    return ""


def _class_sizes(config: RunConfig, data: Examples) -> dict[str, np.ndarray]:
    """Returns the size of each class that has images, in training and in the test set."""
    # Remembered, because every cell is asked at each save of the manifest, and many share their data.
    if (key := (data.fingerprint, config.data)) not in _sizes:
        run = for_run(data, config.data, NoiseConfig(), seed=None)
        labels = {"train": run.on(Side.TRAIN).labels, "test": scored(run).labels}
        _sizes[key] = {name: np.unique(each, return_counts=True)[1] for name, each in labels.items()}
    return _sizes[key]


def _are_unequal(sizes: np.ndarray) -> bool:
    if len(sizes) < 2 or sizes.max() < _UNEQUAL * sizes.min():
        return False
    from scipy.special import chdtrc  # here, as it takes a tenth of the time of `plan` to import

    return bool(chdtrc(len(sizes) - 1, ((sizes - sizes.mean()) ** 2).sum() / sizes.mean()) < _FALSE_ALARMS)
