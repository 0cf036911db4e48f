"""What a table can show, and the columns of runs.csv that hold it. No axis may take a column's name.

A table shows a measure, such as balanced accuracy, taken by a metric, such as the last epoch.
"""

from functools import cache
from typing import Literal, NamedTuple

Metric = Literal["selected", "last", "last10", "top5", "knn", "second", "second_top5", "oracle"]
"""The values of `table.metric`."""


class _Taken(NamedTuple):
    pattern: str  # its column of runs.csv, where the measure's name stands for {}
    name: str  # begins a caption, where the measure's noun stands for {}
    epoch: str = ""  # how the epoch is chosen, if not by validation


METRICS = {
    "selected": _Taken("test_{}", "Test {}"),
    "last": _Taken("test_{}_last", "Test {}", "at the last epoch"),
    "last10": _Taken("test_{}_last10", "Test {}", "averaged over the last ten epochs"),
    "top5": _Taken("test_top5_{}", "Top-5 test {}"),
    "knn": _Taken("test_{}_knn", "k-NN test {}"),
    "second": _Taken("test2_{}", "Second-test-set {}"),
    "second_top5": _Taken("test2_top5_{}", "Second-test-set top-5 {}"),
    "oracle": _Taken(
        "test_{}_oracle",
        "Oracle test {}",
        "at the epoch that is best on the test set itself, which overstates what can be had",
    ),
}

MEASURES = {
    "balanced": ("balanced accuracy", "Balanced accuracy is the mean of the classes' recalls."),
    "macro_f1": ("macro-F1", "Macro-F1 is the mean of the classes' F1 scores."),
    "worst_class": ("worst-class accuracy", "Worst-class accuracy is each run's lowest recall of a class."),
    "ece": (
        "calibration error",
        "The calibration error is the expected one, over 15 equal bins of confidence.",
    ),
}
"""The built-in values of `table.measure` beside `accuracy`, each with its noun and its definition."""
MEASURES_OF_TOP5 = ("accuracy", "balanced", "worst_class")  # the others need one predicted class


def column_of(metric: str, measure: str) -> str:
    """Returns the column of runs.csv that holds this measure, taken by this metric."""
    if measure == "accuracy":
        return METRICS[metric].pattern.format("acc").replace("top5_acc", "top5")
    return METRICS[metric].pattern.format(measure)


def columns_of(measure: str) -> set[str]:
    """Returns every column that a measure can have."""
    return {column_of(metric, measure) for metric in METRICS}


class Shown(NamedTuple):
    """The number in a table's cells."""

    measure: str
    column: str  # of runs.csv
    name: str  # begins a caption, as in "Test balanced accuracy"
    noun: str  # for the middle of a sentence, as in "balanced accuracy"
    epoch: str  # how the epoch is chosen, if not by validation
    definition: str  # a sentence for the caption, or nothing
    lower_is_better: bool
    in_percent: bool  # a plug-in's number has no known unit

    @property
    def unit(self) -> str:
        """What follows the measure's name in a caption or on an axis."""
        return " (%)" if self.in_percent else ""

    @property
    def digits(self) -> int:
        """The decimals to print."""
        return 1 if self.in_percent else 3


@cache
def shown(metric: str = "selected", measure: str = "accuracy", lower_is_better: bool = False) -> Shown:
    """Returns what a table shows. `lower_is_better` is needed only for a plug-in's measure."""
    noun, definition = MEASURES.get(measure, (measure, ""))
    return Shown(
        measure=measure,
        column=column_of(metric, measure),
        name=METRICS[metric].name.format(noun),
        noun=noun,
        epoch=METRICS[metric].epoch,
        definition=definition,
        lower_is_better=lower_is_better or measure == "ece",
        in_percent=measure in ("accuracy", *MEASURES),
    )


# Measures of the curves that a result does not hold. The report reads them at the selected epoch.
AT_SELECTED_EPOCH = ("test_top5", "test2_acc", "test2_top5")

# Facts of a run: each test set's rows, its classes that have any, and the rows of the rarest of those.
TEST_SIZES = [f"{split}/{name}" for split in ("test", "test2") for name in ("rows", "classes", "rarest")]

ENVIRONMENT = ("device", "threads", "workers", "compiled", "precision")  # each under environment/

# The columns of runs.csv that follow the axes, and all the column names that an axis may not take.
RUN_COLUMNS = [
    *("seed", "role", "status", "epochs_run", "val_acc", "test_acc", "test_acc_last", "noise_realised"),
    *("seconds", "key", "stage", "trial", "selected_epoch", "parameters", "test_acc_knn", "encoder", "error"),
    *("test_acc_last10", "test_acc_oracle", *AT_SELECTED_EPOCH),
    *("epochs_planned", "rungs", "encoder_seconds", "tested_on", "val_score", "rung_bar"),
    *(column_of(metric, measure) for metric in ("selected", "last") for measure in MEASURES),
]
RESERVED_COLUMNS = {
    *RUN_COLUMNS,
    *(column for measure in MEASURES for column in columns_of(measure)),
    *("val_balanced", "val_soft"),
    *("epoch", "train_loss", "learning_rate", "preparatory"),
    *("n", "mean", "std", "mean_last", "std_last", "difference", "diverged", "failed", "missing"),
    *("published", "published_std", "vs_published", "published_note"),
    *("metric", "unmeasured", "best", "low", "high"),
}
MEASURE_COLUMNS = [
    name
    for name in RUN_COLUMNS
    if name.startswith(("val_", "test_", "test2_", "noise_")) or "seconds" in name
]
