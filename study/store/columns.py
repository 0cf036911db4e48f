"""The measures that a report can show, and the names of its columns.

`analysis` may not import this package, so tests/test_layout.py holds its lists equal to these.
"""

from typing import Literal, get_args

Metric = Literal["selected", "last", "last10", "top5", "knn", "second", "second_top5", "oracle"]
"""The values of `table.metric`."""
METRICS: tuple[str, ...] = get_args(Metric)

MEASURES = ("balanced", "macro_f1", "worst_class", "ece")
"""The built-in values of `table.measure`, beside `accuracy`."""
MEASURES_OF_TOP5 = ("accuracy", "balanced", "worst_class")  # the others need one predicted class

# Each metric's column of runs.csv, where the measure's name stands for {}.
_PATTERNS = {
    "selected": "test_{}",
    "last": "test_{}_last",
    "last10": "test_{}_last10",
    "top5": "test_top5_{}",
    "knn": "test_{}_knn",
    "second": "test2_{}",
    "second_top5": "test2_top5_{}",
    "oracle": "test_{}_oracle",
}


def column_of(metric: str, measure: str) -> str:
    """Returns the column of runs.csv that holds this measure, taken by this metric."""
    if measure == "accuracy":
        return _PATTERNS[metric].format("acc").replace("top5_acc", "top5")
    return _PATTERNS[metric].format(measure)


def columns_of(measure: str) -> set[str]:
    """Returns every column that a measure can have."""
    return {column_of(metric, measure) for metric in _PATTERNS}


# Measures of the curves that a result does not hold. The report reads them at the selected epoch.
AT_SELECTED_EPOCH = ("test_top5", "test2_acc", "test2_top5")

# Facts of a run: each test set's rows, its classes that have any, and the rows of the rarest of those.
TEST_SIZES = [f"{split}/{name}" for split in ("test", "test2") for name in ("rows", "classes", "rarest")]

# The columns of runs.csv that follow the axes, and all the column names that an axis may not take.
RUN_COLUMNS = [
    *("seed", "role", "status", "epochs_run", "val_acc", "test_acc", "test_acc_last", "noise_realised"),
    *("seconds", "key", "stage", "trial", "selected_epoch", "parameters", "test_acc_knn", "encoder", "error"),
    *("test_acc_last10", "test_acc_oracle", *AT_SELECTED_EPOCH),
    *("epochs_planned", "rungs", "encoder_seconds", "tested_on", "val_score"),
    *(column_of(metric, measure) for metric in ("selected", "last") for measure in MEASURES),
]
RESERVED_COLUMNS = {
    *RUN_COLUMNS,
    *(column for measure in MEASURES for column in columns_of(measure)),
    "val_balanced",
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
