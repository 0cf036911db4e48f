"""What a table can show: a measure, such as balanced accuracy, taken by a metric, such as the last epoch."""

from typing import NamedTuple


class Metric(NamedTuple):
    """Where an accuracy is found, and how a caption names it."""

    column: str  # of runs.csv
    name: str
    epoch: str = ""  # how the epoch is chosen, if not by validation


METRICS = {
    "selected": Metric("test_acc", "Test accuracy"),
    "last": Metric("test_acc_last", "Test accuracy", "at the last epoch"),
    "last10": Metric("test_acc_last10", "Test accuracy", "averaged over the last ten epochs"),
    "top5": Metric("test_top5", "Top-5 test accuracy"),
    "knn": Metric("test_acc_knn", "k-NN test accuracy"),
    "second": Metric("test2_acc", "Second-test-set accuracy"),
    "second_top5": Metric("test2_top5", "Second-test-set top-5 accuracy"),
    "oracle": Metric(
        "test_acc_oracle",
        "Oracle test accuracy",
        "at the epoch that is best on the test set itself, which overstates what can be had",
    ),
}

MEASURES = {
    "accuracy": "accuracy",
    "balanced": "balanced accuracy",
    "macro_f1": "macro-F1",
    "worst_class": "worst-class accuracy",
    "ece": "calibration error",
}
"""The built-in values of `table.measure`, with their names in a sentence. Any other is a plug-in's."""

_DEFINITIONS = {
    "balanced": "Balanced accuracy is the mean of the classes' recalls.",
    "macro_f1": "Macro-F1 is the mean of the classes' F1 scores.",
    "worst_class": "Worst-class accuracy is each run's lowest recall of a class.",
    "ece": "The calibration error is the expected one, over 15 equal bins of confidence.",
}


class Shown(NamedTuple):
    """The number in a table's cells."""

    measure: str
    column: str  # of runs.csv
    last_column: str  # the same measure at the last epoch
    curve: str  # of curves.csv: the same measure on the test set, for each epoch
    name: str  # begins a caption, as in "Test balanced accuracy"
    noun: str  # for the middle of a sentence, as in "balanced accuracy"
    epoch: str  # how the epoch is chosen, if not by validation
    lower_is_better: bool
    in_percent: bool  # a plug-in's number has no known unit
    definition: str  # sentences for the caption, or nothing

    @property
    def sign(self) -> int:
        """The factor that turns a difference into a gain."""
        return -1 if self.lower_is_better else 1

    @property
    def digits(self) -> int:
        """The decimals to print."""
        return 1 if self.in_percent else 3


def column_of(metric: str, measure: str) -> str:
    """Returns the column of runs.csv that holds this measure, taken by this metric."""
    column = METRICS[metric].column
    if measure == "accuracy":
        return column
    return column.replace("_acc", f"_{measure}") if "_acc" in column else f"{column}_{measure}"


def shown(metric: str = "selected", measure: str = "accuracy", lower_is_better: bool = False) -> Shown:
    """Returns what a table shows. `lower_is_better` is needed only for a plug-in's measure."""
    noun, lower_is_better = MEASURES.get(measure, measure), lower_is_better or measure == "ece"
    sentences = [_DEFINITIONS.get(measure), "Lower is better." if lower_is_better else None]
    return Shown(
        measure=measure,
        column=column_of(metric, measure),
        last_column=column_of("last", measure),
        curve=column_of("selected", measure),
        name=METRICS[metric].name.replace("accuracy", noun),
        noun=noun,
        epoch=METRICS[metric].epoch,
        lower_is_better=lower_is_better,
        in_percent=measure in MEASURES,
        definition=" ".join(filter(None, sentences)),
    )
